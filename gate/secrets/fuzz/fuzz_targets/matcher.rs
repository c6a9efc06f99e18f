//! Every text decoder and archive header: the value is never released, and a clean stream is, whole.

#![no_main]

use doberman_secrets::Tracker;
use doberman_secrets_fuzz::{INDEX, holds_value, planted};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, bytes)) = planted(input) else {
        return;
    };
    let mut matcher = Tracker::new(INDEX.clone()).stream();
    let mut released = 0;
    for chunk in bytes.chunks(size + 1) {
        released += matcher.feed(chunk).unwrap_or(0) + matcher.flush();
    }
    if let Ok(rest) = matcher.finish() {
        released += rest;
        assert_eq!(released, bytes.len());
    }
    assert!(!holds_value(&bytes[..released]));
});
