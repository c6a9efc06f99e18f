//! Holds the guest's bytes until the matcher lets them go.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use doberman_secrets::{Matcher, Refusal};

/// Smaller pieces are copied together: each would keep its whole read buffer alive.
const SMALL_PIECE_BYTES: usize = 4096;

pub struct ScanQueue {
    matcher: Matcher,
    queue: VecDeque<Bytes>,
    /// Small pieces that come after all of the queue.
    crumbs: BytesMut,
    released: usize,
}

impl ScanQueue {
    pub fn new(matcher: Matcher) -> Self {
        Self {
            matcher,
            queue: VecDeque::new(),
            crumbs: BytesMut::new(),
            released: 0,
        }
    }

    pub fn feed(&mut self, piece: Bytes) -> Result<(), Refusal> {
        self.released += self.matcher.feed(&piece)?;
        if piece.len() < SMALL_PIECE_BYTES {
            self.crumbs.extend_from_slice(&piece);
        } else {
            self.sweep();
            self.queue.push_back(piece);
        }
        Ok(())
    }

    /// The sender has paused, perhaps for an answer. An unfinished compressed block still waits.
    pub fn pause(&mut self) {
        self.released += self.matcher.flush();
    }

    pub fn finish(&mut self) -> Result<(), Refusal> {
        self.released += self.matcher.finish()?;
        Ok(())
    }

    /// The next bytes that may leave.
    pub fn take(&mut self) -> Option<Bytes> {
        if self.released == 0 {
            return None;
        }
        self.sweep();
        let front = self.queue.front_mut()?;
        let piece = front.split_to(front.len().min(self.released));
        if front.is_empty() {
            self.queue.pop_front();
        }
        self.released -= piece.len();
        Some(piece)
    }

    /// How many bytes are here, released or not.
    pub fn len(&self) -> usize {
        self.released + self.matcher.held()
    }

    fn sweep(&mut self) {
        if !self.crumbs.is_empty() {
            self.queue.push_back(self.crumbs.split().freeze());
        }
    }
}
