//! Sealed files: holes of the right size that the host fills when a process first opens them.
//!
//! The open is held until the host has tainted the session and sent the bytes. The guest never has
//! them earlier, so nothing here needs to be trusted; a failure denies the open.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use doberman_protocol::{Open, Opener, Unsealed};
use nix::fcntl::{OFlag, openat};
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyEvent, FanotifyResponse, InitFlags, MarkFlags, MaskFlags,
    Response,
};
use nix::sys::stat::Mode;
use tokio::io::AsyncReadExt;
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Result};
use crate::reads::Reads;
use crate::sandbox::TREE;
use crate::tree::make_directory;
use crate::{mounts, procfs, reports, saving};

/// [`TREE`] again, for the agent alone. No open by this way is held.
const UNHELD: &str = "/unheld";

pub struct Seals {
    group: AsyncFd<Fanotify>,
    /// Unfilled files by device and inode, which no rename or link changes.
    holes: Mutex<HashMap<(u64, u64), Arc<Hole>>>,
}

struct Hole {
    /// Its place in the host's list.
    index: usize,
    handle: Handle,
}

/// Either follows the file wherever it is moved, and works however the workload's own mount is restricted.
enum Handle {
    /// Only a path, by way of [`UNHELD`]. To open the file for writing would copy it up, which takes far longer.
    Unopened(File),
    Writable(File),
}

