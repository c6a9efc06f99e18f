//! Keyed directories of files that can always be made again, such as snapshots and set-up layers.

use std::path::PathBuf;

use super::entry::Found;
use super::inventory::Class;
use super::{Draft, Lease, Lock, Store};
use crate::digest::Digest;
use crate::error::Error;

/// One kind of cached thing. A key is any bytes that tell one of them from all others.
#[derive(Debug, Clone)]
pub struct Cache {
    store: Store,
    kind: &'static str,
}

impl Store {
    /// The cache of one `kind`, which names its directory.
    pub fn cache(&self, kind: &'static str) -> Cache {
        Cache {
            store: self.clone(),
            kind,
        }
    }
}

impl Cache {
    /// The key's entry. A damaged one is removed, and counts as none.
    pub fn get(&self, key: &[u8]) -> Result<Option<Lease>, Error> {
        Ok(match self.store.entry(&self.path(key), Class::Cached)? {
            Found::Intact(entry) => Some(entry),
            Found::Nothing | Found::Damaged(_) => None,
        })
    }

    /// Starts the key's next entry, once no other process is drafting one. That process may have
    /// published, so [`Self::get`] is worth trying again.
    pub fn draft(&self, key: &[u8]) -> Result<Draft, Error> {
        self.claim(key, self.store.wait_for_lock(&self.name(key))?)
    }

    /// Like [`Self::draft`], but gives none rather than wait.
    pub fn try_draft(&self, key: &[u8]) -> Result<Option<Draft>, Error> {
        self.store
            .try_lock(&self.name(key))?
            .map(|lock| self.claim(key, lock))
            .transpose()
    }

    pub fn remove(&self, key: &[u8]) -> Result<(), Error> {
        self.store.remove(&self.path(key))
    }

    fn claim(&self, key: &[u8], lock: Lock) -> Result<Draft, Error> {
        let mut draft = self.store.draft()?;
        draft.claim = Some((self.path(key), lock));
        Ok(draft)
    }

    fn name(&self, key: &[u8]) -> String {
        format!("cache/{}/{}", self.kind, Digest::of(key).hex())
    }

    fn path(&self, key: &[u8]) -> PathBuf {
        self.store.root.join(self.name(key))
    }
}
