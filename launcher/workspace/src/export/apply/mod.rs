//! Applies a session's patch to the user's files: all of it, or nothing.
//!
//! No git runs, so no filter or hook can, and the bytes that land are the bytes that the guest had.

mod transaction;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use doberman_secrets::MARKER_PREFIX;

use super::names::is_plain;
use super::patch::{self, Change, Malformed, Mode, Section, Version};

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
        "undo or stash those changes, or merge with `git apply --3way` on the patch"
    ))]
    Moved(Vec<PathBuf>),

    #[error("the patch has been applied already")]
    #[diagnostic(help("`git status` shows the changes"))]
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

    #[error("cannot change {path:?}, and could not undo the other changes")]
    #[diagnostic(help("the original files are in {kept:?}, under their own paths"))]
    Stuck {
        path: PathBuf,
        kept: PathBuf,
        source: io::Error,
    },
}

fn list(paths: &[PathBuf]) -> String {
    const NAMED: usize = 5;
    let more = (paths.len() > NAMED).then(|| format!("{} more", paths.len() - NAMED));
    paths
        .iter()
        .take(NAMED)
        .map(|path| crate::capture::quoted(path))
        .chain(more)
        .collect::<Vec<_>>()
        .join(", ")
}

/// A patch that has been found to fit a directory.
pub struct Plan {
    directory: PathBuf,
    pub steps: Vec<Step>,
}

pub struct Step {
    change: Change,
    /// Lines added and removed; none for a binary file.
    pub lines: Option<(usize, usize)>,
}

impl Step {
    pub fn path(&self) -> &Path {
        self.change.path()
    }

    pub fn renamed_from(&self) -> Option<&Path> {
        self.change
            .old
            .as_ref()
            .map(|old| old.path.as_path())
            .filter(|old| *old != self.path())
    }

    pub fn action(&self) -> &'static str {
        match &self.change {
            Change { old: None, .. } => "add",
            Change { new: None, .. } => "delete",
            _ if self.renamed_from().is_some() => "rename",
            _ => "modify",
        }
    }

    pub fn hazard(&self) -> Option<&'static str> {
        self.change.hazard()
    }
}

impl Plan {
    /// Works out every new file, and changes nothing.
    pub fn new(text: &[u8], directory: &Path) -> Result<Self, Error> {
        let sections = patch::parse(text).map_err(|Malformed(line)| Error::Malformed(line))?;
        let (mut vacated, mut filled) = (HashSet::new(), HashSet::new());
        for section in &sections {
            for (side, seen) in [(&section.old, &mut vacated), (&section.new, &mut filled)] {
                match side {
                    Some(side) if !is_plain(&side.path) => {
                        return Err(Error::Forbidden(side.path.clone()));
                    }
                    Some(side) if !seen.insert(side.path.as_path()) => {
                        return Err(Error::Damaged(side.path.clone()));
                    }
                    _ => {}
                }
            }
        }
        if let Some(path) = filled
            .iter()
            .find(|path| path.ancestors().skip(1).any(|above| filled.contains(above)))
        {
            return Err(Error::Forbidden(path.into()));
        }

        let (mut steps, mut moved) = (Vec::new(), Vec::new());
        for section in &sections {
            match step(section, directory, &vacated)? {
                Ok(step) => steps.push(step),
                Err(path) => moved.push(path),
            }
        }
        if moved.is_empty() {
            return Ok(Self {
                directory: directory.to_owned(),
                steps,
            });
        }
        let is_done = |section: &Section| match (&section.new, &section.old) {
            (Some(new), _) => {
                matches!(current(directory, &new.path), Ok(Some(now)) if new.id.format().blob_id(&now.content) == new.id)
            }
            (None, old) => old.iter().all(|old| {
                filled.contains(&*old.path) || matches!(current(directory, &old.path), Ok(None))
            }),
        };
        Err(if sections.iter().all(is_done) {
            Error::AlreadyApplied
        } else {
            Error::Moved(moved)
        })
    }

    pub fn apply(&self) -> Result<(), Error> {
        let changes: Vec<_> = self.steps.iter().map(|step| &step.change).collect();
        // The user may have gone on working while they read the change.
        for old in changes.iter().filter_map(|change| change.old.as_ref()) {
            if current(&self.directory, &old.path)?.as_ref() != Some(old) {
                return Err(Error::Moved(vec![old.path.clone()]));
            }
        }
        transaction::commit(&self.directory, &changes)
    }
}

/// The step, or the path at which the directory is no longer what the session started from.
fn step(
    section: &Section,
    directory: &Path,
    vacated: &HashSet<&Path>,
) -> Result<Result<Step, PathBuf>, Error> {
    let mut old = None;
    if let Some(side) = &section.old {
        old = current(directory, &side.path)?.filter(|now| {
            side.id.format().blob_id(&now.content) == side.id
                && (now.mode == Mode::Symlink) == (side.mode == Mode::Symlink)
        });
        if old.is_none() {
            return Ok(Err(side.path.clone()));
        }
    }
    let before = old.as_ref().map_or(&[][..], |old| &old.content);
    let path = section
        .new
        .as_ref()
        .or(section.old.as_ref())
        .map(|side| side.path.clone())
        .unwrap_or_default();
    if !vacated.contains(&*path) && current(directory, &path)?.is_some() {
        return Ok(Err(path));
    }
    let content = section
        .apply(before)
        .ok_or_else(|| Error::Damaged(path.clone()))?;
    let markers = |content: &[u8]| memchr::memmem::find_iter(content, MARKER_PREFIX).count();
    if markers(&content) > markers(before) {
        return Err(Error::Marker(path));
    }
    let new = section.new.as_ref().map(|side| {
        // A mode that the patch leaves alone stays as the user has it now.
        let is_kept = section
            .old
            .as_ref()
            .is_some_and(|old| old.mode == side.mode);
        Version {
            path,
            mode: old
                .as_ref()
                .filter(|_| is_kept)
                .map_or(side.mode, |old| old.mode),
            content,
        }
    });
    Ok(Ok(Step {
        change: Change { old, new },
        lines: section.line_counts(),
    }))
}

/// The file or link at `path`, unless the way there leads through a link.
fn current(directory: &Path, path: &Path) -> Result<Option<Version>, Error> {
    let is_directory = |above: &Path| {
        directory
            .join(above)
            .symlink_metadata()
            .is_ok_and(|status| status.is_dir())
    };
    if !path.ancestors().skip(1).all(is_directory) {
        return Ok(None);
    }
    let host = directory.join(path);
    let read = || {
        let (mode, content) = match fs::symlink_metadata(&host) {
            Ok(status) if status.is_symlink() => (
                Mode::Symlink,
                fs::read_link(&host)?.into_os_string().into_vec(),
            ),
            Ok(status) if status.is_file() => (
                Mode::of_file(status.permissions().mode() & 0o100 != 0),
                fs::read(&host)?,
            ),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(None),
        };
        Ok(Some(Version {
            path: path.to_owned(),
            mode,
            content,
        }))
    };
    read().map_err(|source| Error::Read {
        path: host.clone(),
        source,
    })
}
