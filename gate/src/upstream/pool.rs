//! Connections that can carry another request.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use doberman_log::lock;
use doberman_profiles::HostName;

use super::link::Link;

/// Beyond this many, the least recently used one closes once it has finished its response.
const MAX_CONNECTIONS: usize = 128;
/// Well within the time after which routers forget a silent connection.
const MAX_IDLE: Duration = Duration::from_secs(50);

/// Requests share a connection only if all of this is the same.
#[derive(Clone, PartialEq, Eq)]
pub struct PoolKey {
    pub rule: usize,
    pub host: HostName,
    pub offers_http2: bool,
}

struct Kept {
    key: PoolKey,
    link: Link,
    used: Instant,
}

#[derive(Default)]
pub struct Pool(Mutex<VecDeque<Kept>>);

impl Pool {
    /// Keeps a connection, which may still be busy with a response.
    pub fn keep(&self, key: &PoolKey, link: Link, now: Instant) {
        let mut all = lock(&self.0);
        if all.len() == MAX_CONNECTIONS {
            all.pop_front();
        }
        all.push_back(Kept {
            key: key.clone(),
            link,
            used: now,
        });
    }

    /// A connection that is free. One that speaks HTTP/2 stays here for others too.
    pub fn take(&self, key: &PoolKey, now: Instant) -> Option<Link> {
        let mut all = lock(&self.0);
        all.retain(|kept| now < kept.used + MAX_IDLE && kept.link.is_usable());
        let latest = all
            .iter()
            .rposition(|kept| kept.key == *key && kept.link.is_free())?;
        let Kept { key, link, .. } = all.remove(latest)?;
        if let Some(shared) = link.share() {
            all.push_back(Kept {
                key,
                link: shared,
                used: now,
            });
        }
        Some(link)
    }

    pub fn forget_shared(&self, key: &PoolKey) {
        lock(&self.0).retain(|kept| kept.key != *key || !kept.link.is_shared());
    }
}
