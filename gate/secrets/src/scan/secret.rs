//! What the scan's rules can tell of a single value.

use std::ops::Range;

use super::shapes::classify;
use super::{keys, search};
use crate::Secret;
use crate::words::is_ordinary;

/// Shorter values would match by chance.
const SHORTEST: usize = 8;

impl Secret {
    /// A value that is secret whatever it looks like, such as a credential.
    pub fn new(name: &str, value: &[u8]) -> Self {
        let value = value.trim_ascii();
        let (kind, public_prefix) = classify(value).unwrap_or(("credential", 0));
        Self::of_kind(name, kind, value, public_prefix)
    }

    /// A value that an earlier session knew, to be matched as it was there.
    pub fn remembered(name: &str, value: &[u8], public_prefix: usize) -> Self {
        Self::of_kind(name, "remembered", value, public_prefix.min(value.len()))
    }

    /// The secrets in a `NAME=VALUE` pair: none for `PORT=3000`, only the password for a database URL.
    pub fn detect(name: &str, value: &[u8]) -> Vec<Self> {
        search::in_variable(name, value)
    }

    /// False for short values and ordinary words, which have only the floor.
    pub fn is_matchable(&self) -> bool {
        let (text, secret) = self.core();
        secret.len() >= SHORTEST && !is_ordinary(&text[secret])
    }

    /// The text to look for, and its secret part. For a private key that is its base64 on one line.
    pub(crate) fn core(&self) -> (Vec<u8>, Range<usize>) {
        let value = self.expose();
        keys::core(value).unwrap_or_else(|| (value.to_vec(), self.public_prefix()..value.len()))
    }
}
