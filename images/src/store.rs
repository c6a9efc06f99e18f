//! The store: directories of read-only files that appear whole or not at all.
//!
//! ```text
//! v1/pinned/KIND/HEX/   kernels, VMMs, OCI blobs and root disks, named by SHA-256
//! v1/cache/KIND/HEX/    what can be made again, named by the SHA-256 of a key
//! v1/pins/HEX.json      names, and the pinned entries that each keeps
//! v1/drafts/  v1/locks/
//! ```
//!
//! Whoever uses an entry or writes a draft holds a shared `flock` on its directory, and only the
//! holder of an exclusive one deletes it. A lock ends with its process, so a crash blocks nobody.

mod blob;
mod cache;
mod entry;
mod inventory;
mod pin;
#[cfg(test)]
mod tests;
mod trim;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(crate) use blob::{BLOB, BLOBS, BlobWriter};
pub use cache::{Cache, Slot};
pub use entry::{Draft, Lease};
pub use pin::Origin;
pub(crate) use pin::Pin;
pub use trim::{Trim, Trimmed};

use doberman_host::{Notices, Programs, Untrusted};

use crate::digest::Digest;
use crate::error::Error;

/// A handle to the store. Any number of processes may share one directory.
#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    notices: Notices,
    programs: Programs,
}

/// The sole right to make something, until it is dropped.
#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Store {
    /// Opens the store in `root`, creating it for this user alone. `notices` is told of slow work.
    pub fn open(root: &Path, notices: Notices) -> Result<Self, Error> {
        let root = std::path::absolute(root)
            .map_err(Error::file("find", root))?
            .join("v1");
        for part in ["drafts", "locks", "pins"] {
            create_private(&root.join(part))?;
        }
        Ok(Self {
            root,
            notices,
            programs: Programs::outside(&Untrusted::NOTHING),
        })
    }

    pub(crate) fn note(&self, line: impl AsRef<str>) {
        self.notices.note(line.as_ref());
    }

    /// The same store, with no program but these for the work that it starts.
    #[must_use]
    pub fn with_programs(self, programs: Programs) -> Self {
        Self { programs, ..self }
    }

    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    /// Where this store tells of its work.
    pub fn notices(&self) -> &Notices {
        &self.notices
    }

    /// Waits for any other process that is making `what`.
    pub(crate) fn lock(&self, what: &str) -> Result<Lock, Error> {
        if let Some(lock) = self.try_lock(what)? {
            return Ok(lock);
        }
        self.note(format!(
            "waiting for another doberman that is preparing {what}"
        ));
        self.wait_for_lock(what)
    }

    fn wait_for_lock(&self, what: &str) -> Result<Lock, Error> {
        tracing::debug!(?what, "taking a lock in the store");
        loop {
            if let Some(lock) =
                self.lock_with(what, |file| file.lock().map_err(TryLockError::Error))?
            {
                tracing::debug!(?what, "took the lock");
                return Ok(lock);
            }
        }
    }

    fn try_lock(&self, what: &str) -> Result<Option<Lock>, Error> {
        self.lock_with(what, File::try_lock)
    }

    fn lock_with(
        &self,
        what: &str,
        take: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Lock>, Error> {
        let path = self
            .root
            .join("locks")
            .join(Digest::of(what.as_bytes()).hex());
        loop {
            let file = File::create(&path).map_err(Error::file("create", &path))?;
            match take(&file) {
                Ok(()) if is_at(&file, &path) => return Ok(Some(Lock { path, _file: file })),
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(source)) => return Err(Error::file("lock", &path)(source)),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A waiter finds that the file it locked is gone, and makes a new one.
        let _ = fs::remove_file(&self.path);
    }
}

/// Holds the directory at `path` against deletion, if there is one.
fn lease(path: &Path) -> Result<Option<File>, Error> {
    loop {
        let directory = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::file("open", path))?,
        };
        tracing::debug!(?path, "leasing a directory of the store");
        directory.lock_shared().map_err(Error::file("lock", path))?;
        if is_at(&directory, path) {
            return Ok(Some(directory));
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(held), Ok(named)) if held.ino() == named.ino())
}

fn create_private(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(Error::file("create", path))
}

/// What a directory holds, sorted; nothing if it is missing.
fn list(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::file("list", directory))?,
    };
    let paths = entries
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<io::Result<Vec<_>>>();
    let mut paths = paths.map_err(Error::file("list", directory))?;
    paths.sort();
    Ok(paths)
}
