//! Published ports. Here the guest is the server, so it is its responses that are scanned, judged and logged.
//!
//! The client is a program of the host, most often a browser. It is not hostile, but any web page may be driving it.

mod browser;
mod exchange;

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use doberman_log::{Event, Process, lock};
use doberman_profiles::{HostName, HostPattern, Publication, Published, Rule, TimeLimit};
use doberman_secrets::{Secret, Tracker};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Services;
use super::connection::IDLE_TIMEOUT;
use super::reply::Failure;
use crate::judge::Subject;
use crate::memory::{Account, Need};
use crate::policy::{Attributes, Cover, Denial};
use crate::socket::{BoxedStream, BufferSizes, CONNECTION_BYTES, Metered};

/// What the log has as a published port's host.
const HOST: &str = "localhost";
/// A published port has no place among the gate's routes, so its permits can dial nothing.
const NO_ROUTE: usize = usize::MAX;
/// A web page can call without end, and must not fill the log.
const MAX_LOGGED_STRANGERS: usize = 20;

type Connect = dyn Fn() -> BoxFuture<'static, Option<BoxedStream>> + Send + Sync;

/// What a session's published ports have in common.
pub struct PublishedPorts {
    settings: Published,
    wait: Option<TimeLimit>,
    host_ports: Mutex<Vec<u16>>,
}

/// One published port. Clones share it.
#[derive(Clone)]
pub struct GuestPort(Arc<Port>);

struct Port {
    services: Arc<Services>,
    publication: Publication,
    connect: Box<Connect>,
    /// Matches every value and stand-in but those that the profile names.
    tracker: Tracker,
    /// How many requests were refused for where they came from.
    strangers: AtomicUsize,
}

impl PublishedPorts {
    pub fn new(settings: Published, wait: Option<TimeLimit>) -> Self {
        Self {
            settings,
            wait,
            host_ports: Mutex::default(),
        }
    }

    fn host_ports(&self) -> Vec<u16> {
        lock(&self.host_ports).clone()
    }
}

impl GuestPort {
    pub(crate) fn open<S, F>(
        services: Arc<Services>,
        publication: Publication,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let Publication { host_port, port } = publication;
        services.log.record(Event::Published { host_port, port });
        lock(&services.published.host_ports).push(host_port);
        let boxed = |stream: Option<S>| stream.map(|stream| Box::new(stream) as BoxedStream);
        let names = services.published.settings.secrets.clone();
        let is_unnamed = move |secret: &Secret| !names.iter().any(|name| secret.is_called(name));
        Self(Arc::new(Port {
            tracker: services.clearances.strictest().seeking(is_unnamed),
            services,
            publication,
            connect: Box::new(move || connect().map(boxed).boxed()),
            strangers: AtomicUsize::new(0),
        }))
    }

    /// Serves one connection of a client on the host, to its end or the gate's.
    pub async fn serve(self, client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let closing = self.0.services.closing.clone();
        let serving = self.0.speak_http(Box::new(client));
        closing.run_until_cancelled(Box::pin(serving)).await;
    }
}

impl Port {
    async fn speak_http(self: Arc<Self>, client: BoxedStream) {
        let services = &self.services;
        let Ok(_slot) = services.slots.connections.try_acquire() else {
            return;
        };
        let account = Account::open(&services.budget);
        let Ok(reservation) = account.reserve(Need::Connection, CONNECTION_BYTES).await else {
            return;
        };
        let sizes = BufferSizes::choose(&services.budget);
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(sizes.http)
            .title_case_headers(true)
            .auto_date_header(false);
        let client = TokioIo::new(Metered::new(client, reservation, sizes));
        let service = service_fn(|request| {
            exchange::handle(Arc::clone(&self), request).map(Ok::<_, Infallible>)
        });
        // A client that breaks off, or speaks no HTTP, has got nothing of the guest's.
        let _ = builder
            .serve_connection(client, service)
            .with_upgrades()
            .await;
    }

    fn subject(&self, method: &str, path: &str) -> Subject {
        let log = &self.services.log;
        Subject {
            host: HOST.to_owned(),
            port: self.publication.host_port,
            method: log.scrubbed(method),
            path: Some(log.scrubbed(path)),
            published: Some(self.publication.port),
            updates: Vec::new(),
            process: Process::default(),
        }
    }

    /// To the floor it is like a host with a plain rule. One answer covers a page with all that it loads.
    fn attributes(&self) -> Attributes {
        let ports = &self.services.published;
        let host: HostName = HOST.parse().expect("it is a host name");
        let rule = Rule {
            when_tainted: ports.settings.when_tainted,
            wait: ports.wait,
            ..Rule::new(HostPattern::Exact(host.clone()), self.publication.host_port)
        };
        let mut attributes = Attributes::new(NO_ROUTE, &rule, host, "");
        attributes.scope.cover = Cover::Responses;
        attributes
    }

    fn turn_away(&self, subject: &Subject, denial: Denial) -> Failure {
        if self.strangers.fetch_add(1, Ordering::Relaxed) < MAX_LOGGED_STRANGERS {
            self.services.judge.refuse(subject, denial.clone());
        }
        Failure::Stranger(denial)
    }
}
