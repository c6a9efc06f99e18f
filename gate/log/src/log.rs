//! The session's log: JSON Lines, each line chained to the one before by an HMAC.
//!
//! Text from the guest is scrubbed of secrets and bounded here, so no caller can forget to.
//! Ordinary reads and execs are buffered; every other event is written before `record` returns.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use doberman_secrets::Index;

use crate::error::LogError;
use crate::event::{Event, VERSION};
use crate::key::Key;
use crate::reader::{Integrity, verify};
use crate::wording::program_name;
use crate::writer::Writer;
use crate::{lock, random, scrub};

/// How long a buffered event may stay out of sight of `doberman log --follow`.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// Readers take the lock for an instant, to see whether the session lives.
const LOCK_PATIENCE: Duration = Duration::from_millis(250);
/// Programs beyond this many are in the log, but not in the summary.
const MAX_COUNTED_PROGRAMS: usize = 1024;

/// A handle to an open log.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    path: PathBuf,
    key: Key,
    secrets: Arc<Index>,
    programs: Mutex<BTreeMap<String, u64>>,
    writer: Mutex<Writer>,
}

impl Log {
    /// [`Self::start`], at a path that no workspace can shape.
    pub fn create(path: &Path, key: &Key) -> Result<Self, LogError> {
        let opened = OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path);
        let file = opened.map_err(|source| LogError::Write {
            path: path.to_owned(),
            source,
        })?;
        Self::start(file, path, key)
    }

    /// Starts a log in place of what `file` holds, unless a session is writing it. The file must be
    /// open for appending; `path` names it in errors.
    pub fn start(file: File, path: &Path, key: &Key) -> Result<Self, LogError> {
        lock_file(&file, path)?;
        file.set_len(0).map_err(|source| LogError::Write {
            path: path.to_owned(),
            source,
        })?;
        let log = Self::around(path, key, Writer::new(file, key.clone(), 0, String::new()));
        let open = Event::Open {
            version: VERSION,
            key: key.id().to_owned(),
            nonce: random::hex(16),
        };
        log.commit(open).map_err(|_| log.failure())?;
        let shared = Arc::downgrade(&log.0);
        let flusher = std::thread::Builder::new()
            .name("log".to_owned())
            .spawn(move || keep_flushing(&shared));
        flusher.map_err(|source| LogError::Write {
            path: path.to_owned(),
            source,
        })?;
        Ok(log)
    }

    /// Takes over the log of a session that was killed; none if the log is closed already.
    pub fn take_over(file: File, path: &Path, key: &Key) -> Result<Option<Self>, LogError> {
        lock_file(&file, path)?;
        let found = verify(path, key)?;
        match found.integrity {
            Integrity::Intact | Integrity::Recovered => return Ok(None),
            Integrity::Live | Integrity::Unfinished if found.events > 0 => {}
            _ => {
                return Err(LogError::Unsound {
                    path: path.to_owned(),
                });
            }
        }
        // The writer may have died in the middle of a line.
        file.set_len(found.length)
            .map_err(|source| LogError::Write {
                path: path.to_owned(),
                source,
            })?;
        let log = Self::around(
            path,
            key,
            Writer::new(file, key.clone(), found.events, found.chain),
        );
        log.commit(Event::Recovered).map_err(|_| log.failure())?;
        Ok(Some(log))
    }

    fn around(path: &Path, key: &Key, writer: Writer) -> Self {
        Self(Arc::new(Shared {
            path: path.to_owned(),
            key: key.clone(),
            secrets: Arc::default(),
            programs: Mutex::default(),
            writer: Mutex::new(writer),
        }))
    }

    /// Adds an event. If the log cannot be written, the gate closes and [`Log::close`] says why.
    ///
    /// Until the gate has told the log the session's secrets, only
    /// token shapes are scrubbed: record `start` after it.
    pub fn record(&self, mut event: Event) {
        scrub::event(&mut event, self.secrets());
        if let Event::Exec {
            argv,
            refused: false,
            ..
        } = &event
        {
            self.count_program(argv);
        }
        let buffered = matches!(event, Event::Read { secret: None, .. } | Event::Exec { .. });
        let mut writer = lock(&self.0.writer);
        writer.ration(event);
        if !buffered {
            writer.flush();
        }
    }

    /// Ends the log, and returns its final chain value.
    pub fn close(&self) -> Result<String, LogError> {
        let mut writer = lock(&self.0.writer);
        if let count @ 1.. = writer.lost {
            writer.append(Event::Lost { count });
        }
        writer.append(Event::Close);
        let closed = writer.sync().map(|()| writer.chain.clone());
        writer.release();
        drop(writer);
        closed.ok_or_else(|| self.failure())
    }

    /// Writes an event that must be in the log before it takes effect, and returns its `seq`.
    pub fn commit(&self, mut event: Event) -> Result<u64, LogError> {
        scrub::event(&mut event, self.secrets());
        self.commit_scrubbed(event)
    }

    pub fn commit_scrubbed(&self, event: Event) -> Result<u64, LogError> {
        let mut writer = lock(&self.0.writer);
        writer
            .ration(event)
            .and_then(|seq| writer.flush().map(|()| seq))
            .ok_or(LogError::Unavailable)
    }

    /// Makes what was written survive a crash of the host.
    pub fn sync(&self) -> Result<(), LogError> {
        lock(&self.0.writer).sync().ok_or(LogError::Unavailable)
    }

    pub fn takes_verdicts(&self) -> bool {
        lock(&self.0.writer).takes_verdicts()
    }

    /// The values that are kept out of this log, which are all that the session knows.
    pub fn secrets(&self) -> &Arc<Index> {
        &self.0.secrets
    }

    pub fn scrubbed(&self, text: &str) -> String {
        scrub::text(text, self.secrets())
    }

    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// How often each program was started.
    pub fn programs(&self) -> BTreeMap<String, u64> {
        lock(&self.0.programs).clone()
    }

    fn count_program(&self, argv: &[String]) {
        let Some(name) = argv.first().map(|path| program_name(path)) else {
            return;
        };
        let mut programs = lock(&self.0.programs);
        if programs.len() < MAX_COUNTED_PROGRAMS || programs.contains_key(name) {
            *programs.entry(name.to_owned()).or_default() += 1;
        }
    }

    fn failure(&self) -> LogError {
        let source = lock(&self.0.writer).failure.take();
        source.map_or(LogError::Unavailable, |source| LogError::Write {
            path: self.0.path.clone(),
            source,
        })
    }
}

fn lock_file(file: &File, path: &Path) -> Result<(), LogError> {
    let unwritable = |source| LogError::Write {
        path: path.to_owned(),
        source,
    };
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(source)) => return Err(unwritable(source)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_PATIENCE / 25);
            }
            Err(TryLockError::WouldBlock) => {
                return Err(LogError::InUse {
                    path: path.to_owned(),
                });
            }
        }
    }
}

fn keep_flushing(shared: &Weak<Shared>) {
    while shared
        .upgrade()
        .is_some_and(|shared| lock(&shared.writer).flush().is_some())
    {
        std::thread::sleep(FLUSH_INTERVAL);
    }
}

#[cfg(test)]
mod tests;
