//! Where a session's work belongs. It is written before the workload starts.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::folder::{Document, SessionFolder};
use crate::export::error::Error;

pub const RECORD: &str = "changes.json";

/// Neither path had a link in it when the session ran. The defaults are what holds for version 1.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub workspace: PathBuf,
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub output: PathBuf,
    /// The commit that the workspace was at.
    #[serde(default)]
    pub commit: Option<String>,
    /// Whether the workspace's changes stay in the guest, so that there is no patch.
    #[serde(default)]
    pub is_read_only: bool,
    #[serde(default)]
    pub progress: Progress,
    /// Empty until the results are finished.
    pub patch_sha256: String,
    /// How many changes to the workspace the patch lacks.
    pub withheld: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// The session runs, or nobody has cleaned up after it yet.
    Saving,
    /// The guest handed over all that it had.
    Complete,
    /// It ended without that, so its last seconds may be missing.
    CutOff,
    /// Version 1 kept only the patch in the output directory.
    #[default]
    PatchOnly,
}

impl Document for Record {
    const NAME: &str = RECORD;
    const VERSION: u32 = 2;
}

impl Record {
    /// None if the session never had any work.
    pub fn read(folder: &SessionFolder) -> Result<Option<Self>, Error> {
        folder.read()
    }

    /// Does not wait for the disk: most sessions save nothing.
    pub fn write(&self, folder: &SessionFolder) -> Result<(), Error> {
        folder.write_lazily(self)
    }

    /// Makes the record, and the folder's own name, survive a crash of the host.
    pub(in crate::export) fn make_durable(folder: &SessionFolder) -> Result<(), Error> {
        let sync = || {
            folder.top.open_file(Self::NAME)?.sync_all()?;
            folder.top.sync()?;
            Directory::open_trusted(&folder.path().join(".."))?.sync()
        };
        sync().map_err(|source| folder.cannot_save(source))
    }
}

/// A path that is not UTF-8 is written as its bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    match path.to_str() {
        Some(text) => StoredPath::Text(text.to_owned()),
        None => StoredPath::Bytes(path.as_os_str().as_bytes().to_owned()),
    }
    .serialize(serializer)
}

fn read_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(match StoredPath::deserialize(deserializer)? {
        StoredPath::Text(text) => text.into(),
        StoredPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}
