//! Swaps files in by renaming them, so that every step can be undone.
//!
//! All new content is written first, where a full disk can do no harm. The old files are then moved aside
//! and the new ones into place; on a failure the same moves are made backwards.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::Error;
use crate::export::landing::make_parents;
use crate::export::patch::{Change, Mode, Version};

enum Done {
    Moved { from: PathBuf, to: PathBuf },
    Made(PathBuf),
}

struct Transaction<'a> {
    directory: &'a Path,
    /// Holds each new file under its number, and each old one as `old/<path>`.
    stage: &'a Path,
    done: Vec<Done>,
}

pub fn commit(directory: &Path, changes: &[&Change]) -> Result<(), Error> {
    let failed = |path: &Path, source| Error::Write {
        path: path.to_owned(),
        source,
    };
    // Ctrl-C waits until the tree is whole again.
    let stopping: SigSet = [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ]
    .into_iter()
    .collect();
    let mask = stopping
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)
        .map_err(|errno| failed(directory, errno.into()))?;
    let run = || {
        let stage = tempfile::Builder::new()
            .prefix(".doberman-apply-")
            .tempdir_in(directory);
        let stage = stage.map_err(|source| failed(directory, source))?;
        let mut transaction = Transaction {
            directory,
            stage: stage.path(),
            done: Vec::new(),
        };
        match transaction.run(changes) {
            Ok(()) => Ok(()),
            Err((path, source)) if transaction.undo().is_ok() => Err(failed(path, source)),
            Err((path, source)) => Err(Error::Stuck {
                path: path.to_owned(),
                kept: stage.keep().join("old"),
                source,
            }),
        }
    };
    let result = run();
    let _ = mask.thread_set_mask();
    result
}

impl Transaction<'_> {
    fn run<'c>(&mut self, changes: &[&'c Change]) -> Result<(), (&'c Path, io::Error)> {
        let olds = || changes.iter().filter_map(|change| change.old.as_ref());
        let news = || {
            changes
                .iter()
                .enumerate()
                .filter_map(|(number, change)| Some((number, change.new.as_ref()?, &change.old)))
        };
        for (number, new, old) in news() {
            self.prepare(number, new, old.as_ref())
                .map_err(|error| (&*new.path, error))?;
        }
        for old in olds() {
            self.move_aside(&old.path)
                .map_err(|error| (&*old.path, error))?;
        }
        for (number, new, _) in news() {
            self.move_in(number, &new.path)
                .map_err(|error| (&*new.path, error))?;
        }
        // Git knows no empty directories, and removes those that a patch empties.
        for old in olds() {
            let above = old
                .path
                .ancestors()
                .skip(1)
                .filter(|above| !above.as_os_str().is_empty());
            let _ = above
                .map(|above| self.directory.join(above))
                .try_for_each(|above| {
                    if fs::canonicalize(&above)? == above {
                        fs::remove_dir(above)
                    } else {
                        Ok(())
                    }
                });
        }
        Ok(())
    }

    fn staged(&self, number: usize) -> PathBuf {
        self.stage.join(number.to_string())
    }

    /// Writes the new file, with the old one's permissions and, where allowed, its owner.
    fn prepare(&self, number: usize, new: &Version, old: Option<&Version>) -> io::Result<()> {
        if new.mode == Mode::Symlink {
            return std::os::unix::fs::symlink(
                OsStr::from_bytes(&new.content),
                self.staged(number),
            );
        }
        let is_executable = new.mode == Mode::Executable;
        let mut options = OpenOptions::new();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(if is_executable { 0o777 } else { 0o666 })
            .open(self.staged(number))?;
        file.write_all(&new.content)?;
        if let Some(old) = old.filter(|old| old.mode != Mode::Symlink) {
            let status = fs::symlink_metadata(self.directory.join(&old.path))?;
            let _ = std::os::unix::fs::fchown(&file, Some(status.uid()), Some(status.gid()));
            let (kept, plain) = (status.mode() & 0o777, status.mode() & 0o666);
            let changed = if is_executable {
                plain | (plain & 0o444) >> 2
            } else {
                plain
            };
            file.set_permissions(Permissions::from_mode(if old.mode == new.mode {
                kept
            } else {
                changed
            }))?;
        }
        Ok(())
    }

    fn move_aside(&mut self, path: &Path) -> io::Result<()> {
        let aside = Path::new("old").join(path);
        make_parents(self.stage, &aside, &mut Vec::new())?;
        self.rename(self.directory.join(path), self.stage.join(aside))
    }

    fn move_in(&mut self, number: usize, path: &Path) -> io::Result<()> {
        let mut made = Vec::new();
        let parents = make_parents(self.directory, path, &mut made);
        self.done.extend(made.into_iter().map(Done::Made));
        parents?;
        let target = self.directory.join(path);
        if target.symlink_metadata().is_ok() {
            if !is_hollow(&target)? {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            self.rename(target.clone(), self.stage.join(format!("hollow-{number}")))?;
        }
        self.rename(self.staged(number), target)
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        fs::rename(&from, &to)?;
        self.done.push(Done::Moved { from, to });
        Ok(())
    }

    fn undo(&self) -> io::Result<()> {
        self.done.iter().rev().try_for_each(|done| match done {
            Done::Moved { from, to } => fs::rename(to, from),
            Done::Made(directory) => fs::remove_dir(directory),
        })
    }
}

/// Whether this is a directory with nothing but directories in it.
fn is_hollow(path: &Path) -> io::Result<bool> {
    if !path.symlink_metadata()?.is_dir() {
        return Ok(false);
    }
    fs::read_dir(path)?.try_fold(true, |hollow, entry| {
        Ok(hollow && is_hollow(&entry?.path())?)
    })
}
