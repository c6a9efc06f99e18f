//! Loads `rules.toml`. Nothing is parsed or compiled before its first use.

use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

const SOURCE: &str = include_str!("rules.toml");
/// Raise this when code, not `rules.toml`, changes how a file is judged.
const CODE_REVISION: u32 = 1;

pub(super) static RULES: LazyLock<Rules> =
    LazyLock::new(|| toml::from_str(SOURCE).expect("checked by a test"));

/// Changes whenever a file could be judged differently. Put it, and the globs, in cache keys.
pub fn rules_version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let mut checksum = flate2::Crc::new();
        checksum.update(SOURCE.as_bytes());
        format!("{}.{CODE_REVISION}-{:08x}", RULES.version, checksum.sum())
    });
    &VERSION
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rules {
    version: u32,
    pub files: Files,
    pub names: Names,
    pub values: Values,
    #[serde(rename = "token")]
    pub tokens: Vec<Token>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Files {
    pub tool_config: List,
    pub env: List,
    pub credentials: List,
    pub bare: List,
    pub key_stores: List,
    pub config: List,
    pub template_words: List,
    pub fixture_words: List,
    pub vendored: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Names {
    pub endings: List,
    pub words: List,
    pub key_kinds: List,
    pub neutral: List,
    pub benign: List,
    pub public: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Values {
    pub placeholder_words: List,
    pub empty_words: List,
}

#[derive(Deserialize)]
pub(super) struct List(Vec<String>);

impl List {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(super) fn has(&self, word: &str) -> bool {
        self.iter().any(|listed| listed == word)
    }

    /// Whether a lower-case path has one of the listed names or endings.
    pub(super) fn names(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.iter().any(
            |pattern| match pattern.bytes().position(|byte| byte == b'*') {
                Some(star) => name
                    .strip_prefix(&pattern[..star])
                    .is_some_and(|rest| rest.ends_with(&pattern[star + 1..])),
                None => path
                    .strip_suffix(pattern)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('/')),
            },
        )
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Token {
    pub kind: String,
    pub prefixes: Vec<String>,
    rest: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl Token {
    pub(super) fn rest(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            RegexBuilder::new(&format!("^(?:{})", self.rest))
                .unicode(false)
                .build()
                .expect("checked by a test")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_compiles_and_needs_more_than_its_prefix() {
        assert!(RULES.tokens.len() > 30);
        for token in &RULES.tokens {
            assert!(!token.rest().is_match(b"short"), "{}", token.kind);
        }
    }
}
