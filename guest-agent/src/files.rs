//! Looks at names in the workspace and the output directory.
//!
//! The workload may still be running, and this process is root: no link is ever followed.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use doberman_protocol::export::{Area, Found, Kind, Scope};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use crate::mounts::SCRATCH;
use crate::sandbox::TREE;
use crate::seals::Seals;
use crate::setup_layer;

/// Overlayfs marks a directory with one of these when its content does not come from the same path below.
const REPLACEMENT_MARKS: [&str; 2] = ["trusted.overlay.opaque", "trusted.overlay.redirect"];

pub fn root(area: Area) -> PathBuf {
    match area {
        Area::Source => Path::new(TREE).join("source"),
        Area::Output => Path::new(SCRATCH).join("output"),
    }
}

/// The overlay's upper layer of the workspace: every name that was written to, made or removed.
pub fn upper_root() -> PathBuf {
    Path::new(SCRATCH).join("upper/source")
}

/// Holds on to what is at a path, without opening it.
pub struct Pinned {
    file: File,
    /// Leads there, whatever is renamed.
    pub path: PathBuf,
}

impl Pinned {
    pub fn new(path: &Path) -> io::Result<Self> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let file = File::from(openat2(AT_FDCWD, path, how)?);
        let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
        Ok(Self { file, path })
    }

    /// None if nothing is there, or a link is in the way.
    pub fn if_present(path: &Path) -> io::Result<Option<Self>> {
        match Self::new(path) {
            Ok(pinned) => Ok(Some(pinned)),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
    )
}

/// A directory as the workload sees it, with its part of the upper layer.
pub struct Directory {
    pub merged: Pinned,
    /// None if the guest has changed nothing in it, or it is not in the workspace.
    pub upper: Option<Pinned>,
    /// None unless set-up made something in it.
    setup: Option<Pinned>,
}

impl Directory {
    /// None if it is gone.
    pub fn open(area: Area, path: &Path) -> io::Result<Option<Self>> {
        let Some(merged) = Pinned::if_present(&root(area).join(path).join(""))? else {
            return Ok(None);
        };
        let mut directory = Self {
            merged,
            upper: None,
            setup: None,
        };
        if area == Area::Source {
            directory.upper = Pinned::if_present(&upper_root().join(path).join(""))?;
            directory.setup = Pinned::if_present(&setup_layer::place_of(path).join(""))?;
        }
        Ok(Some(directory))
    }

    pub fn has_from_setup(&self, name: &OsStr) -> bool {
        let has = |setup: &Pinned| setup.path.join(name).symlink_metadata().is_ok();
        self.setup.as_ref().is_some_and(has)
    }

    pub fn kind_of(&self, name: &OsStr, seals: &Seals) -> io::Result<Kind> {
        let path = self.merged.path.join(name);
        let kind = fs::symlink_metadata(&path).and_then(|status| {
            Ok(if status.is_dir() {
                Kind::Directory(self.scope_of(name))
            } else if status.is_file() {
                Kind::File {
                    mode: status.mode(),
                    size: status.len(),
                    stamp: stamp(&status),
                    sealed: seals.unfilled(&status),
                }
            } else if status.is_symlink() {
                Kind::Symlink(fs::read_link(&path)?.into())
            } else {
                Kind::Special
            })
        });
        match kind {
            Err(error) if is_missing(&error) => Ok(Kind::Gone),
            kind => kind,
        }
    }

    fn scope_of(&self, name: &OsStr) -> Scope {
        let Some(upper) = &self.upper else {
            return Scope::Touched;
        };
        let has = |mark| matches!(xattr::get(upper.path.join(name), mark), Ok(Some(_)));
        if REPLACEMENT_MARKS.into_iter().any(has) {
            Scope::All
        } else {
            Scope::Touched
        }
    }
}

pub fn inspect(area: Area, path: &Path, seals: &Seals) -> io::Result<Found> {
    let name = path.file_name().unwrap_or_default();
    let Some(parent) = Directory::open(area, path.parent().unwrap_or(path))? else {
        return Ok(Found {
            kind: Kind::Gone,
            is_touched: false,
            is_from_setup: false,
        });
    };
    let is_in = |upper: &Pinned| upper.path.join(name).symlink_metadata().is_ok();
    Ok(Found {
        kind: parent.kind_of(name, seals)?,
        is_touched: parent.upper.as_ref().is_some_and(is_in),
        is_from_setup: parent.has_from_setup(name),
    })
}

/// Opens a regular file that is not sealed.
pub fn open_content(area: Area, path: &Path, seals: &Seals) -> io::Result<File> {
    let pinned = Pinned::new(&root(area).join(path))?;
    let status = pinned.file.metadata()?;
    if status.is_file() && seals.unfilled(&status).is_none() {
        File::open(&pinned.path)
    } else {
        Err(io::ErrorKind::InvalidInput.into())
    }
}

fn stamp(status: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (status.dev(), status.ino()).hash(&mut hasher);
    (status.ctime(), status.ctime_nsec()).hash(&mut hasher);
    hasher.finish()
}
