//! Gives a session's work to the user: all of it, or nothing.
//!
//! | Way | Module | What it changes |
//! |---|---|---|
//! | A patch that fits | [`CheckedPatch`], `transaction`, `journal` | The files |
//! | A patch whose base has moved | `merge` makes it one that fits | The files |
//! | Commits | `branch` | The repository's objects, and new refs |
//!
//! No filter or hook runs, and the bytes that are written to a file are the bytes that the guest had,
//! but for the real values that `view` puts back.
//! Every path is resolved beneath one held [`Directory`], so no link is followed, whenever it appears.
//! A small patch can stand for gigabytes, so only one file's content is in memory at a time.

mod branch;
mod current;
mod error;
mod journal;
mod merge;
mod offer;
mod transaction;
mod view;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use doberman_secrets::MARKER_PREFIX;
use secrecy::ExposeSecret;

pub use self::branch::Branches;
use self::current::is_taken;
pub use self::error::Error;
pub use self::journal::{Recovered, recover};
pub use self::merge::Merged;
pub use self::offer::Offer;
use self::view::RealChange;
pub use self::view::View;
use super::names;
pub use super::patch::LineCounts;
use super::patch::{self, Malformed, Section, Side};

/// A patch that has been found to fit a directory.
pub struct CheckedPatch<'a> {
    files: View<'a>,
    pub changes: Vec<FileChange<'a>>,
}

pub struct FileChange<'a> {
    /// Its modes are those that the file has, and will have, in this directory.
    section: Section<'a>,
    /// Why this change could come to act on the host.
    pub hazard: Option<&'static str>,
    /// Present once the change to a file with stand-ins has been checked.
    real: Option<RealChange>,
}

impl<'a> FileChange<'a> {
    /// The changes of a patch, whatever the user's files hold.
    pub fn all_in(text: &'a [u8]) -> Result<Vec<Self>, Error> {
        let change = |section: Section<'a>| {
            let is_link = section
                .new
                .as_ref()
                .is_some_and(|new| new.mode.is_symlink());
            let target = is_link.then(|| section.apply(b"").unwrap_or_else(|| b"/".into()));
            let (old, new) = (section.old.as_ref(), section.new.as_ref());
            let hazard = patch::hazard(old, new, &target.unwrap_or_default());
            Self {
                section,
                hazard,
                real: None,
            }
        };
        Ok(parse(text)?.into_iter().map(change).collect())
    }

    /// Where the file is afterwards, or else where it was.
    pub fn path(&self) -> &Path {
        self.section.path()
    }

    pub fn renamed_from(&self) -> Option<&Path> {
        let old = self.section.old.as_ref()?;
        (old.path != self.path()).then_some(&old.path)
    }

    pub fn action(&self) -> &'static str {
        if self.section.old.is_none() {
            "add"
        } else if self.section.new.is_none() {
            "delete"
        } else if self.renamed_from().is_some() {
            "rename"
        } else {
            "modify"
        }
    }

    /// What becomes of stand-ins and values that are no longer under their own names.
    pub fn warnings(&self) -> &[String] {
        self.real.as_ref().map_or(&[], |real| &real.warnings)
    }

    /// As it stands in the patch.
    pub fn text(&self) -> &'a [u8] {
        self.section.text
    }

    /// None for a binary patch.
    pub fn line_counts(&self) -> Option<LineCounts> {
        self.section.line_counts()
    }
}

impl<'a> CheckedPatch<'a> {
    /// Works out every new file, and changes nothing.
    pub fn new(text: &'a [u8], files: impl Into<View<'a>>) -> Result<Self, Error> {
        let files = files.into();
        tracing::debug!(bytes = text.len(), "checking the patch");
        let sections = parse(text)?;
        let paths = Paths::check(&sections)?;

        let mut fitting = Vec::new();
        let mut moved = Vec::new();
        for section in &sections {
            match fit(section, files, &paths) {
                Ok(change) => fitting.push(change),
                Err(Error::Moved(paths)) => moved.extend(paths),
                Err(other) => return Err(other),
            }
        }
        if moved.is_empty() {
            return Ok(Self {
                files,
                changes: fitting,
            });
        }
        for section in &sections {
            if !is_applied(section, files, &paths)? {
                return Err(Error::Moved(moved));
            }
        }
        Err(Error::AlreadyApplied)
    }

