//! Reads and verifies logs. A log file is untrusted input.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::LogError;
use crate::event::{Entry, Event, VERSION};
use crate::key::Key;
use crate::writer::{CHAIN_CLOSES, CHAIN_OPENS};

/// Well above the longest line that the writer makes.
const MAX_LINE_BYTES: usize = 1 << 20;
const CHAIN_DIGITS: usize = 64;

/// Reads a log line by line, also while it grows.
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    line: Vec<u8>,
    lines: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, LogError> {
        let file = File::open(path).map_err(|source| LogError::Read {
            path: path.to_owned(),
            source,
        })?;
        Ok(Self {
            path: path.to_owned(),
            file: BufReader::new(file),
            line: Vec::new(),
            lines: 0,
        })
    }

    /// The next entry, or none if the log has no further whole line yet.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, LogError> {
        if !self.advance()? {
            return Ok(None);
        }
        let malformed = || LogError::Malformed {
            path: self.path.clone(),
            line: self.lines,
        };
        let entry: Entry = serde_json::from_slice(&self.line).map_err(|_| malformed())?;
        match entry.event {
            Event::Open { version, .. } if version != VERSION => Err(LogError::Version {
                path: self.path.clone(),
                version,
            }),
            _ => Ok(Some(entry)),
        }
    }

    /// The latest entry as it stands in the file.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Whether a session still has the log open.
    pub fn is_live(&self) -> bool {
        let file = self.file.get_ref();
        let locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let _ = file.unlock();
        locked
    }

    fn advance(&mut self) -> Result<bool, LogError> {
        if self.line.ends_with(b"\n") {
            self.line.clear();
        }
        let room = (MAX_LINE_BYTES - self.line.len()) as u64;
        let read = (&mut self.file)
            .take(room)
            .read_until(b'\n', &mut self.line);
        read.map_err(|source: io::Error| LogError::Read {
            path: self.path.clone(),
            source,
        })?;
        let whole = self.line.ends_with(b"\n");
        if !whole && self.line.len() == MAX_LINE_BYTES {
            return Err(LogError::Malformed {
                path: self.path.clone(),
                line: self.lines + 1,
            });
        }
        self.lines += u64::from(whole);
        Ok(whole)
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

/// Checks every link of a log's chain.
pub fn verify(path: &Path, key: &Key) -> Result<Verification, LogError> {
    let mut reader = Reader::open(path)?;
    let open_end = if reader.is_live() {
        Integrity::Live
    } else {
        Integrity::Unfinished
    };
    let mut found = Verification {
        integrity: open_end,
        events: 0,
        chain: String::new(),
        length: 0,
    };
    let mut closed_end = Integrity::Intact;
    loop {
        let altered = Integrity::Altered {
            line: found.events + 1,
        };
        let entry = match reader.next_entry() {
            Ok(Some(entry)) => entry,
            Ok(None) if reader.line.is_empty() || found.integrity == open_end => return Ok(found),
            Ok(None) | Err(LogError::Malformed { .. }) => {
                return Ok(Verification {
                    integrity: altered,
                    ..found
                });
            }
            Err(error) => return Err(error),
        };
        let Some(chain) = linked(key, &found.chain, &reader.line) else {
            let other_key = found.events == 0
                && matches!(entry.event, Event::Open { key: id, .. } if id != key.id());
            return Ok(Verification {
                integrity: if other_key {
                    Integrity::OtherKey
                } else {
                    altered
                },
                ..found
            });
        };
        found.chain = chain;
        found.events += 1;
        found.length += reader.line.len() as u64;
        match entry.event {
            Event::Recovered => closed_end = Integrity::Recovered,
            Event::Close => found.integrity = closed_end,
            _ => {}
        }
    }
}

/// The line's chain value, if it follows from the one before.
fn linked(key: &Key, previous: &str, line: &[u8]) -> Option<String> {
    let (rest, claimed) = line
        .strip_suffix(CHAIN_CLOSES)?
        .split_last_chunk::<CHAIN_DIGITS>()?;
    let chain = key.link(previous, rest.strip_suffix(CHAIN_OPENS)?);
    (chain.as_bytes() == claimed).then_some(chain)
}
