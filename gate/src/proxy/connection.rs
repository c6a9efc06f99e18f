//! One connection from the guest: finds out what it speaks, and ends its TLS.
//!
//! A name that no rule allows is served like any other, so that its client gets a readable 403.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use doberman_log::{Process, Reason, lock};
use doberman_profiles::{HostName, Protocol, Rule};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::half_close::Watched;
use super::{Services, exchange, tcp};
use crate::judge::Subject;
use crate::memory::{Account, LowMemory, Need, Reservation};
use crate::policy::{Denial, route};
use crate::socket::{Backlog, BoxedStream, BufferSizes, CONNECTION_BYTES, MAX_STREAMS, Metered};

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;
/// What a plain server says to one.
const NO_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
/// Enough for most of a client's first message. Longer reads pass this buffer by.
const OPENING_BYTES: usize = 2 << 10;
/// A client that waits for a greeting from a denied host waits no longer than this.
const DENIED_TIMEOUT: Duration = Duration::from_secs(10);
/// For a handshake, or the next request's head.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a host may stay silent once the guest has closed its side of an HTTP connection.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: u32 = 64 << 10;
/// HTTP/2 flow control. Every stream can stall with a full window, and not hold up another.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// How much of each download HTTP/2 takes ahead of the guest.
const SEND_BUFFER_BYTES: usize = 128 << 10;

/// What the log shows in place of text that holds a secret.
pub const WITHHELD: &str = "[withheld]";

/// Why a connection carried no request.
#[derive(Clone, Copy)]
enum Error {
    Handshake,
    NotHttp,
    LowMemory,
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        let detail = match error {
            Error::Handshake => {
                "the TLS handshake failed; the client may not trust the session's certificate"
            }
            Error::NotHttp => {
                "it is not valid HTTP; a plain stream needs a rule with protocol = \"tcp\""
            }
            Error::LowMemory => return Reason::LowMemory.into(),
        };
        Self::new(Reason::BadRequest, detail)
    }
}

/// What all requests of a connection have in common.
pub struct Connection {
    pub services: Arc<Services>,
    /// The name asked for, or why no request to it can pass.
    pub host: Result<HostName, Denial>,
    pub port: u16,
    pub protocol: Protocol,
    /// The connection as the log shows it.
    pub subject: Subject,
    pub account: Account,
    pub backlog: Backlog,
    /// hyper keeps the buffer into which it has written the largest head.
    head_buffer: Mutex<Reservation>,
    had_request: AtomicBool,
    /// What takes over the stream once HTTP is done with it.
    pub upgraded: Mutex<Option<BoxFuture<'static, ()>>>,
}

pub async fn serve(
    services: Arc<Services>,
    name: &str,
    port: u16,
    process: Process,
    stream: BoxedStream,
) {
    if !services.log.takes_verdicts() {
        return;
    }
    let slot = services.slots.connections.try_acquire();
    let account = Account::open(&services.budget);
    let admitted = match slot {
        Ok(_) => account
            .reserve(Need::Connection, CONNECTION_BYTES)
            .await
            .map_err(|LowMemory| Reason::LowMemory),
        Err(_) => Err(Reason::TooManyStreams),
    };
    let connection = Connection::new(Arc::clone(&services), &account, name, port, process);
    let subject = connection.subject.clone();
    tracing::debug!(host = ?subject.host, port, "a connection of the guest");
    // Boxed, so that a connection that only waits is small.
    let serving = match admitted {
        Ok(reservation) => connection.serve(stream, reservation).boxed(),
        Err(reason) => connection.turn_away(stream, reason).boxed(),
    };
    tokio::select! {
        biased;
        () = account.evicted() => drop(services.judge.refuse(&subject, Reason::LowMemory.into())),
        () = serving => {}
    }
}

