//! Frees space: abandoned drafts, entries that no pin keeps, and old caches. Never a leased entry.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Store, is_at, list};
use crate::error::Error;

/// How much of the caches to keep.
#[derive(Debug, Clone, Copy)]
pub struct Trim {
    /// Entries unused for this long go.
    pub max_age: Duration,
    /// Then the least recently used go, until the rest take no more than this.
    pub max_bytes: u64,
}

impl Trim {
    pub const DEFAULT: Self = Self {
        max_age: Duration::from_hours(14 * 24),
        max_bytes: 8 << 30,
    };
    pub const ALL: Self = Self {
        max_age: Duration::ZERO,
        max_bytes: 0,
    };
    pub const NONE: Self = Self {
        max_age: Duration::MAX,
        max_bytes: u64::MAX,
    };
}

/// What a trim removed.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Trimmed {
    pub entries: u64,
    pub bytes: u64,
}

impl Store {
    pub fn trim(&self, trim: Trim) -> Result<Trimmed, Error> {
        let mut trimmed = self.remove_abandoned_drafts()?;
        let kept = self.kept()?;
        for entry in self
            .entries("pinned")?
            .iter()
            .filter(|entry| !kept.contains(*entry))
        {
            // Whoever stored the entry may have pinned it and let go since the pins were read.
            self.delete(entry, &mut trimmed, || Ok(!self.kept()?.contains(entry)))?;
        }

        let used = |entry: PathBuf| {
            Some((
                fs::metadata(&entry).ok()?.modified().ok()?,
                size(&entry),
                entry,
            ))
        };
        let mut cached: Vec<_> = self
            .entries("cache")?
            .into_iter()
            .filter_map(used)
            .collect();
        cached.sort();
        let mut total: u64 = cached.iter().map(|(_, bytes, _)| bytes).sum();
        for (used, bytes, entry) in cached {
            let old = SystemTime::now().duration_since(used).unwrap_or_default() >= trim.max_age;
            if (old || total > trim.max_bytes) && self.delete(&entry, &mut trimmed, || Ok(true))? {
                total -= bytes;
            }
        }
        Ok(trimmed)
    }

    /// Removes what a process that has died was writing.
    pub fn remove_abandoned_drafts(&self) -> Result<Trimmed, Error> {
        let mut trimmed = Trimmed::default();
        for draft in list(&self.root.join("drafts"))? {
            self.delete(&draft, &mut trimmed, || Ok(true))?;
        }
        Ok(trimmed)
    }

    /// The space that one pinned entry takes.
    pub(crate) fn pinned_size(&self, kind: &str, digest: crate::digest::Digest) -> u64 {
        size(&self.pinned_path(kind, digest))
    }

    fn kept(&self) -> Result<HashSet<PathBuf>, Error> {
        let keeps = self.pins()?.into_iter().flat_map(|pin| pin.keeps);
        Ok(keeps
            .map(|(kind, digest)| self.pinned_path(&kind, digest))
            .collect())
    }

    fn entries(&self, class: &str) -> Result<Vec<PathBuf>, Error> {
        let kinds = list(&self.root.join(class))?;
        Ok(kinds
            .iter()
            .map(|kind| list(kind))
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    /// Deletes a directory that nobody holds, if `unwanted` agrees once nobody can take it.
    fn delete(
        &self,
        directory: &Path,
        trimmed: &mut Trimmed,
        unwanted: impl Fn() -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let Ok(held) = File::open(directory) else {
            return Ok(false);
        };
        if held.try_lock().is_err() || !is_at(&held, directory) || !unwanted()? {
            return Ok(false);
        }
        trimmed.entries += 1;
        trimmed.bytes += size(directory);
        self.discard(directory, &held).map(|()| true)
    }
}

fn size(directory: &Path) -> u64 {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    files
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.blocks() * 512)
        .sum()
}
