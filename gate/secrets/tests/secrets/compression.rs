//! Declared encodings, archives, and what cannot be scanned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use doberman_secrets::{ContentDecoder, Matcher, Memory, Pool, Refusal, Tracker, Unscannable};

use crate::matching::{is_match, stream};
use crate::synthetic::{ALPHANUMERIC, Random, index_of, shell};

const ENCODINGS: [(&str, &str); 7] = [
    ("gzip", "gzip"),
    ("GZIP", "head -c 100 f | gzip; tail -c +101 f | gzip"),
    ("deflate", "py zlib 'zlib.compress(d)'"),
    ("deflate", "py zlib 'zlib.compress(d, wbits=-15)'"),
    ("br", "brotli -c -q 4"),
    ("zstd", "zstd -q"),
    ("gzip, br", "gzip | brotli -c -q 4"),
];

fn filler(length: usize) -> String {
    Random(0).text("abcdefgh \n", length)
}

fn unscannable(bytes: &[u8]) -> Option<Unscannable> {
    match index_of(&Random(1).kinds()).find(bytes) {
        Err(Refusal::Unscannable(why)) => Some(why),
        _ => None,
    }
}

#[test]
fn declared_encodings_are_decoded_and_scanned() {
    let [value, other, ..] = Random(1).kinds();
    let body = filler(200_000) + &value;
    for (header, script) in ENCODINGS {
        let encoded = shell(script, body.as_bytes());
        assert_eq!(
            ContentDecoder::decode_all(header, &encoded, 1 << 20).unwrap(),
            body.as_bytes()
        );
        assert_eq!(
            ContentDecoder::decode_all(header, &encoded, 1000),
            Err(Unscannable::Bomb)
        );
        let matcher = |value| {
            Matcher::new(index_of(&[value]))
                .with_encoding(header)
                .unwrap()
        };
        assert!(
            is_match(&stream(matcher(&value), &encoded, 999).1),
            "{header}"
        );
        assert!(
            matches!(stream(matcher(&other), &encoded, 999), (released, Ok(())) if released == encoded.len())
        );
        let cut = stream(matcher(&other), &encoded[..encoded.len() / 2], 999).1;
        assert!(
            matches!(cut, Err(Refusal::Unscannable(Unscannable::Corrupt(_)))),
            "{header}"
        );
    }
    assert!(matches!(
        ContentDecoder::new("compress"),
        Err(Unscannable::Unsupported(_))
    ));
}

#[test]
fn a_block_is_held_until_it_is_decoded() {
    let [value, ..] = Random(2).kinds();
    for (header, script) in [
        ("zstd", "zstd -q"),
        ("", "zstd -q"),
        ("", "bzip2"),
        ("", "bzip2 | base64"),
    ] {
        let encoded = shell(script, (value.clone() + &filler(100_000)).as_bytes());
        let (released, result) = stream(
            Matcher::new(index_of(&[&value]))
                .with_encoding(header)
                .unwrap(),
            &encoded,
            100,
        );
        assert!(is_match(&result));
        assert_eq!(released, 0, "{script}");
    }
}

#[test]
fn bombs_are_refused() {
    let bomb = shell("head -c 100M /dev/zero | zstd -q", b"");
    assert_eq!(unscannable(&bomb), Some(Unscannable::Bomb));
    assert_eq!(
        unscannable(&shell("base64", &bomb)),
        Some(Unscannable::Bomb)
    );
    assert_eq!(
        ContentDecoder::new("zstd").unwrap().feed(&bomb, |_| Ok(())),
        Err(Unscannable::Bomb)
    );
    assert_eq!(
        unscannable(&shell("head -c 4M /dev/zero | gzip", b"")),
        None
    );
}

