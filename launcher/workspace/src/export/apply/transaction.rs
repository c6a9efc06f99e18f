//! Swaps files in by renaming them, so that every step can be undone.
//!
//! All new content is written first, where a full disk can do no harm. The old files are then moved aside
//! and the new ones into place. After a failure, [`journal`](super::journal) makes the same moves backwards.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use doberman_host::{DIRECTORY_MODE, Directory, FILE_MODE};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rayon::prelude::*;

use super::current::Current;
use super::error::Error;
use super::journal::{Journal, ORIGINALS, Phase, empty_tree_name};
use crate::export::draft::{PRIVATE_DIRECTORY, create_parent};
use crate::export::patch::{Mode, Section};

/// Without setuid, setgid and the sticky bit.
const PERMISSIONS: u32 = 0o777;
const READ: u32 = 0o444;
const READ_AND_WRITE: u32 = 0o666;
/// From a class's bit for reading to its bit for executing.
const READ_TO_EXECUTE: u32 = 2;

pub fn commit(directory: &Directory, sections: &[&Section], journals: &Path) -> Result<(), Error> {
    let _deferred = DeferredSignals::new().map_err(Error::writing(directory.path()))?;
    let mut journal = Journal::begin(journals, directory, sections)?;
    let transaction = Transaction::begin(directory, journal.stage());
    let result = transaction
        .map_err(Error::writing(directory.path()))
        .and_then(|transaction| transaction.run(sections, &mut journal));
    if let Err(error) = &result {
        tracing::debug!(?error, "undoing the changes");
    }
    journal.settle(directory)?;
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

struct Transaction<'a> {
    directory: &'a Directory,
    /// A hidden directory in that one. It holds each new file under its section's number.
    stage: Directory,
    /// In the stage. It holds each old file under its own path.
    originals: Directory,
}

impl<'a> Transaction<'a> {
    fn begin(directory: &'a Directory, stage_name: &str) -> io::Result<Self> {
        let stage = directory.create_directory(stage_name, PRIVATE_DIRECTORY)?;
        Ok(Self {
            directory,
            originals: stage.create_directory(ORIGINALS, DIRECTORY_MODE)?,
            stage,
        })
    }

    fn run(&self, sections: &[&Section], journal: &mut Journal) -> Result<(), Error> {
        tracing::debug!(files = sections.len(), "writing the new files to the stage");
        let mut old_files = Vec::new();
        for (number, section) in sections.iter().enumerate() {
            let status = self.prepare(&number.to_string(), section)?;
            old_files.extend(section.old.as_ref().zip(status));
        }
        self.sync_stage()
            .map_err(Error::writing(self.directory.path()))?;

        tracing::debug!("moving the old files aside, and the new ones in");
        journal.enter(Phase::Moving)?;
        for (old, status) in &old_files {
            self.move_aside(&old.path, status)?;
        }
        for (number, section) in sections.iter().enumerate() {
            if let Some(new) = &section.new {
                self.move_in(&number.to_string(), &new.path)
                    .map_err(Error::writing(&new.path))?;
            }
        }
        // The moves are all in one file system's journal, which this waits for.
        self.stage
            .sync()
            .map_err(Error::writing(self.directory.path()))?;
        journal.enter(Phase::Done)
    }

    /// No old file goes before the new one would survive a crash of the host.
    fn sync_stage(&self) -> io::Result<()> {
        let files = self.stage.file_types("")?.into_par_iter();
        files
            .filter(|(_, file_type)| file_type.is_file())
            .try_for_each(|(name, _)| self.stage.open_file(name)?.sync_data())?;
        self.stage.sync()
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

    fn move_aside(&self, path: &Path, expected: &Metadata) -> Result<(), Error> {
        let failed = Error::writing(path);
        create_parent(&self.originals, path).map_err(&failed)?;
        self.directory
            .rename(path, &self.originals, path)
            .map_err(&failed)?;

        // Only now can nothing else take its place.
        let moved = self.originals.status(path).map_err(&failed)?;
        if !is_same_file(&moved, expected) {
            return Err(Error::Moved(vec![path.to_owned()]));
        }
        Ok(())
    }

    fn move_in(&self, staged: &str, path: &Path) -> io::Result<()> {
        create_parent(self.directory, path)?;
        match self.directory.status(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
            Ok(_) if is_empty_tree(self.directory, path)? => {
                self.directory
                    .rename(path, &self.stage, empty_tree_name(staged))?
            }
            Ok(_) => return Err(io::ErrorKind::AlreadyExists.into()),
        }
        self.stage.rename(staged, self.directory, path)
    }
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
    use crate::capture::git::Format;
    use crate::capture::tests::Host;
    use crate::export::apply::recover;
    use crate::export::patch::{Change, Form, Side, parse};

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

    /// A transaction that has got as far as its first move.
    fn staged<'a>(host: &Host, directory: &'a Directory) -> (Transaction<'a>, Journal) {
        let side = |content: &[u8]| Side {
            path: "sub/file".into(),
            mode: Mode::Regular,
            id: Format::Sha1.blob_id(content),
        };
        let old = Some((side(b"a\n"), b"a\n".to_vec()));
        let mut text = Vec::new();
        let change = Change::between(old, Some((side(b"b"), b"b")));
        change.write(Form::Readable, &mut text).unwrap();
        let sections = parse(&text).unwrap();

        let mut journal =
            Journal::begin(&host.path("journals"), directory, &[&sections[0]]).unwrap();
        let transaction = Transaction::begin(directory, journal.stage()).unwrap();
        transaction.prepare("0", &sections[0]).unwrap();
        journal.enter(Phase::Moving).unwrap();
        (transaction, journal)
    }

