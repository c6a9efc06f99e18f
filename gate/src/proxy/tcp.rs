//! Plain TCP to a named host and port, scanned as a stream.

use std::io;
use std::time::Duration;

use doberman_log::Reason;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::connection::Connection;
use super::download::Limits;
use super::half_close::Watched;
use super::reply::Failure;
use super::scan_queue::ScanQueue;
use crate::judge::{Candidate, Flow, Permit};
use crate::memory::{Account, ReadBuffer};
use crate::payload::Cut;
use crate::policy::{Attributes, Denial};
use crate::socket::BoxedStream;

/// What the log and approvals have in place of an HTTP method.
pub const METHOD: &str = "TCP";
/// Protocols that switch to TLS do so in their opening.
const OPENING_BYTES: usize = 4096;
/// How a Postgres client asks whether it may encrypt, with TLS or with GSSAPI: a length and a code.
const POSTGRES_ENCRYPTION_REQUESTS: [[u8; 8]; 2] = [
    [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f],
    [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30],
];
/// The server's no, after which the client goes on in plain text unless it was told not to.
const POSTGRES_NO: &[u8] = b"N";
/// How long a host may stay silent once the guest has closed its side. Unlike a host that speaks
/// HTTP, it is told of that, so it may well be working on its answer.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_mins(10);

pub async fn relay(connection: &Connection, rule_index: usize, guest: BoxedStream) {
    let services = &connection.services;
    let rule = &services.rules[rule_index];
    let Ok(host) = connection.host.clone() else {
        return;
    };
    let candidate = Candidate {
        subject: connection.subject.clone(),
        attributes: Attributes::new(rule_index, rule, host, METHOD),
        rule: rule_index,
        flow: Flow::Open,
        redacted: None,
        removed: Vec::new(),
    };
    let waiting = services
        .judge
        .wait_for_answer(&candidate.subject, &candidate.attributes);
    if waiting.await.is_err() {
        return;
    }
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
    // Only this account is evicted, so that the stream ends by way of its permit, and with a reset.
    let account = Account::open(&services.budget);
    let _never_evicted = connection.account.work();
    let if_evicted = permit.clone();
    account.on_eviction(move || drop(if_evicted.refuse(Reason::LowMemory.into())));

    let guest = Watched::new(guest);
    let (from_host, to_host) = host.split();
    let tracker = services.clearances.tracker(rule_index);
    let matcher = tracker.within(account.for_scans()).stream();
    let queue = ScanQueue::new("stream", matcher, &account);
    let sending = send(guest.clone(), to_host, queue, &account, &permit);
    let receiving = receive(from_host, guest.clone(), limits, &account, &permit);
    let is_whole = tokio::select! {
        biased;
        _ = limits.ended(&permit) => false,
        relayed = async { tokio::try_join!(sending, receiving) } => relayed.is_ok(),
        () = guest.abandoned(HALF_CLOSED_TIMEOUT) => false,
    };
    if !is_whole {
        // A reset, so that the host does not take a cut stream for a whole one.
        let _ = host.set_zero_linger();
    }
}

/// Ends a stream that could not be read, with a verdict if the gate lacked the memory for it.
pub fn cut_by(error: &io::Error, permit: &Permit) -> Cut {
    if error.kind() == io::ErrorKind::OutOfMemory {
        permit.refuse(Reason::LowMemory.into());
    }
    Cut
}

async fn send(
    mut guest: impl AsyncRead + AsyncWrite + Unpin,
    mut host: impl AsyncWrite + Unpin,
    mut queue: ScanQueue,
    account: &Account,
    permit: &Permit,
) -> Result<(), Cut> {
    let mut buffer = ReadBuffer::new(account);
    let mut opening = Vec::new();
    loop {
        let read = if let Some(read) = buffer.fill(&mut guest).now_or_never() {
            read
        } else {
            // The guest may be waiting for an answer to what is still held back.
            queue.pause();
            pass_on(&mut queue, &mut host, permit).await?;
            buffer.fill(&mut guest).await
        };
        if read.map_err(|error| cut_by(&error, permit))? == 0 {
            break;
        }
        if opening.is_empty() && asks_postgres_to_encrypt(&buffer.bytes) {
            // The host never hears the question, so the stream stays one that can be scanned.
            buffer.bytes.clear();
            guest.write_all(POSTGRES_NO).await?;
            guest.flush().await?;
            continue;
        }
        opening.extend(buffer.bytes.iter().take(OPENING_BYTES - opening.len()));
        if is_encrypted(&opening) {
            let why = "the stream turns to TLS or SSH, which the gate cannot see into; switch that off in the client";
            return Err(permit.refuse(Denial::new(Reason::Unscannable, why)).into());
        }
        queue
            .feed(&buffer.bytes)
            .await
            .map_err(|denial| permit.refuse(denial))?;
        buffer.bytes.clear();
        pass_on(&mut queue, &mut host, permit).await?;
    }
    queue.finish().map_err(|denial| permit.refuse(denial))?;
    pass_on(&mut queue, &mut host, permit).await?;
    Ok(host.shutdown().await?)
}

async fn pass_on(
    queue: &mut ScanQueue,
    host: &mut (impl AsyncWrite + Unpin),
    permit: &Permit,
) -> Result<(), Cut> {
    permit.check()?;
    if let Some(piece) = queue.take() {
        host.write_all(&piece).await?;
    }
    Ok(())
}

async fn receive(
    mut host: impl AsyncRead + Unpin,
    mut guest: impl AsyncWrite + Unpin,
    mut limits: Limits,
    account: &Account,
    permit: &Permit,
) -> Result<(), Cut> {
    let mut buffer = ReadBuffer::new(account);
    while buffer
        .fill(&mut host)
        .await
        .map_err(|error| cut_by(&error, permit))?
        > 0
    {
        limits.spend(buffer.bytes.len(), permit)?;
        guest.write_all(&buffer.bytes).await?;
        guest.flush().await?;
        buffer.bytes.clear();
    }
    Ok(guest.shutdown().await?)
}

fn asks_postgres_to_encrypt(message: &[u8]) -> bool {
    let mut requests = POSTGRES_ENCRYPTION_REQUESTS.iter();
    requests.any(|request| request == message)
}

/// Whether a stream's opening holds an SSH banner or a TLS `ClientHello`.
fn is_encrypted(opening: &[u8]) -> bool {
    opening.starts_with(b"SSH-") || opening.array_windows().any(is_client_hello)
}

/// A handshake record and its length, a `ClientHello` and its length, and a version for each.
fn is_client_hello(bytes: &[u8; 11]) -> bool {
    const HANDSHAKE: u8 = 0x16;
    const CLIENT_HELLO: u8 = 1;
    const MAJOR: u8 = 3;
    matches!(
        bytes,
        [
            HANDSHAKE,
            MAJOR,
            0..=4,
            _,
            _,
            CLIENT_HELLO,
            0,
            _,
            _,
            MAJOR,
            1..=3
        ]
    )
}
