//! A kept home's folder: its name, its lock and its record.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use doberman_client::running;
use doberman_host::{Dirs, dirs};
use doberman_images::Digest;
use doberman_profiles::HomeName;
use serde::{Deserialize, Serialize};

use super::error::Error;

pub const VERSION: u32 = 1;
/// A file that is being written, under the lock.
pub const DRAFT: &str = "draft";
const RECORD: &str = "home.json";
/// Of the workspace's hash, in a folder's name.
const WORKSPACE_DIGITS: usize = 32;
/// A session whose terminal has just closed needs about this long to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const LOCK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u32,
    pub name: String,
    pub workspace: String,
    /// The latest sessions that had it, oldest first.
    pub sessions: Vec<String>,
    /// Whether an agent's sign-in has ended well in it. doberman never looks at the login itself.
    pub is_signed_in: bool,
}

pub struct Folder {
    pub name: String,
    pub path: PathBuf,
}

impl Folder {
    pub fn of(dirs: &Dirs, name: &HomeName, workspace: &Path) -> Self {
        let hash = Digest::of(workspace.as_os_str().as_bytes()).short_hex(WORKSPACE_DIGITS);
        Self {
            name: name.to_string(),
            path: dirs.homes().join(format!("{name}.{hash}")),
        }
    }

    /// The kernel lets go of it however the launcher ends, and the VMM ends with the launcher.
    pub fn lock(&self, dirs: &Dirs) -> Result<File, Error> {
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

    pub fn running_session(&self, dirs: &Dirs) -> Option<String> {
        let latest = self.record().ok()??.sessions.pop()?;
        let mut running = running::list(dirs).into_iter();
        running.any(|it| it.id == latest).then_some(latest)
    }

    pub fn record(&self) -> Result<Option<Record>, Error> {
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

    pub fn write(&self, record: &Record) -> Result<(), Error> {
        let write = || {
            File::create(self.path.join(DRAFT))?.write_all(&serde_json::to_vec(record)?)?;
            self.place_draft(RECORD)
        };
        write().map_err(self.failed())
    }

    /// Not even a crash of the host leaves half of it under that name.
    pub fn place_draft(&self, name: &str) -> io::Result<()> {
        let draft = self.path.join(DRAFT);
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }

    pub fn failed(&self) -> impl Fn(io::Error) -> Error {
        |source| Error::Files {
            path: self.path.clone(),
            source,
        }
    }

    pub fn damaged(&self, why: String) -> Error {
        Error::Damaged {
            name: self.name.clone(),
            path: self.path.clone(),
            why,
        }
    }
}
