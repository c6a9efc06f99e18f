//! Declared encodings: output stays within its limit.

#![no_main]

use doberman_secrets::{ContentDecoder, MessageInflater, Unscannable};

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
    let mut inflater = MessageInflater::new();
    let _ = body
        .chunks(usize::from(choice) + 1)
        .try_for_each(|message| {
            inflater.feed(message, |_| Ok::<_, Unscannable>(()))?;
            inflater.end_message(|_| Ok::<_, Unscannable>(()))
        });
});
