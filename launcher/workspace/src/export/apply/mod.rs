//! Gives a session's work to the user: all of it, or nothing.
//!
//! | Way | Module | What it changes |
//! |---|---|---|
//! | A patch that fits | [`CheckedPatch`], `transaction`, `journal` | The files |
//! | A patch whose base has moved | `merge` makes it one that fits | The files |
//! | Commits | `branch` | The repository's objects, and new refs |
//!
//! No filter or hook runs, and the bytes that are written to a file are the bytes that the guest had.
//! Every path is resolved beneath one held [`Directory`], so no link is followed, whenever it appears.
//! A small patch can stand for gigabytes, so only one file's content is in memory at a time.

mod branch;
mod current;
mod error;
mod journal;
mod merge;
mod offer;
mod transaction;

use std::collections::HashSet;
use std::path::Path;

use doberman_host::Directory;
use doberman_secrets::MARKER_PREFIX;

pub use self::branch::Branches;
use self::current::{Current, is_taken};
pub use self::error::Error;
pub use self::journal::{Recovered, recover};
pub use self::merge::Merged;
pub use self::offer::Offer;
use super::names;
pub use super::patch::LineCounts;
use super::patch::{self, Malformed, Section, Side};

/// A patch that has been found to fit a directory.
pub struct CheckedPatch<'a> {
    directory: &'a Directory,
    pub changes: Vec<FileChange<'a>>,
}

pub struct FileChange<'a> {
    /// Its modes are those that the file has, and will have, in this directory.
    section: Section<'a>,
    /// Why this change could come to act on the host.
    pub hazard: Option<&'static str>,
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
            Self { section, hazard }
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

    /// None for a binary patch.
    pub fn line_counts(&self) -> Option<LineCounts> {
        self.section.line_counts()
    }
}

impl<'a> CheckedPatch<'a> {
    /// Works out every new file, and changes nothing.
    pub fn new(text: &'a [u8], directory: &'a Directory) -> Result<Self, Error> {
        tracing::debug!(bytes = text.len(), "checking the patch");
        let sections = parse(text)?;
        let paths = Paths::check(&sections)?;

        let mut fitting = Vec::new();
        let mut moved = Vec::new();
        for section in &sections {
            match fit(section, directory, &paths) {
                Ok(change) => fitting.push(change),
                Err(Error::Moved(paths)) => moved.extend(paths),
                Err(other) => return Err(other),
            }
        }
        if moved.is_empty() {
            return Ok(Self {
                directory,
                changes: fitting,
            });
        }
        for section in &sections {
            if !is_applied(section, directory, &paths)? {
                return Err(Error::Moved(moved));
            }
        }
        Err(Error::AlreadyApplied)
    }

    /// `journals` is where the next command looks, should this one be killed.
    pub fn apply(&self, journals: &Path) -> Result<(), Error> {
        let sections: Vec<_> = self.changes.iter().map(|change| &change.section).collect();
        transaction::commit(self.directory, &sections, journals)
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
fn fit<'a>(
    section: &Section<'a>,
    directory: &Directory,
    paths: &Paths,
) -> Result<FileChange<'a>, Error> {
    let mut section = section.clone();
    let mut before = Vec::new();
    if let Some(old) = &mut section.old {
        let Some(current) = Current::matching(directory, old)? else {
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
    let hazard = hazard(&section, &after, directory);
    Ok(FileChange { section, hazard })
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

fn is_applied(section: &Section, directory: &Directory, paths: &Paths) -> Result<bool, Error> {
    if let Some(new) = &section.new {
        return Ok(Current::matching(directory, new)?.is_some());
    }
    let deleted = section.path();
    Ok(paths.new.contains(deleted) || !is_taken(directory, deleted)?)
}
