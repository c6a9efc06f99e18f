//! Results: what leaves the guest, and how a patch reaches the user's files.
//!
//! The guest is hostile. The host asks for listings, picks what it wants and pulls those bytes; it never
//! mounts or parses a file system that the guest wrote. Each file is scanned before it can be seen in the
//! output directory, and one that holds a known secret is set aside as it is.

pub mod apply;
mod artifacts;
mod changes;
mod commits;
mod compose;
mod error;
mod landing;
mod names;
mod patch;
mod remote;
mod tally;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Directory;
use doberman_profiles::Profile;
use doberman_protocol::export::Area;
use doberman_secrets::Index;
use serde::{Deserialize, Serialize};

use self::artifacts::Selection;
use self::changes::Changes;
pub use self::error::Error;
use self::landing::Landing;
use self::remote::{Duplex, Remote};
pub use self::tally::Tally;
use crate::capture::Capture;

pub const PATCH: &str = "changes.patch";
pub const BUNDLE: &str = "commits.bundle";
const RECEIPT: &str = "receipt.json";
/// No file of the guest's can have one of these names at the top of the output directory.
const RESERVED: [&str; 3] = [PATCH, BUNDLE, RECEIPT];
/// In the session's folder.
const SET_ASIDE: &str = "set-aside";
const RECORD: &str = "changes.json";

pub struct Exporter<'a> {
    pub profile: &'a Profile,
    pub workspace: &'a Capture,
    /// Every value that the session knows.
    pub secrets: Arc<Index>,
    /// Where files land.
    pub output: &'a Directory,
    /// The session's private folder.
    pub session: PathBuf,
}

/// What `doberman apply` needs to know of a session.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub workspace: PathBuf,
    pub output: PathBuf,
    pub patch_sha256: String,
    /// How many changes to the workspace the patch lacks.
    pub withheld: usize,
}

impl Exporter<'_> {
    /// Brings back the patch, the commits and the artifacts, in that order, once the workload has stopped.
    ///
    /// `capture` runs a command in the guest as the workload. It gives the stdout of one that succeeds
    /// within the given number of bytes.
    pub async fn finish(
        &self,
        stream: impl Duplex + 'static,
        capture: impl AsyncFn(Vec<String>, u64) -> Option<Vec<u8>>,
    ) -> Result<Tally, Error> {
        let (mut remote, mut landing) = (Remote::new(stream), Landing::new(self)?);
        // An earlier run's must not pass for this one's.
        for stale in [PATCH, BUNDLE].map(|name| self.output.path().join(name)) {
            if stale.symlink_metadata().is_ok() {
                fs::remove_file(&stale).map_err(Error::writing(&stale))?;
            }
        }
        if self.profile.workspace.writable {
            let changes = Changes::find(self, &mut remote, &mut landing).await?;
            compose::write_patch(self, &changes.touched, &mut remote, &mut landing).await?;
            self.record(&landing.tally)?;
            if changes.has_new_objects {
                commits::pull(self, &mut landing, capture).await?;
            }
        }
        let selection = Selection {
            area: Area::Output,
            top: Path::new(""),
            only: None,
        };
        artifacts::pull(self, &selection, &mut remote, &mut landing).await?;
        Ok(landing.tally)
    }

    /// Copies files and directories out of a live session, under the same checks. A path is absolute in the
    /// guest, or relative to its workspace.
    pub async fn copy(
        &self,
        stream: impl Duplex + 'static,
        paths: &[PathBuf],
    ) -> Result<Tally, Error> {
        let (mut remote, mut landing) = (Remote::new(stream), Landing::new(self)?);
        for path in paths {
            let path: PathBuf = Path::new(doberman_protocol::SOURCE)
                .join(path)
                .components()
                .collect();
            let (area, inside) = [Area::Source, Area::Output]
                .into_iter()
                .find_map(|area| Some((area, path.strip_prefix(area_path(area)).ok()?)))
                .filter(|(_, inside)| inside.as_os_str().is_empty() || names::is_plain(inside))
                .ok_or_else(|| Error::NotFound { path: path.clone() })?;
            let selection = Selection {
                area,
                top: inside.parent().unwrap_or(inside),
                only: inside.file_name(),
            };
            artifacts::pull(self, &selection, &mut remote, &mut landing).await?;
        }
        Ok(landing.tally)
    }

    fn record(&self, tally: &Tally) -> Result<(), Error> {
        let patch = tally.files.iter().find(|(name, _)| name == PATCH);
        let record = Record {
            version: Record::VERSION,
            workspace: self.workspace.directory.clone(),
            output: self
                .output
                .path()
                .canonicalize()
                .map_err(Error::writing(self.output.path()))?,
            patch_sha256: patch.map(|(_, digest)| digest.hex()).unwrap_or_default(),
            withheld: tally.withheld.count,
        };
        // A path that is not UTF-8 has no record, and is then given to `doberman apply` by hand.
        let Ok(json) = serde_json::to_vec(&record) else {
            return Ok(());
        };
        let file = self.session.join(RECORD);
        fs::write(&file, json).map_err(Error::writing(&file))
    }
}

impl Record {
    const VERSION: u32 = 1;

    /// None if the session in this folder left no patch.
    pub fn read(session: &Path) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(session.join(RECORD)).ok()?).ok()?;
        (record.version == Self::VERSION).then_some(record)
    }
}

fn area_path(area: Area) -> &'static str {
    match area {
        Area::Source => doberman_protocol::SOURCE,
        Area::Output => doberman_protocol::OUTPUT,
    }
}
