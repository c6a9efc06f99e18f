//! The command's own errors, and how any error ends it.

use std::fs::File;
use std::io;

use doberman_host::Failure;
use doberman_session::{StartError, signal_status};

use super::Exit;
use crate::library::{ErrorKind, FailureReport, REPORT_VARIABLE};
use crate::printer;

/// A signal ended a session that doberman ran for itself.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("stopped by a signal")]
pub struct Interrupted {
    pub status: u8,
}

/// The host refused one of the command's own temporary files, sockets or processes.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot set the command up")]
#[diagnostic(help("check that TMPDIR exists and has room, and this process's limits"))]
pub struct SetUp(#[from] pub io::Error);

/// Tells the user, and returns the status.
pub fn report(error: &miette::Report) -> Exit {
    let exit = if let Some(status) = interruption(error) {
        printer::note(error);
        Exit(status)
    } else {
        printer::error(error.as_ref());
        Exit::FAILURE
    };
    tell_caller(kind(error), Failure::of(error.as_ref()));
    exit
}

/// Tells the program that started this one, if it has asked.
pub fn tell_caller(kind: ErrorKind, failure: Failure) {
    let Some(path) = std::env::var_os(REPORT_VARIABLE) else {
        return;
    };
    // A caller that has gone has removed the file, and no new one is made for it.
    if let Ok(file) = File::options().write(true).truncate(true).open(path) {
        let _ = serde_json::to_writer(file, &FailureReport { kind, failure });
    }
}

fn interruption(error: &miette::Report) -> Option<u8> {
    if let Some(StartError::Interrupted(signal)) = error.downcast_ref() {
        return Some(signal_status(*signal));
    }
    error.downcast_ref().map(|Interrupted { status }| *status)
}

fn kind(error: &miette::Report) -> ErrorKind {
    if let Some(kind) = error.downcast_ref().and_then(ErrorKind::of_call) {
        return kind;
    }
    let Some(error) = error.downcast_ref::<StartError>() else {
        // Before a session starts, only its profile and flags are read.
        return if error.is::<SetUp>() {
            ErrorKind::Host
        } else {
            ErrorKind::Options
        };
    };
    match error {
        StartError::Workspace { .. }
        | StartError::Place { .. }
        | StartError::ResultIsDirectory(_)
        | StartError::Capture(_) => ErrorKind::Path,
        StartError::Image(_) | StartError::NoEntrypoint(_) => ErrorKind::Image,
        StartError::Vm(_) | StartError::Mismatch(_) => ErrorKind::Vm,
        StartError::UnknownSecret(_) => ErrorKind::Options,
        StartError::Credential(_) => ErrorKind::Credential,
        StartError::Errand(_) => ErrorKind::Setup,
        StartError::Interrupted(_) => ErrorKind::Interrupted,
        StartError::Files(_)
        | StartError::Record(_)
        | StartError::Dirs(_)
        | StartError::Disk(_)
        | StartError::Registry(_)
        | StartError::Home(_)
        | StartError::Key(_)
        | StartError::Log(_)
        | StartError::Gate(_) => ErrorKind::Host,
    }
}
