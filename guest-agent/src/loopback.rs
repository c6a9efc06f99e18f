//! The guest's own loopback, where the host's services appear and the workload's servers listen.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};

use crate::error::{Context, Result};

/// `localhost` leads a client or a server to either.
const ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// Listens wherever a client that is given `name` may connect.
pub fn listen(name: &str, port: u16) -> Result<Vec<TcpListener>> {
    let written = name.parse().ok().filter(|it| !ADDRESSES.contains(it));
    let listen = |address| {
        let listener = std::net::TcpListener::bind((address, port))?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    let listeners = ADDRESSES.into_iter().chain(written).map(listen);
    let listeners: io::Result<_> = listeners.collect();
    listeners.context(format_args!("listen on {name}:{port}"))
}

pub async fn connect(port: u16) -> io::Result<TcpStream> {
    let addresses = ADDRESSES.map(|address| SocketAddr::new(address, port));
    let socket = TcpStream::connect(&addresses[..]).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Carries a connection to the server that has this port.
pub async fn join(mut client: TcpStream, port: u16) {
    let joined = match connect(port).await {
        Ok(mut server) => tokio::io::copy_bidirectional(&mut client, &mut server).await,
        Err(error) => Err(error),
    };
    if joined.is_err() {
        let _ = client.set_zero_linger();
    }
}
