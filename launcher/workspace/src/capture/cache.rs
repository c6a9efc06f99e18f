//! Finding the cached base disk, and judging what of it is still good.

use std::path::PathBuf;
use std::{fs, io};

use doberman_images::{Cache, Draft, Lease};
use serde_json::json;

use super::boundary::Boundary;
use super::error::Error;
use super::inspect::Inspector;
use super::manifest::{self, Manifest};
use super::place::bytes_of;
use super::record::{Outcome, Record};
use super::{Request, base};

const DISK: &str = "disk";
const MANIFEST: &str = "manifest";
/// Up to this size a disk is made faster than it is looked up.
const MAX_UNCACHED_BYTES: u64 = 1 << 20;
/// What differs from the base is read into memory on every run, so past some point a new base is cheaper.
const MAX_DRIFT_BYTES: u64 = 64 << 20;
const MAX_DRIFT_SHARE: u64 = 32;

/// A cached disk that has been compared with the records of one listing.
pub struct Base {
    /// Keeps the disk in the store.
    pub lease: Lease,
    /// The names in the base that are no longer listed.
    pub gone: Vec<Vec<u8>>,
    pub is_new: bool,
}

pub struct Bases<'a> {
    cache: Cache,
    key: Vec<u8>,
    inspector: &'a Inspector<'a>,
}

impl<'a> Bases<'a> {
    pub fn new(request: &Request, boundary: &Boundary, inspector: &'a Inspector<'a>) -> Self {
        let profile = request.profile;
        let mounts = profile.mounts.iter();
        let mounts = mounts.map(|mount| (bytes_of(&mount.source), &mount.target));
        let lenders = boundary.lenders.iter().map(|lender| bytes_of(lender));
        // Whatever narrows the input is in the key, so that no disk holds more than was granted.
        let key = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "rules": doberman_secrets::rules_version(),
            "directory": bytes_of(&boundary.workspace.absolute()),
            "include": profile.workspace.include,
            "exclude": profile.workspace.exclude,
            "history": profile.workspace.history,
            "has_setup": profile.setup.is_wanted(),
            "is_commit": request.commit.is_some(),
            "mounts": mounts.collect::<Vec<_>>(),
            "lenders": lenders.collect::<Vec<_>>(),
            "secret": profile.secrets.paths,
            "not_secret": profile.secrets.ignore,
        });
        Self {
            cache: request.store.cache("workspace"),
            key: key.to_string().into_bytes(),
            inspector,
        }
    }

    /// A base that is close to `records`, unless they are too few to need one. What it lacks stays unread.
    pub fn find_or_build(&self, records: &mut [Record]) -> Result<Option<Base>, Error> {
        let total: u64 = records.iter().map(Record::footprint).sum();
        if total <= MAX_UNCACHED_BYTES {
            return Ok(None);
        }
        let max_drift = (total / MAX_DRIFT_SHARE).clamp(MAX_UNCACHED_BYTES, MAX_DRIFT_BYTES);
        if let Some(base) = self.find(records, max_drift)? {
            return Ok(Some(base));
        }
        if let Some(draft) = self.cache.try_draft(&self.key)? {
            return self.build(draft, records).map(Some);
        }
        tracing::debug!("waiting for another run, which is building the cached disk");
        let draft = self.cache.draft(&self.key)?;
        match self.find(records, max_drift)? {
            Some(base) => Ok(Some(base)),
            None => self.build(draft, records).map(Some),
        }
    }

    pub fn rebuild(&self, records: &mut [Record]) -> Result<Base, Error> {
        self.build(self.cache.draft(&self.key)?, records)
    }

    fn find(&self, records: &mut [Record], max_drift: u64) -> Result<Option<Base>, Error> {
        let lease = self.cache.get(&self.key)?;
        let Some(base) = lease.and_then(|lease| Base::compare(lease, records)) else {
            return Ok(None);
        };
        let drift = drift(records);
        tracing::debug!(drift, max_drift, "compared the cached disk");
        if drift > max_drift {
            return Ok(None);
        }
        Ok(Some(base))
    }

    fn build(&self, draft: Draft, records: &mut [Record]) -> Result<Base, Error> {
        tracing::debug!("building the cached disk");
        base::build(records, self.inspector, &draft.file(DISK))?;
        draft.write(MANIFEST, &manifest::encode(records))?;
        let lease = draft.publish()?;
        let path = lease.file(MANIFEST);
        let Some(mut base) = Base::compare(lease, records) else {
            return Err(Error::reading(&path)(io::ErrorKind::InvalidData.into()));
        };
        base.is_new = true;
        Ok(base)
    }
}

/// How much has to be read because the base is behind. Files with secrets are read in any case.
fn drift(records: &[Record]) -> u64 {
    let behind = records
        .iter()
        .filter(|record| record.is_unread() && !record.was_withheld());
    behind.map(Record::footprint).sum()
}

impl Base {
    /// Gives each record the outcome that it had when the base was made, if that still holds.
    fn compare(lease: Lease, records: &mut [Record]) -> Option<Self> {
        let bytes = fs::read(lease.file(MANIFEST)).ok()?;
        let mut manifest = Manifest::parse(&bytes)?;
        let mut identity = Vec::new();
        for record in records {
            record.outcome = Outcome::Unread;
            record.earlier = None;
            record.summary = None;
            let Some(row) = manifest.take(bytes_of(&record.path)) else {
                continue;
            };
            identity.clear();
            record.write_identity(&mut identity);
            let is_unchanged = row.identity == identity;
            match row.outcome {
                Outcome::Cached if is_unchanged => {
                    record.outcome = Outcome::Cached;
                    record.summary = row.summary;
                }
                Outcome::LeftOut if is_unchanged => record.outcome = Outcome::LeftOut,
                _ => {}
            }
            record.earlier = Some(row.outcome);
        }
        Some(Self {
            lease,
            gone: manifest.into_rest().map(<[u8]>::to_owned).collect(),
            is_new: false,
        })
    }

    /// Whether it may hold a new secret's bytes: under an earlier name, or in git's objects.
    pub fn may_hold_secrets_of(&self, records: &[Record]) -> bool {
        let is_new_secret =
            |record: &Record| record.outcome.holds_secrets() && !record.was_withheld();
        !self.is_new && records.iter().any(is_new_secret)
    }

    pub fn disk(&self) -> PathBuf {
        self.lease.file(DISK)
    }
}
