//! A file of the host that a workspace can influence. Capture opens no such file in any other way.
//!
//! Each call goes through [`Directory`], so it follows no link, whenever that link was made.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_host::{Directory, Refusal};
use doberman_images::disk::Timestamp;
use rustix::fs::{FileType, Statx};

/// No ignore file or git setting that a person wrote is larger.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;
pub const PERMISSION_BITS: u32 = 0o777;

/// A name beneath a held directory.
#[derive(Clone, Debug)]
pub struct HostPath {
    base: Arc<Directory>,
    name: PathBuf,
}

impl From<Directory> for HostPath {
    fn from(directory: Directory) -> Self {
        Self {
            base: Arc::new(directory),
            name: PathBuf::new(),
        }
    }
}

impl HostPath {
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self {
            base: Arc::clone(&self.base),
            name: self.name.join(name),
        }
    }

    pub fn with_extension(&self, extension: &str) -> Self {
        Self {
            base: Arc::clone(&self.base),
            name: self.name.with_extension(extension),
        }
    }

    /// For messages and comparisons.
    pub fn absolute(&self) -> PathBuf {
        self.base.path().iter().chain(&self.name).collect()
    }

    /// The status of the name itself, which may be a link.
    pub fn status(&self) -> io::Result<Status> {
        Ok(Status::from(&self.base.status(&self.name)?))
    }

    /// What a directory holds, sorted by name.
    pub fn children(&self) -> io::Result<Vec<(OsString, Status)>> {
        let listed = self.base.statuses(&self.name)?.into_iter();
        let mut children: Vec<_> = listed
            .map(|(name, status)| (name, Status::from(&status)))
            .collect();
        children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        Ok(children)
    }

    /// The same, but faster, in no order, and with types only.
    pub fn child_types(&self) -> io::Result<Vec<(OsString, FileType)>> {
        self.base.file_types(&self.name)
    }

    pub fn read_link(&self) -> io::Result<PathBuf> {
        self.base.read_link(&self.name)
    }

    /// Opens what was listed as a regular file, if it still is one.
    pub fn open(&self) -> io::Result<File> {
        self.base.open_file(&self.name)
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        // Merely opening a device can make it act.
        let status = self.status()?;
        if status.file_type != FileType::RegularFile {
            return Err(Refusal::NotAFile.into());
        }
        if status.size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::with_capacity(status.size.try_into().unwrap_or(0));
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A file such as `.gitignore`; none if it is missing, no regular file, or absurdly large.
    pub fn read_settings(&self) -> Option<Vec<u8>> {
        self.read(MAX_SETTINGS_BYTES).ok()
    }
}

/// Whether an error says that what was listed has gone, or that something else has taken its place.
pub fn is_gone(error: &io::Error) -> bool {
    Refusal::of(error).is_some()
        || matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
        )
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub file_type: FileType,
    pub permissions: u32,
    pub size: u64,
    pub mtime: Timestamp,
    pub stamp: Stamp,
}

impl Status {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::from(&file.metadata()?))
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.file_type, FileType::Directory)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.file_type, FileType::RegularFile)
    }
}

impl From<&Metadata> for Status {
    fn from(status: &Metadata) -> Self {
        let time = |seconds, nanoseconds: i64| Timestamp {
            seconds,
            nanoseconds: nanoseconds.try_into().unwrap_or(0),
        };
        Self {
            file_type: FileType::from_raw_mode(status.mode()),
            permissions: status.mode() & PERMISSION_BITS,
            size: status.len(),
            mtime: time(status.mtime(), status.mtime_nsec()),
            stamp: Stamp {
                device: status.dev(),
                inode: status.ino(),
                ctime: time(status.ctime(), status.ctime_nsec()),
                has_other_names: status.nlink() > 1,
            },
        }
    }
}

impl From<&Statx> for Status {
    fn from(status: &Statx) -> Self {
        let time = |time: &rustix::fs::StatxTimestamp| Timestamp {
            seconds: time.tv_sec,
            nanoseconds: time.tv_nsec,
        };
        let mode = u32::from(status.stx_mode);
        Self {
            file_type: FileType::from_raw_mode(mode),
            permissions: mode & PERMISSION_BITS,
            size: status.stx_size,
            mtime: time(&status.stx_mtime),
            stamp: Stamp {
                device: rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor),
                inode: status.stx_ino,
                ctime: time(&status.stx_ctime),
                has_other_names: status.stx_nlink > 1,
            },
        }
    }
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
    /// Waits until any further write must give the file another ctime. False if its ctime is in the future.
    ///
    /// File times come from a coarse clock, so a second write within one tick leaves them as they were.
    pub fn wait_until_settled(&self) -> bool {
        /// FAT's, the coarsest of the file systems that keep no fraction of a second.
        const WHOLE_SECONDS_TICK: Duration = Duration::from_secs(2);
        /// Twice the longest tick of the kernel.
        const KERNEL_TICK: Duration = Duration::from_millis(20);

        let tick = match self.ctime.nanoseconds {
            0 => WHOLE_SECONDS_TICK,
            _ => KERNEL_TICK,
        };
        let seconds = self.ctime.seconds.try_into().unwrap_or(0);
        let changed = Duration::new(seconds, self.ctime.nanoseconds);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let wait = (changed + tick).saturating_sub(now);
        if wait > 2 * tick {
            return false;
        }
        std::thread::sleep(wait);
        true
    }
}
