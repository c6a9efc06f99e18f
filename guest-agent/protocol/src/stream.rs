//! One HTTP/2 stream as a two-way byte stream with half-close.
//!
//! Shutting it down is a clean end. Dropping it before that is a reset, which the peer reads as an
//! error, so a cut stream never looks complete.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::PollSemaphore;

use crate::inbox::Inbox;

/// The most that one write takes.
const MAX_WRITE_BYTES: u32 = 64 << 10;
/// What a frame costs in `h2`'s queue, beside its bytes.
const FRAME_OVERHEAD_BYTES: u32 = 512;

#[derive(Debug)]
pub struct Stream {
    sender: SendStream<Bytes>,
    receiver: Receiver,
    unread: Bytes,
    shut_down: bool,
    /// Whether dropping the stream would make `h2` discard what it has not yet sent.
    lingers: bool,
    /// For an accepted stream: the room for what all streams have written and the transport has not taken.
    outbox: Option<PollSemaphore>,
    /// Lets the acceptor count its streams.
    _counted: Option<Arc<()>>,
}

#[derive(Debug)]
enum Receiver {
    /// The opener may write before the peer has accepted, which saves a round trip.
    Awaited(ResponseFuture),
    Open(RecvStream),
    /// The accepting side does not trust its peer with its memory.
    Accepted(Inbox),
    Dropped,
}

impl Stream {
    pub(crate) fn opened(sender: SendStream<Bytes>, response: ResponseFuture) -> Self {
        Self {
            sender,
            receiver: Receiver::Awaited(response),
            unread: Bytes::new(),
            shut_down: false,
            lingers: true,
            outbox: None,
            _counted: None,
        }
    }

    pub(crate) fn accepted(
        sender: SendStream<Bytes>,
        body: RecvStream,
        outbox: PollSemaphore,
        counted: Arc<()>,
    ) -> Self {
        Self {
            sender,
            receiver: Receiver::Accepted(Inbox::of(body)),
            unread: Bytes::new(),
            shut_down: false,
            lingers: false,
            outbox: Some(outbox),
            _counted: Some(counted),
        }
    }

    /// Ends the stream at once, both ways, even after a shutdown.
    pub fn reset(mut self) {
        self.sender.send_reset(Reason::CANCEL);
    }

    /// Resolves when the peer has dropped the stream.
    pub async fn abandoned(&mut self) {
        let _ = std::future::poll_fn(|context| self.sender.poll_reset(context)).await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !(self.lingers && self.shut_down) {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let receiver = std::mem::replace(&mut self.receiver, Receiver::Dropped);
        runtime.spawn(async move {
            let mut body = match receiver {
                Receiver::Awaited(response) => response.await.ok()?.into_body(),
                Receiver::Open(body) => body,
                Receiver::Accepted(_) | Receiver::Dropped => return None::<()>,
            };
            loop {
                let discarded = body.data().await?.ok()?;
                body.flow_control().release_capacity(discarded.len()).ok()?;
            }
        });
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let body = loop {
            match &mut this.receiver {
                Receiver::Open(body) => break body,
                Receiver::Accepted(inbox) => return inbox.poll_read(context, buffer),
                Receiver::Dropped => return Poll::Ready(Ok(())),
                Receiver::Awaited(response) => {
                    let response = ready!(Pin::new(response).poll(context)).map_err(broken)?;
                    this.receiver = Receiver::Open(response.into_body());
                }
            }
        };
        while this.unread.is_empty() {
            match ready!(body.poll_data(context)) {
                Some(Ok(data)) => this.unread = data,
                // A peer that has finished writing and wants no more says so with this reason.
                Some(Err(error)) if error.reason() != Some(Reason::NO_ERROR) => {
                    return Poll::Ready(Err(broken(error)));
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
        let data = this
            .unread
            .split_to(this.unread.len().min(buffer.remaining()));
        buffer.put_slice(&data);
        let _ = body.flow_control().release_capacity(data.len());
        Poll::Ready(Ok(()))
    }
}

/// A frame's bytes, which give their room in the outbox back when they have been sent.
struct Outgoing {
    bytes: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Stream {
    /// Waits until the peer's window has room for some of `wanted` bytes, and returns for how many.
    fn poll_window(&mut self, context: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        self.sender.reserve_capacity(wanted);
        while self.sender.capacity() == 0 {
            ready!(self.sender.poll_capacity(context))
                .ok_or(io::ErrorKind::BrokenPipe)?
                .map_err(broken)?;
        }
        Poll::Ready(Ok(self.sender.capacity().min(wanted)))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        if offered == 0 {
            return Poll::Ready(Ok(0));
        }
        let count = ready!(self.poll_window(context, offered.min(MAX_WRITE_BYTES as usize)))?;
        let cost = FRAME_OVERHEAD_BYTES + u32::try_from(count).unwrap_or(MAX_WRITE_BYTES);
        let room = match &mut self.outbox {
            Some(outbox) => ready!(outbox.poll_acquire_many(context, cost)),
            None => None,
        };
        let mut bytes = Vec::with_capacity(count);
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(count - bytes.len())]);
        }
        let frame = Bytes::from_owner(Outgoing { bytes, _room: room });
        self.sender.send_data(frame, false).map_err(broken)?;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.shut_down, true) {
            self.sender.send_data(Bytes::new(), true).map_err(broken)?;
        }
        Poll::Ready(Ok(()))
    }
}

pub(crate) fn broken(error: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, error)
}
