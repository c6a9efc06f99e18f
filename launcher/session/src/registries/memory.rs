//! Remembers what was slow to find out, so that a warm start is fast and needs no network.

use std::time::{Duration, SystemTime};

use doberman_images::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 2;
const FILE: &str = "learnt.json";
const FRESH: Duration = Duration::from_hours(24);
/// How long after a failure to go without, or with the old answer.
const RETRY: Duration = Duration::from_mins(5);

#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u32,
    until: SystemTime,
    value: Option<T>,
}

/// The remembered answer while it is fresh, then that of `find`, or else the old one.
pub fn recall<T: Serialize + DeserializeOwned>(
    store: &Store,
    key: &str,
    find: impl FnOnce() -> Option<T>,
) -> Option<T> {
    let (cache, now) = (store.cache("registries"), SystemTime::now());
    let stored = cache
        .get(key.as_bytes())
        .ok()
        .flatten()
        .and_then(|entry| std::fs::read(entry.file(FILE)).ok());
    let stored = stored.and_then(|bytes| serde_json::from_slice::<Record<T>>(&bytes).ok());
    let old = match stored.filter(|record| record.version == VERSION) {
        Some(record) if (now..now + FRESH).contains(&record.until) => return record.value,
        old => old.and_then(|record| record.value),
    };
    let found = find();
    let record = Record {
        version: VERSION,
        until: now + if found.is_some() { FRESH } else { RETRY },
        value: found.or(old),
    };
    // Failing to remember costs only time.
    if let (Ok(Some(draft)), Ok(bytes)) =
        (cache.try_draft(key.as_bytes()), serde_json::to_vec(&record))
    {
        let _ = draft.write(FILE, &bytes).and_then(|()| draft.publish());
    }
    record.value
}
