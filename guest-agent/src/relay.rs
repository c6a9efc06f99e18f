//! Carries the workload's outbound connections to the gate, each with the name that was asked for.
//!
//! The relay decides nothing. If it breaks, the guest has no network.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use doberman_protocol::{MAX_STREAMS, Open, Opener};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Linger;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::bpf::Steering;
use crate::dns::Names;
use crate::error::{Context, Result};
use crate::network::AGENT_ADDRESS;
use crate::reports;

/// Leaves streams for jobs, sealed files and export, however many connections the workload opens.
static CONNECTIONS: Semaphore = Semaphore::const_new(MAX_STREAMS as usize - 1024);
/// Thousands of idle connections cost little; one that moves bulk data gets the large buffer.
const SMALL_BUFFER: usize = 4 << 10;
const LARGE_BUFFER: usize = 64 << 10;

pub struct Relay {
    listener: TcpListener,
    steering: Steering,
    names: Names,
}

impl Relay {
    /// Starts to answer DNS, and to queue connections.
    pub async fn listen() -> Result<Self> {
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            socket.bind((AGENT_ADDRESS, 1).into())?;
            socket.listen(8192)
        };
        let listener = listen().context("listen for connections")?;
        let names = Names::default();
        tokio::spawn(
            names.clone().serve(
                UdpSocket::bind((AGENT_ADDRESS, 53))
                    .await
                    .context("listen for DNS")?,
            ),
        );
        Ok(Self {
            steering: Steering::to(&listener)?,
            listener,
            names,
        })
    }

    pub async fn serve(self, host: Opener) {
        while let Ok(permit) = CONNECTIONS.acquire().await {
            let Ok((socket, client)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let Ok(SocketAddr::V4(destination)) = socket.local_addr() else {
                continue;
            };
            let process = self
                .steering
                .caller(client.port(), destination)
                .map(reports::process);
            let open = Open::Connection {
                host: self.names.host(*destination.ip()),
                port: destination.port(),
                process,
            };
            let host = host.clone();
            tokio::spawn(async move {
                carry(socket, &host, &open).await;
                drop(permit);
            });
        }
    }
}

async fn carry(mut socket: TcpStream, host: &Opener, open: &Open) {
    let Ok(stream) = host.open(open).await else {
        return;
    };
    let (mut from_gate, mut to_gate) = tokio::io::split(stream);
    let (mut from_client, mut to_client) = socket.split();
    let upload = async {
        // The gate may refuse an upload half-way; its answer must still reach the client.
        if let Err(Refused) = pump(&mut from_client, &mut to_gate).await? {
            tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
        }
        Ok(())
    };
    let download = async {
        pump(&mut from_gate, &mut to_client)
            .await?
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    };
    let carried: io::Result<_> = tokio::try_join!(upload, download);
    if carried.is_err() {
        // Both ends see a reset, so that a cut stream never looks complete.
        let _ = setsockopt(
            &socket,
            Linger,
            &libc::linger {
                l_onoff: 1,
                l_linger: 0,
            },
        );
        from_gate.unsplit(to_gate).reset();
    }
}

/// The far end takes no more.
struct Refused;

/// Copies to the end, and passes the end on. The outer error is the reader's.
async fn pump(
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<std::result::Result<(), Refused>> {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    while reader.read_buf(&mut buffer).await? > 0 {
        if writer.write_all(&buffer).await.is_err() {
            return Ok(Err(Refused));
        }
        let filled = buffer.len() == buffer.capacity();
        buffer.clear();
        if filled {
            buffer.reserve(LARGE_BUFFER);
        }
    }
    Ok(writer.shutdown().await.map_err(|_| Refused))
}
