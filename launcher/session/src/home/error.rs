//! Why a kept home cannot be used.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("the home {name} is in use by {}", session.as_ref().map_or("a session that is starting".into(), |id| format!("session {id}")))]
    #[diagnostic(help(
        "one session writes a home at a time: wait for it, end it with `doberman stop`, or name another with `--home`"
    ))]
    Busy {
        name: String,
        session: Option<String>,
    },
    #[error("cannot use the kept home in {}", path.display())]
    #[diagnostic(help("check that the disk has room and that you may write there"))]
    Files { path: PathBuf, source: io::Error },
    #[error("the home {name} is damaged: {why}")]
    #[diagnostic(help(
        "it was left as it is, in {}; `doberman home rm {name}` removes it, and `--home` names another", path.display()
    ))]
    Damaged {
        name: String,
        path: PathBuf,
        why: String,
    },
    #[error("the home {name} is of version {version}, which this doberman cannot read")]
    #[diagnostic(help("use the version of doberman that wrote it, or a later one"))]
    Version { name: String, version: u32 },
    #[error(transparent)]
    #[diagnostic(transparent)]
    Disk(#[from] doberman_images::disk::Error),
}
