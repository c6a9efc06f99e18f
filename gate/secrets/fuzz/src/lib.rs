//! What the fuzz targets share.

use std::sync::{Arc, LazyLock};

use doberman_secrets::{Index, Secret};

/// The byte of an input that stands for the value.
const MARKER: u8 = 1;
const MAX_PLANTED: usize = 3;

/// Twenty letters in no order.
pub static VALUE: LazyLock<String> = LazyLock::new(|| {
    (1..=20u8)
        .map(|at| char::from(at * 11 % 26 + if at % 3 == 0 { b'A' } else { b'a' }))
        .collect()
});

pub static INDEX: LazyLock<Arc<Index>> =
    LazyLock::new(|| Arc::new(Index::new([Secret::new("KEY", VALUE.as_bytes())])));

/// Splits an input into a setting and the rest, with the value in place of its first markers.
pub fn planted(input: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (&setting, rest) = input.split_first()?;
    let pieces: Vec<&[u8]> = rest
        .splitn(MAX_PLANTED + 1, |&byte| byte == MARKER)
        .collect();
    Some((setting.into(), pieces.join(VALUE.as_bytes())))
}

pub fn holds_value(bytes: &[u8]) -> bool {
    bytes
        .windows(VALUE.len())
        .any(|window| window == VALUE.as_bytes())
}
