//! A response on its way to the guest: limited in size and time, and scrubbed of credentials.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use doberman_log::Reason;
use doberman_profiles::{Rule, Size};
use doberman_secrets::{ContentDecoder, Unscannable};
use http::header::{ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Response, Version};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use tokio::time::Instant;

use super::payload::{Cut, Next, Payload, Source};
use super::reply::Failure;
use super::{head, until};
use crate::credentials::Echoes;
use crate::judge::{Permit, Refused};
use crate::policy::Denial;

/// How much compressed input is decoded before the guest has to take the output.
const DECODING_STEP_BYTES: usize = 1024;

/// What is left of a rule's limits for one exchange.
#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Option<Instant>,
    bytes: u64,
}

impl Limits {
    pub fn of(rule: &Rule) -> Self {
        let deadline = rule
            .timeout
            .and_then(|limit| Instant::now().checked_add(limit.duration()));
        Self {
            deadline,
            bytes: rule.max_response.map_or(u64::MAX, Size::bytes),
        }
    }

    pub fn spend(&mut self, bytes: usize, permit: &Permit) -> Result<(), Refused> {
        let left = self.bytes.checked_sub(bytes as u64);
        self.bytes = left.ok_or_else(|| permit.refuse(Reason::ResponseTooLarge.into()))?;
        Ok(())
    }

    /// Waits until the permit is taken back, which at the deadline it is.
    pub async fn ended(self, permit: &Permit) -> Refused {
        tokio::select! {
            biased;
            refused = permit.withdrawn() => refused,
            () = until(self.deadline) => permit.refuse(Reason::TimeLimit.into()),
        }
    }
}

pub fn respond(
    response: Response<Incoming>,
    permit: Permit,
    limits: Limits,
    echoes: Option<Arc<Echoes>>,
) -> Result<Response<Payload>, Failure> {
    let (mut head, body) = response.into_parts();
    if head.status.is_informational() {
        return Err(permit
            .refuse(Denial::new(
                Reason::Unscannable,
                "the host switched protocols unasked",
            ))
            .into());
    }
    if body.size_hint().lower() > limits.bytes {
        return Err(permit.refuse(Reason::ResponseTooLarge.into()).into());
    }
    if head.headers.contains_key(TRANSFER_ENCODING) {
        head.headers.remove(CONTENT_LENGTH);
    }
    head::strip_hop(&mut head.headers);
    // The guest has no UDP, and no other port of this host.
    head.headers.remove(ALT_SVC);
    // Among them is the status line's own wording, which is not scrubbed.
    head.extensions.clear();
    head.version = Version::default();
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, Payload::empty()));
    }
    let download = Download {
        body,
        permit,
        limits,
    };
    let Some(echoes) = echoes else {
        return Ok(Response::from_parts(head, Payload::streamed(download)));
    };

    let encoding = head::content_encoding(&head.headers);
    let decoder = (!encoding.is_empty())
        .then(|| ContentDecoder::new(&encoding))
        .transpose();
    let decoder = decoder.map_err(|why| download.permit.refuse(why.into()))?;
    head.headers.remove(CONTENT_ENCODING);
    head.headers.remove(CONTENT_LENGTH);
    let (encoded, ready) = Default::default();
    let scrubbed = Scrubbed {
        download,
        echoes,
        decoder,
        encoded,
        held: Bytes::new(),
        ready,
        ended: false,
    };
    Ok(Response::from_parts(head, Payload::streamed(scrubbed)))
}

struct Download {
    body: Incoming,
    permit: Permit,
    limits: Limits,
}

impl Source for Download {
    async fn next(&mut self) -> Next {
        let frame = tokio::select! {
            biased;
            _ = self.limits.ended(&self.permit) => return Err(Cut),
            frame = self.body.frame() => frame.transpose().map_err(|_| Cut)?,
        };
        let bytes = frame
            .as_ref()
            .and_then(Frame::data_ref)
            .map_or(0, Bytes::len);
        self.limits.spend(bytes, &self.permit).map_err(|_| Cut)?;
        Ok(frame)
    }
}

/// A download from a host that knows a real credential.
struct Scrubbed {
    download: Download,
    echoes: Arc<Echoes>,
    decoder: Option<ContentDecoder>,
    encoded: Bytes,
    held: Bytes,
    ready: VecDeque<Frame<Bytes>>,
    ended: bool,
}

impl Scrubbed {
    fn decode_some(&mut self) -> Result<(), Unscannable> {
        let Self {
            echoes,
            decoder,
            encoded,
            held,
            ready,
            ..
        } = self;
        let mut pass = |piece| {
            let scrubbed = echoes.scrub_piece(held, piece);
            ready.extend((!scrubbed.is_empty()).then(|| Frame::data(scrubbed)));
            Ok(())
        };
        match decoder {
            None => pass(std::mem::take(encoded)),
            Some(decoder) => {
                let step = encoded.split_to(encoded.len().min(DECODING_STEP_BYTES));
                decoder.feed(&step, |piece| pass(Bytes::copy_from_slice(piece)))
            }
        }
    }

    fn end(&mut self, trailers: Option<http::HeaderMap>) -> Result<(), Unscannable> {
        self.ended = true;
        self.decoder
            .as_ref()
            .map_or(Ok(()), ContentDecoder::finish)?;
        if !self.held.is_empty() {
            self.ready.push_back(Frame::data(
                self.echoes.scrub(std::mem::take(&mut self.held)),
            ));
        }
        if let Some(mut trailers) = trailers {
            self.echoes.scrub_headers(&mut trailers);
            self.ready.push_back(Frame::trailers(trailers));
        }
        Ok(())
    }
}

impl Source for Scrubbed {
    async fn next(&mut self) -> Next {
        while self.ready.is_empty() && !self.ended {
            let stepped = if self.encoded.is_empty() {
                match self.download.next().await?.map(Frame::into_data) {
                    Some(Ok(piece)) => {
                        self.encoded = piece;
                        Ok(())
                    }
                    last => self.end(last.and_then(|last| last.err()?.into_trailers().ok())),
                }
            } else {
                self.decode_some()
            };
            if let Err(why) = stepped {
                self.download.permit.refuse(why.into());
                return Err(Cut);
            }
        }
        Ok(self.ready.pop_front())
    }
}
