//! Keyed directories of files that can always be made again, such as snapshots and set-up layers.

use std::path::PathBuf;
use std::time::Duration;

use super::entry::Found;
use super::inventory::Class;
use super::{Draft, Lease, Lock, Store};
use crate::digest::Digest;
use crate::error::Error;

const LOCK_RETRY: Duration = Duration::from_millis(50);

/// What a cache has for a key.
pub enum Slot {
    Filled(Lease),
    /// The sole right to fill it.
    Vacant(Draft),
}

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

    /// The key's entry, or else the right to make it. While another process has that right, this calls
    /// `before_waiting` and polls, since waiting for the lock would block the runtime and its signals.
    pub async fn slot(&self, key: &[u8], before_waiting: impl FnOnce()) -> Result<Slot, Error> {
        let mut before_waiting = Some(before_waiting);
        loop {
            if let Some(entry) = self.get(key)? {
                return Ok(Slot::Filled(entry));
            }
            if let Some(draft) = self.try_draft(key)? {
                // The other process may have published between those two calls.
                return Ok(self.get(key)?.map_or(Slot::Vacant(draft), Slot::Filled));
            }
            if let Some(call) = before_waiting.take() {
                call();
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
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
