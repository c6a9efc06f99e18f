//! Swaps files in by renaming them, so that every step can be undone.
//!
//! All new content is written first, where a full disk can do no harm. The old files are then moved aside
//! and the new ones into place; on a failure the same moves are made backwards.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use doberman_host::{DIRECTORY_MODE, Directory, FILE_MODE};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::current::Current;
use super::error::Error;
use crate::export::draft::{PRIVATE_DIRECTORY, create_parent, unused_name};
use crate::export::patch::{Mode, Section};

/// Without setuid, setgid and the sticky bit.
const PERMISSIONS: u32 = 0o777;
const READ: u32 = 0o444;
const READ_AND_WRITE: u32 = 0o666;
/// From a class's bit for reading to its bit for executing.
const READ_TO_EXECUTE: u32 = 2;

pub fn commit(directory: &Directory, sections: &[&Section]) -> Result<(), Error> {
    let failed = Error::writing(directory.path());
    let _deferred = DeferredSignals::new().map_err(&failed)?;
    let mut transaction = Transaction::begin(directory).map_err(&failed)?;
    let result = transaction.run(sections);
    if let Err(error) = &result {
        tracing::debug!(?error, "undoing the changes");
        transaction.undo()?;
    }
    transaction.end();
    result
}

/// While this lives, Ctrl-C waits until the tree is whole again.
struct DeferredSignals {
    earlier_mask: SigSet,
}

impl DeferredSignals {
    fn new() -> io::Result<Self> {
        let stopping = SigSet::from_iter([
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
        ]);
        let earlier_mask = stopping.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { earlier_mask })
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let _ = self.earlier_mask.thread_set_mask();
    }
}

/// One step that was made at a path in the user's directory.
enum Step {
    /// The old file is in [`Transaction::originals`].
    MovedAside,
    MadeDirectory,
    /// A tree of empty directories was in the way, and has this name in the stage.
    MovedEmptyTree(String),
    /// The new file had this name in the stage.
    MovedIn(String),
}

struct Transaction<'a> {
    directory: &'a Directory,
    /// A hidden directory in that one. It holds each new file under its section's number.
    stage: Directory,
    stage_name: String,
    /// In the stage. It holds each old file under its own path.
    originals: Directory,
    done: Vec<(PathBuf, Step)>,
}

impl<'a> Transaction<'a> {
    fn begin(directory: &'a Directory) -> io::Result<Self> {
        let stage_name = unused_name(".doberman-apply")?;
        let stage = directory.create_directory(&stage_name, PRIVATE_DIRECTORY)?;
        let originals = stage.create_directory("old", DIRECTORY_MODE);
        let originals = originals.inspect_err(|_| drop(directory.remove_directory(&stage_name)))?;
        Ok(Self {
            directory,
            stage,
            stage_name,
            originals,
            done: Vec::new(),
        })
    }

    fn run(&mut self, sections: &[&Section]) -> Result<(), Error> {
        tracing::debug!(files = sections.len(), "writing the new files to the stage");
        let mut old_files = Vec::new();
        for (number, section) in sections.iter().enumerate() {
            let status = self.prepare(&number.to_string(), section)?;
            old_files.extend(section.old.as_ref().zip(status));
        }

        tracing::debug!("moving the old files aside, and the new ones in");
        for (old, status) in &old_files {
            self.move_aside(&old.path, status)?;
        }
        for (number, section) in sections.iter().enumerate() {
            if let Some(new) = &section.new {
                self.move_in(number.to_string(), &new.path)
                    .map_err(Error::writing(&new.path))?;
            }
        }
        for (old, _) in &old_files {
            self.remove_emptied_directories(&old.path);
        }
        Ok(())
    }

