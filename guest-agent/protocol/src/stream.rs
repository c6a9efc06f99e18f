//! One HTTP/2 stream as a two-way byte stream with half-close.
//!
//! Shutting it down is a clean end. Dropping it before that is a reset, which the peer reads as an
//! error, so a cut stream never looks complete.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

#[derive(Debug)]
pub struct Stream {
    sender: SendStream<Bytes>,
    receiver: Receiver,
    unread: Bytes,
    shut_down: bool,
    /// Whether dropping the stream would make `h2` discard what it has not yet sent.
    lingers: bool,
}

#[derive(Debug)]
enum Receiver {
    /// The opener may write before the peer has accepted, which saves a round trip.
    Awaited(ResponseFuture),
    Open(RecvStream),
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
        }
    }

    pub(crate) fn accepted(sender: SendStream<Bytes>, body: RecvStream) -> Self {
        Self {
            sender,
            receiver: Receiver::Open(body),
            unread: Bytes::new(),
            shut_down: false,
            lingers: false,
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
                Receiver::Dropped => return None::<()>,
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

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if data.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.sender.reserve_capacity(data.len());
        while self.sender.capacity() == 0 {
            ready!(self.sender.poll_capacity(context))
                .ok_or(io::ErrorKind::BrokenPipe)?
                .map_err(broken)?;
        }
        let (accepted, _) = data.split_at(self.sender.capacity().min(data.len()));
        self.sender
            .send_data(Bytes::copy_from_slice(accepted), false)
            .map_err(broken)?;
        Poll::Ready(Ok(accepted.len()))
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
