//! A request's body on its way through the scan.
//!
//! A body of ordinary size is gathered before its verdict, so a refused one is never even dialled
//! for. A longer or slower one goes on as a stream, which a match or a taint cuts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use doberman_secrets::{Matcher, Tracker};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::head;
use super::payload::{Cut, Next, Payload, Source};
use super::scan_queue::ScanQueue;
use crate::judge::Permit;
use crate::policy::Denial;

const GATHER_BYTES: u32 = 1 << 20;
/// What a body may gather when the session's budget for it is used up.
const LEAST_GATHER_BYTES: usize = 16 << 10;
/// After this much silence, the sender of a body of unknown length may be waiting for an answer.
const PAUSE: Duration = Duration::from_millis(100);
/// The longest silence inside a body whose sender has no reason to wait.
pub const STALL: Duration = Duration::from_mins(10);
/// How much of a refused body is searched for a graver reason, and how long it may fall silent.
const MAX_SEARCHED_BYTES: usize = 64 << 20;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the rest of a refused body is read, since many clients listen only after sending it.
const LINGER: Duration = Duration::from_secs(10);

/// Why a body went no further.
pub enum BodyError {
    Denial(Denial),
    /// The guest broke off.
    Gone,
}

impl<T: Into<Denial>> From<T> for BodyError {
    fn from(denial: T) -> Self {
        Self::Denial(denial.into())
    }
}

/// A body from the guest. Dropping it reads the rest, so that the guest gets to see its answer.
pub struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body).filter(|body| !body.is_end_stream()))
    }

    pub fn is_over(&self) -> bool {
        self.0.is_none()
    }

    /// The length that is still to come, if the guest declared it.
    pub fn remaining(&self) -> Option<u64> {
        self.0
            .as_ref()
            .map_or(Some(0), |body| body.size_hint().exact())
    }

    pub async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, BodyError> {
        let Some(body) = &mut self.0 else {
            return Ok(None);
        };
        let frame = body.frame().await;
        if !matches!(frame, Some(Ok(_))) || body.is_end_stream() {
            self.0 = None;
        }
        frame.transpose().map_err(|_| BodyError::Gone)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let (Some(mut body), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                timeout(LINGER, async {
                    while let Some(Ok(_)) = body.frame().await {}
                })
                .await
            });
        }
    }
}

pub struct Upload {
    sent: RequestBody,
    screen: ScanQueue,
    tracker: Tracker,
    trailers: Option<HeaderMap>,
    /// The silence that counts as a pause; none if the sender never waits for an answer.
    pause: Option<Duration>,
    reserved: Option<OwnedSemaphorePermit>,
}

impl Upload {
    pub fn new(sent: RequestBody, headers: &HeaderMap, tracker: &Tracker) -> Result<Self, Denial> {
        let screen = ScanQueue::new(matcher(headers, tracker)?);
        let pause = sent.remaining().is_none().then_some(if is_grpc(headers) {
            Duration::from_millis(1)
        } else {
            PAUSE
        });
        Ok(Self {
            sent,
            screen,
            tracker: tracker.clone(),
            trailers: None,
            pause,
            reserved: None,
        })
    }

