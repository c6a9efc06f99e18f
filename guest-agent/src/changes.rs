//! Notes which names change in the directories that the host has listed.
//!
//! Only those directories are watched, so a build in an ignored one raises no event, and a tree in which
//! nothing happens costs nothing. Each has two watches. The overlay's tells of what the workload does there.
//! The upper layer's tells of a directory that was copied up, which is the first sign of a change below it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use doberman_protocol::export::{self, Area};
use doberman_protocol::{MAX_REPORT, Report};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use crate::error::{Context, Result};
use crate::files::Directory;
use crate::reports::Reports;

/// While the watcher sleeps, the kernel merges one file's writes into one event.
const BATCH_TIME: Duration = Duration::from_millis(250);
/// Past this many waiting names, the host lists everything again.
const MAX_WAITING: usize = 100_000;
const KERNEL_LIMITS: [(&str, &str); 2] = [
    ("fs/inotify/max_queued_events", "131072"),
    ("fs/inotify/max_user_watches", "2097152"),
];
/// What ext4 counts for the scratch disk. A write that the host's disk had no room for is a warning.
const FAULT_COUNTS: [&str; 2] = [
    "/sys/fs/ext4/vdd/errors_count",
    "/sys/fs/ext4/vdd/warning_count",
];

const ARRIVALS: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_MOVED_TO);
/// A write through a memory map raises no event, so the file's closing counts too.
const ANY_CHANGE: AddWatchFlags = ARRIVALS
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVED_FROM)
    .union(AddWatchFlags::IN_MODIFY)
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_CLOSE_WRITE);

pub struct Changes {
    inotify: Inotify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Where each directory was when it was last listed.
    watched: HashMap<WatchDescriptor, (Area, PathBuf)>,
    waiting: HashSet<(Area, OsString)>,
    has_overflowed: bool,
    /// Whether the host has been told that something is waiting.
    is_announced: bool,
}

impl Changes {
    pub fn start(reports: Reports) -> Result<Arc<Self>> {
        crate::procfs::set_all(&KERNEL_LIMITS)?;
        let flags = InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK;
        let changes = Arc::new(Self {
            inotify: Inotify::init(flags).context("start to watch changes")?,
            state: Mutex::default(),
        });
        let watcher = Arc::clone(&changes);
        crate::batches::repeat(BATCH_TIME, Arc::clone(&changes), move || {
            if watcher.has_news() {
                reports.send_blocking(Report::Changed);
            }
        });
        Ok(changes)
    }

    pub fn watch(&self, area: Area, path: &Path, directory: &Directory) -> io::Result<()> {
        let mut state = self.state();
        let upper = directory.upper.as_ref().map(|upper| (upper, ARRIVALS));
        for (pinned, events) in upper.into_iter().chain([(&directory.merged, ANY_CHANGE)]) {
            let watch = self.inotify.add_watch(&pinned.path, events)?;
            state.watched.insert(watch, (area, path.to_owned()));
        }
        Ok(())
    }

    /// As much of what is waiting as one message holds.
    pub fn take(&self) -> export::Changes {
        // In JSON a byte of a path takes up to four, and the rest fewer than this.
        const ENTRY_BYTES: usize = 32;
        let mut state = self.caught_up();
        let mut bytes = 0;
        let fits = |(_, path): &(Area, OsString)| {
            bytes += ENTRY_BYTES + 4 * path.len();
            bytes < MAX_REPORT / 2
        };
        let paths: Vec<_> = state.waiting.iter().cloned().take_while(fits).collect();
        for path in &paths {
            state.waiting.remove(path);
        }
        state.waiting.shrink_to_fit();
        state.is_announced = false;
        export::Changes {
            paths,
            has_more: !state.waiting.is_empty(),
            has_overflowed: std::mem::take(&mut state.has_overflowed),
            is_disk_damaged: is_disk_damaged(),
        }
    }

    /// Whether something is waiting that the host has not been told of.
    fn has_news(&self) -> bool {
        let mut state = self.caught_up();
        let is_waiting = state.has_overflowed || !state.waiting.is_empty();
        is_waiting && !std::mem::replace(&mut state.is_announced, true)
    }

    fn caught_up(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                state.note(event);
            }
        }
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsFd for Changes {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl State {
    fn note(&mut self, event: InotifyEvent) {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) || self.waiting.len() >= MAX_WAITING {
            self.has_overflowed = true;
            self.waiting.clear();
        }
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.watched.remove(&event.wd);
        }
        // A directory's own mode and times do not come back.
        if event.mask == AddWatchFlags::IN_ISDIR | AddWatchFlags::IN_ATTRIB {
            return;
        }
        if let (Some((area, directory)), Some(name)) = (self.watched.get(&event.wd), event.name) {
            self.waiting.insert((*area, directory.join(name).into()));
        }
    }
}

pub fn is_disk_damaged() -> bool {
    FAULT_COUNTS.into_iter().any(is_above_zero)
}

fn is_above_zero(counter: &str) -> bool {
    fs::read_to_string(counter).is_ok_and(|count| count.trim() != "0")
}
