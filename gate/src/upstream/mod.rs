//! Reaches allowed hosts. Every way in takes a [`Permit`].

mod dial;
mod link;
mod pool;
mod trust;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doberman_profiles::{HostName, Protocol, Rule};
use http::header::{COOKIE, HOST, PROXY_AUTHORIZATION};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Request, Response, Uri, Version};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use self::dial::Dialler;
pub use self::link::Link;
use self::link::SendError;
use self::pool::{Pool, PoolKey};
use self::trust::Trust;
use crate::judge::Permit;
use crate::memory::{Account, Budget, LowMemory, Need};
use crate::payload::Payload;
use crate::socket::{BufferSizes, CONNECTION_BYTES, IncomingBody, Metered};

/// For the name, the connection and the handshakes together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the name leads to an address that is not public")]
    Private,
    #[error(transparent)]
    LowMemory(#[from] LowMemory),
    #[error("cannot resolve the name")]
    Resolve(#[source] io::Error),
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error("cannot connect within {CONNECT_TIMEOUT:?}")]
    Slow,
    #[error("cannot get through the host's proxy")]
    Proxy(#[source] io::Error),
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("the exchange failed")]
    Http(#[from] hyper::Error),
    #[error("the request cannot be addressed")]
    Address(#[from] http::Error),
}

/// A rule's `ca_file` cannot be used.
pub struct CaFileError {
    pub path: PathBuf,
    pub source: io::Error,
}

/// A rule of the profile, with the certificates that it trusts.
struct Route {
    rule: Rule,
    trust: Arc<Trust>,
}

pub struct Upstreams {
    routes: Vec<Route>,
    proxies: Matcher,
    dialler: Dialler,
    pool: Pool,
    budget: Arc<Budget>,
    closing: CancellationToken,
}

impl Upstreams {
    pub fn new(
        rules: &[Rule],
        budget: Arc<Budget>,
        closing: CancellationToken,
    ) -> Result<Self, CaFileError> {
        let system = Arc::new(Trust::default());
        let mut routes = Vec::new();
        for rule in rules {
            let trust = match rule.ca_file.clone() {
                None => Arc::clone(&system),
                Some(path) => Arc::new(
                    Trust::with_file(&path).map_err(|source| CaFileError { path, source })?,
                ),
            };
            let rule = rule.clone();
            routes.push(Route { rule, trust });
        }
        Ok(Self {
            routes,
            proxies: Matcher::from_env(),
            dialler: Dialler::default(),
            pool: Pool::default(),
            budget,
            closing,
        })
    }

    /// A plain TCP connection.
    pub async fn connect(&self, permit: &Permit) -> Result<TcpStream, Error> {
        let dialling = self
            .dialler
            .dial(permit, &self.routes[permit.rule()].rule, None);
        timeout(CONNECT_TIMEOUT, Box::pin(dialling))
            .await
            .map_err(|_| Error::Slow)?
    }

    /// Sends a request to the permit's host, whatever host the request names. HTTP/2 is offered
    /// only if the guest spoke it. `account` is the request's.
    pub async fn send(
        &self,
        permit: &Permit,
        mut request: Request<Payload>,
        account: &Account,
    ) -> Result<Response<IncomingBody>, Error> {
        let key = PoolKey {
            rule: permit.rule(),
            host: permit.host().clone(),
            offers_http2: request.version() == Version::HTTP_2,
        };
        if let Some(link) = self.pool.take(&key, Instant::now()) {
            // The host may have closed an idle connection just as the request set out.
            let may_repeat = request.method().is_idempotent();
            let spare = if may_repeat {
                Payload::repeat(&request)
            } else {
                None
            };
            match self.send_on(link, &key, request, account).await {
                Ok(response) => return Ok(response),
                Err(SendError { error, unsent }) => request = unsent.or(spare).ok_or(error)?,
            }
        }
        let link = Box::pin(self.open(permit, &key)).await?;
        let sent = self.send_on(link, &key, request, account).await;
        sent.map_err(|failed| failed.error)
    }

    async fn send_on(
        &self,
        mut link: Link,
        key: &PoolKey,
        mut request: Request<Payload>,
        account: &Account,
    ) -> Result<Response<IncomingBody>, SendError> {
        if let Err(error) = self.address(&mut request, key, &link) {
            return Err(SendError {
                error: error.into(),
                unsent: None,
            });
        }
        tracing::debug!(host = %key.host, "waiting for the response");
        let sent = link.send(request, account).await;
        if !link.is_shared() {
            self.pool.keep(key, link, Instant::now());
        } else if sent.is_err() {
            self.pool.forget_shared(key);
        }
        sent
    }

    /// Names the permit's host in the request, in the way that this connection needs.
    fn address(
        &self,
        request: &mut Request<Payload>,
        key: &PoolKey,
        link: &Link,
    ) -> Result<(), http::Error> {
        let rule = &self.routes[key.rule].rule;
        let target = request.uri().path_and_query().cloned();
        let target = target.unwrap_or(PathAndQuery::from_static("/"));
        let url = url(&key.host, rule, target.clone())?;
        if link.is_shared() {
            request.headers_mut().remove(HOST);
            *request.uri_mut() = url;
            *request.version_mut() = Version::HTTP_2;
            return Ok(());
        }
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        join_cookies(headers);
        headers.insert(
            HOST,
            HeaderValue::try_from(dial::authority(&key.host, rule))?,
        );
        // A proxy relays plain HTTP itself. HTTPS goes through a tunnel, and does not see it.
        let relay = match rule.protocol {
            Protocol::Http => self.proxy_for(rule, &url),
            Protocol::Https | Protocol::Tcp => None,
        };
        let Some(relay) = relay else {
            *request.uri_mut() = target.into();
            return Ok(());
        };
        if let Some(login) = relay.basic_auth() {
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        *request.uri_mut() = url;
        Ok(())
    }

    fn proxy_for(&self, rule: &Rule, url: &Uri) -> Option<Intercept> {
        match rule.address {
            Some(_) => None,
            None => self.proxies.intercept(url),
        }
    }

    async fn open(&self, permit: &Permit, key: &PoolKey) -> Result<Link, Error> {
        let account = Account::open(&self.budget);
        let reservation = account.reserve(Need::Buffer, CONNECTION_BYTES).await?;
        let Route { rule, trust } = &self.routes[key.rule];
        let proxy = self.proxy_for(rule, &url(&key.host, rule, PathAndQuery::from_static("/"))?);
        let opening = async {
            let socket = self.dialler.dial(permit, rule, proxy.as_ref()).await?;
            let socket = Metered::new(
                Box::new(socket),
                reservation,
                BufferSizes::choose(&self.budget),
            );
            if rule.protocol == Protocol::Https {
                self.handshake_with_tls(socket, trust, key, &account).await
            } else if key.offers_http2 && proxy.is_none() {
                Link::http2(Box::new(socket), &account, &self.closing).await
            } else {
                let buffer_bytes = socket.sizes().http;
                Link::http1(Box::new(socket), buffer_bytes, &account, &self.closing).await
            }
        };
        let link = timeout(CONNECT_TIMEOUT, opening)
            .await
            .map_err(|_| Error::Slow)??;
        if let Some(shared) = link.share() {
            self.pool.keep(key, shared, Instant::now());
        }
        Ok(link)
    }

    async fn handshake_with_tls(
        &self,
        socket: Metered,
        trust: &Trust,
        key: &PoolKey,
        account: &Account,
    ) -> Result<Link, Error> {
        tracing::debug!(host = %key.host, "starting TLS");
        let name = ServerName::try_from(key.host.to_string())
            .map_err(|error| Error::Tls(io::Error::other(error)))?;
        let clients = trust.clients().await.map_err(Error::Tls)?;
        let client = if key.offers_http2 {
            &clients.either
        } else {
            &clients.http1
        };
        let socket = socket.for_tls().await?;
        let buffer_bytes = socket.sizes().http;
        let output_bytes = socket.sizes().tls_output;
        let stream = TlsConnector::from(Arc::clone(client))
            .connect_with(name, socket, |tls| tls.set_buffer_limit(Some(output_bytes)))
            .await
            .map_err(Error::Tls)?;
        let (_, tls) = stream.get_ref();
        if tls.alpn_protocol() == Some(b"h2") {
            Link::http2(Box::new(stream), account, &self.closing).await
        } else {
            Link::http1(Box::new(stream), buffer_bytes, account, &self.closing).await
        }
    }
}

fn url(host: &HostName, rule: &Rule, target: PathAndQuery) -> Result<Uri, http::Error> {
    let scheme = match rule.protocol {
        Protocol::Https => Scheme::HTTPS,
        Protocol::Http | Protocol::Tcp => Scheme::HTTP,
    };
    Uri::builder()
        .scheme(scheme)
        .authority(dial::authority(host, rule))
        .path_and_query(target)
        .build()
}

/// HTTP/2 may send each cookie on its own; HTTP/1.1 must not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<&[u8]> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
