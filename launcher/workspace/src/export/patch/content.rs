//! A file's bytes, of which only a bounded number are ever in memory.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::capture::git::{BlobHasher, Format, ObjectId};

/// The largest file that a patch may change. `apply` holds one such file at a time.
pub const MAX_FILE_BYTES: u64 = 128 << 20;
/// Comparing lines takes both versions in memory. A larger file goes into the patch whole.
pub const MAX_COMPARED_BYTES: u64 = 8 << 20;
const PIECE_BYTES: usize = 128 << 10;

pub enum Content<'a> {
    Memory(Cow<'a, [u8]>),
    Disk { file: File, size: u64 },
}

impl Content<'_> {
    pub fn of_file(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self::Disk { file, size })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk { size, .. } => *size,
        }
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        match self {
            Self::Memory(bytes) => Some(bytes),
            Self::Disk { .. } => None,
        }
    }

    /// Hands all of it to `take`, in order.
    pub fn read(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let file = match self {
            Self::Memory(bytes) => return take(bytes),
            Self::Disk { file, .. } => file,
        };
        let mut buffer = vec![0; PIECE_BYTES];
        for offset in (0..self.size()).step_by(PIECE_BYTES) {
            let left = usize::try_from(self.size() - offset).unwrap_or(usize::MAX);
            let piece = &mut buffer[..left.min(PIECE_BYTES)];
            file.read_exact_at(piece, offset)?;
            take(piece)?;
        }
        Ok(())
    }

    pub fn blob_id(&self, format: Format) -> io::Result<ObjectId> {
        let mut hasher = BlobHasher::new(format, self.size());
        self.read(|piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(hasher.finish())
    }
}
