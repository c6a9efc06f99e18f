//! Kept homes: a guest's home directory that outlives its session.
//!
//! A home belongs to one name and one workspace, and to one session at a time. Whatever a guest came by may be
//! in it, so a session that opens it starts with the taints of all that wrote it, and matches their values.
//!
//! | File | Content |
//! |---|---|
//! | `home.json` | The [`Record`], whose version is that of the whole folder |
//! | `taints.jsonl` | See [`taints`]. It is made before the disk and removed after it |
//! | `disk` | ext4 with a journal. The host writes it once, empty, and never parses it |

mod error;
mod folder;
mod taints;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use doberman_gate::{KeptTaint, TaintKeeper};
use doberman_host::{Dirs, causes, dirs};
use doberman_images::disk::{self, Meta};
use doberman_log::{Key, lock};
use doberman_profiles::{HomeName, Size};
use doberman_protocol::{KEPT_HOME_DIRECTORIES, WORKLOAD_ID};

pub use self::error::Error;
pub use self::folder::Record;
use self::folder::{DRAFT, Folder, VERSION};
use self::taints::{Fault, Taints};

const TAINTS: &str = "taints.jsonl";
const DISK: &str = "disk";
const HOME_MODE: u32 = 0o755;
const REMEMBERED_SESSIONS: usize = 32;
/// The unit of a file's `blocks`.
const SECTOR_BYTES: u64 = 512;

/// A home that no other process can take for as long as this value lives.
pub struct Home {
    folder: Folder,
    workspace: String,
    _lock: File,
}

/// What a session's gate needs of its home.
pub(crate) struct Begun {
    pub taints: Vec<KeptTaint>,
    pub keeper: TaintKeeper,
}

/// A home as `doberman home list` shows it.
pub struct Listed {
    pub name: String,
    /// None if it is damaged, as the taints then may be.
    pub record: Option<Record>,
    pub taints: Option<Vec<String>>,
    /// What it takes on the host's disk.
    pub bytes: u64,
    pub used: Option<SystemTime>,
    /// The running session that has it.
    pub session: Option<String>,
    folder: Folder,
}

impl Home {
    /// `workspace` has no link in it. Nothing is stored until a session begins.
    pub fn take(dirs: &Dirs, name: &HomeName, workspace: &Path) -> Result<Self, Error> {
        let folder = Folder::of(dirs, name, workspace);
        Ok(Self {
            _lock: folder.lock(dirs)?,
            workspace: workspace.to_string_lossy().into_owned(),
            folder,
        })
    }

    pub fn name(&self) -> &str {
        &self.folder.name
    }

    /// A fresh one if no session has had it.
    pub fn record(&self) -> Result<Record, Error> {
        Ok(self.folder.record()?.unwrap_or_else(|| Record {
            version: VERSION,
            name: self.folder.name.clone(),
            workspace: self.workspace.clone(),
            sessions: Vec::new(),
            is_signed_in: false,
        }))
    }

    pub fn mark_signed_in(&self) -> Result<(), Error> {
        let mut record = self.record()?;
        record.is_signed_in = true;
        self.folder.write(&record)
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.folder.path.join(DISK)
    }

    pub(crate) fn damaged(&self, why: String) -> Error {
        self.folder.damaged(why)
    }

    /// Makes it ready for a session. `size` counts only for a new one.
    pub(crate) fn begin(&self, session: &str, size: Size, key: &Key) -> Result<Begun, Error> {
        let mut record = self.record()?;
        if !self.disk().try_exists().map_err(self.folder.failed())? {
            record.is_signed_in = false;
            self.create(size)?;
        }
        let opened = Taints::open(&self.folder.path.join(TAINTS), key);
        let (file, taints) = opened.map_err(|fault| {
            self.damaged(match fault {
                Fault::Unreadable(error) => {
                    format!("its taints cannot be read: {}", causes(&error))
                }
                Fault::Malformed => "its list of taints is malformed".to_owned(),
                Fault::OtherKey => {
                    "its taints were changed, or stored under another key".to_owned()
                }
            })
        })?;

        record.sessions.push(session.to_owned());
        let excess = record.sessions.len().saturating_sub(REMEMBERED_SESSIONS);
        record.sessions.drain(..excess);
        self.folder.write(&record)?;
        let file = Mutex::new(file);
        let keeper = Box::new(move |taint| lock(&file).add(taint));
        Ok(Begun { taints, keeper })
    }

    fn create(&self, size: Size) -> Result<(), Error> {
        let failed = self.folder.failed();
        let taints = File::create(self.folder.path.join(TAINTS)).map_err(&failed)?;
        taints.sync_all().map_err(&failed)?;
        let owned_by_workload = Meta::new(HOME_MODE, WORKLOAD_ID, WORKLOAD_ID);
        let directories = KEPT_HOME_DIRECTORIES.map(|name| (name, owned_by_workload));
        disk::lasting(&self.folder.path.join(DRAFT), size.bytes(), &directories)?;
        self.folder.place_draft(DISK).map_err(&failed)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // This succeeds only for a folder that no session came to use.
        let _ = fs::remove_dir(&self.folder.path);
    }
}

/// Every home that a session has had, by name.
pub fn list(dirs: &Dirs) -> Vec<Listed> {
    let mut homes = Vec::new();
    for entry in dirs::names_in(&dirs.homes()) {
        let Some((name, _workspace)) = entry.rsplit_once('.') else {
            continue;
        };
        let folder = Folder {
            name: name.to_owned(),
            path: dirs.homes().join(&entry),
        };
        let Ok(disk) = folder.path.join(DISK).metadata() else {
            continue;
        };
        homes.push(Listed {
            name: name.to_owned(),
            record: folder.record().ok().flatten(),
            taints: taints::sources(&folder.path.join(TAINTS)).ok(),
            bytes: disk.blocks() * SECTOR_BYTES,
            used: disk.modified().ok(),
            session: folder.running_session(dirs),
            folder,
        });
    }
    homes
}

impl Listed {
    /// `workspace` has no link in it.
    pub fn is_of(&self, dirs: &Dirs, workspace: &Path) -> bool {
        let of_workspace = |name| Folder::of(dirs, &name, workspace).path == self.folder.path;
        self.name.parse().is_ok_and(of_workspace)
    }

    pub fn remove(&self, dirs: &Dirs) -> Result<(), Error> {
        let _lock = self.folder.lock(dirs)?;
        let failed = self.folder.failed();
        fs::remove_file(self.folder.path.join(DISK)).map_err(&failed)?;
        fs::remove_dir_all(&self.folder.path).map_err(&failed)
    }
}
