//! Numbers, chains and rations the lines of a log.
//!
//! Each kind of event has room of its own, so that a flood of one kind cannot push out another.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use crate::event::{Entry, Event};
use crate::key::Key;

/// What ends every line, around the chain value.
pub(crate) const CHAIN_OPENS: &[u8] = b",\"chain\":\"";
pub(crate) const CHAIN_CLOSES: &[u8] = b"\"}\n";

const BUFFER_BYTES: usize = 64 << 10;

/// Bytes left for each kind of event that a guest can repeat at will.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub reads: usize,
    pub execs: usize,
    pub losses: usize,
    pub verdicts: usize,
}

impl Default for Room {
    /// About 600,000 reads, 200,000 execs and 800,000 verdicts.
    fn default() -> Self {
        Self {
            reads: 128 << 20,
            execs: 64 << 20,
            losses: 1 << 20,
            verdicts: 256 << 20,
        }
    }
}

pub(crate) struct Writer {
    /// None once the log is closed or broken.
    file: Option<File>,
    key: Key,
    buffer: Vec<u8>,
    next: u64,
    pub chain: String,
    pub room: Room,
    pub lost: u64,
    pub failure: Option<io::Error>,
}

impl Writer {
    pub fn new(file: File, key: Key, next: u64, chain: String) -> Self {
        let room = Room::default();
        Self {
            file: Some(file),
            key,
            buffer: Vec::new(),
            next,
            chain,
            room,
            lost: 0,
            failure: None,
        }
    }

    pub fn takes_verdicts(&self) -> bool {
        self.file.is_some() && self.room.verdicts > 0
    }

    /// Buffers the event if its kind has room, and returns its `seq`.
    pub fn ration(&mut self, event: Event) -> Option<u64> {
        let (room, stands_for): (fn(&mut Room) -> &mut usize, u64) = match event {
            Event::Read { secret: None, .. } => (|room| &mut room.reads, 1),
            Event::Exec { .. } => (|room| &mut room.execs, 1),
            Event::Lost { count } => (|room| &mut room.losses, count),
            Event::Read { .. }
            | Event::Taint(_)
            | Event::Egress(_)
            | Event::Failure { .. }
            | Event::ToolResult { .. } => (|room| &mut room.verdicts, 0),
            _ => return self.append(event),
        };
        if *room(&mut self.room) == 0 {
            self.lost = self.lost.saturating_add(stands_for);
            return None;
        }
        let (took_verdicts, before) = (self.takes_verdicts(), self.buffer.len());
        let seq = self.append(event)?;
        let left = room(&mut self.room);
        *left = left.saturating_sub(self.buffer.len() - before);
        if took_verdicts && !self.takes_verdicts() {
            self.append(Event::Full);
        }
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Some(seq)
    }

    pub fn append(&mut self, event: Event) -> Option<u64> {
        self.file.as_ref()?;
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let (seq, start) = (self.next, self.buffer.len());
        serde_json::to_writer(&mut self.buffer, &Entry { seq, time, event })
            .expect("an entry is plain data");
        self.buffer.pop();
        self.chain = self.key.link(&self.chain, &self.buffer[start..]);
        for part in [CHAIN_OPENS, self.chain.as_bytes(), CHAIN_CLOSES] {
            self.buffer.extend_from_slice(part);
        }
        self.next += 1;
        Some(seq)
    }

    /// Hands the buffer to the kernel, where it survives the death of this process.
    pub fn flush(&mut self) -> Option<()> {
        let written = self.file.as_ref()?.write_all(&self.buffer);
        self.buffer.clear();
        self.check(written)
    }

    /// Flushes to the device, where it survives a crash of the host.
    pub fn sync(&mut self) -> Option<()> {
        self.flush()?;
        let synced = self.file.as_ref()?.sync_data();
        self.check(synced)
    }

    /// Lets go of the file and its lock.
    pub fn release(&mut self) {
        if let Some(file) = self.file.take() {
            // A child between fork and exec still shares the descriptor, and with it the lock.
            let _ = file.unlock();
        }
    }

    fn check(&mut self, result: io::Result<()>) -> Option<()> {
        if let Err(error) = result {
            self.failure = Some(error);
            self.release();
        }
        self.file.as_ref().map(|_| ())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.flush();
        self.release();
    }
}
