//! Names for digests. A pin changes only when the user asks, and keeps its entries from a trim.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Store;
use crate::digest::Digest;
use crate::error::Error;

const VERSION: u32 = 1;

/// Where a pinned thing came from, and so how it is updated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Debian,
    Release,
    Registry,
    Import,
    Build,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pin {
    version: u32,
    pub name: String,
    pub origin: Origin,
    /// What the user sees and pins. For an image from an index, this is the index's digest.
    pub digest: Digest,
    /// An image's manifest; none for a kernel or VMM.
    pub manifest: Option<Digest>,
    /// Seconds since the epoch.
    pub pinned: u64,
    /// The kind and digest of each entry that it needs.
    pub keeps: Vec<(String, Digest)>,
}

impl Pin {
    pub fn new(name: &str, origin: Origin, digest: Digest, keeps: Vec<(String, Digest)>) -> Self {
        let pinned = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        Self {
            version: VERSION,
            name: name.into(),
            origin,
            digest,
            manifest: None,
            pinned,
            keeps,
        }
    }
}

impl Store {
    pub(crate) fn pin(&self, name: &str) -> Result<Option<Pin>, Error> {
        read(&self.pin_path(name))
    }

    pub(crate) fn pins(&self) -> Result<Vec<Pin>, Error> {
        super::list(&self.root.join("pins"))?
            .iter()
            .filter_map(|path| read(path).transpose())
            .collect()
    }

    /// The caller holds the entries that the pin keeps until this returns.
    pub(crate) fn set_pin(&self, pin: &Pin) -> Result<(), Error> {
        let draft = self.draft()?;
        let path = self.pin_path(&pin.name);
        let save = || {
            let mut file = fs::File::create(draft.file("pin"))?;
            file.write_all(&serde_json::to_vec_pretty(pin)?)?;
            file.sync_all()?;
            fs::rename(draft.file("pin"), &path)
        };
        save().map_err(Error::file("write", &path))
    }

    pub(crate) fn remove_pin(&self, name: &str) -> Result<(), Error> {
        let path = self.pin_path(name);
        fs::remove_file(&path).map_err(Error::file("remove", &path))
    }

    fn pin_path(&self, name: &str) -> PathBuf {
        self.root
            .join(format!("pins/{}.json", Digest::of(name.as_bytes()).hex()))
    }
}

fn read(path: &Path) -> Result<Option<Pin>, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(Error::file("read", path))?,
    };
    let pin = serde_json::from_slice::<Pin>(&bytes)
        .ok()
        .filter(|pin| pin.version == VERSION);
    pin.map(Some)
        .ok_or_else(|| Error::Pin { path: path.into() })
}
