//! Why results could not be brought back.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot get the results from the guest")]
    #[diagnostic(help(
        "the guest may have crashed or run out of memory; `doberman log` shows what it did last"
    ))]
    Channel(#[from] doberman_protocol::Error),

    #[error("the guest stopped sending its results")]
    #[diagnostic(help(
        "the guest may have crashed or run out of memory; `doberman log` shows what it did last"
    ))]
    Silent,

    #[error("the guest sent {0} with its results")]
    #[diagnostic(help(
        "no workload can cause this without taking over the guest: distrust this session's results"
    ))]
    Violation(&'static str),

    #[error("cannot write {path:?}")]
    #[diagnostic(help(
        "check that the disk has room and that you may write there, or choose another --output"
    ))]
    Write { path: PathBuf, source: io::Error },

    #[error("cannot save the session's work in {path:?}")]
    #[diagnostic(help(
        "make room on that disk, or move it with XDG_STATE_HOME; what was saved earlier is kept"
    ))]
    Save { path: PathBuf, source: io::Error },

    #[error("cannot copy the results to {output:?}")]
    #[diagnostic(help("they are whole in {kept:?}, and `doberman apply` takes them from there"))]
    Deliver {
        output: PathBuf,
        kept: PathBuf,
        source: io::Error,
    },

    #[error("a write to the guest's disk failed")]
    GuestDisk,

    #[error("cannot read {path:?}, which holds a session's work")]
    #[diagnostic(help(
        "its disk is full, it is damaged, or a later doberman wrote it; the session's results may hold changes.patch"
    ))]
    Saved { path: PathBuf, source: io::Error },

    #[error("{path:?} is not a file or directory in the session's workspace or output")]
    #[diagnostic(help("give a path under /workspace/source or /workspace/output"))]
    NotFound { path: PathBuf },

    #[error(transparent)]
    #[diagnostic(transparent)]
    Capture(#[from] crate::capture::Error),
}

impl Error {
    pub(super) fn saving(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Save {
            path: path.to_owned(),
            source,
        }
    }

    pub(super) fn loading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Saved {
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
