//! The host's ends of published ports. They are on its loopback only, and every byte from them goes to the gate.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Mutex;
use std::time::Duration;

use doberman_client::PublishedPort;
use doberman_gate::GuestPort;
use doberman_log::lock;
use doberman_profiles::Publication;
use tokio::task::JoinSet;

/// After a failure to accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot publish the guest's port {} on the host's port {}", publication.port, publication.host_port)]
pub struct Error {
    publication: Publication,
    source: io::Error,
    #[help]
    hint: String,
}

/// A port of the host that is this session's. Clients wait there until the guest is ready.
pub struct Listening {
    /// With the port that the host has given.
    pub(crate) publication: Publication,
    sockets: Vec<TcpListener>,
}

/// The ports that a session serves.
#[derive(Default)]
pub(crate) struct Ports(Mutex<Served>);

#[derive(Default)]
struct Served {
    publications: Vec<Publication>,
    accepting: JoinSet<()>,
}

impl Listening {
    /// Takes the port on both loopbacks, since `localhost` may lead a client to either.
    pub fn bind(wanted: Publication) -> Result<Self, Error> {
        let failed = |source| Error::new(wanted, source);
        let ipv4 = listen(Ipv4Addr::LOCALHOST.into(), wanted.host_port).map_err(failed)?;
        let host_port = ipv4.local_addr().map_err(failed)?.port();
        let mut sockets = vec![ipv4];
        match listen(Ipv6Addr::LOCALHOST.into(), host_port) {
            Ok(ipv6) => sockets.push(ipv6),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                tracing::debug!("the host has no IPv6 loopback: {error}");
            }
            Err(_) if wanted.host_port == 0 => return Self::bind(wanted),
            Err(error) => return Err(failed(error)),
        }
        Ok(Self {
            publication: Publication {
                host_port,
                ..wanted
            },
            sockets,
        })
    }
}

fn listen(address: IpAddr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpListener::bind((address, port))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl Error {
    fn new(publication: Publication, source: io::Error) -> Self {
        let Publication { host_port, port } = publication;
        let why = match source.kind() {
            io::ErrorKind::AddrInUse => "something else listens there",
            _ if host_port < FIRST_UNPRIVILEGED_PORT => "ports below 1024 are root's",
            _ => "the host refuses it",
        };
        Self {
            publication,
            source,
            hint: format!(
                "{why}; name another as in `8080:{port}`, or any free one with `0:{port}`"
            ),
        }
    }
}

impl Ports {
    /// The port that is served as `wanted` asks, if one is.
    pub fn find(&self, wanted: Publication) -> Option<PublishedPort> {
        let is_same = |served: &PublishedPort| {
            served.port == wanted.port && [0, served.host_port].contains(&wanted.host_port)
        };
        self.list().into_iter().find(is_same)
    }

    /// Hands each client of `listening` to the gate.
    pub fn serve(&self, listening: Listening, guest_port: &GuestPort) -> PublishedPort {
        let served = &mut *lock(&self.0);
        served.publications.push(listening.publication);
        for socket in listening.sockets {
            served.accepting.spawn(accept(socket, guest_port.clone()));
        }
        listening.publication.into()
    }

    pub fn list(&self) -> Vec<PublishedPort> {
        let served = lock(&self.0);
        served
            .publications
            .iter()
            .copied()
            .map(Into::into)
            .collect()
    }

    /// Gives the host's ports back.
    pub async fn close(&self) {
        let mut accepting = std::mem::take(&mut lock(&self.0).accepting);
        accepting.shutdown().await;
    }
}

async fn accept(socket: TcpListener, guest_port: GuestPort) {
    let socket = tokio::net::TcpListener::from_std(socket).expect("the runtime has I/O");
    loop {
        match socket.accept().await {
            Ok((client, _)) => {
                let _ = client.set_nodelay(true);
                tokio::spawn(guest_port.clone().serve(client));
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}
