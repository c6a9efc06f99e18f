//! Reaches allowed hosts. Every way in takes a [`Permit`].

mod dial;
mod pool;
mod trust;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doberman_profiles::{Protocol, Rule};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use self::pool::{Pool, PoolKey, Sender};
use self::trust::Trust;
use crate::StartError;
use crate::judge::Permit;
use crate::proxy::{BoxedStream, FRAME_BYTES, Payload};

/// For the name, the connection and the handshakes together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// HTTP/2 flow control: enough for a distant host, and for 15 downloads that the guest has paused.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;
/// rustls would otherwise read 4 kB with each system call.
const TLS_READ_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the name leads to an address that is not public")]
    Private,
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

pub struct Upstreams {
    /// The profile's rules, each with whom it trusts.
    rules: Vec<(Rule, Arc<Trust>)>,
    proxies: Matcher,
    pool: Pool,
    closing: CancellationToken,
}

impl Upstreams {
    pub fn new(rules: &[Rule], closing: CancellationToken) -> Result<Self, StartError> {
        let system = Arc::new(Trust::default());
        let trust = |rule: &Rule| match &rule.ca_file {
            None => Ok(Arc::clone(&system)),
            Some(path) => {
                Trust::with_file(path)
                    .map(Arc::new)
                    .map_err(|source| StartError::CaFile {
                        path: path.clone(),
                        source,
                    })
            }
        };
        let rules = rules
            .iter()
            .map(|rule| Ok((rule.clone(), trust(rule)?)))
            .collect::<Result<_, StartError>>()?;
        Ok(Self {
            rules,
            proxies: Matcher::from_env(),
            pool: Pool::default(),
            closing,
        })
    }

    /// A plain TCP connection.
    pub async fn connect(&self, permit: &Permit) -> Result<TcpStream, Error> {
        let dialling = dial::dial(permit, &self.rules[permit.rule()].0, None);
        tokio::time::timeout(CONNECT_TIMEOUT, dialling)
            .await
            .map_err(|_| Error::Slow)?
    }

    /// Sends a request to the permit's host, whatever host the request names. HTTP/2 is offered
    /// only if the guest spoke it.
    pub async fn send(
        &self,
        permit: &Permit,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, Error> {
        let key = PoolKey {
            rule: permit.rule(),
            host: permit.host().clone(),
            http2: request.version() == Version::HTTP_2,
        };
        // The host may have closed an idle connection just as the request set out.
        if let Some(sender) = self.pool.take(&key, Instant::now()) {
            let spare = request
                .method()
                .is_idempotent()
                .then(|| Payload::repeat(&request))
                .flatten();
            match self.send_on(sender, &key, request).await {
                Ok(response) => return Ok(response),
                Err((error, unsent)) => request = unsent.or(spare).ok_or(error)?,
            }
        }
        let opening = tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(self.open(permit, &key)));
        let sender = opening.await.map_err(|_| Error::Slow)??;
        self.send_on(sender, &key, request)
            .await
            .map_err(|(error, _)| error)
    }

    /// On failure, gives the request back if none of it was sent.
    async fn send_on(
        &self,
        sender: Sender,
        key: &PoolKey,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, (Error, Option<Request<Payload>>)> {
        self.address(&mut request, key, &sender)
            .map_err(|error| (error.into(), None))?;
        let sent = match sender {
            Sender::Http1(mut sender) => {
                let sent = sender.try_send_request(request).await;
                self.pool.keep(key, Sender::Http1(sender), Instant::now());
                sent
            }
            Sender::Http2(mut sender) => {
                let sent = sender.try_send_request(request).await;
                if sent.is_err() {
                    self.pool.forget_shared(key);
                }
                sent
            }
        };
        sent.map_err(|mut error| {
            let unsent = error.take_message();
            (error.into_error().into(), unsent)
        })
    }

    fn address(
        &self,
        request: &mut Request<Payload>,
        key: &PoolKey,
        sender: &Sender,
    ) -> Result<(), http::Error> {
        let rule = &self.rules[key.rule].0;
        let target = request
            .uri()
            .path_and_query()
            .cloned()
            .unwrap_or(PathAndQuery::from_static("/"));
        let authority = Authority::try_from(dial::authority(&key.host, rule))?;
        let host = HeaderValue::from_str(authority.as_str())?;
        let scheme = if rule.protocol == Protocol::Https {
            Scheme::HTTPS
        } else {
            Scheme::HTTP
        };
        let whole = Uri::builder()
            .scheme(scheme)
            .authority(authority)
            .path_and_query(target.clone())
            .build()?;
        if let Sender::Http2(_) = sender {
            request.headers_mut().remove(HOST);
            (*request.uri_mut(), *request.version_mut()) = (whole, Version::HTTP_2);
            return Ok(());
        }
        crate::proxy::join_cookies(request.headers_mut());
        request.headers_mut().insert(HOST, host);
        let relays = rule.protocol == Protocol::Http && rule.address.is_none();
        let relay = relays.then(|| self.proxies.intercept(&whole)).flatten();
        if let Some(login) = relay.as_ref().and_then(|proxy| proxy.basic_auth()) {
            request
                .headers_mut()
                .insert(PROXY_AUTHORIZATION, login.clone());
        }
        *request.uri_mut() = if relay.is_some() {
            whole
        } else {
            target.into()
        };
        *request.version_mut() = Version::HTTP_11;
        Ok(())
    }

    async fn open(&self, permit: &Permit, key: &PoolKey) -> Result<Sender, Error> {
        let (rule, trust) = &self.rules[key.rule];
        let scheme = if rule.protocol == Protocol::Https {
            "https"
        } else {
            "http"
        };
        let uri = Uri::try_from(format!("{scheme}://{}/", dial::authority(&key.host, rule)))
            .map_err(http::Error::from)?;
        let proxy = self
            .proxies
            .intercept(&uri)
            .filter(|_| rule.address.is_none());
        let socket = dial::dial(permit, rule, proxy.as_ref()).await?;
        let (stream, http2): (BoxedStream, _) = if rule.protocol == Protocol::Https {
            let name = ServerName::try_from(key.host.to_string())
                .map_err(|error| Error::Tls(io::Error::other(error)))?;
            let clients = trust.clients().await.map_err(Error::Tls)?;
            let client = Arc::clone(if key.http2 {
                &clients.either
            } else {
                &clients.http1
            });
            let socket = BufReader::with_capacity(TLS_READ_BYTES, socket);
            let stream = TlsConnector::from(client)
                .connect(name, socket)
                .await
                .map_err(Error::Tls)?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Box::new(stream), http2)
        } else {
            (Box::new(socket), key.http2 && proxy.is_none())
        };

        let closing = self.closing.clone();
        if !http2 {
            let (sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .handshake(TokioIo::new(stream))
                .await?;
            tokio::spawn(closing.run_until_cancelled_owned(connection.with_upgrades()));
            return Ok(Sender::Http1(sender));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, connection) = builder
            .max_frame_size(FRAME_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(closing.run_until_cancelled_owned(connection));
        self.pool
            .keep(key, Sender::Http2(sender.clone()), Instant::now());
        Ok(Sender::Http2(sender))
    }
}
