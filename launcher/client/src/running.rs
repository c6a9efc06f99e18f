//! Which sessions are running.

use std::fs::{self, File};

use doberman_host::{Dirs, dirs};
use serde::{Deserialize, Serialize};

pub const RECORD: &str = "session.json";

/// What other processes need to know of a live session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub pid: u32,
    /// RFC 3339.
    pub started: String,
    pub profile: String,
    pub workspace: String,
}

/// The sessions whose launchers are alive, oldest first.
pub fn live(dirs: &Dirs) -> Vec<Record> {
    let directories = dirs::names_in(&dirs.runs())
        .into_iter()
        .map(|id| dirs.runs().join(id));
    let locked = directories.filter(|path| {
        File::open(path).is_ok_and(|directory| directory.try_lock_shared().is_err())
    });
    locked
        .filter_map(|path| serde_json::from_slice(&fs::read(path.join(RECORD)).ok()?).ok())
        .collect()
}
