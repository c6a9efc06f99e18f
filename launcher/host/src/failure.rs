//! Errors as plain text.

use miette::Diagnostic;

/// An error as plain text, to keep or to pass to another process.
#[derive(Clone, Debug, thiserror::Error, Diagnostic, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    #[help]
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>, hint: &str) -> Self {
        Self {
            message: message.into(),
            hint: Some(hint.to_owned()),
        }
    }

    pub fn of(diagnostic: &dyn Diagnostic) -> Self {
        Self {
            message: causes(diagnostic),
            hint: hint(diagnostic),
        }
    }
}

/// The first hint in an error or its causes.
pub fn hint(diagnostic: &dyn Diagnostic) -> Option<String> {
    let mut chain = std::iter::successors(Some(diagnostic), |diagnostic| {
        diagnostic.diagnostic_source()
    });
    chain
        .find_map(Diagnostic::help)
        .map(|hint| hint.to_string())
}

/// An error and its causes, on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
