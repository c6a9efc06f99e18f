//! WebSocket, frame by frame.
//!
//! The offer of extensions is dropped from the handshake, so a client that would have used
//! permessage-deflate sends plain frames, and a compressed one is refused as malformed.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use doberman_log::{Egress, Reason, lock, random};
use doberman_secrets::Tracker;
use http::header::{CONNECTION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::connection::Connection;
use super::download::Passed;
use super::frames::{CLOSE, Decoder, Frame, MASK_BYTES};
use super::scan_queue::ScanQueue;
use super::{head, tcp};
use crate::credentials::{Echoes, PlaceholderSearch};
use crate::memory::{Account, Buffer, Need, ReadBuffer};
use crate::payload::{Cut, Payload};
use crate::policy::Denial;
use crate::socket::IncomingBody;

/// What the log and approvals have in place of `GET`.
pub const METHOD: &str = "WEBSOCKET";
const POLICY_VIOLATION: u16 = 1008;
/// For the guest to take the frame that says why its socket closes.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// The client's end of the socket to be, if the request asks for one.
pub fn requested(head: &mut Parts) -> Option<OnUpgrade> {
    let asks = head::tokens(&head.headers, &UPGRADE)
        .any(|protocol| protocol.eq_ignore_ascii_case("websocket"));
    if !asks || head.method != Method::GET || head.version != Version::HTTP_11 {
        return None;
    }
    head.extensions.remove()
}

/// Puts the upgrade back into a head that was stripped for the next hop.
pub fn offer(headers: &mut HeaderMap) {
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Passes on the host's 101, and leaves the relay with the connection.
pub fn accept(
    connection: &Connection,
    guest: OnUpgrade,
    mut response: Response<IncomingBody>,
    passed: Passed,
) -> Response<Payload> {
    let services = &connection.services;
    let host = hyper::upgrade::on(&mut response);
    let credentials = services.credentials_for(passed.permit.host(), passed.permit.rule());
    let tracker = services.clearances.tracker(passed.permit.rule());
    let placeholders = credentials
        .map(|own| own.placeholder_search())
        .unwrap_or_default();
    let relay = Relay {
        tracker: tracker.within(passed.reservation.account().for_scans()),
        passed,
        guest: Role::Client,
    };
    let (head, body) = response.into_parts();
    *lock(&connection.upgraded) = Some(Box::pin(async move {
        // It ties this request to the connection to the host, should that be evicted.
        let _body = body;
        if let Ok((guest, host)) = tokio::try_join!(guest, host) {
            relay.run(guest, host, placeholders).await;
        }
    }));
    agreement(head.headers)
}

/// The 101 for a client, with the headers of the server's.
pub fn agreement(mut headers: HeaderMap) -> Response<Payload> {
    head::strip_hop(&mut headers);
    offer(&mut headers);
    let mut response = Response::new(Payload::empty());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = headers;
    response
}

/// Relays a socket on which the guest is the server.
pub async fn relay_from_server(
    guest: OnUpgrade,
    client: OnUpgrade,
    passed: Passed,
    tracker: Tracker,
) {
    let relay = Relay {
        passed,
        tracker,
        guest: Role::Server,
    };
    if let Ok((guest, client)) = tokio::try_join!(guest, client) {
        relay.run(guest, client, PlaceholderSearch::default()).await;
    }
}

/// Whichever role the guest has, its frames are those that are scanned. The other end is called the host.
struct Relay {
    passed: Passed,
    tracker: Tracker,
    guest: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Client,
    Server,
}

impl Role {
    fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }

    /// For a frame that goes to this end. A mask of the guest's choosing would be four bytes that nothing scanned.
    fn mask(self) -> Option<[u8; MASK_BYTES]> {
        (self == Self::Server).then(|| {
            let mut mask = [0; MASK_BYTES];
            random::fill(&mut mask);
            mask
        })
    }
}

impl Relay {
    fn account(&self) -> &Account {
        self.passed.reservation.account()
    }

    fn refuse(&self, denial: impl Into<Denial>) -> Cut {
        self.passed.permit.refuse(denial.into()).into()
    }

    async fn run(&self, guest: Upgraded, host: Upgraded, placeholders: PlaceholderSearch) {
        let Passed { permit, limits, .. } = &self.passed;
        let (mut from_guest, mut to_guest) = tokio::io::split(TokioIo::new(guest));
        let (from_host, to_host) = tokio::io::split(TokioIo::new(host));
        let mut is_between_frames = true;
        let sending = self.send(&mut from_guest, to_host, placeholders);
        let receiving = self.receive(from_host, &mut to_guest, &mut is_between_frames);
        tokio::select! {
            biased;
            _ = limits.ended(permit) => {}
            _ = async move { tokio::try_join!(sending, receiving) } => {}
        }
        if is_between_frames && let Err(refused) = permit.check() {
            let closing = close_with_reason(from_guest, to_guest, self.guest, &refused);
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, closing).await;
        }
    }

    /// Relays the guest's frames.
    async fn send(
        &self,
        guest: impl AsyncRead + Unpin,
        mut host: impl AsyncWrite + Unpin,
        mut placeholders: PlaceholderSearch,
    ) -> Result<(), Cut> {
        let mut frames = Frames::new(guest, self.account());
        let mut queue = ScanQueue::new("WebSocket", self.tracker.stream(), self.account());
        while let Some(mut frame) = frames.next(self).await? {
            if frame.is_control() {
                let scanned = self.tracker.check(&frame.payload);
                scanned.map_err(|refusal| self.refuse(Denial::found_in("WebSocket", refusal)))?;
            } else {
                let released = scan_data(&frame, &mut queue, &mut placeholders).await;
                frame.payload = released.map_err(|denial| self.refuse(denial))?;
            }
            let wire = self.encode(frame, self.guest.other()).await?;
            self.passed.permit.check()?;
            write(&mut host, &wire).await?;
        }
        Ok(host.shutdown().await?)
    }

    /// Relays the host's frames.
    async fn receive(
        &self,
        host: impl AsyncRead + Unpin,
        mut guest: impl AsyncWrite + Unpin,
        is_between_frames: &mut bool,
    ) -> Result<(), Cut> {
        let mut frames = Frames::new(host, self.account());
        let mut limits = self.passed.limits;
        let mut held = Bytes::new();
        while let Some(mut frame) = frames.next(self).await? {
            limits.spend(frame.payload.len(), &self.passed.permit)?;
            if let Some(echoes) = &self.passed.echoes {
                frame.payload = scrubbed(&frame, echoes, &mut held);
            }
            let wire = self.encode(frame, self.guest).await?;
            *is_between_frames = false;
            write(&mut guest, &wire).await?;
            *is_between_frames = true;
        }
        Ok(guest.shutdown().await?)
    }

    /// Waits for the memory to write a frame anew.
    async fn encode(&self, frame: Frame, to: Role) -> Result<Bytes, Cut> {
        let reserved = self
            .account()
            .reserve(Need::Transit, frame.payload.len())
            .await;
        let _room = reserved.map_err(|error| self.refuse(error))?;
        Ok(Buffer::recorded(self.account(), frame.encode(to.mask())).freeze())
    }
}

