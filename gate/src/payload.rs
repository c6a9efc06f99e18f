//! The body of a message that the gate sends, in either direction.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, unfold};
use http::{HeaderMap, Request};
use hyper::body::{Body, Frame, SizeHint};

/// Ends a body so that its reader can tell that it is not whole.
#[derive(Debug, thiserror::Error)]
#[error("the stream was cut")]
pub struct Cut;

/// A body's next frame, or none at its end.
pub type Next = Result<Option<Frame<Bytes>>, Cut>;

pub enum Payload {
    Whole {
        pieces: VecDeque<Bytes>,
        trailers: Option<HeaderMap>,
    },
    Streamed(BoxStream<'static, Result<Frame<Bytes>, Cut>>),
}

/// Something that makes a body as it is read.
pub trait Source: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Next> + Send;
}

impl Payload {
    pub fn of(bytes: impl Into<Bytes>) -> Self {
        Self::Whole {
            pieces: Some(bytes.into())
                .into_iter()
                .filter(|bytes| !bytes.is_empty())
                .collect(),
            trailers: None,
        }
    }

    pub fn empty() -> Self {
        Self::of(Bytes::new())
    }

    pub fn streamed(source: impl Source) -> Self {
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
        Self::Streamed(frames.fuse().boxed())
    }

    /// A copy of a request, if its body can be sent twice.
    pub fn repeat(request: &Request<Self>) -> Option<Request<Self>> {
        let Self::Whole { pieces, trailers } = request.body() else {
            return None;
        };
        let mut copy = Request::new(Self::Whole {
            pieces: pieces.clone(),
            trailers: trailers.clone(),
        });
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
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
            Self::Whole { pieces, trailers } => Poll::Ready(
                pieces
                    .pop_front()
                    .map(Frame::data)
                    .or_else(|| trailers.take().map(Frame::trailers))
                    .map(Ok),
            ),
            Self::Streamed(frames) => frames.poll_next_unpin(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole { pieces, trailers: None } if pieces.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole {
                pieces,
                trailers: None,
            } => SizeHint::with_exact(pieces.iter().map(|piece| piece.len() as u64).sum()),
            _ => SizeHint::default(),
        }
    }
}

impl From<std::io::Error> for Cut {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

impl From<crate::judge::Refused> for Cut {
    fn from(_: crate::judge::Refused) -> Self {
        Self
    }
}