impl Connection {
    fn new(
        services: Arc<Services>,
        account: &Account,
        name: &str,
        port: u16,
        process: Process,
    ) -> Self {
        let mut host = name
            .parse::<HostName>()
            .map_err(|_| Denial::new(Reason::NotInProfile, "it is not a host name"));
        // A value may be cut into labels, and spelled in either case.
        let tracker = services.clearances.strictest().within(account.for_scans());
        let scanned = tracker
            .check(name.as_bytes())
            .and_then(|()| tracker.check(name.replace('.', "").as_bytes()));
        let shown = match scanned {
            Ok(()) => services
                .log
                .scrubbed(host.as_ref().map_or(name, HostName::as_str)),
            Err(refusal) => {
                host = Err(Denial::found_in("host name", refusal));
                WITHHELD.to_owned()
            }
        };
        let subject = Subject {
            host: shown,
            port,
            method: tcp::METHOD.to_owned(),
            path: None,
            published: None,
            updates: Vec::new(),
            process: Process {
                pid: process.pid,
                program: process.program.map(|name| services.log.scrubbed(&name)),
            },
        };
        Self {
            services,
            host,
            port,
            protocol: Protocol::Http,
            subject,
            account: account.clone(),
            backlog: Backlog::new(account),
            head_buffer: Mutex::new(account.empty_reservation()),
            had_request: AtomicBool::new(false),
            upgraded: Mutex::default(),
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = (usize, &Rule)> + Clone {
        self.host.iter().flat_map(|host| {
            let own = route::rules_at(&self.services.rules, host, self.port);
            own.chain(self.services.unknown_hosts.rule_for(host, self.port))
        })
    }

    /// The index of the rule that makes this plain TCP, if one does.
    fn tcp_rule(&self) -> Option<usize> {
        let (index, rule) = self.rules().next()?;
        (rule.protocol == Protocol::Tcp).then_some(index)
    }

    fn is_plain_http_on_loopback(&self) -> bool {
        let is_loopback = self.host.as_ref().is_ok_and(HostName::is_loopback);
        let is_plain = |(_, rule): (usize, &Rule)| rule.protocol == Protocol::Http;
        is_loopback && self.rules().next().is_some_and(is_plain)
    }

    /// Accounts for a response's head, which takes `bytes`.
    pub fn record_head(&self, bytes: usize) {
        let mut buffer = lock(&self.head_buffer);
        if bytes > buffer.bytes() {
            buffer.set(bytes);
        }
    }

    async fn serve(self, stream: BoxedStream, reservation: Reservation) {
        match self.tcp_rule() {
            Some(rule) => Box::pin(tcp::relay(&self, rule, stream)).await,
            None => self.serve_http(stream, reservation).await,
        }
    }

    /// Refuses a connection for which there is no room, with a readable answer if there is room for that.
    async fn turn_away(mut self, stream: BoxedStream, reason: Reason) {
        let is_tcp = self.tcp_rule().is_some();
        let denial = match &self.host {
            Err(denial) if denial.secret.is_some() => denial.clone(),
            _ => reason.into(),
        };
        let mut reservation = self.account.empty_reservation();
        if is_tcp
            || reservation
                .try_grow(Need::Buffer, CONNECTION_BYTES)
                .is_err()
        {
            self.services.judge.refuse(&self.subject, denial);
            return;
        }
        self.host = Err(denial);
        // Long enough to wait for a request and then to answer it.
        let _ = timeout(2 * DENIED_TIMEOUT, self.serve_http(stream, reservation)).await;
    }

    async fn serve_http(mut self, stream: BoxedStream, reservation: Reservation) {
        let sizes = BufferSizes::choose(&self.services.budget);
        let buffer_bytes = sizes.http;
        let is_allowed = self.rules().next().is_some();
        let limit = if is_allowed {
            IDLE_TIMEOUT
        } else {
            DENIED_TIMEOUT
        };
        let accepting = Box::pin(self.accept(stream, reservation, sizes));
        let stream = match timeout(limit, accepting).await {
            Ok(Ok(Some(stream))) => Watched::new(stream),
            Ok(Ok(None)) | Err(_) => return self.log_attempt(None),
            Ok(Err(error)) => return self.log_attempt(Some(error)),
        };
        let connection = Arc::new(self);
        let speaking = async {
            let spoken = speak_http(&connection, Box::new(stream.clone()), buffer_bytes).await;
            let upgraded = lock(&connection.upgraded).take();
            if let Some(upgraded) = upgraded {
                upgraded.await;
            }
            spoken.err()
        };
        let error = tokio::select! {
            biased;
            error = speaking => error,
            () = stream.abandoned(HALF_CLOSED_TIMEOUT) => None,
        };
        // It holds a permit and a connection to the host, and may not have run.
        lock(&connection.upgraded).take();
        connection.log_attempt(error);
    }

    /// The stream inside TLS, if there is TLS. None if the guest sent nothing.
    async fn accept(
        &mut self,
        stream: BoxedStream,
        reservation: Reservation,
        sizes: BufferSizes,
    ) -> Result<Option<BoxedStream>, Error> {
        let mut stream = BufReader::with_capacity(OPENING_BYTES, stream);
        let Some(&first_byte) = stream.fill_buf().await.unwrap_or_default().first() else {
            return Ok(None);
        };
        if first_byte == TLS_HANDSHAKE && self.is_plain_http_on_loopback() {
            // Clients such as Docker try TLS first there, and go on without it only if it fails.
            let _ = stream.write_all(NO_TLS).await;
            let _ = stream.shutdown().await;
            return Ok(None);
        }
        let stream = Metered::new(Box::new(stream), reservation, sizes);
        if first_byte != TLS_HANDSHAKE {
            return Ok(Some(Box::new(stream)));
        }
        self.protocol = Protocol::Https;
        let stream = stream
            .for_tls()
            .await
            .map_err(|LowMemory| Error::LowMemory)?;
        match self.accept_tls(stream).await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Error::Handshake),
            // Clients drop connections that they turn out not to need; that is no attempt at anything.
            Err(_) => Ok(None),
        }
    }

