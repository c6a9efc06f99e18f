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
mod taints;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use doberman_client::running;
use doberman_gate::{KeptTaint, TaintKeeper};
use doberman_host::{Dirs, causes, dirs};
use doberman_images::Digest;
use doberman_images::disk::{self, Meta};
use doberman_log::{Key, lock};
use doberman_profiles::{HomeName, Size};
use doberman_protocol::{KEPT_HOME_DIRECTORIES, WORKLOAD_ID};
use serde::{Deserialize, Serialize};

pub use self::error::Error;
use self::taints::{Fault, Taints};

const VERSION: u32 = 1;
const RECORD: &str = "home.json";
const TAINTS: &str = "taints.jsonl";
const DISK: &str = "disk";
const DRAFT: &str = "draft";
const HOME_MODE: u32 = 0o755;
/// Of the workspace's hash, in a folder's name.
const WORKSPACE_DIGITS: usize = 32;
const REMEMBERED_SESSIONS: usize = 32;
/// A session whose terminal has just closed needs about this long to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const LOCK_INTERVAL: Duration = Duration::from_millis(50);
/// The unit of a file's `blocks`.
const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub name: String,
    pub workspace: String,
    /// The latest sessions that had it, oldest first.
    pub sessions: Vec<String>,
    /// Whether an agent's sign-in has ended well in it. doberman never looks at the login itself.
    pub is_signed_in: bool,
}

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

#[derive(Clone)]
struct Folder {
    name: String,
    path: PathBuf,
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

impl Folder {
    fn of(dirs: &Dirs, name: &HomeName, workspace: &Path) -> Self {
        let mut hash = Digest::of(workspace.as_os_str().as_bytes()).hex();
        hash.truncate(WORKSPACE_DIGITS);
        Self {
            name: name.to_string(),
            path: dirs.homes().join(format!("{name}.{hash}")),
        }
    }

    /// The kernel lets go of it however the launcher ends, and the VMM ends with the launcher.
    fn lock(&self, dirs: &Dirs) -> Result<File, Error> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        while Instant::now() < deadline {
            if let Some(lock) = self.try_lock().map_err(self.failed())? {
                return Ok(lock);
            }
            std::thread::sleep(LOCK_INTERVAL);
        }
        Err(Error::Busy {
            name: self.name.clone(),
            session: self.running_session(dirs),
        })
    }

    fn try_lock(&self) -> io::Result<Option<File>> {
        dirs::create_private(&self.path).map_err(io::Error::other)?;
        let folder = File::open(&self.path)?;
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // Whoever had it last may have removed it.
        let is_still_there = folder.metadata()?.nlink() > 0;
        Ok(is_still_there.then_some(folder))
    }

    fn running_session(&self, dirs: &Dirs) -> Option<String> {
        let latest = self.record().ok()??.sessions.pop()?;
        let mut running = running::list(dirs).into_iter();
        running.any(|it| it.id == latest).then_some(latest)
    }

    fn record(&self) -> Result<Option<Record>, Error> {
        // A later version may have other fields, so the version is judged before them.
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = match fs::read(self.path.join(RECORD)) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.failed()(error)),
        };
        let malformed = |_| self.damaged(format!("its {RECORD} is malformed"));
        let Versioned { version } = serde_json::from_slice(&text).map_err(malformed)?;
        if version != VERSION {
            let name = self.name.clone();
            return Err(Error::Version { name, version });
        }
        serde_json::from_slice(&text).map_err(malformed)
    }

    fn write(&self, record: &Record) -> Result<(), Error> {
        let write = || {
            File::create(self.path.join(DRAFT))?.write_all(&serde_json::to_vec(record)?)?;
            self.place_draft(RECORD)
        };
        write().map_err(self.failed())
    }

    /// Not even a crash of the host leaves half of it under that name.
    fn place_draft(&self, name: &str) -> io::Result<()> {
        let draft = self.path.join(DRAFT);
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error {
        |source| Error::Files {
            path: self.path.clone(),
            source,
        }
    }

    fn damaged(&self, why: String) -> Error {
        Error::Damaged {
            name: self.name.clone(),
            path: self.path.clone(),
            why,
        }
    }
}
