//! How a session ended.

use std::collections::BTreeMap;
use std::fmt;

use doberman_host::Failure;
use doberman_log::{Summary, Verdict};
use doberman_profiles::{Publication, User};
use serde::{Deserialize, Serialize};

/// The status of doberman's own failure.
pub const FAILURE: u8 = 125;

/// Also the JSON of `doberman stop`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub session: String,
    pub command: Vec<String>,
    pub status: u8,
    pub reason: EndReason,
    pub seconds: f64,
    #[serde(flatten)]
    pub summary: Summary,
    pub out_of_memory_kills: u64,
    pub log: String,
    pub output: String,
    /// Each file in the output directory, with its digest.
    pub files: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// Those of the warnings that name a changed file which the host may come to run.
    #[serde(default)]
    pub flagged: Vec<String>,
    /// What stayed in the guest because git ignores it, or `output.artifacts` does not name it.
    #[serde(default)]
    pub ignored: Vec<String>,
    #[serde(default)]
    pub saved: Saved,
    #[serde(default)]
    pub setup: Option<SetupLayer>,
    #[serde(default)]
    pub modes: Modes,
    pub errors: Vec<Failure>,
    pub cleanup_errors: Vec<String>,
}

/// What a session had beyond an unprivileged workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Modes {
    pub user: User,
    pub containers: bool,
    pub published: Vec<PublishedPort>,
    /// The ports on the guest's loopback that led to the gate.
    pub host_services: Vec<u16>,
}

/// Also the JSON of `doberman publish`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishedPort {
    pub url: String,
    pub host_port: u16,
    pub port: u16,
}

impl From<Publication> for PublishedPort {
    fn from(Publication { host_port, port }: Publication) -> Self {
        Self {
            url: format!("http://localhost:{host_port}"),
            host_port,
            port,
        }
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} leads to the guest's port {}",
            self.url, self.port
        )
    }
}

/// What `doberman apply` will find.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub changed_files: usize,
    pub has_commits: bool,
    /// Whether the guest was gone before it had handed everything over, so that its last seconds may be missing.
    pub is_cut_off: bool,
}

/// The set-up layer that a session had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetupLayer {
    /// The digest of its key.
    pub layer: String,
    pub is_reused: bool,
    /// The session that made it, which has a log and a receipt of its own.
    pub session: String,
    /// Each `HOST:PORT` that the gate refused to that session.
    pub refused: Vec<String>,
}

impl Outcome {
    /// Those of set-up count, even if it ran earlier: the answer must not depend on what is cached.
    pub fn has_refusals(&self) -> bool {
        let own = self.summary.count(Verdict::Auth) + self.summary.count(Verdict::Block);
        own > 0 || self.setup.as_ref().is_some_and(|it| !it.refused.is_empty())
    }

    /// Each `HOST:PORT` to which a request was blocked or held.
    pub fn refused(&self) -> Vec<String> {
        let destinations = self.summary.destinations.iter();
        destinations
            .filter(|destination| destination.auth + destination.block > 0)
            .map(|destination| format!("{}:{}", destination.host, destination.port))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Exited,
    NotStarted,
    Timeout,
    Signal,
    Stopped,
    GuestLost,
    /// The launcher could not do its own part.
    Failed,
}

impl EndReason {
    /// Its name in logs, receipts and JSON.
    pub fn code(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::NotStarted => "not_started",
            Self::Timeout => "timeout",
            Self::Signal => "signal",
            Self::Stopped => "stopped",
            Self::GuestLost => "guest_lost",
            Self::Failed => "failed",
        }
    }
}
