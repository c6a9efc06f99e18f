//! The host's end of the export stream. Whatever the guest says is checked here, against named limits.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_protocol::export::{
    Area, Changes, Content, Found, Item, Kind, MAX_CHUNK, New, Page, Placed, Purpose, Request,
    Scope,
};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::Instant;

use super::error::Error;
use super::names::{is_file_name, is_path};

/// How many names one area may list. Directories past this are left out, and reported.
pub const MAX_ITEMS: usize = 200_000;
/// The memory that the paths and link targets of those names may take.
pub const MAX_PATH_BYTES: usize = 24 << 20;
/// Linux's limits on a name, and on a path or a link's target.
const MAX_NAME: usize = 255;
pub const MAX_PATH: usize = 4095;
/// The paths in one request, and their bytes, which its encoding makes four times as many.
const MAX_BATCH: usize = 1024;
const MAX_BATCH_BYTES: usize = 256 << 10;
/// Room for the longest path or link, in JSON.
const MAX_ANSWER: usize = 40 << 10;
const MAX_SILENCE: Duration = Duration::from_mins(1);
/// Ends a guest that keeps the stream alive by sending a byte now and then.
pub const MAX_DURATION: Duration = Duration::from_mins(30);

/// What a directory holds.
pub type Items = BTreeMap<OsString, Sighting>;

/// What the guest says of a name.
pub struct Sighting {
    pub kind: Kind,
    /// Whether the set-up layer has the name.
    pub is_from_setup: bool,
}

impl Sighting {
    pub const GONE: Self = Self {
        kind: Kind::Gone,
        is_from_setup: false,
    };
}

