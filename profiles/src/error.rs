//! Errors that point at a line and say what to write there.

use std::ops::Range;
use std::path::PathBuf;

use miette::{Diagnostic, NamedSource, SourceSpan};

/// Why a profile could not be loaded.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Invalid(Box<Invalid>),

    #[error("there is no profile named {name:?}")]
    Unknown {
        name: String,
        #[help]
        hint: String,
    },

    #[error("there is no agent named {name:?}")]
    UnknownAgent {
        name: String,
        #[help]
        hint: String,
    },

    #[error("{path:?} has the name of a built-in profile")]
    #[diagnostic(help("rename the file; it can still start from the built-in one with `extends`"))]
    ShadowsBuiltIn { path: PathBuf },

    #[error("cannot read the profile {path:?}")]
    #[diagnostic(help(
        "`doberman profile list` shows the profiles; `doberman profile init` writes a new one"
    ))]
    Read {
        path: PathBuf,
        #[source]
        source: std::io::Error,
    },

    #[error("the profile {profile:?} needs the key of a model provider, and none is set")]
    #[diagnostic(help("set one of {variables} in your shell; the key stays on the host"))]
    NoProviderKey { profile: String, variables: String },
}

/// A mistake at one place in a profile file.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("invalid profile: {problem}")]
pub struct Invalid {
    pub problem: String,
    #[help]
    pub hint: String,
    #[source_code]
    file: NamedSource<String>,
    #[label("here")]
    span: SourceSpan,
}

/// A string that is not a value of its kind.
#[derive(Debug, PartialEq, Eq, thiserror::Error, Diagnostic)]
#[error("{problem}")]
pub struct ValueError {
    pub problem: String,
    #[help]
    pub hint: String,
}

impl ValueError {
    pub(crate) fn new(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            hint: hint.into(),
        }
    }
}

/// The text of one profile file.
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// What its relative paths start from.
    pub directory: PathBuf,
}

impl Source {
    pub fn error(
        &self,
        span: Range<usize>,
        problem: impl Into<String>,
        hint: impl Into<String>,
    ) -> Error {
        Error::Invalid(Box::new(Invalid {
            problem: printable(&problem.into()),
            hint: printable(&hint.into()),
            file: NamedSource::new(printable(&self.name), printable(&self.text)),
            span: span.into(),
        }))
    }
}

/// Replaces control characters and keeps every byte offset.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        let is_layout =
            matches!(letter, '\n' | '\t') || (letter == '\r' && letters.peek() == Some(&'\n'));
        if letter.is_control() && !is_layout {
            shown.extend(std::iter::repeat_n('?', letter.len_utf8()));
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const LEAST_SIMILARITY: f64 = 0.75;
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| {
            (
                strsim::jaro_winkler(&word, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}
