//! Tells how far slow work has come, for the command to show.

use std::cell::Cell;
use std::io::{self, Read};

use doberman_host::{Notice, Notices};

/// Work on a known number of bytes. Dropping this says that it is over.
pub(crate) struct Progress<'a> {
    notices: &'a Notices,
    label: &'static str,
    done_bytes: Cell<u64>,
    total_bytes: u64,
}

impl<'a> Progress<'a> {
    pub fn start(notices: &'a Notices, label: &'static str, total_bytes: u64) -> Self {
        let progress = Self {
            notices,
            label,
            done_bytes: Cell::new(0),
            total_bytes,
        };
        progress.advance(0);
        progress
    }

    pub fn advance(&self, bytes: u64) {
        let done_bytes = self.done_bytes.get().saturating_add(bytes);
        self.done_bytes.set(done_bytes);
        self.notices.send(Notice::Progress {
            label: self.label,
            done_bytes,
            total_bytes: self.total_bytes,
        });
    }

    /// Takes back what has to be done again.
    pub fn take_back(&self, bytes: u64) {
        self.done_bytes
            .set(self.done_bytes.get().saturating_sub(bytes));
    }

    /// A reader that advances this by what it reads from `source`.
    pub fn counting<R: Read>(self, source: R) -> Counting<'a, R> {
        Counting {
            progress: self,
            source,
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.notices.send(Notice::Finished);
    }
}

pub(crate) struct Counting<'a, R> {
    progress: Progress<'a>,
    source: R,
}

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.progress.advance(length as u64);
        Ok(length)
    }
}
