//! Plain TCP to a named host and port, scanned as a stream.

use bytes::BytesMut;
use doberman_log::Reason;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::BoxedStream;
use super::connection::Connection;
use super::download::Limits;
use super::payload::Cut;
use super::reply::Failure;
use super::scan_queue::ScanQueue;
use crate::judge::{Candidate, Flow, Permit};
use crate::policy::{Attributes, Denial, Scope};

/// What the log and approvals have in place of an HTTP method.
pub const METHOD: &str = "TCP";
pub const READ_BYTES: usize = 32 << 10;
/// Protocols that switch to TLS do so in their opening.
const OPENING_BYTES: usize = 4096;

pub async fn relay(connection: &Connection, place: usize, guest: BoxedStream) {
    let (services, Ok(host)) = (&connection.services, connection.host.clone()) else {
        return;
    };
    let rule = &services.rules[place];
    let scope = Scope {
        host,
        port: connection.port,
        method: METHOD.to_owned(),
    };
    let attributes = Attributes {
        scope,
        when_tainted: rule.when_tainted,
        excess: None,
    };
    let subject = connection.subject.clone();
    let candidate = Candidate {
        subject,
        attributes,
        rule: place,
        flow: Flow::Open,
        redacted: None,
    };
    let Ok(permit) = services.judge.admit(candidate) else {
        return;
    };
    let limits = Limits::of(rule);
    let mut host = match services.upstreams.connect(&permit).await {
        Ok(host) => host,
        Err(error) => return drop(Failure::upstream(&permit, &error)),
    };
    if rule.sensitive && permit.taint().is_err() {
        return;
    }
    let (from_guest, to_guest) = tokio::io::split(guest);
    let (from_host, to_host) = host.split();
    let screen = ScanQueue::new(services.tracker.stream());
    let both = async {
        tokio::try_join!(
            send(from_guest, to_host, screen, &permit),
            receive(from_host, to_guest, limits, &permit)
        )
    };
    let whole = tokio::select! {
        biased;
        _ = limits.ended(&permit) => false,
        relayed = both => relayed.is_ok(),
    };
    if !whole {
        // A reset, so that the host does not take a cut stream for a whole one.
        let _ = host.set_zero_linger();
    }
}

async fn send(
    mut guest: impl AsyncRead + Unpin,
    mut host: impl AsyncWrite + Unpin,
    mut screen: ScanQueue,
    permit: &Permit,
) -> Result<(), Cut> {
    let (mut buffer, mut opening) = (BytesMut::new(), Vec::new());
    let mut flowing = false;
    loop {
        buffer.reserve(READ_BYTES);
        let reading = guest.read_buf(&mut buffer);
        let read = if flowing {
            reading.now_or_never()
        } else {
            Some(reading.await)
        }
        .transpose()?;
        flowing = read.is_some();
        opening.extend(buffer.iter().take(OPENING_BYTES - opening.len()));
        let scanned = match read {
            Some(0) => screen.finish(),
            Some(_) if is_encrypted(&opening) => {
                let why = "the stream turns to TLS or SSH, which the gate cannot see into; switch that off in the client";
                return Err(permit.refuse(Denial::new(Reason::Unscannable, why)).into());
            }
            Some(_) => screen.feed(buffer.split().freeze()),
            None => {
                screen.pause();
                Ok(())
            }
        };
        scanned.map_err(|refusal| permit.refuse(Denial::found_in("stream", refusal)))?;
        permit.check()?;
        while let Some(piece) = screen.take() {
            host.write_all(&piece).await?;
        }
        if read == Some(0) {
            return Ok(host.shutdown().await?);
        }
    }
}

async fn receive(
    mut host: impl AsyncRead + Unpin,
    mut guest: impl AsyncWrite + Unpin,
    mut limits: Limits,
    permit: &Permit,
) -> Result<(), Cut> {
    let mut buffer = Vec::with_capacity(READ_BYTES);
    while host.read_buf(&mut buffer).await? > 0 {
        limits.spend(buffer.len(), permit)?;
        guest.write_all(&buffer).await?;
        guest.flush().await?;
        buffer.clear();
    }
    Ok(guest.shutdown().await?)
}

/// Whether a stream's opening holds an SSH banner or a TLS `ClientHello`.
fn is_encrypted(opening: &[u8]) -> bool {
    opening.starts_with(b"SSH-")
        || opening
            .windows(11)
            .any(|bytes| matches!(bytes, [0x16, 3, 0..=4, _, _, 1, 0, _, _, 3, 1..=3]))
}
