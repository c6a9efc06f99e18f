//! What `doberman apply` needs to know of a session. It is kept in the session's private folder.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, FILE_MODE};
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::exported::Exported;
use super::names::PATCH;

const NAME: &str = "changes.json";
const VERSION: u32 = 1;

/// Neither path had a link in it when the session ran.
#[derive(Debug, Serialize, Deserialize)]
pub struct PatchRecord {
    version: u32,
    pub workspace: PathBuf,
    pub output: PathBuf,
    pub patch_sha256: String,
    /// How many changes to the workspace the patch lacks.
    pub withheld: usize,
}

impl PatchRecord {
    pub(super) fn new(workspace: &Path, output: &Directory, exported: &Exported) -> Self {
        let patch = exported.files.iter().find(|(name, _)| name == PATCH);
        Self {
            version: VERSION,
            workspace: workspace.to_owned(),
            output: output.path().to_owned(),
            patch_sha256: patch.map(|(_, digest)| digest.hex()).unwrap_or_default(),
            withheld: exported.withheld.count,
        }
    }

    pub(super) fn write(&self, session: &Directory) -> Result<(), Error> {
        // A path that is not UTF-8 has no record, and is then given to `doberman apply` by hand.
        let Ok(json) = serde_json::to_vec(self) else {
            return Ok(());
        };
        session
            .replace_file(NAME, &json, FILE_MODE)
            .map_err(Error::writing(&session.path().join(NAME)))
    }

    /// None if the session in this folder left no patch.
    pub fn read(session: &Path) -> Option<Self> {
        let session = Directory::open_trusted(session).ok()?;
        let file = session.open_file(NAME).ok()?;
        let record: Self = serde_json::from_reader(BufReader::new(file)).ok()?;
        (record.version == VERSION).then_some(record)
    }
}
