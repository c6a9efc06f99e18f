//! Judges one file: clean, secret, or tool configuration with credentials in it.
//!
//! [`file`] says what a path is. [`shapes`] finds what shows itself, such as a provider's token, and [`read`]
//! yields names with their values. [`values`] judges those by [`names`] and [`looks`]. [`harmless`] and
//! [`published`] say what is no secret after all. [`search`] puts these together, and `rules.toml` has their words.

mod copies;
mod encoded;
mod file;
mod finder;
mod harmless;
mod keys;
mod locate;
mod looks;
mod names;
mod published;
mod read;
mod rules;
mod search;
mod secret;
mod shapes;
mod values;

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use file::{Charset, File, Kind};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
pub(crate) use locate::{Located, locate};
use miette::Diagnostic;
pub use rules::rules_version;
pub(crate) use search::suspects;
use thiserror::Error;

use crate::Secret;

/// A secret, and where its secret part is written.
struct Hit {
    place: Range<usize>,
    secret: Secret,
}

impl Hit {
    /// Whether it starts in one of `places`, which are in order.
    fn is_inside(&self, places: &[Range<usize>]) -> bool {
        let next = places.partition_point(|place| place.end <= self.place.start);
        places
            .get(next)
            .is_some_and(|place| place.start <= self.place.start)
    }
}

/// Whether git tracks a file. Only tracked files can be test fixtures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// In git's index.
    Tracked,
    /// Untracked, ignored, or outside any repository.
    Untracked,
}

/// What a file is.
#[derive(Debug)]
pub enum Finding {
    /// It enters as it is.
    Clean,
    /// It must be sealed.
    Secret(SecretFile),
    /// It enters without its credentials, and reading it does not taint.
    ToolConfig(ToolConfig),
}

/// A file that holds secrets.
#[derive(Debug)]
pub struct SecretFile {
    /// Why, for people. Never holds a value.
    pub reason: String,
    /// The values to index. May be empty, as for a binary key store.
    pub secrets: Vec<Secret>,
    /// The copy for `on_read = "mask"`: real names, fake values. Empty if the file is binary or huge.
    pub masked: Vec<u8>,
}

/// A file such as `.git/config` or `.npmrc` that held credentials.
#[derive(Debug)]
pub struct ToolConfig {
    /// The file without them.
    pub cleaned: Vec<u8>,
    /// What was removed, to index.
    pub secrets: Vec<Secret>,
}