impl From<Found> for Sighting {
    fn from(found: Found) -> Self {
        Self {
            kind: found.kind,
            is_from_setup: found.is_from_setup,
        }
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<Stream: AsyncRead + AsyncWrite + Unpin + Send> Duplex for Stream {}

/// A file is some chunks and its end, or else it is unavailable.
#[derive(Clone, Copy)]
pub enum Received<'a> {
    Chunk(&'a [u8]),
    End,
    Unavailable,
}

pub struct ExportStream {
    stream: BufReader<Box<dyn Duplex>>,
    area: Area,
    items_left: usize,
    path_bytes_left: usize,
    deadline: Instant,
    chunk: Vec<u8>,
}

impl ExportStream {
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

    /// Starts the time that one export may take anew.
    pub fn renew_deadline(&mut self) {
        self.deadline = Instant::now() + MAX_DURATION;
    }

    /// Turns to an area, whose listings may from now on hold this many names.
    pub fn enter(&mut self, area: Area, names: usize) {
        self.area = area;
        self.items_left = names;
        self.path_bytes_left = MAX_PATH_BYTES;
    }

    /// Each directory's items; none for one that could not be listed whole.
    pub async fn list(
        &mut self,
        directories: &[(&Path, Scope)],
        purpose: Purpose,
    ) -> Result<Vec<Option<Items>>, Error> {
        let mut listings = Vec::new();
        for batch in batches(directories) {
            tracing::debug!(area = ?self.area, directories = batch.len(), "listing");
            let request = Request::List {
                area: self.area,
                directories: owned(batch),
                limit: self.items_left,
                purpose,
            };
            self.send(&request).await?;
            for (directory, _) in batch {
                listings.push(self.receive_listing(directory).await?);
            }
        }
        Ok(listings)
    }

    async fn receive_listing(&mut self, directory: &Path) -> Result<Option<Items>, Error> {
        let mut listing = Items::new();
        loop {
            match self.receive().await? {
                Page::More(items) if items.is_empty() => return Err(violation("an empty page")),
                Page::More(items) => self.admit(directory, items, &mut listing)?,
                Page::Last(items) => {
                    self.admit(directory, items, &mut listing)?;
                    break;
                }
                Page::Cut => return Ok(None),
            }
        }
        let is_whole = self.path_bytes_left > 0;
        let is_within_reach = directory.as_os_str().len() <= MAX_PATH;
        Ok((is_whole && is_within_reach).then_some(listing))
    }

    /// Checks a page, and keeps its items for as long as their paths fit in the allowance.
    fn admit(&mut self, directory: &Path, page: Vec<Item>, kept: &mut Items) -> Result<(), Error> {
        if page.len() > self.items_left {
            return Err(violation("too many names"));
        }
        self.items_left -= page.len();
        for item in page {
            if !is_possible(&item) {
                return Err(violation("a name that no file can have"));
            }
            let mut bytes = directory.as_os_str().len() + item.name.len();
            if let Kind::Symlink(target) = &item.kind {
                bytes += target.len();
            }
            self.path_bytes_left = self.path_bytes_left.saturating_sub(bytes);
            if self.path_bytes_left > 0 {
                let sighting = Sighting {
                    kind: compact(item.kind),
                    is_from_setup: item.is_from_setup,
                };
                kept.insert(item.name, sighting);
            }
        }
        Ok(())
    }

    /// What is at each path now.
    pub async fn inspect(&mut self, area: Area, paths: &[&Path]) -> Result<Vec<Found>, Error> {
        let request = |paths| Request::Inspect { area, paths };
        let answers: Vec<Found> = self.ask_about(paths, request).await?;
        if !answers.iter().all(|found| is_possible_kind(&found.kind)) {
            return Err(violation("a link that no file can be"));
        }
        Ok(answers)
    }

    /// Where each of these deleted files was moved to, if it was.
    pub async fn trace(&mut self, paths: &[&Path]) -> Result<Vec<Option<PathBuf>>, Error> {
        let request = |paths| Request::Trace { paths };
        let answers: Vec<Option<OsString>> = self.ask_about(paths, request).await?;
        let checked = answers.into_iter().map(|path| path.map(checked_path));
        checked.map(Option::transpose).collect()
    }

    async fn ask_about<Answer: DeserializeOwned>(
        &mut self,
        paths: &[&Path],
        request: impl Fn(Vec<OsString>) -> Request,
    ) -> Result<Vec<Answer>, Error> {
        let paths: Vec<_> = paths.iter().map(|path| (*path, ())).collect();
        let mut answers = Vec::new();
        for batch in batches(&paths) {
            let owned = batch.iter().map(|(path, ())| path.into()).collect();
            self.send(&request(owned)).await?;
            for _ in batch {
                let receiving = doberman_protocol::receive_within(&mut self.stream, MAX_ANSWER);
                answers.push(within(self.deadline, receiving).await?);
            }
        }
        Ok(answers)
    }

    /// The next names that have changed in the watched directories.
    pub async fn changes(&mut self) -> Result<Changes, Error> {
        self.send(&Request::Changes).await?;
        let changes: Changes = self.receive().await?;
        if changes.is_disk_damaged {
            return Err(Error::GuestDisk);
        }
        if !changes.paths.iter().all(|(_, path)| is_name_in_reach(path)) {
            return Err(violation("a name that no file can have"));
        }
        Ok(changes)
    }

    /// Changes a name in the workspace, if it is as `expected`. `content` is that of a new plain file.
    pub async fn put(
        &mut self,
        path: &Path,
        expected: Kind,
        new: New,
        content: &[u8],
    ) -> Result<Placed, Error> {
        self.send(&Request::Put {
            path: path.into(),
            expected,
            new,
        })
        .await?;
        for chunk in content.chunks(MAX_CHUNK) {
            within(self.deadline, self.stream.write_all(chunk)).await?;
        }
        within(self.deadline, self.stream.flush()).await?;
        self.receive().await
    }

    /// Reads what each file has of the bytes given. `take` gets every event with the file's position.
    pub async fn read(
        &mut self,
        files: &[(&Path, Range<u64>)],
        mut take: impl FnMut(usize, Received) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut position = 0;
        for batch in batches(files) {
            tracing::debug!(area = ?self.area, files = batch.len(), "reading");
            let request = Request::Read {
                area: self.area,
                files: owned(batch),
            };
            self.send(&request).await?;
            for (_, range) in batch {
                match self.receive().await? {
                    Content::Unavailable => take(position, Received::Unavailable)?,
                    Content::Bytes => {
                        let mut bytes_left = range.end - range.start;
                        while let Some(chunk) = self.receive_chunk(&mut bytes_left).await? {
                            take(position, Received::Chunk(chunk))?;
                        }
                        take(position, Received::End)?;
                    }
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// None at the file's end.
    async fn receive_chunk(&mut self, bytes_left: &mut u64) -> Result<Option<&[u8]>, Error> {
        let length = within(self.deadline, self.stream.read_u32()).await?;
        if length == 0 {
            return Ok(None);
        }
        if u64::from(length) > *bytes_left {
            return Err(violation("more of a file than was asked for"));
        }
        if length as usize > MAX_CHUNK {
            return Err(violation("an oversized chunk"));
        }
        *bytes_left -= u64::from(length);
        self.chunk.resize(length as usize, 0);
        within(self.deadline, self.stream.read_exact(&mut self.chunk)).await?;
        Ok(Some(&self.chunk))
    }

    async fn send(&mut self, request: &Request) -> Result<(), Error> {
        let sending = doberman_protocol::send(&mut self.stream, request);
        within(self.deadline, sending).await
    }

    async fn receive<Message: DeserializeOwned>(&mut self) -> Result<Message, Error> {
        within(self.deadline, doberman_protocol::receive(&mut self.stream)).await
    }
}

/// The directories to list next. A walk holds the listings of one batch at a time.
pub fn next_batch<T>(queue: &mut VecDeque<T>) -> Vec<T> {
    queue.drain(..queue.len().min(MAX_BATCH)).collect()
}

/// As `join`, but in no more memory than [`MAX_PATH_BYTES`] counts.
pub fn child_path(directory: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(directory.as_os_str().len() + "/".len() + name.len());
    path.push(directory);
    path.push(name);
    path
}

pub fn violation(what: &'static str) -> Error {
    tracing::debug!(what, "the guest broke the export protocol");
    Error::Violation(what)
}

fn is_possible(item: &Item) -> bool {
    let is_name = is_file_name(item.name.as_bytes()) && item.name.len() <= MAX_NAME;
    is_name && is_possible_kind(&item.kind)
}

fn is_possible_kind(kind: &Kind) -> bool {
    let Kind::Symlink(target) = kind else {
        return true;
    };
    (1..=MAX_PATH).contains(&target.len()) && !target.as_bytes().contains(&0)
}

/// Whether this can be a name in a directory that was listed.
fn is_name_in_reach(path: &OsStr) -> bool {
    let last = Path::new(path).file_name().unwrap_or_default();
    is_path(path.as_ref()) && last.len() <= MAX_NAME && path.len() - last.len() <= MAX_PATH + 1
}

fn checked_path(path: OsString) -> Result<PathBuf, Error> {
    if !is_path(path.as_ref()) {
        return Err(violation("a name that no file can have"));
    }
    Ok(path.into())
}

/// Decoding leaves a link's target up to twice the memory that it needs.
fn compact(kind: Kind) -> Kind {
    match kind {
        Kind::Symlink(target) => Kind::Symlink(target.as_os_str().to_owned()),
        other => other,
    }
}

fn batches<'a, 'path, T>(mut rest: &'a [(&'path Path, T)]) -> Vec<&'a [(&'path Path, T)]> {
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let mut count = 0;
        let mut bytes = 0;
        while count < rest.len().min(MAX_BATCH) && bytes < MAX_BATCH_BYTES {
            bytes += rest[count].0.as_os_str().len();
            count += 1;
        }
        batches.extend(rest.split_off(..count));
    }
    batches
}

fn owned<T: Clone>(batch: &[(&Path, T)]) -> Vec<(OsString, T)> {
    let own = |(path, detail): &(&Path, T)| (path.into(), detail.clone());
    batch.iter().map(own).collect()
}

async fn within<T>(
    deadline: Instant,
    step: impl Future<Output = Result<T, impl Into<doberman_protocol::Error>>>,
) -> Result<T, Error> {
    let now = Instant::now();
    // A timeout never fires for a step that is ready at once.
    if now >= deadline {
        return Err(Error::Silent);
    }
    match tokio::time::timeout_at(deadline.min(now + MAX_SILENCE), step).await {
        Ok(result) => result.map_err(|error| Error::Channel(error.into())),
        Err(_) => Err(Error::Silent),
    }
}
