//! Carries the workload's outbound connections to the gate, each with the name that was asked for.
//!
//! The relay decides nothing. If it breaks, the guest has no network.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use doberman_protocol::{Error, MAX_STREAMS, Open, Opener, Stream};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::{IpTransparent, Linger};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use crate::bpf::Steering;
use crate::dns::Names;
use crate::error::{Context, Result};
use crate::network::{self, AGENT_ADDRESS};
use crate::{loopback, reports};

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
            // It answers from whichever address was called.
            setsockopt(&socket, IpTransparent, &true)?;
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

    /// Starts to carry connections. `services` are the ports on the guest's own loopback that lead to the gate.
    pub fn serve(self, host: &Opener, services: &[(String, u16)]) -> Result<()> {
        let carrier = Arc::new(Carrier {
            host: host.clone(),
            steering: self.steering,
            names: self.names,
        });
        for (name, port) in services {
            for listener in loopback::listen(name, *port)? {
                tokio::spawn(Arc::clone(&carrier).accept(listener, Some(name.clone())));
            }
        }
        tokio::spawn(carrier.accept(self.listener, None));
        Ok(())
    }

    pub fn names(&self) -> &Names {
        &self.names
    }
}

struct Carrier {
    host: Opener,
    steering: Steering,
    names: Names,
}

impl Carrier {
    /// `service` is the name that all of this listener's connections are for, if there is one.
    async fn accept(self: Arc<Self>, listener: TcpListener, service: Option<String>) {
        while let Ok(permit) = CONNECTIONS.acquire().await {
            let Ok((socket, client)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let Ok(destination) = socket.local_addr() else {
                continue;
            };
            let _ = socket.set_nodelay(true);
            let caller = self.steering.caller(client.port(), destination.ip());
            let name = service
                .clone()
                .or_else(|| self.outside_name(destination.ip()));
            let open = name.map(|host| Open::Connection {
                host,
                port: destination.port(),
                process: caller.map(reports::process),
            });
            let host = self.host.clone();
            tokio::spawn(async move {
                match open {
                    Some(open) => relay(socket, &host, &open).await,
                    None => loopback::join(socket, destination.port()).await,
                }
                drop(permit);
            });
        }
    }

    /// None for an address of the guest's own, such as a bridge's, by which a container reaches the guest's servers.
    fn outside_name(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let bare = || (!network::is_own(address)).then(|| address.to_string());
        self.names.host(address).or_else(bare)
    }
}

async fn relay(socket: TcpStream, host: &Opener, open: &Open) {
    if let Ok(stream) = host.open(open).await {
        carry(socket, stream).await;
    }
}

/// Joins a stream from the host to a server on the guest's loopback, for a published port.
pub async fn publish(mut stream: Stream, port: u16) -> std::result::Result<(), Error> {
    let socket = loopback::connect(port).await;
    doberman_protocol::send(&mut stream, &socket.is_ok()).await?;
    match socket {
        Ok(socket) => carry(socket, stream).await,
        Err(_) => stream.shutdown().await?,
    }
    Ok(())
}

async fn carry(mut socket: TcpStream, stream: Stream) {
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
