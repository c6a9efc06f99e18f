//! Hosts that remember what reached them.

use std::convert::Infallible;
use std::io::BufReader;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use nix::sys::socket::{Backlog, listen};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::runtime;

type Handler = Arc<dyn Fn(&Received) -> Response<Bytes> + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub struct Received {
    pub method: String,
    pub target: String,
    pub version: http::Version,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
    /// Whether the body ended properly; none while it is still coming.
    pub whole: Option<bool>,
}

impl Received {
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}

/// Speaks HTTP/1.1 and HTTP/2, with or without TLS, as `api.test`, `other.test` and `*.wild.test`.
/// `/mirror` streams a request's body and trailers back.
pub struct Server {
    pub address: SocketAddr,
    directory: TempDir,
    received: watch::Sender<Vec<Received>>,
    connections: Arc<AtomicUsize>,
}

impl Server {
    pub fn start() -> Self {
        Self::answering(|_| Response::new("ok".into()))
    }

    pub fn answering(
        handler: impl Fn(&Received) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let listener = runtime()
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (directory, received) = (tempfile::tempdir().unwrap(), watch::Sender::default());
        let server = Self {
            address: listener.local_addr().unwrap(),
            directory,
            received,
            connections: Arc::default(),
        };
        let (tls, handler): (_, Handler) = (server.acceptor(), Arc::new(handler));
        let (received, connections) = (server.received.clone(), Arc::clone(&server.connections));
        runtime().spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                let (tls, handler, received) =
                    (tls.clone(), Arc::clone(&handler), received.clone());
                tokio::spawn(async move {
                    let service = hyper::service::service_fn(|request| {
                        answer(request, handler.clone(), received.clone())
                    });
                    let (builder, mut first) = (auto::Builder::new(TokioExecutor::new()), [0]);
                    socket.set_nodelay(true)?;
                    socket.peek(&mut first).await?;
                    if first == [0x16] {
                        builder
                            .serve_connection(TokioIo::new(tls.accept(socket).await?), service)
                            .await
                    } else {
                        builder
                            .serve_connection(TokioIo::new(socket), service)
                            .await
                    }
                });
            }
        });
        server
    }

    fn acceptor(&self) -> TlsAcceptor {
        let made = rcgen::generate_simple_self_signed(
            ["api.test", "other.test", "*.wild.test"].map(String::from),
        )
        .unwrap();
        std::fs::write(self.certificate(), made.cert.pem()).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring is the only provider in this build")]
        let builder = rustls::ServerConfig::builder().with_no_client_auth();
        let mut config = builder
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Arc::new(config).into()
    }

    pub fn certificate(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    /// A rule that leads `host` here, with `more` keys.
    pub fn rule(&self, host: &str, more: &str) -> String {
        let (address, ca) = (self.address, self.certificate());
        format!(
            "[[allow]]\nhost = '{host}'\naddress = '{address}'\nca_file = '{}'\n{more}\n",
            ca.display()
        )
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.borrow().clone()
    }

    /// The latest request, once it is as `wanted`. The deadline only turns a hang into a failure.
    pub fn wait_for(&self, wanted: impl Fn(&Received) -> bool) -> Received {
        let mut changes = self.received.subscribe();
        let waiting = changes.wait_for(|all| all.last().is_some_and(&wanted));
        let all = runtime()
            .block_on(async { tokio::time::timeout(Duration::from_mins(1), waiting).await });
        all.unwrap().unwrap().last().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

async fn answer(
    request: Request<Incoming>,
    handler: Handler,
    all: watch::Sender<Vec<Received>>,
) -> Result<Response<BoxBody<Bytes, hyper::Error>>, Infallible> {
    let (head, mut body) = request.into_parts();
    if head.uri.path() == "/mirror" {
        return Ok(Response::new(body.boxed()));
    }
    let (method, target) = (
        head.method.to_string(),
        head.uri.path_and_query().unwrap().to_string(),
    );
    let mut place = 0;
    all.send_modify(|all| {
        place = all.len();
        all.push(Received {
            method,
            target,
            version: head.version,
            headers: head.headers,
            ..Received::default()
        });
    });
    // In a task of its own, which outlives a request that is cut.
    let reading = tokio::spawn(async move {
        while all.borrow()[place].whole.is_none() {
            let frame = body.frame().await;
            all.send_modify(|all| {
                match frame.map(|frame| frame.map(hyper::body::Frame::into_data)) {
                    Some(Ok(Ok(data))) => all[place].body.extend_from_slice(&data),
                    Some(Ok(Err(trailers))) => {
                        all[place].trailers = trailers.into_trailers().unwrap()
                    }
                    end => all[place].whole = Some(end.is_none()),
                }
            });
        }
        all.borrow()[place].clone()
    });
    let received = reading.await.unwrap();
    let response = tokio::task::block_in_place(|| handler(&received));
    Ok(response.map(|body| Full::new(body).map_err(|never| match never {}).boxed()))
}

/// A host that treats each connection as `serve` says.
pub fn raw_server(
    serve: impl Fn(BufReader<std::net::TcpStream>) + Send + Sync + 'static,
) -> SocketAddr {
    let (listener, serve) = (
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(serve),
    );
    // With the usual backlog of 128, the kernel drops some of a crowd's connections.
    listen(&listener, Backlog::MAXCONN).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            std::thread::spawn(move || serve(BufReader::new(socket)));
        }
    });
    address
}
