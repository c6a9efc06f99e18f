//! Reads the bytes behind a record, and notices a file that is no longer the one that was listed.

use std::fs::File;
use std::io::{self, Read};

use doberman_images::disk;

use super::host_path::Status;
use super::record::{Kind, Origin, Record};

/// Why a file was not read to its end.
#[derive(Debug)]
pub enum Stop {
    Unopened(io::Error),
    Changed,
    Read(io::Error),
    /// The disk that was to get the bytes failed.
    Write(disk::Error),
}

/// Carries [`Stop::Changed`] through a reader.
#[derive(Debug, thiserror::Error)]
#[error("the file has changed")]
struct Changed;

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(Changed) => Self::Changed,
            Err(other) => Self::Read(other),
        }
    }
}

/// Gives `consume` as many bytes as were listed, and none that were read after the file changed.
pub fn read_as_listed<T>(
    record: &Record,
    consume: impl FnOnce(&mut dyn Read) -> Result<T, Stop>,
) -> Result<T, Stop> {
    match &record.kind {
        Kind::File(Origin::Host(host, _)) => {
            let file = host.open().map_err(Stop::Unopened)?;
            consume(&mut AsListed { file, record }.take(record.size))
        }
        Kind::File(Origin::Blob(repository, id)) => repository.read_blob(*id, consume)?,
        Kind::File(Origin::Made(bytes)) => consume(&mut bytes.as_slice()),
        Kind::Directory | Kind::Symlink(_) => consume(&mut io::empty()),
    }
}

struct AsListed<'a> {
    file: File,
    record: &'a Record,
}

impl Read for AsListed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        if !self.record.is_as_listed(&Status::of(&self.file)?) {
            return Err(io::Error::other(Changed));
        }
        Ok(length)
    }
}

/// The next `length` bytes, in a buffer that is used again for the next file.
pub fn read_piece<'buffer>(
    reader: &mut dyn Read,
    length: usize,
    buffer: &'buffer mut Vec<u8>,
) -> io::Result<&'buffer [u8]> {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    let piece = &mut buffer[..length];
    reader.read_exact(piece)?;
    Ok(piece)
}