#[test]
fn what_cannot_be_read_is_refused() {
    let cases = [
        ("zip -q -P pw - f | cat", Unscannable::Encrypted("zip")),
        ("gzip > g; head -c 3000 g", Unscannable::Corrupt("gzip")),
        (
            "zip -q a.zip f; head -c 3000 a.zip",
            Unscannable::Corrupt("zip"),
        ),
        ("zstd -q --long=28", Unscannable::Memory("zstd")),
        ("lz4 -q", Unscannable::Unsupported("lz4")),
        (
            "for _ in $(seq 12); do gzip < f > g; mv g f; done; cat f",
            Unscannable::TooDeep,
        ),
    ];
    for (script, why) in cases {
        assert_eq!(
            unscannable(&shell(script, filler(20_000).as_bytes())),
            Some(why),
            "{script}"
        );
    }
}

#[test]
fn a_false_signature_does_not_hide_the_stream_behind_it() {
    let [value, ..] = Random(3).kinds();
    let hidden = shell(
        r"printf 'x^2 + \x1f\x8b\x08\x08'; gzip",
        value.repeat(3).as_bytes(),
    );
    assert!(is_match(&index_of(&[&value]).find(&hidden)));
}

#[test]
fn a_chance_signature_in_noise_is_no_damage() {
    let noise = [
        b"noise \x1f\x8b\x08\x04abcdef\x00\x10".as_slice(),
        &[0xff; 9000],
    ]
    .concat();
    assert_eq!(unscannable(&noise), None);
}

#[test]
fn a_value_at_the_end_of_a_large_wrapped_archive_is_found() {
    let [value, ..] = Random(4).kinds();
    let file = Random(5).text(ALPHANUMERIC, 300_000) + &value;
    for script in [
        r"tar cz f | base64 -w0 | sed 's,/,\\/,g'",
        "gzip | base64 | py json 'json.dumps(d.decode())'",
        "xz | xxd",
    ] {
        assert!(
            is_match(&index_of(&[&value]).find(&shell(script, file.as_bytes()))),
            "{script}"
        );
    }
}

/// Counts what is taken, up to a limit.
struct Counting {
    taken: AtomicUsize,
    limit: usize,
}

impl Pool for Counting {
    fn take(&self, bytes: usize) -> Result<(), Unscannable> {
        if self.taken.load(Ordering::SeqCst) + bytes > self.limit {
            return Err(Unscannable::LowMemory);
        }
        self.taken.fetch_add(bytes, Ordering::SeqCst);
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        self.taken.fetch_sub(bytes, Ordering::SeqCst);
    }
}

#[test]
fn a_scan_that_lacks_memory_refuses_and_never_passes_a_value() {
    let [value, ..] = Random(6).kinds();
    let text = filler(30_000) + &value;
    let tracker = Tracker::new(index_of(&[&value]));
    let json = r#"xz | base64 -w0 | sed 's/.*/["&"]/'"#;
    for script in [
        "xz -9",
        "xz --format=lzma",
        "zstd -q -19",
        "bzip2",
        "brotli",
        "gzip | base64 | xxd",
        json,
    ] {
        let encoded = shell(script, text.as_bytes());
        let mut matched = false;
        for limit in (10..=27).map(|bits| 1 << bits) {
            let pool = Arc::new(Counting {
                taken: AtomicUsize::new(0),
                limit,
            });
            let memory = || Memory::new(pool.clone());
            let result = tracker.within(memory()).check(&encoded);
            matched = is_match(&result);
            let is_low = matches!(result, Err(Refusal::Unscannable(Unscannable::LowMemory)));
            assert!(matched || is_low, "{script} in {limit} bytes: {result:?}");
            if let Ok(redacted) = tracker.index().redact_within(&encoded, &memory()) {
                assert!(
                    redacted.is_some_and(|redacted| !redacted.matches.is_empty()),
                    "{script}"
                );
            }
            assert_eq!(pool.taken.load(Ordering::SeqCst), 0);
        }
        assert!(matched, "{script}");
    }
}

#[test]
fn a_scan_of_its_own_holds_one_large_decoder_but_not_two() {
    let text = Random(7).text(ALPHANUMERIC, 100_000);
    assert_eq!(unscannable(&shell("xz -9", text.as_bytes())), None);
    let nested = shell("xz -9 | xz -9", text.as_bytes());
    assert!(matches!(unscannable(&nested), Some(Unscannable::Memory(_))));
}
