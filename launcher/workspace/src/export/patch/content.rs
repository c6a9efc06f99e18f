//! A file's bytes, of which only a bounded number are ever in memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use doberman_host::Directory;

use crate::capture::git::{BlobHasher, Format, ObjectId};
use crate::export::draft::scratch_file;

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

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(|piece| bytes.write_all(piece))?;
        Ok(bytes)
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

/// Takes content as it comes, and moves it to a file in `scratch` once it is too large to compare.
pub struct Spool {
    scratch: Arc<Directory>,
    memory: Vec<u8>,
    disk: Option<File>,
}

impl Spool {
    pub fn new(scratch: &Arc<Directory>) -> Self {
        Self {
            scratch: Arc::clone(scratch),
            memory: Vec::new(),
            disk: None,
        }
    }

    pub fn finish(self) -> io::Result<Content<'static>> {
        match self.disk {
            Some(file) => Content::of_file(file),
            None => Ok(Content::Memory(self.memory.into())),
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fits = (self.memory.len() + bytes.len()) as u64 <= MAX_COMPARED_BYTES;
        let file = match &mut self.disk {
            None if fits => return self.memory.write(bytes),
            None => self.disk.insert(scratch_file(&self.scratch)?),
            Some(file) => file,
        };
        file.write_all(&std::mem::take(&mut self.memory))?;
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