/// A pattern in `secrets.paths` or `secrets.ignore` is not a glob.
#[derive(Debug, Error, Diagnostic)]
#[error("cannot use a pattern under [secrets]")]
#[diagnostic(help(
    "write patterns as in .gitignore, such as \"config/*.key\" or \"**/fixtures/**\""
))]
pub struct GlobError(#[from] globset::Error);

/// Judges files. Share one between threads.
#[derive(Debug, Default)]
pub struct Scanner {
    always: GlobSet,
    never: GlobSet,
}

impl Scanner {
    /// Takes the profile's `secrets.paths` and `secrets.ignore`.
    pub fn new(paths: &[impl AsRef<str>], ignore: &[impl AsRef<str>]) -> Result<Self, GlobError> {
        Ok(Self {
            always: glob_set(paths)?,
            never: glob_set(ignore)?,
        })
    }

    /// Judges the file at `path`, relative to the workspace, from its whole content.
    pub fn scan(&self, path: &Path, bytes: &[u8], tracking: Tracking) -> Finding {
        let Some(subject) = self.subject(path, tracking) else {
            return Finding::Clean;
        };
        let Some(charset) = Charset::of(bytes) else {
            return subject.judge_binary(bytes);
        };
        let text = charset.decode(bytes);
        let hits = search::in_file(&text, &subject.file);
        let mut secrets: Vec<_> = hits.iter().map(|hit| hit.secret.clone()).collect();
        if subject.is_declared {
            secrets.extend(search::in_declared_file(&text));
            subject.verdict(&secrets, copies::names_only(&text))
        } else if hits.is_empty() {
            subject.verdict(&[], Vec::new())
        } else if subject.file.kind == Kind::ToolConfig {
            let cleaned = copies::without_credentials(&text, &hits);
            Finding::ToolConfig(ToolConfig {
                cleaned,
                secrets: subject.distinct(&secrets),
            })
        } else {
            subject.verdict(&secrets, copies::masked(&text, &hits))
        }
    }

    /// The same for a file of any size, in bounded memory. Use it above [`Self::WHOLE_FILE_LIMIT`]: text is
    /// then searched to its end in overlapping parts, and has no masked copy.
    pub fn scan_reader(
        &self,
        path: &Path,
        mut reader: impl Read,
        tracking: Tracking,
    ) -> io::Result<Finding> {
        let Some(subject) = self.subject(path, tracking) else {
            return Ok(Finding::Clean);
        };
        let mut part = Vec::new();
        let mut read =
            |part: &mut Vec<u8>, limit: usize| reader.by_ref().take(limit as u64).read_to_end(part);
        read(&mut part, keys::LONGEST)?;
        let Some(charset) = Charset::of(&part) else {
            return Ok(subject.judge_binary(&part));
        };
        read(&mut part, Self::WHOLE_FILE_LIMIT)?;
        if part.len() <= Self::WHOLE_FILE_LIMIT {
            return Ok(self.scan(path, &part, tracking));
        }
        let mut secrets = Vec::new();
        let mut distinct_count = 0;
        loop {
            let text = charset.decode(&part);
            // A value that the end of this part cuts short is whole in the next.
            let is_last = part.len() < Self::WHOLE_FILE_LIMIT;
            let hits = search::in_file(&text, &subject.file).into_iter();
            secrets.extend(
                hits.filter(|hit| is_last || hit.place.end < text.len())
                    .map(|hit| hit.secret),
            );
            if is_last {
                return Ok(subject.verdict(&secrets, Vec::new()));
            }
            // Often enough to bound what repeats take, and seldom enough to take linear time.
            if secrets.len() > 2 * distinct_count {
                secrets = subject.distinct(&secrets);
                distinct_count = secrets.len();
            }
            part.drain(..part.len() - 2 * keys::LONGEST);
            read(&mut part, Self::WHOLE_FILE_LIMIT)?;
        }
    }

    /// Files up to this size are parsed whole.
    pub const WHOLE_FILE_LIMIT: usize = 4 << 20;

    /// `None` if the file is clean whatever it holds.
    fn subject<'a>(&self, path: &'a Path, tracking: Tracking) -> Option<Subject<'a>> {
        let (is_declared, file) = (self.always.is_match(path), File::at(path, tracking));
        (is_declared || !(file.is_fixture || self.never.is_match(path))).then_some(Subject {
            path,
            file,
            is_declared,
        })
    }
}

/// The file being judged.
struct Subject<'a> {
    path: &'a Path,
    file: File,
    /// Listed in `secrets.paths`.
    is_declared: bool,
}

impl Subject<'_> {
    /// Binary files are not searched, but may be a key as a whole.
    fn judge_binary(&self, bytes: &[u8]) -> Finding {
        let key = keys::der_private_part(bytes)
            .and_then(|part| bytes.get(part))
            .filter(|key| key.len() >= 32);
        let secret = key.map(|key| Secret::of_kind("private-key", "private-key", key, 0));
        self.verdict(secret.as_slice(), Vec::new())
    }

    fn verdict(&self, secrets: &[Secret], masked: Vec<u8>) -> Finding {
        let reason = if self.is_declared {
            "listed in secrets.paths".to_owned()
        } else if self.file.kind == Kind::KeyStore {
            "key store".to_owned()
        } else if secrets.is_empty() {
            return Finding::Clean;
        } else {
            Vec::from_iter(secrets.iter().map(Secret::kind).collect::<BTreeSet<_>>()).join(", ")
        };
        Finding::Secret(SecretFile {
            reason,
            secrets: self.distinct(secrets),
            masked,
        })
    }

    /// A value comes once under each of its names, since a rule may use any of them.
    fn distinct(&self, secrets: &[Secret]) -> Vec<Secret> {
        let mut seen = HashSet::new();
        let distinct = secrets
            .iter()
            .filter(|secret| seen.insert((secret.name(), secret.expose())));
        let path = Arc::from(self.path);
        distinct
            .map(|secret| secret.clone().with_source(&path))
            .collect()
    }
}

/// As in `.gitignore`, a pattern without a slash holds at any depth, and a folder covers what is in it.
fn glob_set(patterns: &[impl AsRef<str>]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.as_ref().trim_end_matches('/');
        let depth = if pattern.contains('/') { "" } else { "**/" };
        let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
        for glob in [format!("{depth}{pattern}"), format!("{depth}{pattern}/**")] {
            set.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
        }
    }
    set.build()
}
