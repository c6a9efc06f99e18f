//! The files of an image that is being imported: a directory, or an archive of one.
//!
//! Either may come from a workspace. No name in it, and no link, leads to any other file of the host.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use doberman_host::{Directory, Untrusted};

use super::archive::{self, Body};
use super::packing::plain_archive;
use crate::disk::{Content, Kind};
use crate::error::{Cause, Error};
use crate::store::Store;

pub(super) enum Files {
    Directory(Directory),
    Archive {
        archive: Arc<File>,
        members: HashMap<PathBuf, Range>,
    },
}

/// Where a file's bytes are in an archive.
#[derive(Clone, Copy)]
pub(super) struct Range {
    offset: u64,
    size: u64,
}

impl Files {
    pub fn open(store: &Store, path: &Path, untrusted: &Untrusted) -> Result<Self, Error> {
        if untrusted.resolve(path)?.is_dir() {
            return Ok(Self::Directory(untrusted.open_directory(path)?));
        }
        let file = untrusted.open_file(path)?;
        let archive = Arc::new(plain_archive(store, file, &format!("{path:?}"))?);
        let members = members(&archive).map_err(|_| Error::NotAnImage { path: path.into() })?;
        Ok(Self::Archive { archive, members })
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Directory(directory) => directory.status(name).is_ok(),
            Self::Archive { members, .. } => members.contains_key(Path::new(name)),
        }
    }

    /// A reader whose limit is the file's size.
    pub fn read(&self, name: &Path) -> io::Result<Take<File>> {
        match self {
            Self::Directory(directory) => {
                let file = directory.open_file(name)?;
                let size = file.metadata()?.len();
                Ok(file.take(size))
            }
            Self::Archive { archive, members } => {
                let range = members.get(&normal(name)).ok_or(io::ErrorKind::NotFound)?;
                let mut file = archive.try_clone()?;
                file.seek(SeekFrom::Start(range.offset))?;
                Ok(file.take(range.size))
            }
        }
    }
}

/// Docker stores a repeated layer as a link, which is resolved among the archive's members alone.
fn members(archive: &Arc<File>) -> Result<HashMap<PathBuf, Range>, Cause> {
    let mut files = HashMap::new();
    let mut links = Vec::new();
    archive::read(archive, |member| {
        let name = normal(&member.path);
        match member.body {
            Body::Node(Kind::File(Content::Range { offset, size, .. })) => {
                files.insert(name, Range { offset, size });
            }
            Body::Node(Kind::Symlink(target)) => {
                let target = normal(&name.with_file_name(target));
                links.push((name, target));
            }
            Body::HardLink(target) => links.push((name, normal(&target))),
            Body::Node(_) => {}
        }
        Ok(())
    })?;
    for (name, target) in links {
        if let Some(range) = files.get(&target).copied() {
            files.insert(name, range);
        }
    }
    Ok(files)
}

/// Relative, and without `.` or `..`, which stops at the top.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    normal
}