impl Seals {
    pub fn new() -> Result<Self> {
        let flags = InitFlags::FAN_CLASS_CONTENT
            | InitFlags::FAN_CLOEXEC
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_UNLIMITED_QUEUE
            | InitFlags::FAN_UNLIMITED_MARKS;
        let group = Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC)
            .context("start to hold opens")?;
        Ok(Self {
            group: crate::sys::register_group(group).context("wait for opens")?,
            holes: Mutex::default(),
        })
    }

    /// Zeros part the paths.
    pub fn seal(&self, paths: &[u8]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let tree = self.mount_unheld()?;
        // Each step of a path through an overlay is slow, and neighbours in the list mostly share their folder.
        let mut folder = tree.try_clone().context("open the workspace")?;
        let mut last_parent = Path::new("");
        for (index, path) in paths.split(|byte| *byte == 0).enumerate() {
            let path = Path::new(OsStr::from_bytes(path));
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(nix::Error::EPROTO).context("read the list of sealed files");
            };
            let failed = format_args!("seal {}", path.display());
            if parent != last_parent {
                folder = unopened(&tree, parent).context(failed)?;
                last_parent = parent;
            }
            self.seal_unopened(index, &folder, name.as_ref())
                .context(failed)?;
        }
        Ok(())
    }

    fn mount_unheld(&self) -> Result<File> {
        make_directory(UNHELD)?;
        mounts::bind(TREE, UNHELD)?;
        let tree = File::open(UNHELD).context("open the workspace")?;
        let ignore = MarkFlags::FAN_MARK_ADD
            | MarkFlags::FAN_MARK_MOUNT
            | MarkFlags::FAN_MARK_IGNORED_MASK
            | MarkFlags::FAN_MARK_IGNORED_SURV_MODIFY;
        self.mark(ignore, &tree, None)
            .context("exempt the agent's own opens")?;
        Ok(tree)
    }

    fn seal_unopened(&self, index: usize, folder: &File, name: &Path) -> std::io::Result<()> {
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_DONT_FOLLOW;
        self.mark(flags, folder, Some(name))?;
        self.remember(index, Handle::Unopened(unopened(folder, name)?))
    }

    /// Seals a hole that is open for writing. `index` is its place in the host's list.
    pub fn add(&self, index: usize, file: File) -> std::io::Result<()> {
        self.mark(MarkFlags::FAN_MARK_ADD, &file, None)?;
        self.remember(index, Handle::Writable(file))
    }

    fn remember(&self, index: usize, handle: Handle) -> std::io::Result<()> {
        let (Handle::Unopened(file) | Handle::Writable(file)) = &handle;
        let status = nix::sys::stat::fstat(file)?;
        let hole = Arc::new(Hole { index, handle });
        self.holes().insert((status.st_dev, status.st_ino), hole);
        Ok(())
    }

    /// The place in the host's list of a file under [`TREE`] that is still sealed. Opening one would
    /// taint the session.
    pub fn unfilled(&self, status: &std::fs::Metadata) -> Option<usize> {
        self.holes()
            .get(&(status.dev(), status.ino()))
            .map(|hole| hole.index)
    }

    /// Answers held opens, one at a time, so that no process sees a half-filled file.
    pub async fn serve(self: Arc<Self>, host: Opener, reads: Arc<Reads>) {
        while let Ok(mut ready) = self.group.readable().await {
            let Ok(Ok(events)) = ready.try_io(|group| Ok(group.get_ref().read_events()?)) else {
                continue;
            };
            for event in events {
                let granted = matches!(self.unseal(&event, &host, &reads).await, Ok(true));
                let response = if granted {
                    Response::FAN_ALLOW
                } else {
                    Response::FAN_DENY
                };
                if let Some(file) = event.fd() {
                    let _ = self
                        .group
                        .get_ref()
                        .write_response(FanotifyResponse::new(file, response));
                }
            }
        }
    }

    async fn unseal(
        &self,
        event: &FanotifyEvent,
        host: &Opener,
        reads: &Reads,
    ) -> std::result::Result<bool, doberman_protocol::Error> {
        let status = nix::sys::stat::fstat(event.fd().ok_or(doberman_protocol::Error::Closed)?)
            .map_err(std::io::Error::from)?;
        let key = (status.st_dev, status.st_ino);
        // It was filled while this open waited in the queue.
        let Some(hole) = self.holes().get(&key).cloned() else {
            return Ok(true);
        };

        let pid = event.pid().cast_unsigned();
        if saving::is_own_process(pid, &procfs::status(pid)) {
            return Ok(false);
        }
        let process = reports::process(pid);
        let mut stream = host
            .open(&Open::Unseal {
                file: hole.index,
                process,
            })
            .await?;
        let Unsealed::Granted { length } = doberman_protocol::receive(&mut stream).await? else {
            return Ok(false);
        };
        reads.mark_reported(event.pid(), status.st_ino);
        let mut content = Vec::new();
        if ((&mut stream).take(length).read_to_end(&mut content).await? as u64) < length {
            return Ok(false);
        }
        let file = hole.handle.for_writing()?;
        fill(&file, content)?;
        self.mark(MarkFlags::FAN_MARK_REMOVE, &file, None)?;
        self.holes().remove(&key);
        Ok(true)
    }

    /// Marks `path` beneath `file`, or else `file` itself.
    fn mark(&self, flags: MarkFlags, file: &File, path: Option<&Path>) -> std::io::Result<()> {
        let group = self.group.get_ref();
        Ok(group.mark(flags, MaskFlags::FAN_OPEN_PERM, file, path)?)
    }

    fn holes(&self) -> MutexGuard<'_, HashMap<(u64, u64), Arc<Hole>>> {
        self.holes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handle {
    fn for_writing(&self) -> std::io::Result<File> {
        match self {
            Self::Writable(file) => file.try_clone(),
            Self::Unopened(file) => {
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                File::options().write(true).open(path)
            }
        }
    }
}

fn unopened(folder: &File, path: &Path) -> std::io::Result<File> {
    let only_a_path = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(folder, path, only_a_path, Mode::empty())?.into())
}

/// Keeps the size, which `truncate(2)` may have changed unseen, and the time, which git compares.
fn fill(file: &File, mut content: Vec<u8>) -> std::io::Result<()> {
    let status = file.metadata()?;
    content.truncate(usize::try_from(status.len()).unwrap_or(usize::MAX));
    file.write_all_at(&content, 0)?;
    file.set_times(FileTimes::new().set_modified(status.modified()?))
}
