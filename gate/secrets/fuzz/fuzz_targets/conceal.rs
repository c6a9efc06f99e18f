//! Redaction, scrubbing and masking: the value is gone, and JSON stays JSON.

#![no_main]

use doberman_secrets::Masker;
use doberman_secrets_fuzz::{INDEX, holds_value, planted};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, bytes)) = planted(input) else {
        return;
    };
    let text = String::from_utf8_lossy(&bytes);
    let is_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
    for body in [
        bytes.clone(),
        serde_json::json!([text]).to_string().into_bytes(),
    ] {
        match INDEX.redact(&body) {
            Ok(Some(redacted)) => {
                assert!(!holds_value(&redacted.body));
                assert!(is_json(&redacted.body) || !is_json(&body));
            }
            Ok(None) => assert!(!holds_value(&body)),
            Err(_) => {}
        }
    }
    assert!(!holds_value(INDEX.scrub(&text).as_bytes()));
    let mut masker = Masker::new(INDEX.clone());
    let mut shown: Vec<u8> = bytes
        .chunks(size + 1)
        .flat_map(|chunk| masker.feed(chunk))
        .collect();
    shown.extend(masker.finish());
    assert!(!holds_value(&shown));
});
