//! Resolves a name, checks the addresses, and dials those same addresses.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use doberman_profiles::{HostName, Protocol, Rule};
use futures_util::future::select_ok;
use hyper_util::client::proxy::matcher::Intercept;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};

use super::Error;
use crate::judge::Permit;
use crate::policy::address::is_public;

/// The head start of each address over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
const MAX_PROXY_REPLY_BYTES: usize = 16 << 10;

/// A connection to the permit's host, or for plain HTTP, to the proxy that relays to it.
pub async fn dial(
    permit: &Permit,
    rule: &Rule,
    proxy: Option<&Intercept>,
) -> Result<TcpStream, Error> {
    let host = permit.host();
    let addresses = match (rule.address, proxy) {
        (Some(pinned), _) => vec![pinned],
        (None, Some(_)) if is_plainly_private(host) => return Err(Error::Private),
        (None, Some(proxy)) => return through(proxy, host, rule).await.map_err(Error::Proxy),
        (None, None) => {
            let found: Vec<_> = lookup_host((host.as_str(), rule.port))
                .await
                .map_err(Error::Resolve)?
                .collect();
            if !found.iter().all(|address| is_public(address.ip())) {
                return Err(Error::Private);
            }
            found
        }
    };
    connect(addresses).await.map_err(Error::Connect)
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
    host.ip().is_some_and(|address| !is_public(address))
        || host.as_str().rsplit('.').next() == Some("localhost")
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

async fn through(proxy: &Intercept, host: &HostName, rule: &Rule) -> io::Result<TcpStream> {
    let (Some("http"), Some(name)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
        return Err(io::Error::other(
            "only a proxy with an http:// address is supported",
        ));
    };
    let addresses = lookup_host((
        name.trim_matches(['[', ']']),
        proxy.uri().port_u16().unwrap_or(80),
    ))
    .await?;
    let mut socket = connect(addresses.collect()).await?;
    if rule.protocol == Protocol::Http {
        return Ok(socket);
    }
    let target = format!("{}:{}", bracketed(host), rule.port);
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
    if let Some(login) = proxy.basic_auth() {
        request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    socket.write_all(&request).await?;

    // In TLS the client speaks first, so nothing follows the reply yet.
    let mut reply = Vec::with_capacity(MAX_PROXY_REPLY_BYTES);
    while !reply.windows(4).any(|end| end == b"\r\n\r\n") {
        if reply.len() >= MAX_PROXY_REPLY_BYTES || socket.read_buf(&mut reply).await? == 0 {
            return Err(io::Error::other("its reply is cut short or too long"));
        }
    }
    match reply
        .split(|byte| *byte == b' ')
        .nth(1)
        .and_then(<[u8]>::first_chunk::<3>)
    {
        Some([b'2', ..]) => Ok(socket),
        Some(status) => Err(io::Error::other(format!(
            "it answered {}",
            status.escape_ascii()
        ))),
        None => Err(io::Error::other("its reply is not HTTP")),
    }
}
