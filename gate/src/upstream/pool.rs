//! Connections that can carry another request.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use doberman_log::lock;
use doberman_profiles::HostName;
use hyper::client::conn::{http1, http2};

use crate::proxy::Payload;

/// Beyond this many, the least recently used one closes once it has finished its response.
const MAX_CONNECTIONS: usize = 128;
/// Well within the time after which routers forget a silent connection.
const MAX_IDLE: Duration = Duration::from_secs(50);

/// Requests share a connection only if all of this is the same.
#[derive(Clone, PartialEq, Eq)]
pub struct PoolKey {
    pub rule: usize,
    pub host: HostName,
    pub http2: bool,
}

pub enum Sender {
    Http1(http1::SendRequest<Payload>),
    Http2(http2::SendRequest<Payload>),
}

struct Kept {
    key: PoolKey,
    sender: Sender,
    used: Instant,
}

impl Kept {
    fn is_alive(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.used) < MAX_IDLE
            && match &self.sender {
                Sender::Http1(sender) => !sender.is_closed(),
                Sender::Http2(sender) => !sender.is_closed(),
            }
    }

    fn is_free(&self) -> bool {
        !matches!(&self.sender, Sender::Http1(sender) if !sender.is_ready())
    }
}

#[derive(Default)]
pub struct Pool(Mutex<VecDeque<Kept>>);

impl Pool {
    /// Keeps a connection, which may still be busy with a response.
    pub fn keep(&self, key: &PoolKey, sender: Sender, now: Instant) {
        let mut kept = lock(&self.0);
        if kept.len() == MAX_CONNECTIONS {
            kept.pop_front();
        }
        kept.push_back(Kept {
            key: key.clone(),
            sender,
            used: now,
        });
    }

    /// A connection that is free. One that speaks HTTP/2 stays here for others too.
    pub fn take(&self, key: &PoolKey, now: Instant) -> Option<Sender> {
        let mut kept = lock(&self.0);
        kept.retain(|kept| kept.is_alive(now));
        let latest = kept
            .iter()
            .rposition(|kept| kept.key == *key && kept.is_free())?;
        let Kept { key, sender, .. } = kept.remove(latest)?;
        if let Sender::Http2(shared) = &sender {
            kept.push_back(Kept {
                key,
                sender: Sender::Http2(shared.clone()),
                used: now,
            });
        }
        Some(sender)
    }

    pub fn forget_shared(&self, key: &PoolKey) {
        lock(&self.0).retain(|kept| kept.key != *key || matches!(kept.sender, Sender::Http1(_)));
    }
}
