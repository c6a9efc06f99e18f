//! The body of a message that the gate sends, in either direction.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use doberman_log::lock;
use futures_util::stream::{BoxStream, StreamExt, unfold};
use http::{HeaderMap, Request};
use hyper::body::{Body, Frame, SizeHint};

use crate::judge::Refused;
use crate::memory::Account;

/// Ends a body so that its reader can tell that it is not whole.
#[derive(Debug, thiserror::Error)]
#[error("the stream was cut")]
pub struct Cut;

/// A body's next frame, or none at its end.
pub type Next = Result<Option<Frame<Bytes>>, Cut>;

type Frames = BoxStream<'static, Result<Frame<Bytes>, Cut>>;

pub enum Payload {
    Whole {
        data: Bytes,
        trailers: Option<HeaderMap>,
    },
    /// None once its account was evicted.
    Streamed(Arc<Mutex<Option<Frames>>>),
}

/// Something that makes a body as it is read.
pub trait Source: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Next> + Send;
}

impl Payload {
    pub fn of(data: Bytes) -> Self {
        Self::Whole {
            data,
            trailers: None,
        }
    }

    pub fn empty() -> Self {
        Self::of(Bytes::new())
    }

    /// hyper does not poll a body whose reader has stalled, so an eviction of `account` drops
    /// the source from outside.
    pub fn streamed(source: impl Source, account: &Account) -> Self {
        let frames = unfold(Some(source), |source| async move {
            let mut source = source?;
            match source.next().await {
                Ok(frame) => Some((Ok(frame?), Some(source))),
                Err(cut) => {
                    // Lets the connection write out what came before.
                    tokio::task::yield_now().await;
                    Some((Err(cut), None))
                }
            }
        });
        let slot = Arc::new(Mutex::new(Some(frames.fuse().boxed())));
        let weak = Arc::downgrade(&slot);
        account.on_eviction(move || {
            if let Some(slot) = weak.upgrade() {
                lock(&slot).take();
            }
        });
        Self::Streamed(slot)
    }

    /// A copy of a request, if its body can be sent twice.
    pub fn repeat(request: &Request<Self>) -> Option<Request<Self>> {
        let Self::Whole { data, trailers } = request.body() else {
            return None;
        };
        let mut copy = Request::new(Self::Whole {
            data: data.clone(),
            trailers: trailers.clone(),
        });
        copy.method_mut().clone_from(request.method());
        copy.uri_mut().clone_from(request.uri());
        copy.headers_mut().clone_from(request.headers());
        Some(copy)
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match self.get_mut() {
            Self::Whole { data, .. } if !data.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(data)))))
            }
            Self::Whole { trailers, .. } => {
                Poll::Ready(trailers.take().map(Frame::trailers).map(Ok))
            }
            Self::Streamed(slot) => match &mut *lock(slot) {
                Some(frames) => frames.poll_next_unpin(context),
                None => Poll::Ready(Some(Err(Cut))),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole { data, trailers: None } if data.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole {
                data,
                trailers: None,
            } => SizeHint::with_exact(data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

impl From<std::io::Error> for Cut {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

impl From<Refused> for Cut {
    fn from(_: Refused) -> Self {
        Self
    }
}
