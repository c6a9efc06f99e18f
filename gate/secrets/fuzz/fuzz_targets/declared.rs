//! Declared encodings: output stays within its limit.

#![no_main]

use doberman_secrets::ContentDecoder;

const HEADERS: [&str; 5] = ["gzip", "deflate", "br", "zstd", "deflate, br"];
const LIMIT: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    if let Ok(decoded) =
        ContentDecoder::decode_all(HEADERS[usize::from(choice) % HEADERS.len()], body, LIMIT)
    {
        assert!(decoded.len() <= LIMIT);
    }
});
