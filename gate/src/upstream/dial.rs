//! Resolves a name, checks the addresses, and dials those same addresses.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use doberman_profiles::{HostName, Protocol, Rule};
use futures_util::future::select_ok;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tower_service::Service;

use super::Error;
use crate::judge::Permit;
use crate::policy::address::is_public;

/// The head start of each address over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
/// Each takes a thread, and under a wildcard a guest can ask for any number of names.
const MAX_LOOKUPS: usize = 32;

pub struct Dialler {
    lookups: Arc<Semaphore>,
}

impl Default for Dialler {
    fn default() -> Self {
        Self {
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }
}

impl Dialler {
    /// A connection to the permit's host, or for plain HTTP, to the proxy that relays to it.
    pub async fn dial(
        &self,
        permit: &Permit,
        rule: &Rule,
        proxy: Option<&Intercept>,
    ) -> Result<TcpStream, Error> {
        let host = permit.host();
        tracing::debug!(%host, rule.port, proxied = proxy.is_some(), "connecting");
        let addresses = match (rule.address, proxy) {
            (Some(pinned), _) => vec![pinned],
            (None, Some(_)) if is_plainly_private(host) => return Err(Error::Private),
            (None, Some(proxy)) => return through(proxy, host, rule).await.map_err(Error::Proxy),
            (None, None) => self.public_addresses(host, rule.port).await?,
        };
        connect(addresses).await.map_err(Error::Connect)
    }

    async fn public_addresses(&self, host: &HostName, port: u16) -> Result<Vec<SocketAddr>, Error> {
        let addresses = self
            .resolve(host.to_string(), port)
            .await
            .map_err(Error::Resolve)?;
        if !addresses.iter().all(|address| is_public(address.ip())) {
            return Err(Error::Private);
        }
        Ok(addresses)
    }

    async fn resolve(&self, name: String, port: u16) -> io::Result<Vec<SocketAddr>> {
        let slot = Arc::clone(&self.lookups)
            .acquire_owned()
            .await
            .map_err(io::Error::other)?;
        // The thread keeps the slot, since it runs on when the request is given up.
        let lookup = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            (name, port).to_socket_addrs()
        });
        Ok(lookup.await??.collect())
    }
}

/// The host as a URL has it, with its port unless that is the protocol's usual one.
pub fn authority(host: &HostName, rule: &Rule) -> String {
    match (rule.protocol, rule.port) {
        (Protocol::Https, 443) | (Protocol::Http, 80) => bracketed(host),
        (_, port) => format!("{}:{port}", bracketed(host)),
    }
}

fn bracketed(host: &HostName) -> String {
    if let Some(IpAddr::V6(address)) = host.ip() {
        format!("[{address}]")
    } else {
        host.to_string()
    }
}

/// Behind a proxy, only the proxy can resolve names; this much is known without that.
fn is_plainly_private(host: &HostName) -> bool {
    host.is_loopback() || host.ip().is_some_and(|address| !is_public(address))
}

async fn connect(mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    // Try the other family second, in case the first has a route that leads nowhere.
    if let Some(other) = addresses
        .iter()
        .position(|address| address.is_ipv4() != addresses[0].is_ipv4())
    {
        addresses.swap(1, other);
    }
    let attempt = |(turn, address): (u32, SocketAddr)| {
        Box::pin(async move {
            if turn > 0 {
                tokio::time::sleep(STAGGER * turn).await;
            }
            TcpStream::connect(address).await
        })
    };
    if addresses.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let (socket, _) = select_ok((0..).zip(addresses).take(MAX_ADDRESSES).map(attempt)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// A tunnel to the host for HTTPS, or else a connection to the proxy itself.
async fn through(proxy: &Intercept, host: &HostName, rule: &Rule) -> io::Result<TcpStream> {
    if proxy.uri().scheme_str() != Some("http") {
        return Err(io::Error::other(
            "only a proxy with an http:// address is supported",
        ));
    }
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    if rule.protocol == Protocol::Http {
        let socket = connector
            .call(proxy.uri().clone())
            .await
            .map_err(io::Error::other)?;
        return Ok(socket.into_inner());
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    let target =
        Uri::try_from(format!("https://{}", authority(host, rule))).map_err(io::Error::other)?;
    let socket = tunnel.call(target).await.map_err(io::Error::other)?;
    Ok(socket.into_inner())
}
