//! Single files that are named by their own SHA-256.

use std::fs::File;
use std::io::{self, Read, Write};

use sha2::{Digest as _, Sha256};

use super::{Draft, Lease, Store};
use crate::digest::Digest;
use crate::error::Error;

/// The kind of a blob's entry, and the name of its file.
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const BLOB: &str = "blob";
/// No layer is larger, packed or unpacked, so an endless stream cannot fill the disk.
const MAX_GIBIBYTES: u64 = 64;
const MAX_BYTES: u64 = MAX_GIBIBYTES << 30;
const COPY_BYTES: usize = 256 << 10;

/// A blob on its way into the store.
pub(crate) struct BlobWriter {
    draft: Draft,
    file: File,
    hasher: Sha256,
    size: u64,
    limit: u64,
}

impl Store {
    pub(crate) fn blob_writer(&self) -> Result<BlobWriter, Error> {
        let draft = self.draft()?;
        let file =
            File::create(draft.file(BLOB)).map_err(Error::file("write in", draft.directory()))?;
        Ok(BlobWriter {
            draft,
            file,
            hasher: Sha256::new(),
            size: 0,
            limit: MAX_BYTES,
        })
    }

    pub(crate) fn put_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let mut writer = self.blob_writer()?;
        writer.write(bytes)?;
        writer.finish()
    }
}

fn check(size: u64, limit: u64) -> Result<(), Error> {
    match limit {
        _ if size <= limit => Ok(()),
        MAX_BYTES => Err(Error::TooLarge {
            what: "a layer".into(),
            limit: format!("{MAX_GIBIBYTES} GiB"),
        }),
        _ => Err(Error::malformed(
            "a blob",
            format!("it is longer than the {limit} bytes that its manifest gives"),
        )),
    }
}

impl BlobWriter {
    /// Refuses more than a manifest's `size` from now on, and a size past all reason at once.
    pub fn limit(&mut self, size: u64) -> Result<(), Error> {
        check(size, self.limit)?;
        self.limit = size;
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.size += bytes.len() as u64;
        check(self.size, self.limit)?;
        self.hasher.update(bytes);
        self.file
            .write_all(bytes)
            .map_err(Error::file("write in", self.draft.directory()))
    }

    /// Appends all of `source`; `unreadable` names a failure on its side.
    pub fn copy(
        &mut self,
        mut source: impl Read,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Result<(), Error> {
        let mut buffer = vec![0; COPY_BYTES];
        loop {
            match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => self.write(&buffer[..length])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(unreadable(error)),
            }
        }
    }

    /// Forgets all that was written.
    pub fn start_again(&mut self) -> Result<(), Error> {
        let failed = Error::file("write in", self.draft.directory());
        self.file = File::create(self.draft.file(BLOB)).map_err(failed)?;
        self.hasher = Sha256::new();
        self.size = 0;
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn digest(&self) -> Digest {
        Digest::finish(self.hasher.clone())
    }

    pub fn expect(&self, expected: Digest, what: &str) -> Result<(), Error> {
        Error::check_digest(what, expected, self.digest())
    }

    pub fn finish(self) -> Result<Lease, Error> {
        let digest = self.digest();
        self.draft.pin(BLOBS, digest, Some(digest))
    }

    /// The bytes so far as a file without a name, for a caller that does not keep them.
    pub fn into_file(self) -> Result<File, Error> {
        File::open(self.draft.file(BLOB)).map_err(Error::file("read in", self.draft.directory()))
    }
}
