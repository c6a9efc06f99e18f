//! Why a directory could not enter a VM.

use std::io;
use std::path::{Path, PathBuf};

use doberman_host::{Distribution, Package, PathError, ProgramError};
use doberman_profiles::Size;

use super::git::Flaw;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot use the directory {path:?}")]
    #[diagnostic(help("give the path of an existing directory that you may read, such as `.`"))]
    Directory { path: PathBuf, source: io::Error },

    #[error("cannot mount {path:?}")]
    #[diagnostic(help(
        "the `source` of a [[mount]] is an existing file or directory that you may read"
    ))]
    Mount { path: PathBuf, source: io::Error },

    #[error("the input is too large for the disk limit of {limit}; {path:?} took it over")]
    #[diagnostic(help(
        "raise `limits.disk` in a profile, or leave files out with `workspace.exclude`"
    ))]
    TooLarge { limit: Size, path: PathBuf },

    #[error(
        "{path:?} holds a secret or keeps changing, and such files may add up to {limit} at most"
    )]
    #[diagnostic(help(
        "leave it out with `workspace.exclude`, or list it in `secrets.ignore` if it is harmless"
    ))]
    TooLargeToHold { limit: Size, path: PathBuf },

    #[error("cannot read {path:?}")]
    #[diagnostic(help("check the file, or leave it out with `workspace.exclude`"))]
    Read { path: PathBuf, source: io::Error },

    #[error("cannot write {path:?}")]
    #[diagnostic(help(
        "check the free space there; `doberman gc` frees what doberman no longer needs"
    ))]
    Write { path: PathBuf, source: io::Error },

    #[error("cannot run git, which is needed to read this repository")]
    #[diagnostic(help("{}; one that lies in the workspace is never run", Distribution::of_host().how_to_install(Package::Git)))]
    GitMissing { source: ProgramError },

    #[error("cannot run git on the repository in {directory:?}")]
    #[diagnostic(help("check that `git status` works there"))]
    GitFailed {
        directory: PathBuf,
        source: io::Error,
    },

    #[error("cannot use the repository in {directory:?}: {flaw}")]
    #[diagnostic(help("make a copy with `git clone --no-local`, if you trust it, and use that"))]
    Repository { directory: PathBuf, flaw: Flaw },

    #[error("git took away {path:?} while it was being copied")]
    #[diagnostic(help("wait until `git gc` has ended, and try again"))]
    Repacked { path: PathBuf },

    #[error("`git {command}` failed in {directory:?}: {message}")]
    #[diagnostic(help("check the repository with `git status` and `git fsck`"))]
    Git {
        command: String,
        directory: PathBuf,
        message: String,
    },

    #[error("{directory:?} is not in a git repository, so it has no commits")]
    #[diagnostic(help("leave out --commit to use the files as they are"))]
    NoRepository { directory: PathBuf },

    #[error("there is no commit {revision:?} that holds {directory:?}")]
    #[diagnostic(help(
        "give a branch, tag or commit id from `git log`; in a shallow clone, fetch it first"
    ))]
    UnknownCommit {
        revision: String,
        directory: PathBuf,
    },

    #[error(transparent)]
    #[diagnostic(transparent)]
    Path(#[from] PathError),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Patterns(#[from] doberman_secrets::GlobError),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Disk(#[from] doberman_images::disk::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Store(#[from] doberman_images::Error),
}

impl Error {
    /// What is wrong with a repository, if that is what failed. Otherwise the error stands.
    pub(super) fn into_repository_fault(self) -> Result<String, Self> {
        match self {
            Self::Repository { flaw, .. } => Ok(flaw.to_string()),
            Self::Git { message, .. } => Ok(message),
            other => Err(other),
        }
    }

    pub(super) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read {
            path: path.to_owned(),
            source,
        }
    }

    pub(super) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write {
            path: path.to_owned(),
            source,
        }
    }
}
