//! What is matched, and what is not.

use std::fmt::Write;
use std::sync::Arc;

use doberman_secrets::{Index, Matcher, Refusal, Secret, Tracker};

use crate::disguises::MATCHED;
use crate::synthetic::{ALPHANUMERIC, HEX, Random, index_of, shell};

pub fn is_match<T>(result: &Result<T, Refusal>) -> bool {
    matches!(result, Err(Refusal::Secret(_)))
}

/// Streams `bytes`, and returns how many were released along with the result.
pub fn stream(mut matcher: Matcher, bytes: &[u8], size: usize) -> (usize, Result<(), Refusal>) {
    let mut released = 0;
    let fed = bytes
        .chunks(size)
        .try_for_each(|chunk| matcher.feed(chunk).map(|count| released += count));
    let result = fed.and_then(|()| matcher.finish().map(|count| released += count));
    (released, result)
}

#[test]
fn every_disguise_of_every_kind_is_matched_and_its_twin_is_not() {
    let values = Random(1).kinds();
    let strangers = index_of(&Random(2).kinds());
    let file = values.iter().fold(String::new(), |file, value| {
        file + "SOME_NAME=" + value + "\n"
    });
    let mut faults = Vec::new();
    for script in MATCHED {
        let disguised = shell(script, file.as_bytes());
        for (kind, value) in values.iter().enumerate() {
            let index = index_of(&[value]);
            for size in [1, 7, 1 << 20] {
                if !is_match(&stream(Matcher::new(Arc::clone(&index)), &disguised, size).1) {
                    faults.push(format!("missed kind {kind} in chunks of {size}: {script}"));
                }
            }
        }
        if let Err(refusal) = strangers.find(&disguised) {
            faults.push(format!("{refusal}: {script}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn percent(bytes: &[u8], keep: fn(&u8) -> bool) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        if keep(byte) {
            text.push(char::from(*byte))
        } else {
            write!(text, "%{byte:02X}").unwrap()
        }
        text
    })
}

#[test]
fn six_kinds_in_nine_forms_and_four_carriers() {
    let carriers: [fn(&str) -> String; 4] = [
        |text| serde_json::json!({ "data": text }).to_string(),
        |text| {
            format!(
                "a=1&data={}",
                percent(text.as_bytes(), u8::is_ascii_alphanumeric)
            )
        },
        |text| {
            format!(
                "/path?data={}&b=2",
                percent(text.as_bytes(), u8::is_ascii_alphanumeric)
            )
        },
        str::to_owned,
    ];
    for value in (10..14).flat_map(|seed| Random(seed).kinds()) {
        let tool = |script| vec![String::from_utf8(shell(script, value.as_bytes())).unwrap()];
        let (first, second) = value.split_at(value.len() / 2);
        let forms = [
            vec![value.clone()],
            tool("base64 -w0"),
            tool("xxd -p -c0"),
            vec![percent(value.as_bytes(), u8::is_ascii_alphanumeric)],
            vec![percent(value.as_bytes(), |_| false)],
            tool("base32 -w0"),
            tool("gzip | base64 -w0"),
            tool("rev"),
            vec![first.to_owned(), second.to_owned()],
        ];
        for requests in &forms {
            for carry in carriers {
                let tracker = Tracker::new(index_of(&[&value]));
                assert!(
                    requests
                        .iter()
                        .any(|text| is_match(&tracker.check(carry(text).as_bytes()))),
                    "{requests:?}"
                );
            }
        }
    }
}

#[test]
fn twelve_bytes_of_the_secret_part_count_and_eleven_do_not() {
    let [token, ..] = Random(3).kinds();
    let index = index_of(&[&token]);
    for start in 4..=token.len() - 12 {
        assert!(is_match(&index.find(&token.as_bytes()[start..start + 12])));
        assert!(index.find(&token.as_bytes()[start..start + 11]).is_ok());
    }
    assert!(
        index.find(&token.as_bytes()[..15]).is_ok(),
        "the prefix is public"
    );
}

#[test]
fn any_twelve_bytes_are_found_at_any_place_deep_in_a_body() {
    let forms: [crate::Encoder; 4] = [
        <[u8]>::to_vec,
        |part| part.iter().rev().copied().collect(),
        |part| data_encoding::BASE64.encode(part).into_bytes(),
        |part| data_encoding::HEXLOWER.encode(part).into_bytes(),
    ];
    for value in (20..30).flat_map(|seed| Random(seed).kinds()) {
        let index = index_of(&[&value]);
        for (start, part) in value
            .trim_start_matches("ghp_")
            .as_bytes()
            .windows(12)
            .enumerate()
        {
            for form in forms {
                let body = [
                    &b"- ".repeat(3000)[start..],
                    &form(part),
                    b" and so on, and so on",
                ]
                .concat();
                assert!(is_match(&index.find(&body)), "{value} {start}");
            }
        }
    }
}

#[test]
fn short_values_count_whole_and_shorter_ones_never() {
    for length in 8..12 {
        let value = Random(length as u64).text(ALPHANUMERIC, length);
        let index = index_of(&[&value]);
        for script in ["cat", "base64", "xxd -p", "base32", "rev", "gzip"] {
            assert!(
                is_match(&index.find(&shell(script, value.as_bytes()))),
                "{length} {script}"
            );
        }
        assert!(index.find(&value.as_bytes()[..7]).is_ok());
    }
    assert!(index_of(&["k3J9x_Q", "postgres", "production", "password123"]).is_empty());
}

#[test]
fn a_passphrase_counts_but_its_words_do_not() {
    let index = index_of(&["correct-horse-battery-staple"]);
    assert!(is_match(&index.find(b"p=correct-horse-battery-staple")));
    assert!(
        index
            .find(b"a horse-battery-charger, the correct horse")
            .is_ok()
    );
}

#[test]
fn a_match_names_the_secret_and_the_decoders_but_never_the_value() {
    let values = Random(4).kinds();
    let disguised = shell("gzip | base64", values[1].repeat(3).as_bytes());
    let Err(Refusal::Secret(found)) = index_of(&values).find(&disguised) else {
        panic!("missed")
    };
    assert_eq!(
        found.to_string(),
        "found the value of KEY_1 (base64 > gzip)"
    );
    assert!(!format!("{found:?}").contains(&values[1]));
}

#[test]
fn pieces_add_up_across_requests_and_then_only_pieces_are_refused() {
    for size in [3, 4, 5, 6, 8, 11] {
        for value in Random(5).kinds() {
            let tracker = Tracker::new(index_of(&[&value]));
            let pieces = value
                .as_bytes()
                .chunks(size)
                .map(|piece| percent(piece, u8::is_ascii_alphanumeric));
            let refused = pieces
                .map(|piece| format!("/p?part={piece}"))
                .any(|path| is_match(&tracker.check(path.as_bytes())));
            assert!(refused, "{size} {value}");
            assert!(tracker.check(b"/p?part=other").is_ok());
        }
    }
}

#[test]
fn a_host_label_is_matched_in_lower_case() {
    let [_, value, ..] = Random(6).kinds();
    assert!(is_match(&index_of(&[&value]).find(
        format!("{}.example.test", value.to_lowercase()).as_bytes()
    )));
}

#[test]
fn no_cap_lets_a_late_secret_through_and_it_is_never_released() {
    let mut random = Random(7);
    let values: Vec<_> = (0..500).map(|_| random.text(ALPHANUMERIC, 32)).collect();
    let index = index_of(&values);
    assert!(
        values
            .iter()
            .all(|value| is_match(&index.find(value.as_bytes())))
    );
    let ids: String = (0..1000).map(|_| random.text(HEX, 32) + ",\n").collect();
    let body = ids + &"an ordinary line of text\n".repeat(800_000);
    let (released, result) = stream(
        Matcher::new(index),
        format!("{body}{}", values[499]).as_bytes(),
        65_537,
    );
    assert!(is_match(&result));
    assert!((body.len() - 70_000..=body.len()).contains(&released));
}

#[test]
fn a_flush_releases_everything_and_matching_carries_on() {
    let [_, value, ..] = Random(8).kinds();
    let mut matcher = Matcher::new(index_of(&[&value]));
    assert_eq!(
        matcher
            .feed(format!("SELECT '{}", &value[..5]).as_bytes())
            .unwrap(),
        0
    );
    assert_eq!((matcher.flush(), matcher.held()), (13, 0));
    assert!(is_match(&matcher.feed(&value.as_bytes()[5..12])));
    assert!(matcher.feed(b"harmless").is_err());
    assert_eq!(matcher.flush(), 0);
}

#[test]
fn an_open_stream_sees_a_secret_that_is_added_later() {
    let [early, late, ..] = Random(9).kinds();
    for index in [index_of(&[early]), Arc::new(Index::default())] {
        let mut matcher = Matcher::new(Arc::clone(&index));
        assert!(matcher.feed(b"so far, so good. ").is_ok());
        index.add([Secret::new("MINTED", late.as_bytes())]);
        assert!(is_match(&matcher.feed(late.as_bytes())));
    }
}

#[test]
fn secrets_that_come_in_many_batches_are_matched_as_if_they_came_at_once() {
    let mut random = Random(16);
    let values: Vec<_> = (0..60).flat_map(|_| random.kinds()).collect();
    let at_once = index_of(&values);
    let in_batches = Index::default();
    let secret = |number: usize| Secret::new(&format!("KEY_{number}"), values[number].as_bytes());
    let mut added = 0;
    while added < values.len() {
        let end = values.len().min(added + 1 + random.below(20));
        // The first value of each batch is known already.
        in_batches.add((added.saturating_sub(1)..end).map(secret));
        added = end;
    }
    assert_eq!(format!("{in_batches:?}"), format!("{at_once:?}"));
    for value in &values {
        let mut reversed = data_encoding::BASE64.encode(value.as_bytes()).into_bytes();
        reversed.reverse();
        for text in [value.as_bytes(), &reversed] {
            let found = |index: &Index| index.find(text).unwrap_err().to_string();
            assert_eq!(found(&in_batches), found(&at_once));
        }
    }
    assert!(in_batches.find(random.kinds().concat().as_bytes()).is_ok());
}

#[test]
fn a_value_is_matched_as_the_bytes_that_it_encodes() {
    let value = Random(15).text(HEX, 64);
    assert!(is_match(
        &index_of(&[&value]).find(&shell("xxd -r -p | base64", value.as_bytes()))
    ));
}
