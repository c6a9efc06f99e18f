//! Trees of files as sparse ext4 disks, made without root, a mount or a staging directory.
//!
//! Declare a [`Tree`], then [`Tree::write`] it. The disks have no checksums and one inode for
//! every block, and only a [`lasting`] one has a journal. In that layout zeros mean "free" everywhere,
//! so only what is in use is written, and an empty disk of any size costs a few small writes.
//!
//! [`Reader`] is for disks that this module wrote and no guest could change.

mod directory;
mod inode;
mod journal;
mod layout;
mod reader;
#[cfg(test)]
mod tests;
mod tree;
mod writer;
mod xattr;

use std::io;
use std::path::{Path, PathBuf};

pub use reader::Reader;
pub use tree::{Content, Kind, Meta, NodeId, Timestamp, Tree};
pub use writer::Disk;

/// Why a disk could not be declared, written or read.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("{name:?} cannot be a file name")]
    #[diagnostic(help("a name has 1 to 255 bytes, holds no `/` or NUL, and is not `.` or `..`"))]
    Name { name: PathBuf },
    #[error("cannot add {name:?}: its parent is not a directory")]
    NotADirectory { name: PathBuf },
    #[error("{name:?} cannot be stored on an ext4 disk: {why}")]
    Unsupported { name: PathBuf, why: &'static str },
    #[error("the disk would be too large for ext4: {why}")]
    TooLarge { why: &'static str },
    #[error("cannot read {path:?}")]
    Source { path: PathBuf, source: io::Error },
    #[error("{path:?} changed while it was being copied")]
    #[diagnostic(help("wait for whatever is writing to it, then try again"))]
    Changed { path: PathBuf },
    #[error("cannot write the disk {path:?}")]
    #[diagnostic(help(
        "check the free space there; `doberman gc` frees what doberman no longer needs"
    ))]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot read the disk {path:?}")]
    Read { path: PathBuf, source: io::Error },
}

/// Writes an empty writable disk with `free_bytes` of room and the given directories.
pub fn scratch(path: &Path, free_bytes: u64, directories: &[(&str, Meta)]) -> Result<(), Error> {
    let tree = tree_of(directories)?;
    tree.write_with_room(path, free_bytes).map(drop)
}

/// The same with a journal, for a disk that must stay whole when its guest is killed.
pub fn lasting(path: &Path, free_bytes: u64, directories: &[(&str, Meta)]) -> Result<(), Error> {
    let tree = tree_of(directories)?;
    let journal = Some(journal::Journal);
    tree.write_disk(path, free_bytes, journal).map(drop)
}

fn tree_of(directories: &[(&str, Meta)]) -> Result<Tree, Error> {
    let mut tree = Tree::new();
    for (directory, meta) in directories {
        tree.insert(Path::new(directory), Kind::Directory, *meta)?;
    }
    Ok(tree)
}

const BLOCK: usize = 4096;
const BLOCK_BYTES: u64 = BLOCK as u64;

/// Little-endian fields at the offsets that the kernel's ext4 documentation gives.
trait Fields {
    fn put(&mut self, offset: usize, bytes: &[u8]);

    /// Stores the low 16 bits: ext4 splits wide numbers over several fields.
    fn put16(&mut self, offset: usize, value: u64) {
        self.put(offset, &value.to_le_bytes()[..2]);
    }

    /// Stores the low 32 bits.
    fn put32(&mut self, offset: usize, value: u64) {
        self.put(offset, &value.to_le_bytes()[..4]);
    }
}

impl Fields for [u8] {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}