    /// The same, with every move made.
    fn moved(host: &Host, directory: &Directory) -> Journal {
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let (transaction, journal) = staged(host, directory);
        transaction.move_aside(file, &checked).unwrap();
        transaction.move_in("0", file).unwrap();
        journal
    }

    #[test]
    fn a_link_that_appears_after_the_last_check_is_not_followed() {
        let (host, directory) = host();
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let (transaction, _journal) = staged(&host, &directory);
        host.shell(SWAP);

        let Err(Error::Write { source, .. }) = transaction.move_aside(file, &checked) else {
            panic!("it was moved");
        };
        assert_eq!(Refusal::of(&source), Some(Refusal::Link));
        for path in ["sub/file", "sub/new", "sub/deeper/new"] {
            let error = transaction.move_in("0", path.as_ref()).unwrap_err();
            assert_eq!(Refusal::of(&error), Some(Refusal::Link), "{path}");
        }
        assert_outside_is_untouched(&host);
    }

    #[test]
    fn a_file_that_changes_after_the_last_check_is_put_back() {
        let (host, directory) = host();
        let file = Path::new("sub/file");
        let checked = directory.status(file).unwrap();
        let (transaction, journal) = staged(&host, &directory);
        host.shell("echo more >> sub/file");

        let moved = transaction.move_aside(file, &checked);
        assert!(matches!(moved, Err(Error::Moved(_))));
        journal.settle(&directory).unwrap();
        assert_eq!(host.shell("ls -A; cat sub/file"), "sub\na\nmore\n");
    }

    #[test]
    fn undoing_follows_no_link_and_keeps_the_originals() {
        let (host, directory) = host();
        let journal = moved(&host, &directory);
        host.shell(SWAP);

        let Err(Error::Stuck { kept, .. }) = journal.settle(&directory) else {
            panic!("it was undone through the link");
        };
        assert_eq!(std::fs::read(kept.join("sub/file")).unwrap(), b"a\n");
        assert_outside_is_untouched(&host);
    }

    #[test]
    fn what_a_dead_process_began_is_undone_or_finished_and_a_live_ones_is_left() {
        for (phase, content) in [(Phase::Moving, "a\n"), (Phase::Done, "b")] {
            let (host, directory) = host();
            let mut journal = moved(&host, &directory);
            journal.enter(phase).unwrap();
            assert!(recover(&host.path("journals")).is_empty());

            drop(journal);
            // A process that another test is starting holds the lock until its exec.
            let recovered = std::iter::repeat_with(|| recover(&host.path("journals")));
            let recovered = recovered.flatten().next().unwrap().unwrap();
            assert_eq!(recovered.is_applied, phase == Phase::Done);
            let left = host.shell("ls -A; ls -A ../journals; cat sub/file");
            assert_eq!(left, format!("sub\n{content}"));
        }
    }

    #[test]
    fn undoing_keeps_what_the_user_has_written_since() {
        let (host, directory) = host();
        let journal = moved(&host, &directory);
        host.shell("echo mine > sub/file");

        let Err(Error::Stuck { kept, .. }) = journal.settle(&directory) else {
            panic!("one of the two versions is gone");
        };
        assert_eq!(std::fs::read(kept.join("sub/file")).unwrap(), b"a\n");
        assert_eq!(host.shell("cat sub/file"), "mine\n");
    }
}