async fn write(peer: &mut (impl AsyncWrite + Unpin), wire: &[u8]) -> io::Result<()> {
    peer.write_all(wire).await?;
    peer.flush().await
}

/// Scans a data frame. Returns what may leave in its place: all of a message by its last frame.
async fn scan_data(
    frame: &Frame,
    queue: &mut ScanQueue,
    placeholders: &mut PlaceholderSearch,
) -> Result<Bytes, Denial> {
    queue.feed(&frame.payload).await?;
    placeholders.feed(&frame.payload)?;
    if frame.last {
        queue.pause();
    }
    let released = queue.take().unwrap_or_default();
    if frame.last && queue.len() > 0 {
        return Err(Denial::new(
            Reason::Unscannable,
            "a message ends inside a compressed block",
        ));
    }
    Ok(released)
}

/// A frame's payload without real values. An end that may begin one waits in `held`.
fn scrubbed(frame: &Frame, echoes: &Echoes, held: &mut Bytes) -> Bytes {
    let payload = frame.payload.clone();
    if frame.is_control() {
        echoes.scrub(payload)
    } else if frame.last {
        echoes.scrub([std::mem::take(held), payload].concat().into())
    } else {
        echoes.scrub_piece(held, payload)
    }
}

async fn close_with_reason(
    mut from_guest: impl AsyncRead + Unpin,
    mut to_guest: impl AsyncWrite + Unpin,
    guest: Role,
    refused: &Egress,
) -> io::Result<()> {
    let why = format!("doberman: {} {}", refused.verdict, refused.reason);
    let close = Frame {
        opcode: CLOSE,
        last: true,
        payload: [&POLICY_VIOLATION.to_be_bytes(), why.as_bytes()]
            .concat()
            .into(),
    };
    to_guest.write_all(&close.encode(guest.mask())).await?;
    to_guest.shutdown().await?;
    // A guest that is still sending would otherwise get a reset in place of the reason.
    tokio::io::copy(&mut from_guest, &mut tokio::io::sink()).await?;
    Ok(())
}

struct Frames<R> {
    peer: R,
    wire: ReadBuffer,
    decoder: Decoder,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    fn new(peer: R, account: &Account) -> Self {
        Self {
            peer,
            wire: ReadBuffer::new(account),
            decoder: Decoder::default(),
        }
    }

    async fn next(&mut self, relay: &Relay) -> Result<Option<Frame>, Cut> {
        loop {
            match self.decoder.decode(&mut self.wire.bytes) {
                Ok(Some(frame)) => return Ok(Some(frame)),
                Ok(None) => {}
                Err(why) => {
                    return Err(relay.refuse(Denial::new(Reason::Unscannable, why.to_string())));
                }
            }
            match self.wire.fill(&mut self.peer).await {
                Ok(0) => return Ok(None),
                Ok(_) => {}
                Err(error) => return Err(tcp::cut_by(&error, &relay.passed.permit)),
            }
        }
    }
}
