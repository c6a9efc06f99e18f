//! A response on its way to the guest: limited in size and time, and scrubbed of credentials.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use doberman_log::Reason;
use doberman_profiles::{Rule, Size};
use doberman_secrets::{ContentDecoder, Unscannable};
use http::header::{ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Response, Version};
use hyper::body::Frame;
use tokio::time::Instant;

use super::reply::Failure;
use super::{head, until};
use crate::credentials::Echoes;
use crate::judge::{Permit, Refused};
use crate::memory::{Account, Buffer, Need, Reservation};
use crate::payload::{Cut, Next, Payload, Source};
use crate::policy::Denial;
use crate::socket::IncomingBody;

/// How much compressed input is decoded before the guest has to take the output.
const DECODING_STEP_BYTES: usize = 1024;

/// What is left of a rule's limits for one exchange.
#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Option<Instant>,
    bytes: u64,
}

impl Limits {
    pub const NONE: Self = Self {
        deadline: None,
        bytes: u64::MAX,
    };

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

/// What a request that has passed hands on to its response.
pub struct Passed {
    pub permit: Permit,
    pub limits: Limits,
    /// Present if the host knows a real credential.
    pub echoes: Option<Arc<Echoes>>,
    /// The request's own cost, on its account.
    pub reservation: Reservation,
}

/// What waits for the guest to take it is charged to `guest`, the account of its connection.
pub fn respond(
    response: Response<IncomingBody>,
    passed: Passed,
    guest: &Account,
) -> Result<Response<Payload>, Failure> {
    let (mut head, body) = response.into_parts();
    let refuse = |denial: Denial| Failure::from(passed.permit.refuse(denial));
    if head.status.is_informational() {
        return Err(refuse(Denial::new(
            Reason::Unscannable,
            "the host switched protocols unasked",
        )));
    }
    if body.size_hint().lower() > passed.limits.bytes {
        return Err(refuse(Reason::ResponseTooLarge.into()));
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
    let account = passed.reservation.account().clone();
    let mut scrubber = None;
    if let Some(echoes) = &passed.echoes {
        let made = Scrubber::new(echoes, &head::content_encoding(&head.headers), &account);
        scrubber = Some(Box::new(made.map_err(|why| refuse(why.into()))?));
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    let download = Download {
        host: HostBody { body, passed },
        scrubber,
        guest: guest.clone(),
    };
    Ok(Response::from_parts(
        head,
        Payload::streamed(download, &account),
    ))
}

struct Download {
    host: HostBody,
    scrubber: Option<Box<Scrubber>>,
    guest: Account,
}

impl Source for Download {
    async fn next(&mut self) -> Next {
        let frame = match &mut self.scrubber {
            Some(scrubber) => scrubber.next(&mut self.host).await?,
            None => self.host.next().await?,
        };
        let Some(piece) = frame.as_ref().and_then(Frame::data_ref) else {
            return Ok(frame);
        };
        let passed = &self.host.passed;
        tokio::select! {
            biased;
            copied = Buffer::copy(&self.guest, piece) => match copied {
                Ok(copy) => Ok(Some(Frame::data(copy))),
                Err(error) => Err(passed.permit.refuse(error.into()).into()),
            },
            _ = passed.limits.ended(&passed.permit) => Err(Cut),
        }
    }
}

/// The body as the host sends it, within the rule's limits.
struct HostBody {
    body: IncomingBody,
    passed: Passed,
}

impl HostBody {
    async fn next(&mut self) -> Next {
        let Passed { permit, limits, .. } = &mut self.passed;
        let frame = tokio::select! {
            biased;
            _ = limits.ended(permit) => return Err(Cut),
            frame = self.body.frame() => frame.map_err(|_| Cut)?,
        };
        let bytes = frame
            .as_ref()
            .and_then(Frame::data_ref)
            .map_or(0, Bytes::len);
        limits.spend(bytes, permit)?;
        Ok(frame)
    }
}

/// Decodes a body, and takes the real credentials out of it.
struct Scrubber {
    echoes: Arc<Echoes>,
    decoder: Option<ContentDecoder>,
    /// What has come from the host and was not yet looked at.
    input: Bytes,
    /// An end that may begin a real value.
    held: Bytes,
    output: VecDeque<Frame<Bytes>>,
    /// For `output`. A few bytes of input can decode to megabytes.
    reservation: Reservation,
    has_ended: bool,
}

impl Scrubber {
    fn new(echoes: &Arc<Echoes>, encoding: &str, account: &Account) -> Result<Self, Unscannable> {
        let decoder = match encoding {
            "" => None,
            _ => Some(ContentDecoder::within(encoding, &account.for_scans())?),
        };
        Ok(Self {
            echoes: Arc::clone(echoes),
            decoder,
            input: Bytes::new(),
            held: Bytes::new(),
            output: VecDeque::new(),
            reservation: account.empty_reservation(),
            has_ended: false,
        })
    }

    async fn next(&mut self, host: &mut HostBody) -> Next {
        while self.output.is_empty() && !self.has_ended {
            self.reservation.set(0);
            let stepped = if self.input.is_empty() {
                self.receive(host.next().await?)
            } else {
                self.scrub_some()
            };
            stepped.map_err(|why| host.passed.permit.refuse(why.into()))?;
        }
        Ok(self.output.pop_front())
    }

    fn receive(&mut self, frame: Option<Frame<Bytes>>) -> Result<(), Unscannable> {
        match frame.map(Frame::into_data) {
            Some(Ok(piece)) => {
                self.input = piece;
                Ok(())
            }
            Some(Err(frame)) => self.end(frame.into_trailers().ok()),
            None => self.end(None),
        }
    }

    fn scrub_some(&mut self) -> Result<(), Unscannable> {
        let Some(decoder) = &mut self.decoder else {
            let scrubbed = self
                .echoes
                .scrub_piece(&mut self.held, std::mem::take(&mut self.input));
            self.reservation.set(scrubbed.len());
            if !scrubbed.is_empty() {
                self.output.push_back(Frame::data(scrubbed));
            }
            return Ok(());
        };
        let step = self
            .input
            .split_to(self.input.len().min(DECODING_STEP_BYTES));
        decoder.feed(&step, |piece| {
            let scrubbed = self
                .echoes
                .scrub_piece(&mut self.held, Bytes::copy_from_slice(piece));
            let need = Need::to_hold(self.reservation.bytes() + scrubbed.len());
            self.reservation
                .try_grow(need, scrubbed.len())
                .map_err(|_| Unscannable::LowMemory)?;
            if !scrubbed.is_empty() {
                self.output.push_back(Frame::data(scrubbed));
            }
            Ok(())
        })
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Unscannable> {
        self.has_ended = true;
        if let Some(decoder) = &self.decoder {
            decoder.finish()?;
        }
        if !self.held.is_empty() {
            let rest = self.echoes.scrub(std::mem::take(&mut self.held));
            self.output.push_back(Frame::data(rest));
        }
        if let Some(mut trailers) = trailers {
            self.echoes.scrub_headers(&mut trailers);
            self.output.push_back(Frame::trailers(trailers));
        }
        Ok(())
    }
}
