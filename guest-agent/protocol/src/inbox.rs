//! What an accepted stream has received and its reader has not yet taken.
//!
//! A frame in `h2`'s own queue keeps its whole read buffer alive, so a peer that sends small frames
//! could fill far more memory than its window. Here each frame is copied out as soon as it arrives.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use h2::{FlowControl, Reason, RecvStream};
use tokio::io::ReadBuf;
use tokio_util::task::AbortOnDropHandle;

/// Smaller frames share a block.
const LEAST_BLOCK_BYTES: usize = 1 << 10;

#[derive(Debug)]
pub(crate) struct Inbox {
    queue: Arc<Mutex<Queue>>,
    window: FlowControl,
    _receiving: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
struct Queue {
    blocks: VecDeque<Vec<u8>>,
    /// How much of the first block was taken.
    taken: usize,
    end: Option<End>,
    reader: Option<Waker>,
}

#[derive(Debug)]
enum End {
    Clean,
    Cut(String),
}

impl Inbox {
    pub(crate) fn of(mut body: RecvStream) -> Self {
        let queue = Arc::default();
        let window = body.flow_control().clone();
        let receiving = tokio::spawn(receive(body, Arc::clone(&queue)));
        Self {
            queue,
            window,
            _receiving: AbortOnDropHandle::new(receiving),
        }
    }

    pub(crate) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut queue = lock(&self.queue);
        if !queue.blocks.is_empty() {
            let freed = queue.take_into(buffer);
            drop(queue);
            // This fails only for a stream that has ended.
            let _ = self.window.release_capacity(freed);
            return Poll::Ready(Ok(()));
        }
        match &queue.end {
            Some(End::Clean) => Poll::Ready(Ok(())),
            Some(End::Cut(why)) => Poll::Ready(Err(io::Error::new(
                io::ErrorKind::ConnectionReset,
                why.clone(),
            ))),
            None => {
                queue.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Queue {
    fn append(&mut self, mut data: &[u8]) {
        if let Some(last) = self.blocks.back_mut() {
            let (fitting, rest) = data.split_at(data.len().min(last.capacity() - last.len()));
            last.extend_from_slice(fitting);
            data = rest;
        }
        if !data.is_empty() {
            let mut block = Vec::with_capacity(data.len().max(LEAST_BLOCK_BYTES));
            block.extend_from_slice(data);
            self.blocks.push_back(block);
        }
    }

    /// Returns the length of the blocks that it has used up.
    fn take_into(&mut self, buffer: &mut ReadBuf<'_>) -> usize {
        let mut freed = 0;
        while let Some(block) = self.blocks.front() {
            let unread = &block[self.taken..];
            let count = unread.len().min(buffer.remaining());
            buffer.put_slice(&unread[..count]);
            self.taken += count;
            if self.taken < block.len() {
                break;
            }
            freed += std::mem::take(&mut self.taken);
            self.blocks.pop_front();
        }
        freed
    }
}

async fn receive(mut body: RecvStream, queue: Arc<Mutex<Queue>>) {
    loop {
        let frame = poll_fn(|context| body.poll_data(context)).await;
        let mut queue = lock(&queue);
        match frame {
            Some(Ok(data)) => queue.append(&data),
            // A peer that has finished writing and wants no more says so with this reason.
            Some(Err(error)) if error.reason() != Some(Reason::NO_ERROR) => {
                queue.end = Some(End::Cut(error.to_string()));
            }
            Some(Err(_)) | None => queue.end = Some(End::Clean),
        }
        if let Some(reader) = queue.reader.take() {
            reader.wake();
        }
        if queue.end.is_some() {
            return;
        }
    }
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
