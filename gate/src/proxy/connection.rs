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
use futures_util::future::BoxFuture;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::{BoxedStream, FRAME_BYTES, MAX_CONNECTIONS, Services, exchange, tcp};
use crate::judge::Subject;
use crate::policy::{Denial, route};

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;
/// A client that waits for a greeting from a denied host waits no longer than this.
const DENIED_TIMEOUT: Duration = Duration::from_secs(10);
/// For a handshake, or the next request's head.
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
const READ_BYTES: usize = 32 << 10;
const MAX_HEAD_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 256;
/// A connection that opens while fewer than this many are open may buffer [`ROOMY_BYTES`] of each
/// request. Others get the least that holds a head, so that a crowd takes little memory.
const ROOMY_CONNECTIONS: usize = 64;
const ROOMY_BYTES: u32 = 256 << 10;

/// What the log shows in place of text that holds a secret.
pub const WITHHELD: &str = "[withheld]";

/// What all requests of a connection have in common.
pub struct Connection {
    pub services: Arc<Services>,
    /// The name asked for, or why no request to it can pass.
    pub host: Result<HostName, Denial>,
    pub port: u16,
    pub protocol: Protocol,
    /// The connection as the log shows it.
    pub subject: Subject,
    pub had_request: AtomicBool,
    /// What takes over the stream once HTTP is done with it.
    pub successor: Mutex<Option<BoxFuture<'static, ()>>>,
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
    let mut connection = Connection::new(Arc::clone(&services), name, port, process);
    let Ok(_slot) = services.budgets.connections.try_acquire() else {
        services
            .judge
            .refuse(&connection.subject, Reason::TooManyStreams.into());
        return;
    };
    let first_rule = connection
        .rules()
        .next()
        .map(|(place, rule)| (place, rule.protocol));
    if let Some((rule, Protocol::Tcp)) = first_rule {
        return tcp::relay(&connection, rule, stream).await;
    }
    let patience = if first_rule.is_some() {
        IDLE_TIMEOUT
    } else {
        DENIED_TIMEOUT
    };
    let accepted = timeout(patience, Box::pin(connection.accept(stream)))
        .await
        .unwrap_or(Ok(None));
    let connection = Arc::new(connection);
    let trouble = match accepted {
        Ok(Some(stream)) => speak_http(&connection, stream).await.err(),
        Ok(None) => None,
        Err(trouble) => Some(trouble),
    };
    connection.account_for(trouble);
    let successor = lock(&connection.successor).take();
    if let Some(successor) = successor {
        successor.await;
    }
}

impl Connection {
    fn new(services: Arc<Services>, name: &str, port: u16, process: Process) -> Self {
        let parsed = name
            .parse::<HostName>()
            .map_err(|_| Denial::new(Reason::NotInProfile, "it is not a host name"));
        // A value may be cut into labels, and spelled in either case.
        let found = [name, &name.replace('.', "")]
            .iter()
            .find_map(|name| services.tracker.check(name.as_bytes()).err());
        let (host, shown) = if let Some(refusal) = found {
            (
                Err(Denial::found_in("host name", refusal)),
                WITHHELD.to_owned(),
            )
        } else {
            let shown = services
                .log
                .scrubbed(parsed.as_ref().map_or(name, HostName::as_str));
            (parsed, shown)
        };
        let process = Process {
            program: process.program.map(|name| services.log.scrubbed(&name)),
            ..process
        };
        let subject = Subject {
            host: shown,
            port,
            method: tcp::METHOD.to_owned(),
            path: None,
            process,
        };
        let (had_request, successor) = Default::default();
        Self {
            services,
            host,
            port,
            protocol: Protocol::Http,
            subject,
            had_request,
            successor,
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = (usize, &Rule)> + Clone {
        self.host
            .iter()
            .flat_map(|host| route::rules_at(&self.services.rules, host, self.port))
    }

    /// The stream inside TLS, if there is TLS. None if the guest sent nothing.
    async fn accept(&mut self, stream: BoxedStream) -> Result<Option<BoxedStream>, &'static str> {
        const FAILED: &str =
            "the TLS handshake failed; the client may not trust the session's certificate";
        let mut stream = BufReader::with_capacity(READ_BYTES, stream);
        match stream.fill_buf().await.unwrap_or_default() {
            [] => return Ok(None),
            [TLS_HANDSHAKE, ..] => self.protocol = Protocol::Https,
            _ => return Ok(Some(Box::new(stream))),
        }
        // Clients drop connections that they turn out not to need; that is no attempt at anything.
        let broken = |error: io::Error| {
            if error.kind() == io::ErrorKind::InvalidData {
                Err(FAILED)
            } else {
                Ok(None)
            }
        };
        let hello = match LazyConfigAcceptor::new(Acceptor::default(), stream).await {
            Ok(hello) => hello,
            Err(error) => return broken(error),
        };
        let asked = self.host.as_ref().ok().map(HostName::to_string);
        let announced = hello
            .client_hello()
            .server_name()
            .map(|name| name.trim_end_matches('.').to_ascii_lowercase());
        if announced.is_some() && announced != asked && self.rules().next().is_some() {
            self.host = Err(Denial::new(
                Reason::HostMismatch,
                "the TLS server name is another",
            ));
        }
        let name = announced.or(asked).ok_or(FAILED)?;
        let server = self.services.authority.server(&name).map_err(|_| FAILED)?;
        hello
            .into_stream(server)
            .await
            .map_or_else(broken, |stream| Ok(Some(Box::new(stream) as BoxedStream)))
    }

    /// Logs an attempt that never became a request.
    fn account_for(&self, trouble: Option<&'static str>) {
        let silent = !self.had_request.load(Ordering::Relaxed);
        let denial = match (&self.host, self.rules().next(), trouble) {
            (Err(denial), ..) if silent => denial.clone(),
            (_, None, _) if silent => Reason::NotInProfile.into(),
            (_, _, Some(trouble)) => Denial::new(Reason::BadRequest, trouble),
            _ => return,
        };
        self.services.judge.refuse(&self.subject, denial);
    }
}

async fn speak_http(connection: &Arc<Connection>, stream: BoxedStream) -> Result<(), &'static str> {
    let service = service_fn(|request| {
        connection.had_request.store(true, Ordering::Relaxed);
        let connection = Arc::clone(connection);
        async move { Ok::<_, Infallible>(exchange::handle(&connection, request).await) }
    });
    let open = MAX_CONNECTIONS - connection.services.budgets.connections.available_permits();
    let (room, shared_room) = if open <= ROOMY_CONNECTIONS {
        (ROOMY_BYTES, 8 * ROOMY_BYTES)
    } else {
        (MAX_HEAD_BYTES, 2 * MAX_HEAD_BYTES)
    };
    let mut builder = auto::Builder::new(TokioExecutor::new());
    (builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT))
    .max_buf_size(room as usize)
    .half_close(true)
    .title_case_headers(true)
    .auto_date_header(false);
    (builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES))
    .initial_stream_window_size(room)
    .initial_connection_window_size(shared_room)
    .max_frame_size(FRAME_BYTES)
    .auto_date_header(false);
    match builder
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await
    {
        Err(error)
            if error
                .downcast_ref::<hyper::Error>()
                .is_some_and(hyper::Error::is_parse) =>
        {
            Err("it is not valid HTTP; a plain stream needs a rule with protocol = \"tcp\"")
        }
        _ => Ok(()),
    }
}
