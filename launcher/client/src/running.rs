//! Which sessions are running.
//!
//! A launcher holds a lock on its run directory for as long as it lives. Whoever cleans up after it
//! holds that lock too, but removes the record first.

use std::fs::{self, File};
use std::path::Path;

use doberman_host::{Dirs, dirs};
use serde::{Deserialize, Serialize};

/// The record's name in a run directory.
pub const RECORD: &str = "session.json";

/// What other processes need to know of a running session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningSession {
    pub version: u32,
    pub id: String,
    /// The launcher's.
    pub pid: u32,
    /// RFC 3339.
    pub started: String,
    pub profile: String,
    pub workspace: String,
}

impl RunningSession {
    pub const VERSION: u32 = 1;
}

/// The sessions whose launchers are alive, oldest first.
pub fn list(dirs: &Dirs) -> Vec<RunningSession> {
    let runs = dirs.runs();
    let directories = dirs::names_in(&runs).into_iter().map(|id| runs.join(id));
    directories
        .filter(|directory| is_locked(directory))
        .filter_map(|directory| read_record(&directory))
        .collect()
}

fn is_locked(directory: &Path) -> bool {
    File::open(directory).is_ok_and(|directory| directory.try_lock_shared().is_err())
}

pub(crate) fn read_record(directory: &Path) -> Option<RunningSession> {
    let bytes = fs::read(directory.join(RECORD)).ok()?;
    serde_json::from_slice(&bytes).ok()
}