    /// Reads and scans until the body ends, grows too long to hold, or pauses.
    pub async fn gather(&mut self, budget: &Arc<Semaphore>) -> Result<(), BodyError> {
        let declared = self
            .sent
            .remaining()
            .and_then(|length| u32::try_from(length).ok());
        let wanted = declared.unwrap_or(GATHER_BYTES).min(GATHER_BYTES);
        self.reserved = Arc::clone(budget).try_acquire_many_owned(wanted).ok();
        let limit = if self.reserved.is_some() {
            wanted as usize
        } else {
            LEAST_GATHER_BYTES
        };
        while !self.is_whole() && self.screen.len() <= limit {
            if !self.pull_unless_paused().await? {
                break;
            }
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.sent.is_over()
    }

    /// Looks for a secret in a body that will not be sent.
    pub async fn search(mut self) -> Option<Denial> {
        let mut searched = 0;
        while !self.is_whole() && searched < MAX_SEARCHED_BYTES {
            if let Err(fault) = timeout(self.pause.unwrap_or(SEARCH_TIMEOUT), self.pull())
                .await
                .ok()?
            {
                let BodyError::Denial(denial) = fault else {
                    return None;
                };
                return denial.secret.is_some().then_some(denial);
            }
            searched += std::iter::from_fn(|| self.screen.take())
                .map(|piece| piece.len())
                .sum::<usize>();
        }
        None
    }

    pub fn into_payload(mut self, permit: &Permit) -> Payload {
        if self.is_whole() {
            let mut pieces: VecDeque<_> = std::iter::from_fn(|| self.screen.take()).collect();
            if let (Some(last), Some(reserved)) = (pieces.back_mut(), self.reserved) {
                *last = charged(last.clone(), reserved);
            }
            return Payload::Whole {
                pieces,
                trailers: self.trailers,
            };
        }
        Payload::streamed(Streaming {
            upload: self,
            permit: permit.clone(),
        })
    }

    /// Scans one more frame. Nothing is lost if the future is dropped.
    async fn pull(&mut self) -> Result<(), BodyError> {
        let in_body = |refusal| Denial::found_in("body", refusal);
        match self.sent.frame().await?.map(Frame::into_data) {
            Some(Ok(piece)) => self.screen.feed(piece).map_err(in_body)?,
            Some(Err(frame)) => self.trailers = Some(scanned_trailers(frame, &self.tracker)?),
            None => {}
        }
        if self.is_whole() {
            self.screen.finish().map_err(in_body)?;
        }
        Ok(())
    }

    /// False if the sender paused, in which case all that was scanned is released.
    async fn pull_unless_paused(&mut self) -> Result<bool, BodyError> {
        match timeout(self.pause.unwrap_or(STALL), self.pull()).await {
            Ok(pulled) => pulled.map(|()| true),
            Err(_) if self.pause.is_none() => Err(BodyError::Gone),
            Err(_) => {
                self.screen.pause();
                Ok(false)
            }
        }
    }
}

struct Streaming {
    upload: Upload,
    permit: Permit,
}

impl Source for Streaming {
    async fn next(&mut self) -> Next {
        let Self { upload, permit } = self;
        let mut flowing = true;
        loop {
            if let Some(piece) = upload.screen.take() {
                return Ok(Some(Frame::data(piece)));
            }
            upload.reserved = None;
            if upload.is_whole() {
                return Ok(upload.trailers.take().map(Frame::trailers));
            }
            let pull = async {
                if flowing {
                    upload.pull_unless_paused().await
                } else {
                    upload.pull().await.map(|()| true)
                }
            };
            flowing = tokio::select! {
                biased;
                _ = permit.withdrawn() => return Err(Cut),
                pulled = pull => pulled.map_err(|fault| {
                    if let BodyError::Denial(denial) = fault {
                        permit.refuse(denial);
                    }
                    Cut
                })?,
            };
            permit.check().map_err(|_| Cut)?;
            if upload.is_whole() {
                permit.complete();
            }
        }
    }
}

pub fn matcher(headers: &HeaderMap, tracker: &Tracker) -> Result<Matcher, Denial> {
    Ok(tracker
        .stream()
        .with_encoding(&head::content_encoding(headers))?)
}

pub fn scanned_trailers(frame: Frame<Bytes>, tracker: &Tracker) -> Result<HeaderMap, Denial> {
    let trailers = frame.into_trailers().unwrap_or_default();
    head::scan_fields(tracker, &trailers)
        .map_err(|refusal| Denial::found_in("trailers", refusal))?;
    Ok(trailers)
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// The same bytes, which give their share of a budget back once they have been sent.
pub fn charged(bytes: Bytes, share: OwnedSemaphorePermit) -> Bytes {
    struct Charged {
        bytes: Bytes,
        _share: OwnedSemaphorePermit,
    }
    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Charged {
        bytes,
        _share: share,
    })
}
