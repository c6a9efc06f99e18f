//! Finds the patch that `doberman apply` was given, and the directory that it changes.
//!
//! A workspace may have put a link on the way to either. Such a link is refused, and what was resolved is then
//! opened without following any.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, Dirs, PathError, Refusal, Untrusted};
use doberman_images::Digest;
use doberman_log::Key;
use doberman_workspace::export::apply::{self, Offer, View};
use doberman_workspace::export::saved::{Progress, Record, Since, Work};
use doberman_workspace::export::{BUNDLE, PATCH};

use crate::cli::work::{self, Scope, current_repository};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("cannot read {path:?}")]
    #[diagnostic(help(
        "give a session's id, its output directory or its changes.patch, and a directory to --to"
    ))]
    Read { path: PathBuf, source: io::Error },
    #[error("the session's workspace {0:?} now leads through a link; nothing was applied")]
    #[diagnostic(help("see where the link leads, and if that is the place, name it with --to"))]
    Relinked(PathBuf),
    #[error("{0:?} is no longer the patch that this session wrote")]
    #[diagnostic(help(
        "a later run may have replaced it; to apply it as it is now, give its path"
    ))]
    Replaced(PathBuf),
}

impl Error {
    fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Read {
            path: path.to_owned(),
            source,
        }
    }
}

/// The trees in which no link is followed: some sessions' workspaces, and the current repository.
struct Workspaces(Vec<Untrusted>);

impl Workspaces {
    fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut directories = BTreeSet::from_iter(current_repository());
        directories.extend(records.into_iter().map(|record| record.workspace.clone()));
        // A workspace that has gone holds no link.
        let trees = directories
            .iter()
            .filter_map(|directory| Untrusted::around(directory).ok());
        Self(trees.collect())
    }

    /// The absolute path without links that `path` stands for.
    fn resolve(&self, path: &Path) -> miette::Result<PathBuf> {
        let real = Untrusted::NOTHING.resolve(path)?;
        for tree in &self.0 {
            if tree.resolve(path)? != real {
                let changed = io::Error::other("it changed while it was looked up");
                return Err(Error::reading(path)(changed).into());
            }
        }
        Ok(real)
    }

    fn hold(&self, real: &Path) -> bool {
        let holds =
            |tree: &Untrusted| matches!(tree.resolve_outside(real), Err(PathError::Inside { .. }));
        self.0.iter().any(holds)
    }
}

/// Opens the directory to change.
pub fn open_target(typed: Option<&Path>, record: Option<&Record>) -> miette::Result<Directory> {
    if let (None, Some(record)) = (typed, record) {
        return Ok(open_recorded(&record.workspace)?);
    }
    let typed = typed.unwrap_or(".".as_ref());
    let real = Workspaces::of(record).resolve(typed)?;
    Ok(Directory::open_resolved(&real).map_err(Error::reading(typed))?)
}

/// The path had no link in it when the session ran. One that is there now may have come with a checkout
/// or a patch, and nothing tells that from one that the user made.
fn open_recorded(workspace: &Path) -> Result<Directory, Error> {
    match Directory::open_resolved(workspace) {
        Err(error) if Refusal::of(&error) == Some(Refusal::Link) => {
            tracing::debug!(?workspace, "refusing a workspace that has become a link");
            Err(Error::Relinked(workspace.to_owned()))
        }
        opened => opened.map_err(Error::reading(workspace)),
    }
}

/// A patch, and what is known of where it came from.
pub struct Source {
    /// None if it is in the session's database.
    text: Option<Vec<u8>>,
    pub bundle: Option<PathBuf>,
    pub work: Option<Work>,
    pub is_running: bool,
    /// Present if the patch has stand-ins.
    key: Option<Key>,
}

impl Source {
    pub fn find(typed: Option<&Path>, scope: Scope, dirs: &Dirs) -> miette::Result<Self> {
        match typed {
            Some(path) if is_path(path) => Self::at_path(path, dirs),
            _ => {
                let id = typed.map(Path::to_string_lossy);
                Self::of_session(&work::choose(id.as_deref(), scope, dirs)?, dirs)
            }
        }
    }

