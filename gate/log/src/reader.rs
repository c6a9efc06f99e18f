//! Reads and verifies logs.
//!
//! A log file is untrusted input: `--log` may have put it in a workspace, where anything can take its
//! place. So only a regular file is read, and no line is kept beyond a fixed length.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::Serialize;

use crate::error::LogError;
use crate::event::{Entry, Event, VERSION};
use crate::key::Key;
use crate::writer::{CHAIN_CLOSES, CHAIN_OPENS};

/// Well above the longest line that the writer makes.
const MAX_LINE_BYTES: usize = 1 << 20;
/// An HMAC-SHA256 in hex.
const CHAIN_DIGITS: usize = 64;

/// Reads a log line by line, also while it grows.
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    /// The latest line, or as much of it as has been written.
    line: Vec<u8>,
    whole_lines: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, LogError> {
        Ok(Self {
            path: path.to_owned(),
            file: BufReader::new(open_regular_file(path)?),
            line: Vec::new(),
            whole_lines: 0,
        })
    }

    /// The next entry, or none if the log has no further whole line yet.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, LogError> {
        self.read_line()?;
        if !self.has_whole_line() {
            return Ok(None);
        }
        self.whole_lines += 1;
        let Ok(entry) = serde_json::from_slice::<Entry>(&self.line) else {
            return Err(self.malformed(self.whole_lines));
        };
        if let Event::Open { version, .. } = entry.event
            && version != VERSION
        {
            let path = self.path.clone();
            return Err(LogError::Version { path, version });
        }
        Ok(Some(entry))
    }

    /// The entries that the log has now, one at a time. Stop at the first error.
    pub fn entries(mut self) -> impl Iterator<Item = Result<Entry, LogError>> {
        std::iter::from_fn(move || self.next_entry().transpose())
    }

    /// The latest entry as it stands in the file.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Whether a session still has the log open.
    pub fn is_live(&self) -> bool {
        let file = self.file.get_ref();
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let _ = file.unlock();
        is_locked
    }

    /// Begins the next line, or goes on with one that was only half written.
    fn read_line(&mut self) -> Result<(), LogError> {
        if self.has_whole_line() {
            self.line.clear();
        }
        let room = MAX_LINE_BYTES - self.line.len();
        let mut bounded = self.file.by_ref().take(room as u64);
        bounded
            .read_until(b'\n', &mut self.line)
            .map_err(unreadable(&self.path))?;
        if self.line.len() == MAX_LINE_BYTES && !self.has_whole_line() {
            return Err(self.malformed(self.whole_lines + 1));
        }
        Ok(())
    }

    fn has_whole_line(&self) -> bool {
        self.line.ends_with(b"\n")
    }

    fn malformed(&self, line: u64) -> LogError {
        let path = self.path.clone();
        LogError::Malformed { path, line }
    }
}

