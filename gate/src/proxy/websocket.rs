//! WebSocket, frame by frame.
//!
//! The offer of extensions is dropped from the handshake, so a client that would have used
//! permessage-deflate sends plain frames, and a compressed one is refused as malformed.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use doberman_log::{Reason, lock, random};
use doberman_secrets::Tracker;
use http::header::{CONNECTION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::connection::Connection;
use super::download::Limits;
use super::frames::{CLOSE, Decoder, Frame};
use super::head;
use super::payload::{Cut, Payload};
use super::scan_queue::ScanQueue;
use super::tcp::READ_BYTES;
use crate::credentials::Echoes;
use crate::judge::Permit;
use crate::policy::Denial;

/// What the log and approvals have in place of `GET`.
pub const METHOD: &str = "WEBSOCKET";
const POLICY_VIOLATION: u16 = 1008;
/// For the guest to take the frame that says why its socket closes.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// The guest's end of the socket to be, if the request asks for one.
pub fn requested(head: &mut Parts) -> Option<OnUpgrade> {
    let asks = head::tokens(&head.headers, &UPGRADE)
        .any(|protocol| protocol.eq_ignore_ascii_case("websocket"));
    (asks && head.method == Method::GET && head.version == Version::HTTP_11)
        .then(|| head.extensions.remove())?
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
    mut response: Response<Incoming>,
    permit: Permit,
    limits: Limits,
    echoes: Option<Arc<Echoes>>,
) -> Response<Payload> {
    let (host, tracker) = (
        hyper::upgrade::on(&mut response),
        connection.services.tracker.clone(),
    );
    *lock(&connection.successor) = Some(Box::pin(async move {
        let Ok((guest, host)) = tokio::try_join!(guest, host) else {
            return;
        };
        let (mut from_guest, mut to_guest) = tokio::io::split(TokioIo::new(guest));
        let (from_host, to_host) = tokio::io::split(TokioIo::new(host));
        let mut between_frames = true;
        let receiving = receive(
            from_host,
            &mut to_guest,
            &mut between_frames,
            limits,
            echoes.as_deref(),
            &permit,
        );
        tokio::select! {
            biased;
            _ = limits.ended(&permit) => {}
            _ = async { tokio::try_join!(send(&mut from_guest, to_host, &tracker, &permit), receiving) } => {}
        }
        if let (Err(refused), true) = (permit.check(), between_frames) {
            let why = format!("doberman: {} {}", refused.verdict, refused.reason);
            let payload = [&POLICY_VIOLATION.to_be_bytes(), why.as_bytes()]
                .concat()
                .into();
            let farewell = Frame {
                opcode: CLOSE,
                last: true,
                payload,
            }
            .encode(None);
            let parting = async {
                write(&mut to_guest, &farewell).await?;
                to_guest.shutdown().await?;
                // A guest that is still sending would otherwise get a reset in place of the reason.
                tokio::io::copy(&mut from_guest, &mut tokio::io::sink()).await
            };
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, parting).await;
        }
    }));
    response.extensions_mut().clear();
    head::strip_hop(response.headers_mut());
    offer(response.headers_mut());
    response.map(|_| Payload::empty())
}

async fn send(
    guest: impl AsyncRead + Unpin,
    mut host: impl AsyncWrite + Unpin,
    tracker: &Tracker,
    permit: &Permit,
) -> Result<(), Cut> {
    let (mut frames, mut screen) = (Frames::new(guest), ScanQueue::new(tracker.stream()));
    while let Some(mut frame) = frames.next(permit).await? {
        let scanned = if frame.is_control() {
            tracker.check(&frame.payload)
        } else {
            screen.feed(frame.payload.clone())
        };
        scanned.map_err(|refusal| permit.refuse(Denial::found_in("WebSocket", refusal)))?;
        permit.check()?;
        if !frame.is_control() {
            if frame.last {
                screen.pause();
            }
            frame.payload = std::iter::from_fn(|| screen.take())
                .collect::<Vec<_>>()
                .concat()
                .into();
            if frame.last && screen.len() > 0 {
                let why = "a message ends inside a compressed block";
                return Err(permit.refuse(Denial::new(Reason::Unscannable, why)).into());
            }
        }
        // A mask of the guest's choosing would be four bytes that nothing scanned.
        let mut mask = [0; 4];
        random::fill(&mut mask);
        write(&mut host, &frame.encode(Some(mask))).await?;
    }
    Ok(host.shutdown().await?)
}

async fn receive(
    host: impl AsyncRead + Unpin,
    mut guest: impl AsyncWrite + Unpin,
    between_frames: &mut bool,
    mut limits: Limits,
    echoes: Option<&Echoes>,
    permit: &Permit,
) -> Result<(), Cut> {
    let (mut frames, mut held) = (Frames::new(host), Bytes::new());
    while let Some(mut frame) = frames.next(permit).await? {
        limits.spend(frame.payload.len(), permit)?;
        if let Some(echoes) = echoes {
            frame.payload = if frame.is_control() {
                echoes.scrub(frame.payload)
            } else if frame.last {
                echoes.scrub([std::mem::take(&mut held), frame.payload].concat().into())
            } else {
                echoes.scrub_piece(&mut held, frame.payload)
            };
        }
        *between_frames = false;
        write(&mut guest, &frame.encode(None)).await?;
        *between_frames = true;
    }
    Ok(guest.shutdown().await?)
}

async fn write(mut peer: impl AsyncWrite + Unpin, wire: &[u8]) -> std::io::Result<()> {
    peer.write_all(wire).await?;
    peer.flush().await
}

struct Frames<R> {
    peer: R,
    wire: BytesMut,
    decoder: Decoder,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    fn new(peer: R) -> Self {
        Self {
            peer,
            wire: BytesMut::new(),
            decoder: Decoder::default(),
        }
    }

    async fn next(&mut self, permit: &Permit) -> Result<Option<Frame>, Cut> {
        loop {
            let decoded = self.decoder.decode(&mut self.wire);
            if let Some(frame) = decoded
                .map_err(|why| permit.refuse(Denial::new(Reason::Unscannable, why.to_string())))?
            {
                return Ok(Some(frame));
            }
            self.wire.reserve(READ_BYTES);
            if self.peer.read_buf(&mut self.wire).await? == 0 {
                return Ok(None);
            }
        }
    }
}
