//! A local HTTP server that remembers what reached it, and a synthetic secret to try against it.
//! `demo` and `verify` judge the gate by what this server really received.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use doberman_profiles::{Rule, ValueError};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const MAX_BODY: usize = 1 << 20;

pub struct Recorder {
    address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// The method, the target and the body.
    pub request: String,
    pub authorization: Option<String>,
}

impl Recorder {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, received) = (listener.local_addr()?, Arc::<Mutex<Vec<_>>>::default());
        let memory = received.clone();
        let server = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let memory = memory.clone();
                let service =
                    hyper::service::service_fn(move |request| remember(request, memory.clone()));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        Ok(Self {
            address,
            received,
            _server: AbortOnDropHandle::new(server),
        })
    }

    /// A rule that sends plain HTTP for `host` to this server.
    pub fn rule(&self, host: &str) -> Result<Rule, ValueError> {
        Ok(Rule {
            address: Some(self.address),
            ..Rule::new(host.parse()?, 80)
        })
    }

    pub fn received(&self) -> Vec<Received> {
        self.received
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

async fn remember(
    request: http::Request<Incoming>,
    memory: Arc<Mutex<Vec<Received>>>,
) -> Result<http::Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY)
        .collect()
        .await
        .map(http_body_util::Collected::to_bytes)
        .unwrap_or_default();
    let request = format!(
        "{} {} {}",
        head.method,
        head.uri,
        String::from_utf8_lossy(&body)
    )
    .trim_end()
    .to_owned();
    let authorization = head
        .headers
        .get("authorization")
        .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    memory
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .push(Received {
            request,
            authorization,
        });
    Ok(http::Response::new("thanks\n".to_owned()))
}

/// A random value that is no one's real secret.
pub fn canary() -> io::Result<String> {
    let mut bytes = [0; 20];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(data_encoding::HEXLOWER.encode(&bytes))
}