    /// Writes a section's new file to the stage, and gives the status of the old one that it was made from.
    fn prepare(&self, staged: &str, section: &Section) -> Result<Option<Metadata>, Error> {
        let old = match &section.old {
            // The user may have gone on working while they read the change.
            Some(side) => match Current::matching(self.directory, side)? {
                Some(current) if current.mode == side.mode => Some(current),
                _ => return Err(Error::Moved(vec![side.path.clone()])),
            },
            None => None,
        };
        if let Some(new) = &section.new {
            let before = old.as_ref().map_or(&[][..], |old| &old.content);
            let Some(content) = section.apply(before) else {
                return Err(Error::Damaged(new.path.clone()));
            };
            self.write(staged, new.mode, &content, old.as_ref())
                .map_err(Error::writing(&new.path))?;
        }
        Ok(old.map(|old| old.status))
    }

    fn write(
        &self,
        name: &str,
        mode: Mode,
        content: &[u8],
        old: Option<&Current>,
    ) -> io::Result<()> {
        let permissions = match mode {
            Mode::Symlink => {
                let target = Path::new(OsStr::from_bytes(content));
                return self.stage.create_link(name, target);
            }
            Mode::Regular => FILE_MODE,
            Mode::Executable => PERMISSIONS,
        };
        let mut file = self.stage.create_file(name, permissions)?;
        file.write_all(content)?;
        match old {
            Some(old) if !old.mode.is_symlink() => inherit(&file, mode, old),
            _ => Ok(()),
        }
    }

    fn move_aside(&mut self, path: &Path, expected: &Metadata) -> Result<(), Error> {
        let failed = Error::writing(path);
        create_parent(&self.originals, path).map_err(&failed)?;
        self.directory
            .rename(path, &self.originals, path)
            .map_err(&failed)?;
        self.done.push((path.to_owned(), Step::MovedAside));

        // Only now can nothing else take its place.
        let moved = self.originals.status(path).map_err(&failed)?;
        if !is_same_file(&moved, expected) {
            return Err(Error::Moved(vec![path.to_owned()]));
        }
        Ok(())
    }

    fn move_in(&mut self, staged: String, path: &Path) -> io::Result<()> {
        self.make_parents(path)?;
        match self.directory.status(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
            Ok(_) if is_empty_tree(self.directory, path)? => {
                let aside = format!("empty-{staged}");
                self.directory.rename(path, &self.stage, &aside)?;
                self.done
                    .push((path.to_owned(), Step::MovedEmptyTree(aside)));
            }
            Ok(_) => return Err(io::ErrorKind::AlreadyExists.into()),
        }
        self.stage.rename(&staged, self.directory, path)?;
        self.done.push((path.to_owned(), Step::MovedIn(staged)));
        Ok(())
    }

    fn make_parents(&mut self, path: &Path) -> io::Result<()> {
        let mut missing = Vec::new();
        for above in directories_above(path) {
            match self.directory.directory(above) {
                Ok(_) => break,
                Err(error) if error.kind() == io::ErrorKind::NotFound => missing.push(above),
                Err(error) => return Err(error),
            }
        }
        for above in missing.into_iter().rev() {
            self.directory.create_directory(above, DIRECTORY_MODE)?;
            self.done.push((above.to_owned(), Step::MadeDirectory));
        }
        Ok(())
    }

    /// Git knows no empty directories, and removes those that a patch empties.
    fn remove_emptied_directories(&self, path: &Path) {
        for above in directories_above(path) {
            if self.directory.remove_directory(above).is_err() {
                break;
            }
        }
    }

    /// Undoes every step that it can. After an error the stage must stay, for the originals in it.
    fn undo(&self) -> Result<(), Error> {
        let mut result = Ok(());
        for (path, step) in self.done.iter().rev() {
            let undone = match step {
                Step::MovedAside => self.originals.rename(path, self.directory, path),
                Step::MadeDirectory => self.directory.remove_directory(path),
                Step::MovedEmptyTree(aside) => self.stage.rename(aside, self.directory, path),
                Step::MovedIn(staged) => self.directory.rename(path, &self.stage, staged),
            };
            if let Err(source) = undone {
                result = Err(Error::Stuck {
                    path: path.clone(),
                    kept: self.originals.path().to_owned(),
                    source,
                });
            }
        }
        result
    }

    fn end(self) {
        if let Err(error) = self.directory.remove_tree(&self.stage_name) {
            tracing::debug!(%error, "cannot remove the stage");
        }
    }
}

