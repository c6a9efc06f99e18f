//! One file, link or directory on its way into the guest.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_images::disk::{Meta, Timestamp};
use doberman_protocol::WORKLOAD_ID;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use super::git::{ObjectId, Repository};

#[derive(Debug)]
pub struct Entry {
    /// Relative to `/tree`. In any list of entries, a directory comes before what is in it.
    pub path: PathBuf,
    pub kind: Kind,
    pub role: Role,
    pub mode: u32,
    pub mtime: Timestamp,
    /// The length of a regular file.
    pub size: u64,
    /// What its bytes were found to be, once they have been read.
    pub summary: Option<Summary>,
}

#[derive(Debug)]
pub enum Kind {
    Directory,
    Symlink(PathBuf),
    File(Origin),
}

/// Where a file's bytes are.
#[derive(Debug)]
pub enum Origin {
    /// At a path of the host that has no symlink in it.
    Host(PathBuf, Stamp),
    Blob(Arc<Repository>, ObjectId),
    Made(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// In git's index under this id. `vouched` when the index shows that the file still has that content.
    Tracked {
        id: ObjectId,
        vouched: bool,
    },
    Untracked,
    /// Ignored by git, and asked for by the profile.
    Included,
    /// Ignored by git: it enters only if it holds secrets.
    Candidate,
    /// Part of a `.git` directory: it enters only if it holds none.
    GitState,
    /// An object or a pack: compressed, so not scanned, and named after its content.
    GitObject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Zeros for a file with secrets, whose hash would let a reader of the receipt test guesses.
    pub sha256: [u8; 32],
    /// Git's name for the content, when the index could not vouch for it.
    pub blob: Option<ObjectId>,
}

/// What tells one state of a host file from another, beside its size and mtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub ctime: Timestamp,
    pub has_other_names: bool,
}

impl Stamp {
    pub fn of(status: &Metadata) -> Self {
        let ctime = timestamp(status.ctime(), status.ctime_nsec());
        Self {
            device: status.dev(),
            inode: status.ino(),
            ctime,
            has_other_names: status.nlink() > 1,
        }
    }

    /// Waits until any further write must give the file another ctime. False if its ctime is in the future.
    ///
    /// File times come from a coarse clock, so a second write within one tick leaves them as they were.
    pub fn wait_until_settled(&self) -> bool {
        let tick = if self.ctime.nanoseconds == 0 {
            Duration::from_secs(2)
        } else {
            Duration::from_millis(20)
        };
        let changed = Duration::new(
            self.ctime.seconds.try_into().unwrap_or(0),
            self.ctime.nanoseconds,
        );
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let wait = (changed + tick).saturating_sub(now);
        if wait > 2 * tick {
            return false;
        }
        std::thread::sleep(wait);
        true
    }
}

pub fn timestamp(seconds: i64, nanoseconds: i64) -> Timestamp {
    Timestamp {
        seconds,
        nanoseconds: nanoseconds.try_into().unwrap_or(0),
    }
}

