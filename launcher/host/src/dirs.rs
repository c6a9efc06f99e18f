//! Where doberman keeps its files: the XDG base directories.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// The log's name in a session's folder.
pub const LOG: &str = "log.jsonl";
/// Where results go in a session's folder when `--output` names no other place.
pub const OUTPUT: &str = "output";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot tell where your home directory is")]
    #[diagnostic(help("set HOME to an absolute path"))]
    NoHome,
    #[error("cannot create {}", path.display())]
    #[diagnostic(help("check that the disk has room and that you may write there"))]
    Create { path: PathBuf, source: io::Error },
    #[error("no session matches \"{0}\"")]
    #[diagnostic(help("`doberman ps --all` lists the sessions"))]
    UnknownSession(String),
    #[error("more than one session matches \"{0}\"")]
    #[diagnostic(help("give more of the id; `doberman ps --all` lists the sessions"))]
    AmbiguousSession(String),
    #[error("there is no session yet")]
    #[diagnostic(help("start one with `doberman run DIR`"))]
    NoSession,
}

#[derive(Clone, Debug)]
pub struct Dirs {
    config: PathBuf,
    data: PathBuf,
    state: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self, Error> {
        let base = |variable, default| {
            let set = std::env::var_os(variable)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute());
            let home = || {
                std::env::home_dir()
                    .filter(|home| home.is_absolute())
                    .map(|home| home.join(default))
            };
            set.or_else(home)
                .map(|base| base.join("doberman"))
                .ok_or(Error::NoHome)
        };
        Ok(Self {
            config: base("XDG_CONFIG_HOME", ".config")?,
            data: base("XDG_DATA_HOME", ".local/share")?,
            state: base("XDG_STATE_HOME", ".local/state")?,
        })
    }

    /// The user's own profiles, as `NAME.toml`.
    pub fn profiles(&self) -> PathBuf {
        self.config.join("profiles")
    }

    /// The user's own coding agents, as `NAME.toml`.
    pub fn agents(&self) -> PathBuf {
        self.config.join("agents")
    }

    /// Kernels, images, VMMs, snapshots and cached disks.
    pub fn store(&self) -> PathBuf {
        self.data.join("store")
    }

    /// The key behind fingerprints and log chains.
    pub fn key(&self) -> PathBuf {
        self.state.join("key")
    }

    /// One folder a session, which outlives it: [`LOG`] and [`OUTPUT`].
    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    /// One folder a live session: its journal, disks and sockets. Cleanup removes it.
    pub fn runs(&self) -> PathBuf {
        self.state.join("run")
    }

    /// One folder a kept home.
    pub fn homes(&self) -> PathBuf {
        self.state.join("homes")
    }

    /// Which notices were shown in full, and when.
    pub fn shown_notices(&self) -> PathBuf {
        self.state.join("notices.json")
    }

    /// All that no workspace may bring into a guest, or redirect with a link.
    pub fn own_files(&self) -> [PathBuf; 5] {
        [
            self.store(),
            self.runs(),
            self.sessions(),
            self.homes(),
            self.key(),
        ]
    }

    /// One file for each `apply` that is under way, or was killed.
    pub fn applies(&self) -> PathBuf {
        self.state.join("applying")
    }

    /// Every session's id, oldest first.
    pub fn session_ids(&self) -> Vec<String> {
        names_in(&self.sessions())
    }

    /// The folder of the session whose id starts or ends with `id`, or of the latest one.
    pub fn session(&self, id: Option<&str>) -> Result<PathBuf, Error> {
        let mut ids = self.session_ids();
        let found = match id {
            Some(id) => pick(ids, id)?,
            None => ids.pop().ok_or(Error::NoSession)?,
        };
        Ok(self.sessions().join(found))
    }
}

/// The one of `ids` that starts or ends with `part`.
pub fn pick(ids: Vec<String>, part: &str) -> Result<String, Error> {
    let mut matches = ids
        .into_iter()
        .filter(|id| !part.is_empty() && (id.starts_with(part) || id.ends_with(part)));
    match (matches.next(), matches.next()) {
        (Some(id), None) => Ok(id),
        (Some(_), Some(_)) => Err(Error::AmbiguousSession(part.to_owned())),
        (None, _) => Err(Error::UnknownSession(part.to_owned())),
    }
}

/// The names in a directory, sorted, without hidden ones; none if it cannot be read.
pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

/// Creates a directory and its missing parents for this user alone.
pub fn create_private(path: &Path) -> Result<(), Error> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|source| Error::Create {
        path: path.to_owned(),
        source,
    })
}