/// Follows links, since a session's folder holds one to where `--log` pointed.
fn open_regular_file(path: &Path) -> Result<File, LogError> {
    let require_regular = |status: io::Result<fs::Metadata>| {
        if status.map_err(unreadable(path))?.is_file() {
            return Ok(());
        }
        tracing::debug!(?path, "refused a log that is not a regular file");
        let path = path.to_owned();
        Err(LogError::NotAFile { path })
    };
    // Merely opening a device can set it to work.
    require_regular(fs::metadata(path))?;
    // A pipe may have taken the file's place since, so do not wait for a writer, and look again.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
    let file = File::from(opened.map_err(unreadable(path))?);
    require_regular(file.metadata())?;
    Ok(file)
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> LogError {
    move |source| LogError::Read {
        path: path.to_owned(),
        source,
    }
}

/// What a check of a log's chain found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verification {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// How many events, from the start, are as they were written.
    pub events: u64,
    /// The chain value of the last of those.
    pub chain: String,
    /// How many bytes they take.
    #[serde(skip)]
    pub(crate) length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Integrity {
    /// Whole, and closed by the session that wrote it.
    Intact,
    /// Closed by cleanup after its session was killed; the session's last events may be missing.
    Recovered,
    /// Sound so far, and its session is still running.
    Live,
    /// It has no closing event: the end was cut off, or cleanup has not run yet.
    Unfinished,
    /// This line, counted from 1, was changed, added or moved, or the one before it was removed.
    Altered { line: u64 },
    /// It was written under another key.
    OtherKey,
}

impl Verification {
    /// Whether the log is closed, and every line is as it was written.
    pub fn is_whole(&self) -> bool {
        matches!(self.integrity, Integrity::Intact | Integrity::Recovered)
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, chain, .. } = self;
        match self.integrity {
            Integrity::Intact => write!(formatter, "intact: {events} events, chain {chain}"),
            Integrity::Recovered => write!(
                formatter,
                "recovered: {events} events, chain {chain}; the session was killed, so its last \
                 events may be missing"
            ),
            Integrity::Live => write!(
                formatter,
                "live: {events} events are sound so far, and the session is still running"
            ),
            Integrity::Unfinished => write!(
                formatter,
                "unfinished: {events} events are sound, but the end is missing; it was cut off, or \
                 the session was killed and `doberman gc` has not closed it"
            ),
            Integrity::Altered { line } => write!(
                formatter,
                "altered: line {line} was changed or added, or lines before it were removed"
            ),
            Integrity::OtherKey => formatter.write_str(
                "other key: another user or machine wrote this log, or its first line was changed",
            ),
        }
    }
}

/// Checks every link of a log's chain.
pub fn verify(path: &Path, key: &Key) -> Result<Verification, LogError> {
    let mut reader = Reader::open(path)?;
    // Asked first, so that a session that ends meanwhile does not look cut off.
    let until_closed = if reader.is_live() {
        Integrity::Live
    } else {
        Integrity::Unfinished
    };
    let mut once_closed = Integrity::Intact;
    let mut sound = Verification {
        integrity: until_closed,
        events: 0,
        chain: String::new(),
        length: 0,
    };
    loop {
        let entry = match reader.next_entry() {
            Ok(Some(entry)) => entry,
            Ok(None) => break,
            Err(LogError::Malformed { .. }) => return Ok(altered_after(sound)),
            Err(error) => return Err(error),
        };
        let Some(chain) = checked_chain(key, &sound.chain, reader.line()) else {
            if sound.events == 0 && names_other_key(&entry, key) {
                sound.integrity = Integrity::OtherKey;
                return Ok(sound);
            }
            return Ok(altered_after(sound));
        };
        sound.chain = chain;
        sound.events += 1;
        sound.length += reader.line().len() as u64;
        match entry.event {
            Event::Recovered => once_closed = Integrity::Recovered,
            Event::Close => sound.integrity = once_closed,
            _ => {}
        }
    }
    // A writer may be in the middle of a line, but not after it has closed the log.
    let ends_in_half_a_line = !reader.line().is_empty();
    if sound.is_whole() && ends_in_half_a_line {
        return Ok(altered_after(sound));
    }
    Ok(sound)
}

fn altered_after(sound: Verification) -> Verification {
    let line = sound.events + 1;
    Verification {
        integrity: Integrity::Altered { line },
        ..sound
    }
}

fn names_other_key(entry: &Entry, key: &Key) -> bool {
    matches!(&entry.event, Event::Open { key: id, .. } if id != key.id())
}

/// The line's chain value, if it follows from the one before.
fn checked_chain(key: &Key, previous: &str, line: &[u8]) -> Option<String> {
    let line = line.strip_suffix(CHAIN_CLOSES)?;
    let (line, claimed) = line.split_last_chunk::<CHAIN_DIGITS>()?;
    let covered = line.strip_suffix(CHAIN_OPENS)?;
    let chain = key.link(previous, covered);
    if chain.as_bytes() != claimed {
        return None;
    }
    Some(chain)
}
