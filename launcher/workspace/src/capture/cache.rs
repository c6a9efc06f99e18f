//! Finding the cached base disk, and judging what of it is still good.

use std::fs;
use std::path::{Path, PathBuf};

use doberman_images::Cache;

use super::entry::{Entry, bytes_of};
use super::inspect::Inspector;
use super::manifest::{Fate, Manifest};
use super::{Error, Request, base};

const DISK: &str = "disk";
const MANIFEST: &str = "manifest";
/// Up to this size a disk is made faster than it is looked up.
const MAX_UNCACHED_BYTES: u64 = 1 << 20;
/// What differs from the base is read into memory on every run, so past some point a new base is cheaper.
const MAX_DRIFT_BYTES: u64 = 64 << 20;
const MAX_DRIFT_SHARE: u64 = 32;

/// A cached disk, set against the entries of one listing.
pub struct Base {
    pub lease: doberman_images::Entry,
    /// For each entry, what the base knows under its name.
    pub standings: Vec<Standing>,
    /// The names in the base that are no longer listed.
    pub gone: Vec<Vec<u8>>,
    pub is_new: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The base has no such name.
    New,
    /// What the base has is right.
    Current,
    /// It is still an ignored file without secrets.
    Irrelevant,
    /// It held secrets when the base was made.
    Secret,
    Outdated,
}

pub struct Bases<'a> {
    cache: Cache,
    key: Vec<u8>,
    inspector: &'a Inspector<'a>,
}

impl<'a> Bases<'a> {
    pub fn new(request: &Request, directory: &Path, inspector: &'a Inspector<'a>) -> Self {
        // Whatever narrows the input is in the key, so that no disk holds more than its profile grants.
        let (profile, rules) = (request.profile, doberman_secrets::rules_version());
        let (workspace, secrets) = (&profile.workspace, &profile.secrets);
        let inputs = (
            &workspace.include,
            &workspace.exclude,
            workspace.history,
            request.commit.is_some(),
        );
        let mounts: Vec<_> = profile
            .mounts
            .iter()
            .map(|mount| (bytes_of(&mount.source), &mount.target))
            .collect();
        let key = (
            env!("CARGO_PKG_VERSION"),
            rules,
            bytes_of(directory),
            inputs,
            mounts,
            &secrets.paths,
            &secrets.ignore,
        );
        let key = serde_json::to_vec(&key).expect("strings and numbers are JSON");
        Self {
            cache: request.store.cache("workspace"),
            key,
            inspector,
        }
    }

    /// A base that is close to `entries`, unless they are too few to need one. Fills in their summaries.
    pub fn find_or_build(&self, entries: &mut [Entry]) -> Result<Option<Base>, Error> {
        let total: u64 = entries.iter().map(Entry::footprint).sum();
        if total <= MAX_UNCACHED_BYTES {
            return Ok(None);
        }
        let allowed = (total / MAX_DRIFT_SHARE).clamp(MAX_UNCACHED_BYTES, MAX_DRIFT_BYTES);
        let find = |entries: &mut [Entry]| {
            let base = self
                .cache
                .get(&self.key)?
                .and_then(|lease| Base::compare(lease, entries));
            Ok::<_, Error>(base.filter(|base| base.drift(entries) <= allowed))
        };
        if let Some(base) = find(entries)? {
            return Ok(Some(base));
        }
        if let Some(draft) = self.cache.try_draft(&self.key)? {
            return self.build(draft, entries).map(Some);
        }
        // Another run is building it, most likely from the same files.
        let draft = self.cache.draft(&self.key)?;
        find(entries)?
            .map_or_else(|| self.build(draft, entries), Ok)
            .map(Some)
    }

    pub fn rebuild(&self, entries: &mut [Entry]) -> Result<Base, Error> {
        self.build(self.cache.draft(&self.key)?, entries)
    }

    fn build(&self, draft: doberman_images::Draft, entries: &mut [Entry]) -> Result<Base, Error> {
        draft.write(
            MANIFEST,
            &base::build(entries, self.inspector, &draft.file(DISK))?,
        )?;
        let lease = draft.publish()?;
        let path = lease.file(MANIFEST);
        let base = Base::compare(lease, entries)
            .ok_or_else(|| Error::reading(&path)(std::io::ErrorKind::InvalidData.into()))?;
        Ok(Base {
            is_new: true,
            ..base
        })
    }
}

impl Base {
    fn compare(lease: doberman_images::Entry, entries: &mut [Entry]) -> Option<Self> {
        let bytes = fs::read(lease.file(MANIFEST)).ok()?;
        let mut manifest = Manifest::parse(&bytes)?;
        let mut identity = Vec::new();
        let standing = |entry: &mut Entry| {
            entry.summary = None;
            let Some(record) = manifest.take(bytes_of(&entry.path)) else {
                return Standing::New;
            };
            identity.clear();
            entry.write_identity(&mut identity);
            match (record.fate, record.identity == identity) {
                (Fate::Stored, true) => {
                    entry.summary = record.summary;
                    Standing::Current
                }
                (Fate::Irrelevant, true) => Standing::Irrelevant,
                (Fate::Secret, _) => Standing::Secret,
                _ => Standing::Outdated,
            }
        };
        let standings = entries.iter_mut().map(standing).collect();
        let gone = manifest.into_rest().map(<[u8]>::to_owned).collect();
        Some(Self {
            lease,
            standings,
            gone,
            is_new: false,
        })
    }

    /// How much has to be read because the base is behind.
    fn drift(&self, entries: &[Entry]) -> u64 {
        let behind = entries
            .iter()
            .zip(&self.standings)
            .filter(|(_, standing)| matches!(standing, Standing::New | Standing::Outdated));
        behind.map(|(entry, _)| entry.footprint()).sum()
    }

    pub fn disk(&self) -> PathBuf {
        self.lease.file(DISK)
    }
}
