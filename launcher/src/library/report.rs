//! What came of a session.

use std::path::PathBuf;

use doberman_client::Outcome;
use serde::Deserialize;

/// How a session went.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The files, variables and hosts that tainted the session.
    pub secrets_read: Vec<String>,
    /// The gate's verdicts, for each host and port.
    pub destinations: Vec<Destination>,
    /// The session's log.
    pub log: PathBuf,
    /// The directory with the exported files, `changes.patch` and `receipt.json`.
    pub output: PathBuf,
    /// The session's exit status, as `doberman run` gives it: 124 after a timeout, 125 if doberman failed.
    #[serde(default)]
    pub status: u8,
    /// What was refused or set aside on its way out, and why.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// How many requests to one destination ended in each verdict.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Destination {
    pub host: String,
    pub port: u16,
    pub pass: u64,
    pub auth: u64,
    pub block: u64,
}

/// What a copy brought out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Copied {
    /// The files that were written.
    pub files: Vec<PathBuf>,
    /// What was refused or set aside, and why.
    pub warnings: Vec<String>,
}

impl Report {
    pub(super) fn of(outcome: Outcome) -> Self {
        let destinations = outcome
            .summary
            .destinations
            .into_iter()
            .map(Destination::of);
        Self {
            secrets_read: outcome.summary.secrets_read,
            destinations: destinations.collect(),
            log: outcome.log.into(),
            output: outcome.output.into(),
            status: outcome.status,
            warnings: outcome.warnings,
        }
    }
}

impl Destination {
    fn of(counted: doberman_log::Destination) -> Self {
        let doberman_log::Destination {
            host,
            port,
            pass,
            auth,
            block,
        } = counted;
        Self {
            host,
            port,
            pass,
            auth,
            block,
        }
    }
}
