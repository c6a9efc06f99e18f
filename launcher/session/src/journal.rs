//! A live session's run directory: its record, disks, sockets and owed revocations.
//!
//! The launcher holds a lock on the directory for as long as it lives. A watchdog process waits for
//! the launcher to die, and then finishes the cleanup; see [`recovery`](crate::recovery).

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use doberman_client::running::{RECORD, RunningSession};
use doberman_host::{Dirs, causes, dirs};
use nix::fcntl::OFlag;

use crate::credentials;

/// The hidden command that runs [`recovery::watch`](crate::recovery::watch).
const WATCHDOG_COMMAND: &str = "watchdog";
const CREDENTIALS: &str = "credentials";

/// This process's own run directory.
pub struct RunDirectory {
    pub journal: Journal,
    _lock: File,
    watchdog: Child,
}

/// What a run directory holds. Only whoever has its lock may change it.
pub struct Journal {
    pub path: PathBuf,
}

impl RunDirectory {
    pub fn create(dirs: &Dirs, id: &str, profile: &str, workspace: &Path) -> io::Result<Self> {
        let record = RunningSession {
            version: RunningSession::VERSION,
            id: id.to_owned(),
            pid: std::process::id(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            profile: profile.to_owned(),
            workspace: std::path::absolute(workspace)?
                .to_string_lossy()
                .into_owned(),
        };
        // The watchdog comes first, so that there is no moment in which a kill leaves something behind.
        let watchdog = start_watchdog(dirs, id, Stdio::piped())?;

        // Nobody may judge the new directory before it is locked and has its record.
        let runs = File::open(dirs.runs())?;
        runs.lock_shared()?;
        let journal = Journal::of(dirs, id);
        fs::create_dir(&journal.path)?;
        let lock = File::open(&journal.path)?;
        lock.lock()?;
        fs::write(journal.path.join(RECORD), serde_json::to_vec(&record)?)?;
        runs.unlock()?;
        Ok(Self {
            journal,
            _lock: lock,
            watchdog,
        })
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        // Otherwise the watchdog takes over, as its stdin closes.
        let is_cleared = !self.journal.path.exists();
        if is_cleared {
            let _ = self.watchdog.kill();
            let _ = self.watchdog.wait();
        }
    }
}

impl Journal {
    pub fn of(dirs: &Dirs, id: &str) -> Self {
        Self {
            path: dirs.runs().join(id),
        }
    }

    /// Where revocations are recorded.
    pub fn credentials(&self) -> PathBuf {
        self.path.join(CREDENTIALS)
    }

    pub fn owes_revocations(&self) -> bool {
        !dirs::names_in(&self.credentials()).is_empty()
    }

    /// False once its cleanup has begun.
    pub fn has_record(&self) -> bool {
        self.path.join(RECORD).exists()
    }

    /// Removes all but the revocations, and returns what could not be removed.
    pub fn remove_disks(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let unwanted = entries.filter(|entry| entry.file_name() != CREDENTIALS);
        unwanted
            .filter_map(|entry| remove(&entry.path()).err())
            .collect()
    }

    /// Removes the directory, and returns what could not be cleaned up. Revocations that are still
    /// owed stay in it, for a later try.
    pub fn clear(&self, patience: Duration) -> Vec<String> {
        // The disks go first: revoking may take a while, or need room.
        let mut errors = self.remove_disks();
        for failure in credentials::revoke_all(&self.credentials(), patience) {
            errors.push(causes(&failure));
        }
        if errors.is_empty() {
            errors.extend(remove(&self.path).err());
        }
        errors
    }
}

/// Starts a process that outlives this one, and cleans up after the session when `stdin` ends.
pub fn start_watchdog(dirs: &Dirs, id: &str, stdin: Stdio) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("doberman").args([WATCHDOG_COMMAND, id]);
    command.current_dir(dirs.runs());
    command
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    doberman_host::detach(&mut command);
    command.spawn()
}

/// Neither call follows a link, which a VMM could have left in its own directory.
fn remove(path: &Path) -> Result<(), String> {
    let is_directory = path.symlink_metadata().is_ok_and(|status| status.is_dir());
    let removed = if is_directory {
        fs::remove_dir_all(path)
    } else {
        give_room_back(path);
        fs::remove_file(path)
    };
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(format!("cannot remove {}: {error}", path.display()))
        }
        _ => Ok(()),
    }
}

/// The rules of a dead VMM's jail hold its disks for a moment longer, and the results may need the room at once.
fn give_room_back(file: &Path) {
    let mut options = File::options();
    options.write(true).truncate(true);
    let _ = options
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
        .open(file);
}