    /// `journals` is where the next command looks, should this one be killed. Gives the places of the copies
    /// that were kept of files which lost a secret.
    pub fn apply(&self, journals: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut sections = Vec::new();
        let mut copies = Vec::new();
        for change in &self.changes {
            let Some(real) = &change.real else {
                sections.push(change.section.clone());
                continue;
            };
            sections.extend(parse(real.section.expose_secret())?);
            if let (Some(content), Some(work)) = (&real.last_copy, self.files.work()) {
                let kept = work
                    .folder
                    .keep_replaced(change.path(), content.expose_secret());
                copies.push(kept.map_err(Error::writing(work.folder.path()))?);
            }
        }
        let sections: Vec<_> = sections.iter().collect();
        transaction::commit(self.files.directory, &sections, journals)?;
        Ok(copies)
    }
}

fn parse(text: &[u8]) -> Result<Vec<Section<'_>>, Error> {
    patch::parse(text).map_err(|Malformed(line)| Error::Malformed(line))
}

/// The paths on each side of a patch.
struct Paths<'a> {
    old: HashSet<&'a Path>,
    new: HashSet<&'a Path>,
}

impl<'a> Paths<'a> {
    fn check(sections: &'a [Section]) -> Result<Self, Error> {
        let old = plain_paths(sections.iter().flat_map(|section| &section.old))?;
        let new = plain_paths(sections.iter().flat_map(|section| &section.new))?;
        for path in &new {
            // The one above could be a link that the patch itself makes.
            if path.ancestors().skip(1).any(|above| new.contains(above)) {
                return Err(forbidden(path));
            }
        }
        Ok(Self { old, new })
    }
}

fn plain_paths<'a>(sides: impl Iterator<Item = &'a Side>) -> Result<HashSet<&'a Path>, Error> {
    let mut paths = HashSet::new();
    for side in sides {
        if !names::is_plain(&side.path) {
            return Err(forbidden(&side.path));
        }
        if !paths.insert(side.path.as_path()) {
            return Err(Error::Damaged(side.path.clone()));
        }
    }
    Ok(paths)
}

fn forbidden(path: &Path) -> Error {
    tracing::debug!(?path, "refusing a path in the patch");
    Error::Forbidden(path.to_owned())
}

/// Checks one section against the directory, which must still be what the session started from.
fn fit<'a>(section: &Section<'a>, files: View, paths: &Paths) -> Result<FileChange<'a>, Error> {
    let directory = files.directory;
    let mut section = section.clone();
    let mut before = Vec::new();
    if let Some(old) = &mut section.old {
        let Some(current) = files.matching(old)? else {
            return Err(Error::Moved(vec![old.path.clone()]));
        };
        // A mode that the patch leaves alone stays as the user has it now.
        if let Some(new) = &mut section.new
            && new.mode == old.mode
        {
            new.mode = current.mode;
        }
        old.mode = current.mode;
        before = current.content;
    }

    let path = section.path();
    if !paths.old.contains(path) && is_taken(directory, path)? {
        return Err(Error::Moved(vec![path.to_owned()]));
    }
    let Some(after) = section.apply(&before) else {
        return Err(Error::Damaged(path.to_owned()));
    };
    if count_markers(&after) > count_markers(&before) {
        return Err(Error::Marker(path.to_owned()));
    }
    let real = files.real_change(&section, &after)?;
    let hazard = hazard(&section, &after, directory).or(real.as_ref().and_then(|real| real.hazard));
    Ok(FileChange {
        section,
        hazard,
        real,
    })
}

fn count_markers(content: &[u8]) -> usize {
    memchr::memmem::find_iter(content, MARKER_PREFIX).count()
}

fn hazard(section: &Section, after: &[u8], directory: &Directory) -> Option<&'static str> {
    for side in section.new.iter().chain(&section.old) {
        let parent = side.path.parent().unwrap_or(&side.path);
        if names::passes_git_directory(directory, parent) {
            return Some("it is among a git repository's own files");
        }
    }
    patch::hazard(section.old.as_ref(), section.new.as_ref(), after)
}

fn is_applied(section: &Section, files: View, paths: &Paths) -> Result<bool, Error> {
    if let Some(new) = &section.new {
        return Ok(files.matching(new)?.is_some());
    }
    let deleted = section.path();
    Ok(paths.new.contains(deleted) || !is_taken(files.directory, deleted)?)
}
