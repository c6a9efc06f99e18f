//! Redaction, masking and scrubbing.

use std::fmt::Write;

use doberman_secrets::{Index, MARKER_PREFIX, Masker, Tracker};
use serde_json::{Value, json};

use crate::synthetic::{ALPHANUMERIC, Random, index_of, shell};

fn redact(index: &Index, body: &Value) -> Value {
    serde_json::from_slice(
        &index
            .redact(body.to_string().as_bytes())
            .unwrap()
            .unwrap()
            .body,
    )
    .unwrap()
}

#[test]
fn a_conversation_keeps_working_call_after_call() {
    let values = Random(1).kinds();
    let tracker = Tracker::new(index_of(&values));
    let (mut history, mut sent) = (Vec::new(), Vec::new());
    for value in &values {
        history.push(json!({ "role": "tool", "content": format!("PORT=3000\nKEY={value}\n") }));
        sent.push(json!({ "role": "tool", "content": format!("PORT=3000\nKEY={MARKER_PREFIX} KEY_{}]\n", sent.len()) }));
        let body = redact(tracker.index(), &json!(history));
        assert_eq!(body, json!(sent));
        assert!(tracker.check(body.to_string().as_bytes()).is_ok());
    }
    assert!(
        tracker
            .index()
            .redact(br#"{"content":"nothing here"}"#)
            .unwrap()
            .is_none()
    );
}

#[test]
fn json_inside_json_stays_valid() {
    let mut random = Random(2);
    let value = format!(
        "{}\"{}\\é{}",
        random.text(ALPHANUMERIC, 5),
        random.text(ALPHANUMERIC, 5),
        random.text(ALPHANUMERIC, 5)
    );
    let body = json!({ "output": json!({ "stdout": format!("a\n{value}\nb") }).to_string() });
    let inner: Value = serde_json::from_str(
        redact(&index_of(&[value]), &body)["output"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(inner["stdout"], format!("a\n{MARKER_PREFIX} KEY_0]\nb"));
}

#[test]
fn a_key_with_line_numbers_goes_line_by_line() {
    let key = String::from_utf8(shell("openssl genrsa 2048", b"")).unwrap();
    let mut numbered = String::new();
    key.lines()
        .zip(1..)
        .for_each(|(line, number)| writeln!(numbered, "{number:6}\t{line}").unwrap());
    let redacted = redact(&index_of(&[&key]), &json!([numbered])).to_string();
    assert!(redacted.contains("    12\\t"));
    assert!(
        key.lines()
            .filter(|line| line.len() > 8)
            .all(|line| redacted.contains(line) == line.starts_with('-'))
    );
}

#[test]
fn encoded_forms_go_and_the_text_around_them_stays() {
    let values = Random(3).kinds();
    let index = index_of(&values);
    for script in [
        "base64",
        "xxd",
        "od -c",
        "gzip | base64",
        "rev",
        "xxd -p",
        "base32",
    ] {
        let encoded = String::from_utf8(shell(script, values.join("\n").as_bytes())).unwrap();
        let redacted = redact(
            &index,
            &json!(format!("before this:\n{encoded}\nand after")),
        );
        let text = redacted.as_str().unwrap();
        assert!(
            text.starts_with("before this:\n") && text.ends_with("\nand after"),
            "{script}: {text}"
        );
        assert!(index.find(text.as_bytes()).is_ok());
    }
}

#[test]
fn redaction_says_when_it_cannot() {
    let [value, ..] = Random(4).kinds();
    let index = index_of(&[&value]);
    assert!(
        index
            .redact(json!({ "bytes": value.as_bytes() }).to_string().as_bytes())
            .is_err()
    );
    assert!(index.redact(&shell("gzip", value.as_bytes())).is_err());
}

#[test]
fn half_a_surrogate_pair_does_not_stop_redaction() {
    let [value, ..] = Random(5).kinds();
    let body = format!(r#"["cut short \ud83d","{value}"]"#);
    let redacted = index_of(&[&value])
        .redact(body.as_bytes())
        .unwrap()
        .unwrap()
        .body;
    assert_eq!(
        redacted,
        format!(r#"["cut short \ud83d","{MARKER_PREFIX} KEY_0]"]"#).as_bytes()
    );
}

#[test]
fn the_masker_shows_a_prompt_but_not_the_start_of_a_value() {
    let [_, value, ..] = Random(6).kinds();
    let mut masker = Masker::new(index_of(&[&value]));
    assert_eq!(masker.feed(b"Continue? [y/N]"), b"Continue? ");
    assert!(masker.is_holding());
    assert_eq!(masker.flush(), b"[y/N]");
    assert_eq!(masker.feed(format!(" {}", &value[..9]).as_bytes()), b" ");
    assert_eq!(masker.flush(), b"");
    assert_eq!(
        masker.feed(format!("{}\n", &value[9..]).as_bytes()),
        b"***\n"
    );
    assert_eq!(masker.feed(&shell("base64", value.as_bytes())), b"***\n");
}

#[test]
fn the_log_loses_known_values_and_unknown_shapes() {
    let (known, [token, unknown, ..]) = (Random(7).kinds(), Random(8).kinds());
    let index = index_of(&known);
    let hex = String::from_utf8(shell("xxd -p -c0", known[1].as_bytes())).unwrap();
    for (form, value) in [
        ("/a/{}/b", known[1].as_str()),
        ("/a?x={}", hex.trim()),
        ("git clone https://{}@git.test/r", &token[..]),
        ("psql postgres://app:{}@db/app", "hunter2"),
        ("curl -H 'Authorization: Bearer {}' x", &unknown),
        ("/v1?api_key={}&page=2", &unknown),
        ("login --password {} now", "hunter2"),
        ("curl -u me:{} x", "hunter2"),
    ] {
        let scrubbed = index.scrub(&form.replace("{}", value));
        let (before, after) = form.split_once("{}").unwrap();
        assert!(!scrubbed.contains(&value[value.len() - 7..]), "{scrubbed}");
        assert!(
            scrubbed.starts_with(&before[..3]) && scrubbed.ends_with(after),
            "{scrubbed}"
        );
    }
    let ordinary =
        "cargo test --path /src/token.rs https://example.test:8443/a?page=2 ssh://git@git.test/r";
    assert_eq!(index.scrub(ordinary), ordinary);
}

#[test]
fn a_body_of_countless_values_or_endless_nesting_is_still_redacted() {
    let [value, ..] = Random(9).kinds();
    let index = index_of(&[&value]);
    let countless = json!([format!("{value} ").repeat(200_000), "the next string"]).to_string();
    // With these escapes, each level adds only a few bytes for each level inside it.
    let nest = |json: String, _| {
        let escaped = json.replace('\\', r"\u005c").replace('"', r"\u0022");
        format!(r#"["{escaped}"]"#)
    };
    let nested = (0..300).fold(format!(r#"["{value}"]"#), nest);
    for (body, end) in [(countless, r#""the next string"]"#), (nested, r#""]"#)] {
        let redacted = index.redact(body.as_bytes()).unwrap().unwrap().body;
        let redacted = String::from_utf8(redacted).unwrap();
        assert!(!redacted.contains(&value) && redacted.ends_with(end));
        serde_json::from_str::<serde_json::Value>(&redacted).unwrap();
    }
}