    pub fn of_session(folder: &Path, dirs: &Dirs) -> miette::Result<Self> {
        let (work, is_running) = work::open_saved(folder, dirs)?;
        let mut text = None;
        if work.record.progress == Progress::PatchOnly {
            let path = work.record.output.join(PATCH);
            let real = Workspaces::of([&work.record]).resolve(&path)?;
            let read = text.insert(read(&real).map_err(Error::reading(&path))?);
            if Digest::of(read).hex() != work.record.patch_sha256 {
                return Err(Error::Replaced(path).into());
            }
        }
        let key = work.needs_key().then(|| Key::load(&dirs.key()));
        Ok(Self {
            text,
            key: key.transpose()?,
            bundle: work.bundle(),
            work: Some(work),
            is_running,
        })
    }

    fn at_path(typed: &Path, dirs: &Dirs) -> miette::Result<Self> {
        // Which session it belongs to is not known until it has been read.
        let sessions: Vec<_> = work::newest_first(dirs).collect();
        let workspaces = Workspaces::of(sessions.iter().map(|(_, record)| record));
        let mut real = workspaces.resolve(typed)?;
        let text = if real.is_dir() {
            real = workspaces.resolve(&real.join(PATCH))?;
            read(&real).map_err(Error::reading(&real))?
        } else if real.is_file() || workspaces.hold(&real) {
            read(&real).map_err(Error::reading(typed))?
        } else {
            // The user's own pipe, such as `/dev/stdin`, which only the kernel can resolve.
            fs::read(typed).map_err(Error::reading(typed))?
        };

        let sha256 = Digest::of(&text).hex();
        let mut sessions = sessions.iter();
        let author = sessions.find(|(folder, record)| Work::wrote(record, folder, &real, &sha256));
        if let Some((folder, _)) = author {
            return Self::of_session(folder.path(), dirs);
        }
        let bundle = real.with_file_name(BUNDLE);
        let has_bundle = bundle
            .symlink_metadata()
            .is_ok_and(|status| status.is_file());
        Ok(Self {
            text: Some(text),
            bundle: has_bundle.then_some(bundle),
            work: None,
            is_running: false,
            key: None,
        })
    }

    pub fn record(&self) -> Option<&Record> {
        self.work.as_ref().map(|work| &work.record)
    }

    /// The session's workspace, unless it has gone.
    pub fn workspace(&self) -> Option<Directory> {
        Directory::open_resolved(&self.record()?.workspace).ok()
    }

    /// The directory as the patch sees it.
    pub fn view<'a>(&'a self, directory: &'a Directory) -> View<'a> {
        match (&self.work, &self.key) {
            (Some(work), Some(key)) => View::of_session(directory, work, key.stand_ins()),
            _ => directory.into(),
        }
    }

    pub fn offer<'a>(
        &'a self,
        since: Since,
        directory: Option<&'a Directory>,
    ) -> Result<Offer<'a>, apply::Error> {
        let files = directory.map(|directory| self.view(directory));
        match (&self.text, &self.work) {
            (None, Some(work)) => Offer::of_work(work, since, files),
            (text, work) => Ok(Offer::of_text(
                text.clone().unwrap_or_default(),
                work.as_ref(),
                files,
            )),
        }
    }

    pub fn read_bundle(&self) -> miette::Result<Option<Vec<u8>>> {
        let Some(path) = &self.bundle else {
            return Ok(None);
        };
        let real = Workspaces::of(self.record()).resolve(path)?;
        Ok(Some(read(&real).map_err(Error::reading(path))?))
    }
}

/// Reads a regular file, by a path that has been resolved.
fn read(real: &Path) -> io::Result<Vec<u8>> {
    tracing::debug!(path = ?real, "reading");
    let directory = Directory::open_resolved(real.parent().unwrap_or(real))?;
    let mut file = directory.open_file(real.file_name().unwrap_or_default())?;
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    Ok(text)
}

/// Tells a path from a session's id.
fn is_path(typed: &Path) -> bool {
    typed.as_os_str().as_bytes().contains(&b'/') || typed.symlink_metadata().is_ok()
}
