//! The PEM, DER and OpenSSH readers: any bytes inside a key's markers can be indexed.

#![no_main]

use data_encoding::BASE64;
use doberman_secrets::{Index, Secret};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for start in [b"".as_slice(), b"openssh-key-v1\0"] {
        let label = "PRIVATE KEY-----";
        let body = BASE64.encode(&[start, input].concat());
        let secret = Secret::new(
            "KEY",
            format!("-----BEGIN {label}\n{body}\n-----END {label}").as_bytes(),
        );
        assert_eq!(
            Index::new([secret.clone()]).is_empty(),
            !secret.is_matchable()
        );
    }
});
