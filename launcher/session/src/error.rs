//! Why a session did not start.

use std::io;
use std::path::PathBuf;

use doberman_client::{EndReason, Outcome};
use doberman_host::{Failure, PathError, dirs, one_line};
use doberman_log::{KeyError, LogError};
use doberman_workspace::capture;
use nix::sys::signal::Signal;

use crate::{credentials, home, registries};

/// After any of these the workload has not run, and nothing is left behind.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum StartError {
    #[error("cannot set the session up")]
    #[diagnostic(help(
        "check that the disk has room and that you may write to doberman's state directory"
    ))]
    Files(#[from] io::Error),
    #[error("cannot use {} as the workspace", path.display())]
    #[diagnostic(help("name a directory that exists, and put the command after `--`"))]
    Workspace { path: PathBuf, source: io::Error },
    #[error("cannot use {} for {purpose}", path.display())]
    Place {
        path: PathBuf,
        purpose: &'static str,
        #[source]
        #[diagnostic_source]
        source: PathError,
    },
    #[error("{0:?} is a directory, and one of the results needs that name")]
    #[diagnostic(help("choose another directory for the results"))]
    ResultIsDirectory(PathBuf),
    #[error("the guest does not enforce what the profile says: {}", .0.join(", "))]
    #[diagnostic(help("nothing was run; if `doberman doctor` finds no fault, please report this"))]
    Mismatch(Vec<&'static str>),
    #[error("the image {0} has neither an `Entrypoint` nor a `Cmd`")]
    #[diagnostic(help("leave `--entrypoint` out, and put the command after `--`"))]
    NoEntrypoint(String),
    /// A session that had to come first has failed.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Errand(Failure),
    #[error("stopped by {0}")]
    Interrupted(Signal),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Dirs(#[from] dirs::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Capture(#[from] capture::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    UnknownSecret(#[from] capture::UnknownSecret),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Record(#[from] doberman_workspace::export::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Image(#[from] doberman_images::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Disk(#[from] doberman_images::disk::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Registry(#[from] registries::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Credential(#[from] credentials::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Home(#[from] home::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Gate(#[from] doberman_gate::StartError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Vm(#[from] doberman_vm::Error),
}

impl StartError {
    /// For a session of doberman's own that did not end well. `what` names its work.
    pub(crate) fn errand(what: &str, mut outcome: Outcome) -> Self {
        let log = format!("`doberman log {}` shows what it did", outcome.session);
        let refused = one_line(outcome.refused().join(", "));
        let (end, hint) = match (outcome.errors.pop(), outcome.reason) {
            (Some(failure), _) => (format!("failed: {failure}"), failure.hint.unwrap_or(log)),
            (None, EndReason::Timeout) => ("timed out".into(), "raise `--timeout`".into()),
            (None, EndReason::Stopped) => ("was stopped".into(), log),
            (None, _) => {
                let hint = match outcome.out_of_memory_kills {
                    1.. => "it ran out of memory: raise `limits.memory`".into(),
                    0 if refused.is_empty() => format!("its output is above, and {log}"),
                    0 => format!("the gate refused {refused}; `--allow HOST[:PORT]` opens a host"),
                };
                (format!("ended with status {}", outcome.status), hint)
            }
        };
        Self::Errand(Failure::new(
            format!("{what} {end}; nothing of it is kept"),
            &hint,
        ))
    }

    /// For a path that the user named for this purpose.
    pub(crate) fn place(
        path: &std::path::Path,
        purpose: &'static str,
    ) -> impl Fn(PathError) -> Self {
        move |source| Self::Place {
            path: path.to_owned(),
            purpose,
            source,
        }
    }
}
