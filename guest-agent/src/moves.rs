//! Follows the files of the workspace that the workload renames, so that the host can tell a file that was
//! deleted from one that was moved to a name which does not come back.
//!
//! fanotify reports each rename on the scratch disk, with directories as file handles. Overlayfs copies a
//! directory up by renaming it into place, so the same events tell which handle stands for which path.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use doberman_protocol::export::{Area, Kind};
use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};

use crate::error::{Context, Result};
use crate::mounts::SCRATCH;
use crate::seals::Seals;
use crate::{files, sys};

const BATCH_TIME: Duration = Duration::from_millis(500);
/// The latest renames are remembered: between this many and twice as many. Builds make most of them.
const REMEMBERED: usize = 50_000;
/// How many renames in a row are followed.
const MAX_HOPS: usize = 16;

/// A `struct file_handle`.
type Handle = Vec<u8>;

/// A name in a directory.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    directory: Handle,
    name: OsString,
}

struct Rename {
    from: Place,
    to: Place,
    /// What was renamed, if it is a directory.
    directory: Option<Handle>,
}

pub struct Moves {
    group: Fanotify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Overlayfs's own directory, out of which it copies up.
    work: Option<Handle>,
    /// The top of the workspace in the upper layer.
    top: Option<Handle>,
    /// The first directory that overlayfs put in each place.
    copied_up: HashMap<Place, Handle>,
    recent: HashMap<Place, Place>,
    older: HashMap<Place, Place>,
}

impl Moves {
    pub fn start() -> Result<Arc<Self>> {
        let flags = InitFlags::FAN_CLASS_NOTIF
            | InitFlags::FAN_CLOEXEC
            | InitFlags::FAN_NONBLOCK
            | InitFlags::FAN_UNLIMITED_QUEUE
            | InitFlags::from_bits_retain(libc::FAN_REPORT_DFID_NAME_TARGET);
        let group = Fanotify::init(flags, EventFFlags::O_RDONLY).context("start to watch moves")?;
        let moves = Arc::new(Self {
            group,
            state: Mutex::default(),
        });
        let watcher = Arc::clone(&moves);
        crate::batches::repeat(BATCH_TIME, Arc::clone(&moves), move || watcher.catch_up());
        Ok(moves)
    }

    /// Must come before anything is written to the workspace.
    pub fn watch(&self) -> Result<()> {
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_FILESYSTEM;
        let events = MaskFlags::FAN_RENAME | MaskFlags::FAN_ONDIR;
        self.group
            .mark(flags, events, AT_FDCWD, Some(SCRATCH))
            .context("watch moves")?;
        // This changes nothing, but copies the top up, which is then the first event.
        std::os::unix::fs::chown(files::root(Area::Source), None, None)
            .context("copy the workspace's top up")
    }

    pub fn catch_up(&self) {
        self.read_events(&mut self.state());
    }

    /// Whether there were any.
    fn read_events(&self, state: &mut State) -> bool {
        let mut buffer = vec![0; 16 << 10];
        let mut has_read = false;
        while let Ok(length) = nix::unistd::read(&self.group, &mut buffer) {
            has_read = true;
            let mut events = buffer.get(..length).unwrap_or_default();
            while let Some(event) = take_event(&mut events) {
                if let Some(rename) = Rename::parse(event) {
                    state.note(rename);
                }
            }
        }
        has_read
    }

    /// Where the file that had this path at the start is now, if it was moved within the workspace.
    pub fn trace(&self, path: &Path, seals: &Seals) -> Option<PathBuf> {
        let mut state = self.state();
        if !state.was_moved(path) {
            return None;
        }
        // The workload may have moved it on since the events were last read.
        for _ in 0..MAX_HOPS {
            let found = state.follow(path, seals);
            if found.is_some() || !self.read_events(&mut state) {
                return found;
            }
        }
        None
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsFd for Moves {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.group.as_fd()
    }
}

impl State {
    fn note(&mut self, rename: Rename) {
        let work = self
            .work
            .get_or_insert_with(|| rename.from.directory.clone());
        if rename.from.directory == *work {
            if let Some(directory) = rename.directory {
                self.top.get_or_insert_with(|| directory.clone());
                self.copied_up.entry(rename.to).or_insert(directory);
            }
            return;
        }
        if self.recent.len() == REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(rename.from, rename.to);
    }

