//! Sealed files: holes of the right size that the host fills when a process first opens them.
//!
//! The open is held until the host has tainted the session and sent the bytes. The guest never has
//! them earlier, so nothing here needs to be trusted; a failure denies the open.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, FileTimes, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use doberman_protocol::{Open, Opener, Unsealed};
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyEvent, FanotifyResponse, InitFlags, MarkFlags, MaskFlags,
    Response,
};
use tokio::io::AsyncReadExt;
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Result};
use crate::reads::Reads;
use crate::sandbox::TREE;
use crate::{procfs, reports, saving};

pub struct Seals {
    group: AsyncFd<Fanotify>,
    /// Unfilled files by device and inode, which no rename or link changes.
    holes: Mutex<HashMap<(u64, u64), Arc<Hole>>>,
}

struct Hole {
    /// Its place in the host's list.
    index: usize,
    /// Open for writing since before the workload started, so it works through a read-only mount.
    file: File,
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

    pub fn seal(&self, paths: &[OsString]) -> Result<()> {
        for (index, path) in paths.iter().enumerate() {
            let seal = || -> std::io::Result<()> {
                let file = OpenOptions::new()
                    .write(true)
                    .custom_flags(libc::O_NOFOLLOW)
                    .open(Path::new(TREE).join(path))?;
                self.add(index, file)
            };
            seal().context(format_args!("seal {}", path.display()))?;
        }
        Ok(())
    }

    /// Seals a hole that is open for writing. `index` is its place in the host's list.
    pub fn add(&self, index: usize, file: File) -> std::io::Result<()> {
        let status = file.metadata()?;
        self.mark(MarkFlags::FAN_MARK_ADD, &file)?;
        self.holes()
            .insert((status.dev(), status.ino()), Arc::new(Hole { index, file }));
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
        hole.fill(content)?;
        self.mark(MarkFlags::FAN_MARK_REMOVE, &hole.file)?;
        self.holes().remove(&key);
        Ok(true)
    }

    fn mark(&self, flags: MarkFlags, file: &File) -> std::io::Result<()> {
        Ok(self
            .group
            .get_ref()
            .mark(flags, MaskFlags::FAN_OPEN_PERM, file, None::<&str>)?)
    }

    fn holes(&self) -> MutexGuard<'_, HashMap<(u64, u64), Arc<Hole>>> {
        self.holes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hole {
    /// Keeps the size, which `truncate(2)` may have changed unseen, and the time, which git compares.
    fn fill(&self, mut content: Vec<u8>) -> std::io::Result<()> {
        let status = self.file.metadata()?;
        content.truncate(usize::try_from(status.len()).unwrap_or(usize::MAX));
        std::os::unix::fs::FileExt::write_all_at(&self.file, &content, 0)?;
        self.file
            .set_times(FileTimes::new().set_modified(status.modified()?))
    }
}
