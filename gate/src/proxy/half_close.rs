//! Finds out when the guest has given up a connection.
//!
//! A client that has closed its socket looks like one that has only finished sending: both leave an
//! end of stream, and only a write tells them apart. So a connection counts as abandoned when the
//! guest's side has ended and there has been nothing to write for a while.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use doberman_log::lock;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::sleep;

use crate::socket::{BoxedStream, forward_writes};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A stream that can be watched while another owner uses it. Both must run in the same task.
#[derive(Clone)]
pub struct Watched(Arc<Mutex<State>>);

struct State {
    stream: BoxedStream,
    /// What the watcher has read, which the owner gets first.
    peeked: Option<io::Result<u8>>,
    wrote_since_check: bool,
    /// There is something to write, and the guest is slow to take it.
    is_write_blocked: bool,
}

impl Watched {
    pub fn new(stream: BoxedStream) -> Self {
        Self(Arc::new(Mutex::new(State {
            stream,
            peeked: None,
            wrote_since_check: false,
            is_write_blocked: false,
        })))
    }

    /// Waits until the guest's side has ended and nothing was written for `silence`.
    pub async fn abandoned(&self, silence: Duration) {
        let mut silent_for = Duration::ZERO;
        while silent_for < silence {
            sleep(CHECK_INTERVAL).await;
            let is_silent =
                poll_fn(|context| Poll::Ready(lock(&self.0).is_silent_after_end(context))).await;
            silent_for = if is_silent {
                silent_for + CHECK_INTERVAL
            } else {
                Duration::ZERO
            };
        }
        tracing::debug!("the guest has abandoned a connection");
    }

    fn write_with(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut BoxedStream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        let result = operation(Pin::new(&mut state.stream), context);
        state.is_write_blocked = result.is_pending();
        state.wrote_since_check |= matches!(result, Poll::Ready(Ok(1..)));
        result
    }
}

impl State {
    fn is_silent_after_end(&mut self, context: &mut Context<'_>) -> bool {
        let was_active = std::mem::take(&mut self.wrote_since_check) || self.is_write_blocked;
        !was_active && self.has_ended(context)
    }

    /// Reads one byte ahead to find out.
    fn has_ended(&mut self, context: &mut Context<'_>) -> bool {
        if let Some(peeked) = &self.peeked {
            return peeked.is_err();
        }
        let mut byte = [0];
        let mut buffer = ReadBuf::new(&mut byte);
        let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(context, &mut buffer) else {
            return false;
        };
        self.peeked = read.map(|()| buffer.filled().first().copied()).transpose();
        // The owner may be waiting for just this.
        context.waker().wake_by_ref();
        !matches!(self.peeked, Some(Ok(_)))
    }
}

forward_writes!(Watched);

impl AsyncRead for Watched {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = lock(&self.0);
        match state.peeked.take_if(|_| buffer.remaining() > 0) {
            Some(peeked) => Poll::Ready(peeked.map(|byte| buffer.put_slice(&[byte]))),
            None => Pin::new(&mut state.stream).poll_read(context, buffer),
        }
    }
}