    async fn accept_tls(&mut self, stream: Metered) -> io::Result<BoxedStream> {
        let output_bytes = stream.sizes().tls_output;
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let looked_up = self.host.as_ref().ok().map(HostName::to_string);
        let normal = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
        let announced = handshake.client_hello().server_name().map(normal);
        let names_differ = announced.is_some() && announced != looked_up;
        if names_differ && self.rules().next().is_some() {
            self.host = Err(Denial::new(
                Reason::HostMismatch,
                "the TLS server name is another",
            ));
        }
        let name = announced.or(looked_up).ok_or(io::ErrorKind::InvalidData)?;
        let server = self
            .services
            .authority
            .server(&name)
            .map_err(|_| io::ErrorKind::InvalidData)?;
        let stream = handshake
            .into_stream_with(server, |tls| tls.set_buffer_limit(Some(output_bytes)))
            .await?;
        Ok(Box::new(stream))
    }

    /// Logs an attempt that never became a request.
    fn log_attempt(&self, error: Option<Error>) {
        let is_logged = self.had_request.load(Ordering::Relaxed);
        let denial = match (&self.host, self.rules().next(), error) {
            (Err(denial), ..) if !is_logged => denial.clone(),
            (_, None, _) if !is_logged => Reason::NotInProfile.into(),
            (_, _, Some(error)) => error.into(),
            _ => return,
        };
        self.services.judge.refuse(&self.subject, denial);
    }
}

async fn speak_http(
    connection: &Arc<Connection>,
    stream: BoxedStream,
    buffer_bytes: usize,
) -> Result<(), Error> {
    let service = service_fn(|request| {
        connection.had_request.store(true, Ordering::Relaxed);
        exchange::handle(Arc::clone(connection), request).map(Ok::<_, Infallible>)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(buffer_bytes)
        .keep_alive(connection.host.is_ok())
        .half_close(true)
        .title_case_headers(true)
        .auto_date_header(false);
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .auto_date_header(false);
    let stream = TokioIo::new(connection.backlog.watch_client(stream));
    let Err(error) = builder
        .serve_connection_with_upgrades(stream, service)
        .await
    else {
        return Ok(());
    };
    match error.downcast_ref::<hyper::Error>() {
        Some(error) if error.is_parse() => Err(Error::NotHttp),
        _ => Ok(()),
    }
}
