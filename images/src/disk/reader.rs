//! Reads files back from a disk. It knows only the writer's layout, not ext4 at large.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::inode::{INLINE, INODE, ROOT_INODE};
use super::tree::names;
use super::{BLOCK_BYTES, Error};

const TYPE_BITS: u64 = 0o170_000;
const DIRECTORY: u64 = 0o040_000;
const REGULAR: u64 = 0o100_000;
const SYMLINK: u64 = 0o120_000;

/// An open disk. Never open one that a guest could write.
#[derive(Debug)]
pub struct Reader {
    file: File,
    path: PathBuf,
    inode_table: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = File::open(path)?;
            let first_descriptor = read(&file, BLOCK_BYTES, 12)?;
            Ok(Self {
                file,
                path: path.into(),
                inode_table: field(&first_descriptor, 8, 4)? * BLOCK_BYTES,
            })
        };
        open().map_err(|source| Error::Read {
            path: path.into(),
            source,
        })
    }

    /// The bytes of the regular file at `path`, if there is one. Symlinks are not followed.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.walk(path, REGULAR).map_err(|source| Error::Read {
            path: self.path.clone(),
            source,
        })
    }

    /// The target of the symlink at `path`, if there is one.
    pub fn read_link(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.walk(path, SYMLINK).map_err(|source| Error::Read {
            path: self.path.clone(),
            source,
        })
    }

    /// The paths in the directory at `path`, sorted; none if there is no such directory.
    pub fn list(&self, path: &Path) -> Result<Vec<PathBuf>, Error> {
        let list = || {
            let directory = self.walk(path, DIRECTORY)?.unwrap_or_default();
            let mut paths = Vec::new();
            for entry in entries(&directory) {
                let (name, _) = entry?;
                if !matches!(name, b"." | b"..") {
                    paths.push(path.join(OsStr::from_bytes(name)));
                }
            }
            paths.sort();
            Ok(paths)
        };
        list().map_err(|source| Error::Read {
            path: self.path.clone(),
            source,
        })
    }

    fn walk(&self, path: &Path, file_type: u64) -> io::Result<Option<Vec<u8>>> {
        let mut inode = ROOT_INODE;
        for name in names(path) {
            let Some(directory) = self.content(inode, DIRECTORY)? else {
                return Ok(None);
            };
            let Some(child) = look_up(&directory, name.as_bytes())? else {
                return Ok(None);
            };
            inode = child;
        }
        self.content(inode, file_type)
    }

    fn content(&self, number: u64, file_type: u64) -> io::Result<Option<Vec<u8>>> {
        let inode = read(
            &self.file,
            self.inode_table + (number - 1) * INODE as u64,
            INODE as u64,
        )?;
        if field(&inode, 0, 2)? & TYPE_BITS != file_type {
            return Ok(None);
        }
        let size = field(&inode, 0x04, 4)? | field(&inode, 0x6C, 4)? << 32;
        let root = &inode[INLINE];
        if file_type == SYMLINK && size < root.len() as u64 {
            return Ok(Some(
                root[..usize::try_from(size).map_err(|_| damaged())?].to_vec(),
            ));
        }
        let first_block = match (field(root, 2, 2)?, field(root, 6, 2)?) {
            (0, _) => return zeros(size).map(Some),
            (_, 0) => field(root, 20, 4)?,
            _ => field(
                &read(&self.file, field(root, 16, 4)? * BLOCK_BYTES, 24)?,
                20,
                4,
            )?,
        };
        read(&self.file, first_block * BLOCK_BYTES, size).map(Some)
    }
}

fn look_up(directory: &[u8], wanted: &[u8]) -> io::Result<Option<u64>> {
    for entry in entries(directory) {
        let (name, inode) = entry?;
        if name == wanted {
            return Ok(Some(inode));
        }
    }
    Ok(None)
}

/// Each name and its inode. A hash tree's own blocks look like unused entries, so one scan serves every directory.
fn entries(mut rest: &[u8]) -> impl Iterator<Item = io::Result<(&[u8], u64)>> {
    std::iter::from_fn(move || {
        loop {
            let &[a, b, c, d, low, high, name_length, _] = rest.first_chunk()?;
            let inode = u32::from_le_bytes([a, b, c, d]);
            let length = u16::from_le_bytes([low, high]).max(8);
            let name = rest.get(8..8 + usize::from(name_length));
            let (Some(name), Some(next)) = (name, rest.get(usize::from(length)..)) else {
                return Some(Err(damaged()));
            };
            rest = next;
            if inode != 0 {
                return Some(Ok((name, inode.into())));
            }
        }
    })
}

fn read(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = zeros(size)?;
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn zeros(size: u64) -> io::Result<Vec<u8>> {
    let size = usize::try_from(size).map_err(|_| damaged())?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    bytes.resize(size, 0);
    Ok(bytes)
}

fn field(bytes: &[u8], offset: usize, width: usize) -> io::Result<u64> {
    let bytes = bytes.get(offset..offset + width).ok_or_else(damaged)?;
    Ok(bytes
        .iter()
        .rev()
        .fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the filesystem is damaged")
}
