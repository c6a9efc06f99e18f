//! Why a patch was not applied.

use std::io;
use std::path::{Path, PathBuf};

use crate::capture::quoted;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("the patch is damaged at line {0}, or is not one that doberman wrote")]
    #[diagnostic(help(
        "`git apply` takes patches from elsewhere, and ones that were edited by hand"
    ))]
    Malformed(usize),

    #[error("the patch is damaged: its change to {0:?} does not give the file that it names")]
    #[diagnostic(help("`git apply` takes patches that were edited by hand"))]
    Damaged(PathBuf),

    #[error(
        "the patch changes {0:?}, which is outside the workspace, behind a link, or one of git's own files"
    )]
    #[diagnostic(help("doberman writes no such patch: find out where this one came from"))]
    Forbidden(PathBuf),

    #[error("the base has moved: {} changed since the session started; nothing was applied", list(.0))]
    #[diagnostic(help(
        "`doberman apply --merge` merges both sides; `--branch NAME` leaves your files alone"
    ))]
    Moved(Vec<PathBuf>),

    #[error("both sides have changed {}; nothing was applied", list(.0))]
    #[diagnostic(help(
        "`--merge --markers` writes the conflicts into the files; `--branch NAME` leaves your files alone"
    ))]
    Conflicts(Vec<PathBuf>),

    #[error(
        "the session's folder lacks the original of {0:?}, which holds a secret, and so does git"
    )]
    #[diagnostic(help("`doberman apply` takes the change while that file is as it was"))]
    NoOriginal(PathBuf),

    #[error("{0:?} is not in a git repository, so it can have no branch")]
    #[diagnostic(help("leave out --branch to change the files"))]
    NoRepository(PathBuf),

    #[error("{0:?} cannot be the name of a branch")]
    #[diagnostic(help("use a name such as `agent/fix-login`"))]
    BranchName(String),

    #[error("the branch {0:?} exists already, and none is ever moved")]
    #[diagnostic(help("choose another name, or delete that branch"))]
    BranchExists(String),

    #[error("cannot read the session's commits: {0}")]
    #[diagnostic(help(
        "they need the commit that the session started from; without --branch, the files can still be applied"
    ))]
    Bundle(String),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Git(#[from] crate::capture::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Saved(#[from] crate::export::Error),

    #[error("the patch has been applied already")]
    #[diagnostic(help(
        "`git status` shows the changes; `--all --merge` brings back any that you have undone"
    ))]
    AlreadyApplied,

    #[error("the patch would write a redaction marker into {0:?}; nothing was applied")]
    #[diagnostic(help(
        "a model wrote the marker that it saw in place of a secret; apply with `git apply`, then put the value back"
    ))]
    Marker(PathBuf),

    #[error("cannot read {path:?}")]
    #[diagnostic(help("check the path and its permissions"))]
    Read { path: PathBuf, source: io::Error },

    #[error("cannot change {path:?}; nothing was applied")]
    #[diagnostic(help(
        "check that the disk has room, that you may write there, and that nothing is in the way"
    ))]
    Write { path: PathBuf, source: io::Error },

    #[error("the patch could not be applied, and the change to {path:?} could not be undone")]
    #[diagnostic(help("the original files are in {kept:?}, under their own paths"))]
    Stuck {
        path: PathBuf,
        kept: PathBuf,
        source: io::Error,
    },
}

impl Error {
    pub(super) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Write {
            path: path.to_owned(),
            source,
        }
    }
}

fn list(paths: &[PathBuf]) -> String {
    const MAX_NAMED: usize = 5;
    let named = paths.iter().take(MAX_NAMED);
    let mut names: Vec<_> = named.map(|path| quoted(path)).collect();
    if paths.len() > MAX_NAMED {
        names.push(format!("{} more", paths.len() - MAX_NAMED));
    }
    names.join(", ")
}
