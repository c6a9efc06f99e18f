//! A live session's run directory: its journal, disks and sockets, and who removes them.
//!
//! The launcher holds a lock on the directory for as long as it lives. A watchdog process waits for
//! the launcher to die and then finishes the cleanup; after a host crash, `gc` or the next run does.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub use doberman_client::live;
use doberman_client::{RECORD, Record};
use doberman_host::{Dirs, causes, dirs};
use doberman_log::{Event, Key, Log};

const VERSION: u32 = 1;
const CREDENTIALS: &str = "credentials";
/// Leaves room within the five seconds in which a killed session must be gone.
const REVOCATION_TIME: Duration = Duration::from_secs(4);

pub struct RunDirectory {
    pub path: PathBuf,
    _lock: File,
    watchdog: Child,
}

impl RunDirectory {
    pub fn create(dirs: &Dirs, id: &str, profile: &str, workspace: &Path) -> io::Result<Self> {
        let (runs, path) = (dirs.runs(), dirs.runs().join(id));
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, "doberman");
        command
            .args(["watch", id])
            .current_dir(&runs)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        doberman_host::detach(&mut command);
        let watchdog = command.spawn()?;

        // Nobody may take the new directory for abandoned before it is locked.
        let creating = File::open(&runs)?;
        creating.lock_shared()?;
        fs::create_dir(&path)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        creating.unlock()?;
        let record = Record {
            version: VERSION,
            id: id.to_owned(),
            pid: std::process::id(),
            started: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            profile: profile.to_owned(),
            workspace: std::path::absolute(workspace)?
                .to_string_lossy()
                .into_owned(),
        };
        fs::write(path.join(RECORD), serde_json::to_vec(&record)?)?;
        Ok(Self {
            path,
            _lock: lock,
            watchdog,
        })
    }

    pub fn credentials(&self) -> PathBuf {
        self.path.join(CREDENTIALS)
    }

    /// Removes the directory, and returns what could not be cleaned up. Revocations that are still
    /// owed stay in it, for a later try.
    pub fn clear(&self) -> Vec<String> {
        clear(&self.path)
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        // Otherwise the watchdog takes over when this process ends.
        if !self.path.exists() {
            let _ = self.watchdog.kill();
            let _ = self.watchdog.wait();
        }
    }
}

/// Cleans up after every launcher that has died. Returns each such session with what is still left of it.
pub fn recover_all(dirs: &Dirs) -> Vec<(String, Vec<String>)> {
    let try_recover = |id: String| {
        let directory = File::open(dirs.runs().join(&id)).ok()?;
        let runs = File::open(dirs.runs()).ok()?;
        runs.lock().ok()?;
        let is_abandoned = directory.try_lock().is_ok();
        runs.unlock().ok()?;
        is_abandoned
            .then(|| recover(dirs, &id))
            .map(|errors| (id, errors))
    };
    dirs::names_in(&dirs.runs())
        .into_iter()
        .filter_map(try_recover)
        .collect()
}

/// The watchdog's life: wait until the launcher's end of stdin closes, then clean up.
pub fn watch(dirs: &Dirs, id: &str) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    if let Ok(directory) = File::open(dirs.runs().join(id))
        && directory.lock().is_ok()
    {
        recover(dirs, id);
    }
}

/// The caller holds the directory's lock.
fn recover(dirs: &Dirs, id: &str) -> Vec<String> {
    let mut errors = clear(&dirs.runs().join(id));
    let path = dirs.sessions().join(id).join(dirs::LOG);
    if path.exists() {
        let close = || -> miette::Result<()> {
            if let Some(log) = Log::reopen(&path, &Key::load_or_create(&dirs.key())?)? {
                log.record(Event::Cleanup {
                    errors: errors.clone(),
                });
                log.close()?;
            }
            Ok(())
        };
        let closed = close();
        errors.extend(closed.err().map(|report| causes(report.as_ref())));
    }
    errors
}

fn clear(path: &Path) -> Vec<String> {
    let unremovable = |path: &Path, error: io::Error| {
        (error.kind() != io::ErrorKind::NotFound)
            .then(|| format!("cannot remove {}: {error}", path.display()))
    };
    let mut errors = Vec::new();
    // The disks go first: revoking may take a while, or need room.
    for entry in fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name() != CREDENTIALS)
    {
        let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let removed = if is_directory {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        };
        errors.extend(
            removed
                .err()
                .and_then(|error| unremovable(&entry.path(), error)),
        );
    }
    let owed = crate::credentials::revoke_all(&path.join(CREDENTIALS), REVOCATION_TIME);
    errors.extend(owed.iter().map(|failure| causes(failure)));
    if errors.is_empty() {
        errors.extend(
            fs::remove_dir_all(path)
                .err()
                .and_then(|error| unremovable(path, error)),
        );
    }
    errors
}
