//! The record by which an entry's files are known to be unchanged.
//!
//! A file is hashed again only when its `stat` differs from the recorded one. Taking it dates each
//! file at the epoch, so a later write shows even within one tick of the clock.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::error::Error;

const RECORD: &str = ".seal.json";
const VERSION: u32 = 1;
const CHUNK: usize = 256 << 10;
const PAGE: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// Hashed with SHA-256, and synced to survive a crash.
    Pinned,
    /// Guarded only against accidents, by a CRC, and checked again after a reboot in place of a sync.
    Cached,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Inventory {
    version: u32,
    /// The boot in which a cached entry was last checked.
    boot: Option<String>,
    pub files: BTreeMap<String, Recorded>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Recorded {
    pub checksum: String,
    stat: Stat,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stat {
    size: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stat {
    fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            inode: file.ino(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

impl Inventory {
    /// Makes the files in `directory` read-only and records them. `known` spares hashing the only file.
    pub fn create(directory: &Path, class: Class, known: Option<Digest>) -> Result<Self, Error> {
        let mut files = BTreeMap::new();
        for path in super::list(directory)? {
            let record = || {
                let file = File::open(&path)?;
                // A jailed VMM may run as another user; the store's directory keeps the files private.
                let mode = if file.metadata()?.mode() & 0o100 == 0 {
                    0o444
                } else {
                    0o555
                };
                file.set_permissions(Permissions::from_mode(mode))?;
                file.set_modified(UNIX_EPOCH)?;
                if class == Class::Pinned {
                    file.sync_all()?;
                }
                let checksum = known
                    .map_or_else(|| checksum(&file, class), |digest| Ok(digest.to_string()))?;
                Ok(Recorded {
                    checksum,
                    stat: Stat::of(&file.metadata()?),
                })
            };
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            files.insert(name, record().map_err(Error::file("store", &path))?);
        }
        let inventory = Self {
            version: VERSION,
            boot: boot(class),
            files,
        };
        inventory
            .save(directory, class)
            .map_err(Error::file("write in", directory))?;
        Ok(inventory)
    }

    /// The inventory of an intact directory, or the path of its first damaged file.
    pub fn verify(directory: &Path, class: Class) -> Result<Result<Self, PathBuf>, Error> {
        let record = directory.join(RECORD);
        let parsed = present(fs::read(&record), &record)?
            .and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let Some(mut inventory) = parsed.filter(|inventory| inventory.version == VERSION) else {
            return Ok(Err(record));
        };
        let boot = boot(class);
        let mut rehashed = false;
        for (name, recorded) in &mut inventory.files {
            let path = directory.join(name);
            let Some(stat) = present(fs::metadata(&path), &path)?.as_ref().map(Stat::of) else {
                return Ok(Err(path));
            };
            if stat != recorded.stat || boot != inventory.boot {
                tracing::debug!(?path, "hashing a stored file again");
                let hash = || File::open(&path).and_then(|file| checksum(&file, class));
                if stat.size != recorded.stat.size
                    || hash().map_err(Error::file("read", &path))? != recorded.checksum
                {
                    return Ok(Err(path));
                }
                recorded.stat = stat;
                rehashed = true;
            }
        }
        if rehashed {
            inventory.boot = boot;
            // Failing to save costs only another hash.
            let _ = inventory.save(directory, class);
        }
        Ok(Ok(inventory))
    }

    fn save(&self, directory: &Path, class: Class) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        if class == Class::Pinned {
            file.as_file().sync_all()?;
        }
        file.persist(directory.join(RECORD))?;
        Ok(())
    }
}

/// Tells a missing file, which is damage, from a failure that says nothing about the entry.
fn present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(Error::file("read", path)),
    }
}

fn boot(class: Class) -> Option<String> {
    (class == Class::Cached)
        .then(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default())
}

fn checksum(mut file: &File, class: Class) -> io::Result<String> {
    let mut buffer = vec![0; CHUNK];
    if class == Class::Cached {
        return sparse_crc(file, &mut buffer);
    }
    let mut hasher = Sha256::new();
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Digest::finish(hasher).to_string()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// A CRC over the pages that are not all zero, with their offsets. Holes are never read, and a
/// copy that has other holes has the same CRC.
fn sparse_crc(file: &File, buffer: &mut [u8]) -> io::Result<String> {
    let size = file.metadata()?.len();
    let mut crc = flate2::Crc::new();
    let mut offset = 0;
    while offset < size {
        offset = match lseek(file, offset.cast_signed(), Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            data => data?.cast_unsigned() / PAGE as u64 * PAGE as u64,
        };
        let chunk = &mut buffer
            [..usize::try_from(size.saturating_sub(offset)).map_or(CHUNK, |rest| rest.min(CHUNK))];
        file.read_exact_at(chunk, offset)?;
        for page in chunk.chunks(PAGE) {
            if *page != [0; PAGE][..page.len()] {
                crc.update(&offset.to_le_bytes());
                crc.update(page);
            }
            offset += page.len() as u64;
        }
    }
    Ok(format!("crc32:{:08x}", crc.sum()))
}
