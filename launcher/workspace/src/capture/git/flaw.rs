//! Why a repository is not used.

use std::io;
use std::path::PathBuf;

use doberman_host::Refusal;

use crate::capture::boundary::LENDERS_VARIABLE;
use crate::capture::host_path::{HostPath, MAX_SETTINGS_BYTES};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error("its .git leads nowhere")]
    Nowhere,
    #[error("its .git leads through a link in the workspace")]
    ThroughLink,
    #[error("it is not a worktree of the repository that it names")]
    NotAWorktree,
    #[error("its .git leads to a repository elsewhere that does not name it as a work tree")]
    Elsewhere,
    #[error(
        "it borrows objects from {0:?}, outside the workspace; if that is yours, name it in {LENDERS_VARIABLE}"
    )]
    Borrows(PathBuf),
    #[error("{0:?} is a link, a pipe or a device")]
    Irregular(PathBuf),
    #[error("{0:?} is not as git writes it")]
    Malformed(PathBuf),
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::ErrorKind),
}

impl Flaw {
    pub(super) fn of(file: &HostPath, error: &io::Error) -> Self {
        match Refusal::of(error) {
            Some(_) => Self::Irregular(file.absolute()),
            None => Self::Unreadable(file.absolute(), error.kind()),
        }
    }
}

/// One of git's small files; none if it is missing. Anything but a regular file in its place is a flaw.
pub fn read_if_present(file: &HostPath) -> Result<Option<Vec<u8>>, Flaw> {
    match file.read(MAX_SETTINGS_BYTES) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Flaw::of(file, &error)),
    }
}
