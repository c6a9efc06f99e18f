//! What the gate reports beside its events: totals, and the requests that it holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::event::{Answer, Egress};
use crate::verdict::{Reason, Verdict};

/// What a session did. Every text in it is scrubbed, but may still hold control characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// The files, `$VARIABLES` and sensitive hosts that tainted it.
    pub secrets_read: Vec<String>,
    pub secrets_denied: Vec<String>,
    pub secrets_masked: Vec<String>,
    pub destinations: Vec<Destination>,
    /// What was held or blocked, and why. Those that carried a secret come first.
    #[serde(default)]
    pub refusals: Vec<Refusal>,
    /// What a human granted or refused, oldest first.
    #[serde(default)]
    pub answers: Vec<Answered>,
    /// How often each program was started.
    pub commands: BTreeMap<String, u64>,
}

impl Summary {
    /// How many requests ended in this verdict.
    pub fn count(&self, verdict: Verdict) -> u64 {
        let of = |destination: &Destination| match verdict {
            Verdict::Pass => destination.pass,
            Verdict::Auth => destination.auth,
            Verdict::Block => destination.block,
        };
        self.destinations.iter().map(of).sum()
    }
}

/// The final verdicts for one host and port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub host: String,
    pub port: u16,
    pub pass: u64,
    pub auth: u64,
    pub block: u64,
}

/// The requests to one host and port that were refused for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub host: String,
    pub port: u16,
    pub verdict: Verdict,
    pub reason: Reason,
    /// Whether they carried a secret or its stand-in.
    pub is_leak: bool,
    pub count: u64,
    /// The guest's name for the program that sent the first of them.
    pub program: Option<String>,
}

/// A human's answer to a held request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answered {
    pub id: String,
    pub answer: Answer,
    pub host: String,
    pub port: u16,
    /// In words.
    pub covers: String,
    /// Why it was held.
    pub reason: Reason,
}

/// A request that waits for a human's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    /// The latest attempt, with its id, its process and the read behind it.
    #[serde(flatten)]
    pub request: Egress,
    pub attempts: u64,
    /// The time of the first attempt, in RFC 3339.
    pub since: String,
    /// How many of the attempts are still open, and go on by themselves if it is granted.
    #[serde(default)]
    pub waiting: u64,
}