    fn was_moved(&self, path: &Path) -> bool {
        let mut way = self.way_to(path).into_iter();
        way.any(|(place, _)| self.destination(&place).is_some())
    }

    /// The first place that the known renames lead to, and that has the file.
    fn follow(&self, path: &Path, seals: &Seals) -> Option<PathBuf> {
        let is_present = |path: &Path| {
            files::inspect(Area::Source, path, seals).is_ok_and(|found| found.kind != Kind::Gone)
        };
        // The file itself may have been moved, or any directory above it. The nearest counts most.
        for (mut place, rest) in self.way_to(path).into_iter().rev() {
            for _ in 0..MAX_HOPS {
                let Some(next) = self.destination(&place) else {
                    break;
                };
                let now = path_of(next).map(|top| top.iter().chain(rest).collect::<PathBuf>());
                if now.as_deref().is_some_and(is_present) {
                    return now;
                }
                place = next.clone();
            }
        }
        None
    }

    fn destination(&self, place: &Place) -> Option<&Place> {
        self.recent.get(place).or_else(|| self.older.get(place))
    }

    /// The place of each name on a path as it was at the start, with the rest of the path.
    fn way_to<'path>(&self, path: &'path Path) -> Vec<(Place, &'path Path)> {
        let mut way = Vec::new();
        let mut directory = self.top.as_ref();
        let mut names = path.iter();
        while let (Some(handle), Some(name)) = (directory, names.next()) {
            let place = Place {
                directory: handle.clone(),
                name: name.to_owned(),
            };
            directory = self.copied_up.get(&place);
            way.push((place, names.as_path()));
        }
        way
    }
}

/// None if its directory has gone, or is not in the workspace.
fn path_of(place: &Place) -> Option<PathBuf> {
    let directory = sys::open_handle(&File::open(SCRATCH).ok()?, &place.directory).ok()?;
    let path = fs::read_link(format!("/proc/self/fd/{}", directory.as_raw_fd())).ok()?;
    let inside = path.strip_prefix(files::upper_root()).ok()?;
    Some(inside.join(&place.name))
}

/// Each event starts with its length.
fn take_event<'a>(events: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_ne_bytes(*events.first_chunk()?);
    events.split_off(..length.max(1) as usize)
}

impl Rename {
    /// An event is a `fanotify_event_metadata`, and then a `fanotify_event_info_fid` for each file.
    fn parse(mut event: &[u8]) -> Option<Self> {
        const MASK_OFFSET: usize = 8;
        /// The record's kind and length, and the file system's id.
        const BEFORE_HANDLE: usize = 12;
        /// The handle's length and type.
        const HANDLE_HEADER: usize = 8;
        let metadata = event.split_off(..size_of::<libc::fanotify_event_metadata>())?;
        let mask = u64::from_ne_bytes(*metadata.get(MASK_OFFSET..)?.first_chunk()?);

        let (mut from, mut to, mut renamed) = (None, None, None);
        while let Some(&[kind, _, low, high]) = event.first_chunk() {
            let record = event.split_off(..usize::from(u16::from_ne_bytes([low, high])))?;
            let mut rest = record.get(BEFORE_HANDLE..)?;
            let length = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
            let handle = rest.split_off(..HANDLE_HEADER + length)?.to_owned();
            match kind {
                libc::FAN_EVENT_INFO_TYPE_OLD_DFID_NAME => from = Place::parse(handle, rest),
                libc::FAN_EVENT_INFO_TYPE_NEW_DFID_NAME => to = Place::parse(handle, rest),
                _ => renamed = Some(handle),
            }
        }
        Some(Self {
            from: from?,
            to: to?,
            directory: renamed.filter(|_| mask & libc::FAN_ONDIR != 0),
        })
    }
}

impl Place {
    fn parse(directory: Handle, name: &[u8]) -> Option<Self> {
        let name = CStr::from_bytes_until_nul(name).ok()?.to_bytes();
        Some(Self {
            directory,
            name: OsStr::from_bytes(name).to_owned(),
        })
    }
}