pub fn mtime_of(status: &Metadata) -> Timestamp {
    timestamp(status.mtime(), status.mtime_nsec())
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Opens a regular file, unless a link has taken the place of any part of its path.
pub fn open_file(path: &Path) -> io::Result<(fs::File, Metadata)> {
    // Without `O_NONBLOCK`, a pipe in the file's place would block.
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let file = fs::File::from(openat2(AT_FDCWD, path, how)?);
    let status = file.metadata()?;
    if status.is_file() {
        Ok((file, status))
    } else {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// A file of settings, such as `.gitignore`; none if it is missing, a link, or absurdly large.
pub fn read_settings(path: &Path) -> Option<Vec<u8>> {
    const LIMIT: u64 = 16 << 20;
    let (file, _) = open_file(path)
        .ok()
        .filter(|(_, status)| status.len() <= LIMIT)?;
    let mut bytes = Vec::new();
    file.take(LIMIT).read_to_end(&mut bytes).ok().map(|_| bytes)
}

impl Entry {
    /// None for a socket, pipe or device, and for a link that has just gone.
    pub fn from_host(path: PathBuf, host: &Path, status: &Metadata, role: Role) -> Option<Self> {
        let permissions = status.mode() & 0o777;
        let (kind, mode, size) = if status.is_dir() {
            (Kind::Directory, permissions | 0o700, 0)
        } else if status.is_symlink() {
            (Kind::Symlink(fs::read_link(host).ok()?), 0o777, 0)
        } else if status.is_file() {
            (
                Kind::File(Origin::Host(host.to_owned(), Stamp::of(status))),
                permissions | 0o400,
                status.len(),
            )
        } else {
            return None;
        };
        Some(Self {
            path,
            kind,
            role,
            mode,
            mtime: mtime_of(status),
            size,
            summary: None,
        })
    }

    pub fn directory(path: PathBuf, role: Role) -> Self {
        let mtime = Timestamp::default();
        Self {
            path,
            kind: Kind::Directory,
            role,
            mode: 0o755,
            mtime,
            size: 0,
            summary: None,
        }
    }

    /// A file of doberman's making inside a `.git` directory.
    pub fn made(path: PathBuf, bytes: Vec<u8>) -> Self {
        let size = bytes.len() as u64;
        Self {
            kind: Kind::File(Origin::Made(bytes)),
            mode: 0o644,
            size,
            ..Self::directory(path, Role::GitState)
        }
    }

    pub fn meta(&self) -> Meta {
        Meta {
            mode: self.mode,
            uid: WORKLOAD_ID,
            gid: WORKLOAD_ID,
            mtime: self.mtime,
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory)
    }

    pub fn is_git(&self) -> bool {
        matches!(self.role, Role::GitState | Role::GitObject)
    }

    /// The room that it takes on a disk.
    pub fn footprint(&self) -> u64 {
        const BLOCK: u64 = 4096;
        self.size.max(1).next_multiple_of(BLOCK)
    }

    /// Whether the open file is still the one that was listed.
    pub fn is_as_listed(&self, status: &Metadata) -> bool {
        matches!(&self.kind, Kind::File(Origin::Host(_, stamp)) if *stamp == Stamp::of(status))
            && (self.size, self.mtime) == (status.len(), mtime_of(status))
    }

    /// Appends bytes that are equal for two listings only if the entry, and the verdict on it, are the same.
    pub fn write_identity(&self, identity: &mut Vec<u8>) {
        fn write_time(identity: &mut Vec<u8>, time: Timestamp) {
            identity.extend_from_slice(&time.seconds.to_le_bytes());
            identity.extend_from_slice(&time.nanoseconds.to_le_bytes());
        }
        identity.push(match self.role {
            Role::Tracked { .. } => b't',
            Role::Untracked | Role::Included => b'u',
            Role::Candidate => b'c',
            Role::GitState => b's',
            Role::GitObject => b'o',
        });
        identity.extend_from_slice(&self.size.to_le_bytes());
        if self.role == Role::GitObject {
            return;
        }
        identity.extend_from_slice(&self.mode.to_le_bytes());
        write_time(identity, self.mtime);
        let (tag, rest) = match &self.kind {
            Kind::Directory => (b'd', &[][..]),
            Kind::Symlink(target) => (b'l', bytes_of(target)),
            Kind::File(Origin::Blob(_, id)) => (b'b', id.as_bytes()),
            Kind::File(Origin::Made(_)) => (b'm', &[][..]),
            Kind::File(Origin::Host(_, stamp)) => {
                write_time(identity, stamp.ctime);
                identity.extend_from_slice(&stamp.device.to_le_bytes());
                (b'f', &stamp.inode.to_le_bytes()[..])
            }
        };
        identity.push(tag);
        identity.extend_from_slice(rest);
    }
}

/// Gathers the regular files among `positions` into groups of names for the same bytes.
pub fn group_hard_links(
    entries: &[Entry],
    positions: impl Iterator<Item = usize>,
) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut by_inode = HashMap::new();
    for position in positions {
        let entry = &entries[position];
        let group = match &entry.kind {
            Kind::File(Origin::Host(_, stamp)) if stamp.has_other_names && !entry.is_git() => {
                *by_inode
                    .entry((stamp.device, stamp.inode))
                    .or_insert(groups.len())
            }
            Kind::File(_) => groups.len(),
            Kind::Directory | Kind::Symlink(_) => continue,
        };
        match groups.get_mut(group) {
            Some(names) => names.push(position),
            None => groups.push(vec![position]),
        }
    }
    groups
}
