//! Speaks to the guest. Every byte from it is hostile, and none goes on before it was scanned.
//!
//! Nothing is tunnelled: requests and frames are parsed, judged and written anew, so the host
//! receives what the gate understood and nothing else.

mod clearance;
mod connection;
mod download;
mod exchange;
mod frames;
mod git;
mod half_close;
mod head;
mod model;
mod published;
mod redact;
mod reply;
mod scan_queue;
mod tcp;
mod upload;
mod websocket;

use std::sync::Arc;

use doberman_log::Log;
use doberman_profiles::{HostName, Rule};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::clearance::Clearances;
pub use self::connection::serve;
pub use self::git::Remotes;
pub use self::published::{GuestPort, PublishedPorts};
use crate::authority::Authority;
use crate::credentials::{Credential, HostCredentials};
use crate::judge::Judge;
use crate::memory::Budget;
use crate::policy::UnknownHosts;
use crate::upstream::Upstreams;

/// Fewer than the 3,072 that the guest's agent carries, so that one too many is told so by the gate
/// and does not wait in the guest.
const MAX_CONNECTIONS: usize = 2800;
/// Requests whose response has not begun.
const MAX_REQUESTS: usize = 4096;
/// Bodies that are being redacted, each on a thread of its own.
const MAX_REDACTIONS: usize = 4;

/// What all of a session's connections share.
pub struct Services {
    pub rules: Vec<Rule>,
    pub remotes: Remotes,
    pub unknown_hosts: UnknownHosts,
    pub published: PublishedPorts,
    pub log: Log,
    pub judge: Arc<Judge>,
    pub clearances: Clearances,
    pub authority: Authority,
    pub credentials: Vec<Arc<Credential>>,
    pub upstreams: Upstreams,
    pub budget: Arc<Budget>,
    pub slots: Slots,
    pub closing: CancellationToken,
}

impl Services {
    /// `index` is one that [`connection::Connection::rules`] gave.
    fn rule(&self, index: usize) -> &Rule {
        let of_unknown_host = self.unknown_hosts.rule(index);
        of_unknown_host.unwrap_or_else(|| &self.rules[index])
    }

    /// The real values that `host` gets, under the rule with this index.
    fn credentials_for(&self, host: &HostName, rule: usize) -> Option<HostCredentials> {
        let stand_ins = self.clearances.stand_ins();
        HostCredentials::of(host, rule, self.credentials.iter().chain(&stand_ins))
    }
}

/// Limits on how many there are at once.
pub struct Slots {
    connections: Semaphore,
    requests: Semaphore,
    redactions: Arc<Semaphore>,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            connections: Semaphore::new(MAX_CONNECTIONS),
            requests: Semaphore::new(MAX_REQUESTS),
            redactions: Arc::new(Semaphore::new(MAX_REDACTIONS)),
        }
    }
}

/// Waits for `deadline`, or forever if there is none.
async fn until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
