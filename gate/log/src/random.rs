//! Randomness from the kernel.

pub fn fill(bytes: &mut [u8]) {
    getrandom::fill(bytes).expect("Linux always has random bytes to give");
}

/// `bytes` random bytes in hex.
pub fn hex(bytes: usize) -> String {
    let mut value = vec![0; bytes];
    fill(&mut value);
    data_encoding::HEXLOWER.encode(&value)
}
