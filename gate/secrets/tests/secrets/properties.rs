//! Seeded properties: any stack of encodings, in any surroundings, in any chunks.

use std::fmt::Write as _;
use std::io::Write as _;

use data_encoding::{BASE32, BASE64, BASE64_MIME, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use doberman_secrets::{Masker, Matcher};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::matching::is_match;
use crate::synthetic::{Random, index_of};

fn each(bytes: &[u8], write: fn(&mut String, u8) -> std::fmt::Result) -> Vec<u8> {
    let mut text = String::new();
    bytes
        .iter()
        .try_for_each(|&byte| write(&mut text, byte))
        .unwrap();
    text.into_bytes()
}

const ENCODERS: [crate::Encoder; 14] = [
    |bytes| BASE64.encode(bytes).into_bytes(),
    |bytes| BASE64_MIME.encode(bytes).into_bytes(),
    |bytes| BASE64URL_NOPAD.encode(bytes).into_bytes(),
    |bytes| BASE32.encode(bytes).into_bytes(),
    |bytes| HEXLOWER.encode(bytes).into_bytes(),
    |bytes| HEXUPPER.encode(bytes).into_bytes(),
    |bytes| each(bytes, |text, byte| write!(text, "%{byte:02x}")),
    |bytes| each(bytes, |text, byte| write!(text, "\\u{byte:04x}")),
    |bytes| each(bytes, |text, byte| write!(text, "&#{byte};")),
    |bytes| each(bytes, |text, byte| write!(text, "0x{byte:02x}, ")),
    |bytes| format!("{bytes:?}").into_bytes(),
    |bytes| bytes.escape_ascii().collect(),
    |bytes| zstd::encode_all(bytes, 1).unwrap(),
    |bytes| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    },
];

fn chunks<'a>(mut rest: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |&size| {
        rest.split_off(..size.min(rest.len()))
            .filter(|chunk| !chunk.is_empty())
    })
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_stack_is_matched_in_any_chunks_and_its_twin_is_released_whole(
        seed: u64,
        kind in 0..6usize,
        stack in vec((0..ENCODERS.len(), 0..9usize), 0..4),
        sizes in vec(1..300usize, 1..5),
    ) {
        let mut random = Random(seed);
        let (value, other) = (random.kinds()[kind].clone(), random.kinds());
        let mut bytes = value.clone().into_bytes();
        for (encoder, margin) in stack {
            let lead = random.text("ghijk lmnop", margin);
            bytes = ENCODERS[encoder](&[lead.as_bytes(), b"(", &bytes, b")"].concat());
        }
        let mut matcher = Matcher::new(index_of(&[value]));
        let fed = chunks(&bytes, &sizes).try_for_each(|chunk| matcher.feed(chunk).map(drop));
        prop_assert!(is_match(&fed.and_then(|()| matcher.finish())));

        let mut matcher = Matcher::new(index_of(&other));
        let released: usize = chunks(&bytes, &sizes).map(|chunk| matcher.feed(chunk).unwrap() + matcher.flush()).sum();
        prop_assert_eq!(released + matcher.finish().unwrap(), bytes.len());
    }

    #[test]
    fn redacted_json_is_valid_and_clean(seed: u64, kind in 0..6usize, encoder in 0..12usize, before in ".{0,40}", after in ".{0,40}") {
        let value = Random(seed).kinds()[kind].clone();
        let index = index_of(&[&value]);
        let encoded = String::from_utf8(ENCODERS[encoder](value.as_bytes())).unwrap();
        let body = serde_json::json!({ "text": format!("{before}{value}{after} ({encoded})") }).to_string();
        let redacted = index.redact(body.as_bytes()).unwrap().unwrap().body;
        prop_assert!(serde_json::from_slice::<serde_json::Value>(&redacted).is_ok());
        prop_assert!(index.redact(&redacted).unwrap().is_none());
    }

    #[test]
    fn the_masker_stars_a_value_and_nothing_else_in_any_chunks(
        seed: u64,
        kind in 0..6usize,
        noise in vec(any::<u8>(), 0..200),
        sizes in vec(1..50usize, 1..5),
    ) {
        let value = Random(seed).kinds()[kind].clone();
        let mut masker = Masker::new(index_of(&[&value]));
        let output = [&noise, b"=".as_slice(), value.as_bytes(), b" ", &noise].concat();
        let mut shown: Vec<u8> = chunks(&output, &sizes).flat_map(|chunk| masker.feed(chunk)).collect();
        shown.extend(masker.finish());
        prop_assert_eq!(shown, [&noise, b"=*** ".as_slice(), &noise].concat());
    }
}
