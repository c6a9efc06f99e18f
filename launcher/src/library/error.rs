//! Why a call on a [`Session`](super::Session) failed.

use doberman_host::{Failure, causes};
use serde::{Deserialize, Serialize};

/// Asks `doberman` to follow an error with a [`StartFailure`], as the last line of its stderr.
pub const REPORT_VARIABLE: &str = "DOBERMAN_REPORT_FAILURE";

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
pub struct StartFailure {
    pub kind: ErrorKind,
    #[serde(flatten)]
    pub failure: Failure,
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
        let kind = match error {
            doberman_client::Error::NotRunning(_) | doberman_client::Error::Unreachable { .. } => {
                ErrorKind::NotRunning
            }
            doberman_client::Error::Find(_) => ErrorKind::Options,
            doberman_client::Error::Refused(_) => refusal,
        };
        Self::new(kind, Failure::of(error))
    }

    /// From what `doberman start` wrote to its stderr.
    pub(super) fn of_start(stderr: &str) -> Self {
        let last_line = stderr.lines().last().unwrap_or_default();
        match serde_json::from_str(last_line) {
            Ok(StartFailure { kind, failure }) => Self::new(kind, failure),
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
