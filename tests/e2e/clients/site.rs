//! A scripted HTTP/1.1 server on loopback, plain or behind TLS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::harness::{User, write};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    /// After any chunking and gzip are undone.
    pub body: Vec<u8>,
}

pub struct Response {
    status: u16,
    headers: Vec<String>,
    body: Vec<u8>,
    length: usize,
}

pub struct Site {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            status,
            headers: Vec::new(),
            length: body.len(),
            body,
        }
    }

    pub fn with(mut self, header: impl Into<String>) -> Self {
        self.headers.push(header.into());
        self
    }

    /// As the answer to `HEAD`.
    pub fn without_body(mut self) -> Self {
        self.body.clear();
        self
    }

    /// Promises the whole body and sends half.
    pub fn cut(mut self) -> Self {
        self.body.truncate(self.length / 2);
        self
    }
}

impl Site {
    pub fn plain(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start(None, answer)
    }

    /// A site with a certificate for `host`, and a profile's rule that leads there.
    pub fn secure(
        user: &User,
        host: &str,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> (Self, String) {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let ca_file = user.path(format!("{host}.pem"));
        write(&ca_file, authority.self_signed(&key).unwrap().pem());
        let leaf = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        let leaf = leaf
            .signed_by(&key, &rcgen::Issuer::from_params(&authority, &key))
            .unwrap();
        let private = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds without CMake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], private);
        let site = Self::start(Some(Arc::new(config.unwrap())), answer);
        let (port, ca_file) = (site.port, ca_file.display());
        (
            site,
            format!(
                "[[allow]]\nhost = '{host}'\naddress = '127.0.0.1:{port}'\nca_file = '{ca_file}'\n"
            ),
        )
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn start(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
        };
        let requests = site.requests.clone();
        let answer = Arc::new(move |request: Request| {
            requests.lock().unwrap().push(request.clone());
            answer(&request)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), answer.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => exchange(
                        rustls::StreamOwned::new(
                            rustls::ServerConnection::new(tls).unwrap(),
                            stream,
                        ),
                        &*answer,
                    ),
                    None => exchange(stream, &*answer),
                });
            }
        });
        site
    }
}

fn exchange(stream: impl Read + Write, answer: &dyn Fn(Request) -> Response) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    // A client that tries TLS first is waiting for an answer, not for us to find a line's end.
    if !stream
        .fill_buf()?
        .first()
        .is_some_and(u8::is_ascii_uppercase)
    {
        return Ok(());
    }
    let Response {
        status,
        headers,
        body,
        length,
    } = answer(read(&mut stream)?);
    let head = [
        format!("HTTP/1.1 {status} -"),
        format!("content-length: {length}"),
        "connection: close".into(),
    ];
    stream.get_mut().write_all(
        &[
            [&head[..], &headers].concat().join("\r\n").as_bytes(),
            b"\r\n\r\n",
            &body,
        ]
        .concat(),
    )?;
    stream.get_mut().flush()
}

fn read(stream: &mut impl BufRead) -> io::Result<Request> {
    let line = |stream: &mut dyn BufRead| {
        stream
            .lines()
            .next()
            .unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    };
    let first = line(stream)?;
    let mut words = first.split(' ').map(str::to_owned);
    let mut request = Request {
        method: words.next().unwrap(),
        path: words.next().unwrap(),
        ..Request::default()
    };
    while let Some((name, value)) = line(stream)?.split_once(':') {
        request
            .headers
            .push((name.to_lowercase(), value.trim().to_owned()));
    }
    let mut body = Vec::new();
    stream
        .take(request.header("content-length").parse().unwrap_or(0))
        .read_to_end(&mut body)?;
    while request.header("transfer-encoding") == "chunked" {
        let size = u64::from_str_radix(&line(stream)?, 16).unwrap();
        stream.take(size).read_to_end(&mut body)?;
        if line(stream)?.is_empty() && size == 0 {
            break;
        }
    }
    if request.header("content-encoding") == "gzip" {
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut request.body)?;
    } else {
        request.body = body;
    }
    Ok(request)
}
