//! The host's end of the export stream. Whatever the guest says is checked here, against named limits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use doberman_protocol::export::{Area, Content, Kind, MAX_CHUNK, Page, Request, Scope};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::time::Instant;

use super::Error;

/// How many names one area may list. Directories past this are left out, and reported.
pub const MAX_ITEMS: usize = 200_000;
/// The memory that the paths and link targets of those names may take.
const MAX_PATH_BYTES: usize = 64 << 20;
/// Linux's limits on a name, and on a path or a link's target.
const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;
/// A batch of the longest paths still fits in one message.
const MAX_BATCH: usize = 1024;
const MAX_SILENCE: Duration = Duration::from_mins(1);
/// Ends a guest that keeps the stream alive by sending a byte now and then.
const MAX_DURATION: Duration = Duration::from_mins(30);

/// A directory's items; none if it could not be listed whole.
pub type Listed = Option<BTreeMap<OsString, Kind>>;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<Stream: AsyncRead + AsyncWrite + Unpin + Send> Duplex for Stream {}

pub struct Remote {
    stream: BufReader<Box<dyn Duplex>>,
    area: Area,
    items_left: usize,
    path_bytes_left: usize,
    deadline: Instant,
    chunk: Vec<u8>,
}

impl Remote {
    pub fn new(stream: impl Duplex + 'static) -> Self {
        Self {
            stream: BufReader::new(Box::new(stream)),
            area: Area::Output,
            items_left: MAX_ITEMS,
            path_bytes_left: MAX_PATH_BYTES,
            deadline: Instant::now() + MAX_DURATION,
            chunk: Vec::new(),
        }
    }

    /// Turns to an area, with its own allowance of names.
    pub fn enter(&mut self, area: Area) {
        (self.area, self.items_left, self.path_bytes_left) = (area, MAX_ITEMS, MAX_PATH_BYTES);
    }

    pub async fn list(&mut self, directories: &[(PathBuf, Scope)]) -> Result<Vec<Listed>, Error> {
        let mut listings = Vec::new();
        for batch in directories.chunks(MAX_BATCH) {
            let directories = batch
                .iter()
                .map(|(path, scope)| (path.into(), *scope))
                .collect();
            self.send(&Request::List {
                area: self.area,
                directories,
                limit: self.items_left,
            })
            .await?;
            for (path, _) in batch {
                let listed = self.receive_listing(path.as_os_str().len()).await?;
                listings.push(listed.filter(|_| path.as_os_str().len() <= MAX_PATH));
            }
        }
        Ok(listings)
    }

    async fn receive_listing(&mut self, parent_length: usize) -> Result<Listed, Error> {
        let mut listing = BTreeMap::new();
        loop {
            let (items, is_last) = match self.receive().await? {
                Page::More(items) if items.is_empty() => {
                    return Err(Error::Violation("an empty page"));
                }
                Page::More(items) => (items, false),
                Page::Last(items) => (items, true),
                Page::Cut => return Ok(None),
            };
            self.items_left = self
                .items_left
                .checked_sub(items.len())
                .ok_or(Error::Violation("too many names"))?;
            for item in items {
                let name = item.name.as_bytes();
                let is_name = !matches!(name, b"" | b"." | b"..")
                    && !name.contains(&b'/')
                    && !name.contains(&0);
                let target = if let Kind::Symlink(target) = &item.kind {
                    target.as_bytes()
                } else {
                    b"-"
                };
                if !is_name
                    || name.len() > MAX_NAME
                    || !(1..=MAX_PATH).contains(&target.len())
                    || target.contains(&0)
                {
                    return Err(Error::Violation("a name that no file can have"));
                }
                self.path_bytes_left = self
                    .path_bytes_left
                    .saturating_sub(parent_length + name.len() + target.len());
                if self.path_bytes_left > 0 {
                    listing.insert(item.name, item.kind);
                }
            }
            if is_last {
                return Ok((self.path_bytes_left > 0).then_some(listing));
            }
        }
    }

    /// Reads each file, of at most the size given. `take` gets every event with the file's position.
    pub async fn read(
        &mut self,
        files: &[(PathBuf, u64)],
        mut take: impl FnMut(usize, Received) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (number, batch) in files.chunks(MAX_BATCH).enumerate() {
            let files = batch
                .iter()
                .map(|(path, size)| (path.into(), *size))
                .collect();
            self.send(&Request::Read {
                area: self.area,
                files,
            })
            .await?;
            for (position, (_, size)) in (number * MAX_BATCH..).zip(batch) {
                if let Content::Unavailable = self.receive().await? {
                    take(position, Received::Unavailable)?;
                    continue;
                }
                let mut left = *size;
                while self.receive_chunk(&mut left).await? {
                    take(position, Received::Chunk(&self.chunk))?;
                }
                take(position, Received::End)?;
            }
        }
        Ok(())
    }

    /// Like [`Self::read`], with each file whole; none if it is unavailable.
    pub async fn read_whole(
        &mut self,
        files: &[(PathBuf, u64)],
        mut take: impl FnMut(usize, Option<Vec<u8>>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut bytes = Vec::new();
        self.read(files, |position, received| match received {
            Received::Chunk(chunk) => {
                bytes.extend_from_slice(chunk);
                Ok(())
            }
            Received::End => take(position, Some(std::mem::take(&mut bytes))),
            Received::Unavailable => take(position, None),
        })
        .await
    }

    /// False at the file's end.
    async fn receive_chunk(&mut self, left: &mut u64) -> Result<bool, Error> {
        let length = within(self.deadline, self.stream.read_u32()).await?;
        *left = left
            .checked_sub(length.into())
            .ok_or(Error::Violation("more of a file than was asked for"))?;
        if length as usize > MAX_CHUNK {
            return Err(Error::Violation("an oversized chunk"));
        }
        self.chunk.resize(length as usize, 0);
        within(self.deadline, self.stream.read_exact(&mut self.chunk)).await?;
        Ok(length > 0)
    }

    async fn send(&mut self, request: &Request) -> Result<(), Error> {
        within(
            self.deadline,
            doberman_protocol::send(&mut self.stream, request),
        )
        .await
    }

    async fn receive<Message: DeserializeOwned>(&mut self) -> Result<Message, Error> {
        within(self.deadline, doberman_protocol::receive(&mut self.stream)).await
    }
}

pub enum Received<'a> {
    Chunk(&'a [u8]),
    End,
    Unavailable,
}

async fn within<T>(
    deadline: Instant,
    step: impl Future<Output = Result<T, impl Into<doberman_protocol::Error>>>,
) -> Result<T, Error> {
    let now = Instant::now();
    if now >= deadline {
        return Err(Error::Silent);
    }
    let result = tokio::time::timeout_at(deadline.min(now + MAX_SILENCE), step)
        .await
        .map_err(|_| Error::Silent)?;
    result.map_err(|error| Error::Channel(error.into()))
}
