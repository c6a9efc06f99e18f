//! An HTTPS origin and client that do as little as they can, so that the proxy is what is measured.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::support::{raw_server, read_until};

const BLOCK_BYTES: usize = 64 << 10;

/// Every body is this source text, over and over.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sources = [
        include_str!("../../src/proxy/exchange.rs"),
        include_str!("../../src/upstream/mod.rs"),
        include_str!("../../log/src/log.rs"),
    ];
    sources.concat().bytes().cycle().take(BLOCK_BYTES).collect()
});

/// Whether to compare a body with what was sent, which costs time.
#[derive(Clone, Copy)]
pub enum Check {
    Length,
    Bytes,
}

/// Buffered below TLS, which would otherwise read 4 kB at a time.
struct Socket(BufReader<TcpStream>);

impl Socket {
    fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self(BufReader::with_capacity(BLOCK_BYTES, socket))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Serves `/BYTES/SECONDS`: reads the body, sends its head, is silent so long, and sends so much.
pub fn origin(certificates: &Path) -> SocketAddr {
    let chain = vec![CertificateDer::from_pem_file(certificates.join("origin.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(certificates.join("origin.key")).unwrap();
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let config = Arc::new(
        ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    raw_server(move |socket| {
        let mut stream = StreamOwned::new(
            ServerConnection::new(Arc::clone(&config)).unwrap(),
            Socket::new(socket.into_inner()),
        );
        loop {
            let head = read_until(&mut stream, "\r\n\r\n");
            let [_, bytes, seconds, ..] = head.split(['/', ' ']).skip(1).collect::<Vec<_>>()[..]
            else {
                return;
            };
            receive(&mut stream, &head, Check::Length);
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {bytes}\r\n\r\n");
            send(
                &mut stream,
                &head,
                Duration::from_secs(seconds.parse().unwrap()),
                bytes.parse().unwrap(),
            );
        }
    })
}

/// To the origin: through a proxy, or direct.
pub struct Way {
    pub name: String,
    pub proxy: Option<SocketAddr>,
    pub authority: PathBuf,
}

pub struct Client {
    stream: StreamOwned<ClientConnection, Socket>,
    host: String,
    way: String,
}

impl Client {
    pub fn connect(origin: SocketAddr, way: &Way) -> Self {
        let (mut socket, host) = (
            Socket::new(TcpStream::connect(way.proxy.unwrap_or(origin)).unwrap()),
            format!("localhost:{}", origin.port()),
        );
        if way.proxy.is_some() {
            socket
                .write_all(format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())
                .unwrap();
            assert!(read_until(&mut socket.0, "\r\n\r\n").contains(" 200 "));
        }
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(&way.authority).unwrap())
            .unwrap();
        #[expect(deprecated, reason = "ring is the only provider in this build")]
        let config = ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Self {
            stream: StreamOwned::new(tls, socket),
            host,
            way: way.name.clone(),
        }
    }

    pub fn exchange(&mut self, up: usize, down: usize, silence: Duration, check: Check) {
        let (method, length) = if up == 0 {
            ("GET", String::new())
        } else {
            ("POST", format!("Content-Length: {up}\r\n"))
        };
        let head = format!(
            "{method} /{down}/{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\n{length}\r\n",
            silence.as_secs(),
            self.host
        );
        send(&mut self.stream, &head, Duration::ZERO, up);
        let head = read_until(&mut self.stream, "\r\n\r\n");
        assert!(
            head.starts_with("HTTP/1.1 200"),
            "{} answered {head:?}",
            self.way
        );
        assert_eq!(receive(&mut self.stream, &head, check), down);
    }
}

fn send(stream: &mut impl Write, head: &str, silence: Duration, bytes: usize) {
    let mut sent = if silence.is_zero() {
        bytes.min(BLOCK_BYTES)
    } else {
        0
    };
    stream
        .write_all(&[head.as_bytes(), &TEXT[..sent]].concat())
        .unwrap();
    std::thread::sleep(silence);
    while sent < bytes {
        stream
            .write_all(&TEXT[..BLOCK_BYTES.min(bytes - sent)])
            .unwrap();
        sent += BLOCK_BYTES;
    }
    stream.flush().unwrap();
}

fn receive(stream: &mut impl BufRead, head: &str, check: Check) -> usize {
    let head = head.to_ascii_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .map_or(0, |bytes| bytes.parse().unwrap());
    let mut received = 0;
    while received < length {
        let (piece, expected) = (stream.fill_buf().unwrap(), &TEXT[received % BLOCK_BYTES..]);
        let bytes = piece.len().min(expected.len());
        assert!(
            bytes > 0 && (matches!(check, Check::Length) || piece[..bytes] == expected[..bytes]),
            "the body is damaged"
        );
        stream.consume(bytes);
        received += bytes;
    }
    received
}
