//! What a file's path and first bytes say about it.

use std::borrow::Cow;
use std::path::Path;

use super::Tracking;
use super::rules::RULES;
use super::values::Trust;

/// As in git, a zero among this many bytes makes a file binary.
const SNIFFED: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    ToolConfig,
    Env,
    Netrc,
    Pgpass,
    Credentials,
    Bare,
    KeyStore,
    Config,
    Other,
}

pub(super) struct File {
    pub kind: Kind,
    pub trust: Trust,
    pub is_fixture: bool,
    /// Committed Rust, whose tests and their fixtures stand at the end of the file.
    pub has_inline_tests: bool,
}

impl File {
    pub(super) fn at(path: &Path, tracking: Tracking) -> Self {
        let files = &RULES.files;
        let path = path.to_string_lossy().to_ascii_lowercase();
        let name = path.rsplit('/').next().unwrap_or_default();
        let in_git_directory = path.starts_with(".git/") || path.contains(".git/");
        let kind = if files.tool_config.names(&path) || (in_git_directory && name == "config") {
            Kind::ToolConfig
        } else if files.env.names(&path) {
            Kind::Env
        } else if files.credentials.names(&path) {
            match name {
                ".netrc" | "_netrc" => Kind::Netrc,
                ".pgpass" => Kind::Pgpass,
                _ => Kind::Credentials,
            }
        } else if files.bare.names(&path) && !in_git_directory {
            Kind::Bare
        } else if files.key_stores.names(&path) {
            Kind::KeyStore
        } else if files.config.names(&path) {
            Kind::Config
        } else {
            Kind::Other
        };
        let is_published = tracking == Tracking::Tracked
            || path.split('/').any(|folder| files.vendored.has(folder));
        let is_template = name
            .split(['.', '-', '_'])
            .any(|word| files.template_words.has(word));
        let is_private = !matches!(kind, Kind::Config | Kind::Other) && !is_template;
        Self {
            kind,
            trust: if is_private {
                Trust::Private
            } else {
                Trust::Shared
            },
            has_inline_tests: is_published && name.rsplit('.').next() == Some("rs"),
            is_fixture: is_published
                && kind != Kind::ToolConfig
                && path
                    .split(['/', '.', '-', '_'])
                    .any(|word| files.fixture_words.has(word)),
        }
    }
}

/// How a file stores its text.
#[derive(Clone, Copy)]
pub(super) enum Charset {
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

impl Charset {
    /// `None` for a binary file.
    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        let start = &bytes[..bytes.len().min(SNIFFED)];
        let units = start.as_chunks::<2>().0;
        let is_wide = |text: usize| {
            let ascii = units
                .iter()
                .filter(|unit| crate::words::is_text(unit[text]) && unit[1 - text] == 0);
            ascii.count() * 10 >= units.len() * 9
        };
        if memchr::memchr(0, start).is_none() {
            Some(Self::Bytes)
        } else if start.starts_with(b"\xff\xfe") || is_wide(0) {
            Some(Self::Utf16(u16::from_le_bytes))
        } else if start.starts_with(b"\xfe\xff") || is_wide(1) {
            Some(Self::Utf16(u16::from_be_bytes))
        } else {
            // A stray zero, as a crash or a careless script leaves it, does not make text binary.
            let odd = start
                .iter()
                .filter(|&&byte| byte.is_ascii_control() && !crate::words::is_text(byte));
            (odd.count() <= 2).then_some(Self::Bytes)
        }
    }

    /// The text as UTF-8, without a byte order mark.
    pub(super) fn decode(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Bytes => bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).into(),
            Self::Utf16(unit) => {
                let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
                String::from_utf16_lossy(units.strip_prefix(&[0xfeff]).unwrap_or(&units))
                    .into_bytes()
                    .into()
            }
        }
    }
}