/// Nearest first, without the top.
fn directories_above(path: &Path) -> impl Iterator<Item = &Path> {
    let above = path.ancestors().skip(1);
    above.filter(|directory| !directory.as_os_str().is_empty())
}

/// Gives a new file the old one's permissions and, where allowed, its owner.
fn inherit(file: &File, mode: Mode, old: &Current) -> io::Result<()> {
    let _ = std::os::unix::fs::fchown(file, Some(old.status.uid()), Some(old.status.gid()));
    let had = old.status.mode();
    let permissions = match mode {
        _ if mode == old.mode => had & PERMISSIONS,
        // Whoever may read it may now run it.
        Mode::Executable => (had & READ_AND_WRITE) | ((had & READ) >> READ_TO_EXECUTE),
        _ => had & READ_AND_WRITE,
    };
    file.set_permissions(Permissions::from_mode(permissions))
}

/// Inodes are not compared: FAT and some network file systems give a file a new one when it moves.
fn is_same_file(left: &Metadata, right: &Metadata) -> bool {
    left.file_type() == right.file_type()
        && left.len() == right.len()
        && left.modified().ok() == right.modified().ok()
}

/// Whether this is a directory with nothing but directories in it.
fn is_empty_tree(top: &Directory, path: &Path) -> io::Result<bool> {
    let mut unseen = vec![path.to_owned()];
    while let Some(path) = unseen.pop() {
        if !top.status(&path)?.is_dir() {
            return Ok(false);
        }
        let names = top.directory(&path)?.names()?;
        unseen.extend(names.iter().map(|name| path.join(name)));
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use doberman_host::Refusal;

    use super::*;
    use crate::capture::tests::Host;

    const SWAP: &str = "mv sub ../sub; ln -s ../outside sub";

    fn host() -> (Host, Directory) {
        let host =
            Host::new("mkdir sub ../outside; echo a > sub/file; echo canary > ../outside/file");
        let directory = Directory::open_trusted(&host.path("repo")).unwrap();
        (host, directory)
    }

    fn assert_outside_is_untouched(host: &Host) {
        assert_eq!(host.shell("cd ../outside; ls -A; cat *"), "file\ncanary\n");
    }

    #[test]
    fn a_link_that_appears_after_the_last_check_is_not_followed() {
        let (host, directory) = host();
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let mut transaction = Transaction::begin(&directory).unwrap();
        transaction.write("0", Mode::Regular, b"b", None).unwrap();
        host.shell(SWAP);

        let Err(Error::Write { source, .. }) = transaction.move_aside(file, &checked) else {
            panic!("it was moved");
        };
        assert_eq!(Refusal::of(&source), Some(Refusal::Link));
        for path in ["sub/file", "sub/new", "sub/deeper/new"] {
            let error = transaction.move_in("0".into(), path.as_ref()).unwrap_err();
            assert_eq!(Refusal::of(&error), Some(Refusal::Link), "{path}");
        }
        assert_outside_is_untouched(&host);
    }

    #[test]
    fn a_file_that_changes_after_the_last_check_is_put_back() {
        let (host, directory) = host();
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let mut transaction = Transaction::begin(&directory).unwrap();
        host.shell("echo more >> sub/file");

        let moved = transaction.move_aside(file, &checked);
        assert!(matches!(moved, Err(Error::Moved(_))));
        transaction.undo().unwrap();
        transaction.end();
        assert_eq!(host.shell("ls -A; cat sub/file"), "sub\na\nmore\n");
    }

    #[test]
    fn undoing_follows_no_link_and_keeps_the_originals() {
        let (host, directory) = host();
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let mut transaction = Transaction::begin(&directory).unwrap();
        transaction.write("0", Mode::Regular, b"b", None).unwrap();
        transaction.move_aside(file, &checked).unwrap();
        transaction.move_in("0".into(), file).unwrap();
        host.shell(SWAP);

        let Err(Error::Stuck { kept, .. }) = transaction.undo() else {
            panic!("it was undone through the link");
        };
        assert_eq!(std::fs::read(kept.join(file)).unwrap(), b"a\n");
        assert_outside_is_untouched(&host);
    }
}
