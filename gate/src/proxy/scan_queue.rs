//! Holds the guest's bytes until the matcher lets them go.

use bytes::Bytes;
use doberman_secrets::Matcher;

use crate::memory::{Account, Buffer};
use crate::policy::Denial;

pub struct ScanQueue {
    /// What is scanned, for a refusal to name: `body`, `stream` or `WebSocket`.
    part: &'static str,
    matcher: Matcher,
    queue: Buffer,
    /// How much of the queue's front may leave.
    released: usize,
}

impl ScanQueue {
    pub fn new(part: &'static str, matcher: Matcher, account: &Account) -> Self {
        Self {
            part,
            matcher,
            queue: Buffer::new(account),
            released: 0,
        }
    }

    /// Waits for memory, and scans `piece`. If the future is dropped, the queue must not be used again.
    pub async fn feed(&mut self, piece: &[u8]) -> Result<(), Denial> {
        self.queue.append(piece, usize::MAX).await?;
        let scanned = self.matcher.feed(piece);
        self.released += scanned.map_err(|refusal| Denial::found_in(self.part, refusal))?;
        Ok(())
    }

    /// The sender has paused, perhaps for an answer. An unfinished compressed block still waits.
    pub fn pause(&mut self) {
        self.released += self.matcher.flush();
    }

    pub fn finish(&mut self) -> Result<(), Denial> {
        let scanned = self.matcher.finish();
        self.released += scanned.map_err(|refusal| Denial::found_in(self.part, refusal))?;
        Ok(())
    }

    /// All the bytes that may leave, if there are any.
    pub fn take(&mut self) -> Option<Bytes> {
        let count = std::mem::take(&mut self.released);
        (count > 0).then(|| self.queue.take_front(count))
    }

    /// How many bytes are here, released or not.
    pub fn len(&self) -> usize {
        self.queue.len()
    }
}
