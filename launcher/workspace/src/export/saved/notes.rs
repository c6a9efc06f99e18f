//! What a session's folder says about its work, beside the work itself. No line holds a secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::folder::Document;
use crate::export::exported::Warnings;

/// What the guest has, and the folder lacks.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub withheld: Warnings,
    /// What was not meant to come back. A path of the workspace is relative to it.
    pub ignored: Vec<String>,
    /// Whether that list was cut.
    pub has_more_ignored: bool,
}

impl Document for LeftOut {
    const NAME: &str = "left-out.json";
    const VERSION: u32 = 1;
}

/// What the folder has, and the output directory did not get.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undelivered {
    pub withheld: Warnings,
}

impl Document for Undelivered {
    const NAME: &str = "undelivered.json";
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommitNotes {
    /// The commit that the guest had checked out.
    pub head: Option<String>,
    /// Of the bundle among the results.
    pub bundle_sha256: Option<String>,
    pub flagged: Warnings,
    pub withheld: Warnings,
}

impl Document for CommitNotes {
    const NAME: &str = "commits.json";
    const VERSION: u32 = 1;
}

/// What `apply` has taken, where the database cannot say.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Taken {
    /// The latest branch that it made, and a hash of the work that was there to take.
    pub branch: Option<(String, String)>,
    /// Whether it applied the patch of a session that has no database.
    pub patch: bool,
    /// The later session that started from all of the work.
    #[serde(default)]
    pub continued_in: Option<String>,
}

impl Document for Taken {
    const NAME: &str = "taken.json";
    const VERSION: u32 = 1;
}

/// The files that are stored with stand-ins.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StandIns {
    /// By the hash of each path: the keyed fingerprints of its values.
    pub files: BTreeMap<String, BTreeSet<String>>,
}

impl Document for StandIns {
    const NAME: &str = "stand-ins.json";
    const VERSION: u32 = 1;
}
