//! Why a call on a [`Session`](super::Session) failed.

use std::io::Read;

use doberman_host::{Failure, causes};
use serde::{Deserialize, Serialize};

/// Names an existing file to which `doberman` writes its error, as a [`FailureReport`]. This library and the Python
/// package read it there, since a guest can write anything to the stderr of `exec`.
pub const REPORT_VARIABLE: &str = "DOBERMAN_FAILURE_FILE";

/// What failed, in doberman's own words. Its text may quote the workspace, and never a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SessionError {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

/// What a program can do about an error depends on this; the text is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The `doberman` program could not be started.
    NotInstalled,
    /// The profile or another option is wrong.
    Options,
    /// The workspace, or the place for the results or the log, cannot be used.
    Path,
    /// The image or the kernel cannot be had.
    Image,
    /// No VM came up.
    Vm,
    /// A credential could not be minted.
    Credential,
    /// A signal ended the start.
    Interrupted,
    /// The session has ended, or never existed.
    NotRunning,
    /// No request is held under that id: it was answered, or another secret has been read since.
    NotHeld,
    /// Files could not be brought out.
    Export,
    /// The session ended, but left something behind.
    Cleanup,
    /// The profile's set-up failed, or a step that the image needed first.
    Setup,
    /// Anything else that this machine refused.
    #[serde(other)]
    Host,
}

#[derive(Serialize, Deserialize)]
pub struct FailureReport {
    pub kind: ErrorKind,
    #[serde(flatten)]
    pub failure: Failure,
}

impl ErrorKind {
    /// None for the session's own "no", whose kind depends on the call.
    pub(crate) fn of_call(error: &doberman_client::Error) -> Option<Self> {
        use doberman_client::Error;
        match error {
            Error::NotRunning(_) | Error::Unreachable { .. } | Error::Ended(_) => {
                Some(Self::NotRunning)
            }
            Error::Find(_) => Some(Self::Options),
            Error::Refused(_) => None,
        }
    }
}

impl SessionError {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What a person could do about it.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub(super) fn new(kind: ErrorKind, failure: Failure) -> Self {
        Self {
            kind,
            message: failure.message,
            hint: failure.hint,
        }
    }

    pub(super) fn host(error: &dyn std::error::Error) -> Self {
        Self {
            kind: ErrorKind::Host,
            message: causes(error),
            hint: None,
        }
    }

    /// `refusal` is the kind that the session's own "no" has for this call.
    pub(super) fn of_call(error: &doberman_client::Error, refusal: ErrorKind) -> Self {
        let kind = ErrorKind::of_call(error).unwrap_or(refusal);
        Self::new(kind, Failure::of(error))
    }

    /// From what `doberman start` wrote to its report and its stderr.
    pub(super) fn of_start(report: impl Read, stderr: &str) -> Self {
        match serde_json::from_reader(report) {
            Ok(FailureReport { kind, failure }) => Self::new(kind, failure),
            // It was killed, or did not get as far as reading its options.
            Err(_) => Self::new(
                ErrorKind::Host,
                Failure::new(
                    format!("doberman did not start a session: {}", stderr.trim()),
                    "check that the program is no older than this library",
                ),
            ),
        }
    }
}
