//! An entry's life: drafted, published, leased, discarded.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::inventory::{Class, Inventory};
use super::{Lock, Store, create_private, is_at, lease};
use crate::digest::Digest;
use crate::error::Error;

/// A verified directory of read-only files, which stays for as long as this value does.
#[derive(Debug)]
pub struct Lease {
    store: Store,
    directory: PathBuf,
    inventory: Inventory,
    lock: File,
}

/// A directory that is being filled with regular files. Dropping it deletes it.
#[derive(Debug)]
pub struct Draft {
    store: Store,
    directory: tempfile::TempDir,
    lock: File,
    /// Where a cache's draft goes, and the right to put it there.
    pub(super) claim: Option<(PathBuf, Lock)>,
}

impl Lease {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Takes an entry that proved bad out of the store. Files that are already open stay readable.
    pub fn discard(self) -> Result<(), Error> {
        self.store.discard(&self.directory, &self.lock)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.inventory.files.keys().map(String::as_str)
    }

    pub(crate) fn open(&self, name: &str) -> Result<File, Error> {
        let path = self.file(name);
        File::open(&path).map_err(Error::file("read", &path))
    }

    pub(crate) fn read(&self, name: &str) -> Result<Vec<u8>, Error> {
        let path = self.file(name);
        fs::read(&path).map_err(Error::file("read", &path))
    }

    /// The SHA-256 of a pinned entry's file.
    pub(crate) fn digest(&self, name: &str) -> Result<Digest, Error> {
        let checksum = self
            .inventory
            .files
            .get(name)
            .map_or("", |file| &file.checksum);
        Ok(checksum.parse()?)
    }
}

impl Draft {
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let path = self.file(name);
        fs::write(&path, bytes).map_err(Error::file("write", &path))
    }

    /// Takes over a file that a VMM wrote as another user, whose id a later VMM may get too.
    pub fn reclaim(&self, name: &str) -> Result<(), Error> {
        let path = self.file(name);
        let user = nix::unistd::geteuid().as_raw();
        std::os::unix::fs::chown(&path, Some(user), None).map_err(Error::file("own", &path))
    }

    /// Makes the draft its key's entry, in place of any other. Nothing may write to its files again.
    pub fn publish(mut self) -> Result<Lease, Error> {
        let (target, _lock) = self.claim.take().expect("only a cache hands out drafts");
        self.store.remove(&target)?;
        self.rename(&target, Class::Cached, None)
    }

    /// Stores the draft under `digest`. An intact entry that is already there is kept instead.
    pub(crate) fn pin(
        self,
        kind: &str,
        digest: Digest,
        only_file: Option<Digest>,
    ) -> Result<Lease, Error> {
        let target = self.store.pinned_path(kind, digest);
        let _lock = self.store.wait_for_lock(&format!("{kind}/{digest}"))?;
        match self.store.entry(&target, Class::Pinned)? {
            Found::Intact(entry) => Ok(entry),
            Found::Nothing | Found::Damaged(_) => self.rename(&target, Class::Pinned, only_file),
        }
    }

    fn rename(
        mut self,
        target: &Path,
        class: Class,
        only_file: Option<Digest>,
    ) -> Result<Lease, Error> {
        let inventory = Inventory::create(self.directory(), class, only_file)?;
        create_private(target.parent().unwrap_or(target))?;
        if class == Class::Pinned {
            self.lock.sync_all().map_err(Error::file("sync", target))?;
        }
        fs::rename(self.directory(), target).map_err(Error::file("create", target))?;
        self.directory.disable_cleanup(true);
        Ok(Lease {
            store: self.store,
            directory: target.into(),
            inventory,
            lock: self.lock,
        })
    }
}

pub(super) enum Found {
    Nothing,
    Intact(Lease),
    /// This file was damaged, and the entry is now gone.
    Damaged(PathBuf),
}

impl Store {
    pub(crate) fn draft(&self) -> Result<Draft, Error> {
        let drafts = self.root.join("drafts");
        loop {
            let directory =
                tempfile::tempdir_in(&drafts).map_err(Error::file("write in", &drafts))?;
            // A trim may delete the directory before it is leased.
            if let Some(lease) = lease(directory.path())? {
                return Ok(Draft {
                    store: self.clone(),
                    directory,
                    lock: lease,
                    claim: None,
                });
            }
        }
    }

    /// A pinned entry, if it is there. A damaged one is an error about `what`, and is removed.
    pub(crate) fn pinned(
        &self,
        kind: &str,
        digest: Digest,
        what: &str,
    ) -> Result<Option<Lease>, Error> {
        match self.entry(&self.pinned_path(kind, digest), Class::Pinned)? {
            Found::Nothing => Ok(None),
            Found::Intact(entry) => Ok(Some(entry)),
            Found::Damaged(path) => Err(Error::Corrupt {
                what: what.into(),
                path,
            }),
        }
    }

    /// A pinned entry for a caller that can fetch it again.
    pub(crate) fn pinned_if_intact(
        &self,
        kind: &str,
        digest: Digest,
    ) -> Result<Option<Lease>, Error> {
        match self.pinned(kind, digest, kind) {
            Err(Error::Corrupt { .. }) => Ok(None),
            found => found,
        }
    }

    pub(crate) fn pinned_path(&self, kind: &str, digest: Digest) -> PathBuf {
        self.root.join("pinned").join(kind).join(digest.hex())
    }

    pub(super) fn entry(&self, directory: &Path, class: Class) -> Result<Found, Error> {
        let Some(lease) = lease(directory)? else {
            return Ok(Found::Nothing);
        };
        match Inventory::verify(directory, class)? {
            Ok(inventory) => {
                // The directory's time is that of its last use, which only orders trimming.
                let _ = lease.set_modified(SystemTime::now());
                Ok(Found::Intact(Lease {
                    store: self.clone(),
                    directory: directory.into(),
                    inventory,
                    lock: lease,
                }))
            }
            Err(path) => {
                tracing::debug!(?path, "discarding a damaged entry");
                self.discard(directory, &lease)?;
                Ok(Found::Damaged(path))
            }
        }
    }

    pub(super) fn remove(&self, directory: &Path) -> Result<(), Error> {
        lease(directory)?.map_or(Ok(()), |lease| self.discard(directory, &lease))
    }

    /// Moves an entry among the drafts, and deletes it there unless another process holds it.
    pub(super) fn discard(&self, directory: &Path, lease: &File) -> Result<(), Error> {
        if !is_at(lease, directory) {
            return Ok(());
        }
        // Named after its inode, so that this needs no free space.
        let inode = lease
            .metadata()
            .map(|held| std::os::unix::fs::MetadataExt::ino(&held));
        let bin = self.root.join(format!(
            "drafts/discarded-{}",
            inode.map_err(Error::file("read", directory))?
        ));
        match fs::rename(directory, &bin) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed.map_err(Error::file("remove", directory))?,
        }
        if lease.try_lock().is_ok() {
            fs::remove_dir_all(&bin).map_err(Error::file("remove", &bin))?;
        }
        Ok(())
    }
}
