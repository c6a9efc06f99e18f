//! Reports which workspace files each process reads. This is evidence, not a boundary: no read waits.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use doberman_protocol::{Report, SAVING};
use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};

use crate::error::{Context, Result};
use crate::reports::Reports;
use crate::sandbox::{Sandbox, TREE};

/// While the watcher sleeps, the kernel merges a process's events for a file into one.
const BATCH_TIME: Duration = Duration::from_millis(50);
/// How many pairs of process and file are remembered as reported.
const REMEMBERED: usize = 1 << 16;

pub struct Reads {
    group: Fanotify,
    reports: Reports,
    sandbox: std::sync::OnceLock<Arc<Sandbox>>,
    reported: Mutex<HashSet<(i32, u64)>>,
}

impl Reads {
    pub fn start(reports: Reports) -> Result<Arc<Self>> {
        let flags = InitFlags::FAN_CLASS_NOTIF | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
        let events = EventFFlags::O_RDONLY
            | EventFFlags::O_CLOEXEC
            | EventFFlags::O_NONBLOCK
            | EventFFlags::O_LARGEFILE;
        let group = Fanotify::init(flags, events).context("start to watch reads")?;
        let reads = Arc::new(Self {
            group,
            reports,
            sandbox: std::sync::OnceLock::new(),
            reported: Mutex::default(),
        });
        let watcher = reads.clone();
        crate::batches::repeat(BATCH_TIME, reads.clone(), move || watcher.flush());
        Ok(reads)
    }

    pub fn watch(&self, sandbox: Arc<Sandbox>) -> Result<()> {
        let original = sandbox.original.clone();
        let _ = self.sandbox.set(sandbox);
        // A mapped file raises no access event, so its closing counts too.
        let events = MaskFlags::FAN_ACCESS | MaskFlags::FAN_CLOSE_NOWRITE;
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        for tree in [TREE.into()].into_iter().chain(original) {
            self.group
                .mark(flags, events, AT_FDCWD, Some(&tree))
                .context("watch the workspace")?;
        }
        Ok(())
    }

    /// Notes a read that the host has already logged.
    pub fn mark_reported(&self, pid: i32, inode: u64) {
        self.reported
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert((pid, inode));
    }

    /// Queues a report for every read so far.
    pub fn flush(&self) {
        loop {
            let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
            let events = match self.group.read_events() {
                Ok(events) => events,
                Err(nix::Error::EAGAIN) => return,
                Err(_) => return self.reports.offer(Report::Lost(1)),
            };
            if reported.len() > REMEMBERED {
                reported.clear();
            }
            for event in events.iter().filter(|event| event.pid() != 1) {
                let Some((file, status)) = event
                    .fd()
                    .and_then(|file| Some((file, nix::sys::stat::fstat(file).ok()?)))
                else {
                    self.reports.offer(Report::Lost(1));
                    continue;
                };
                if reported.insert((event.pid(), status.st_ino)) {
                    let pid = event.pid().cast_unsigned();
                    match self.path(file, status.st_nlink) {
                        Some(path) if Path::new(&path).starts_with(SAVING) => {}
                        Some(path) => self.reports.offer(Report::Read { path, pid }),
                        None => self.reports.offer(Report::Lost(1)),
                    }
                }
            }
        }
    }

    fn path(&self, file: BorrowedFd<'_>, links: libc::nlink_t) -> Option<String> {
        let path: PathBuf =
            std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        let path = self
            .sandbox
            .get()?
            .inside(&path)?
            .to_string_lossy()
            .into_owned();
        Some(
            path.strip_suffix(" (deleted)")
                .filter(|_| links == 0)
                .map_or(path.clone(), str::to_owned),
        )
    }
}

impl AsFd for Reads {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.group.as_fd()
    }
}
