//! Why a log cannot be written or read.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum LogError {
    #[error("cannot write the log {}", path.display())]
    #[diagnostic(help("check that the disk has room and that you may write there"))]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot read the log {}", path.display())]
    #[diagnostic(help(
        "give a session's id or the path of its log; `doberman ps --all` lists the sessions"
    ))]
    Read { path: PathBuf, source: io::Error },
    #[error("the log {} is not a regular file", path.display())]
    #[diagnostic(help("a pipe or a device may never end; save the log to a file, and name that"))]
    NotAFile { path: PathBuf },
    #[error("a running session is writing the log {}", path.display())]
    #[diagnostic(help("wait for it to end, or choose another file"))]
    InUse { path: PathBuf },
    #[error("line {line} of {} is not a log event", path.display())]
    #[diagnostic(help(
        "if this is a doberman log, `doberman log verify` says how much of it is sound"
    ))]
    Malformed { path: PathBuf, line: u64 },
    #[error("{} is a log of version {version}, which this doberman cannot read", path.display())]
    #[diagnostic(help("use the version of doberman that wrote it, or a later one"))]
    Version { path: PathBuf, version: u32 },
    #[error("the log {} does not verify, so it was left as it is", path.display())]
    #[diagnostic(help("`doberman log verify` says where it breaks"))]
    Unsound { path: PathBuf },
    #[error("cannot note the taint with the kept home")]
    #[diagnostic(help("check that the disk has room, and start a new session"))]
    Home(#[source] io::Error),
    #[error("the log takes no more events: it is full, closed or cannot be written")]
    #[diagnostic(help("check that the disk has room, and start a new session"))]
    Unavailable,
}
