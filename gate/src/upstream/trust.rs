//! Which certificates an upstream may show: the host's roots, and those of a rule's `ca_file`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::sync::OnceCell;

#[derive(Default)]
pub struct Trust {
    extra: Vec<CertificateDer<'static>>,
    /// Made at first use: loading the host's roots takes longer than all the rest of a start.
    clients: OnceCell<Clients>,
}

pub struct Clients {
    pub http1: Arc<ClientConfig>,
    /// Offers HTTP/2 as well.
    pub either: Arc<ClientConfig>,
}

impl Trust {
    pub fn with_file(path: &Path) -> io::Result<Self> {
        let text = std::fs::read(path)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let extra: Vec<_> = CertificateDer::pem_slice_iter(text)
            .collect::<Result<_, _>>()
            .map_err(io::Error::other)?;
        if RootCertStore::empty()
            .add_parsable_certificates(extra.iter().cloned())
            .0
            == 0
        {
            return Err(io::Error::other("it holds no certificate"));
        }
        Ok(Self {
            extra,
            clients: OnceCell::new(),
        })
    }

    pub async fn clients(&self) -> io::Result<&Clients> {
        let load = async || {
            let extra = self.extra.clone();
            tokio::task::spawn_blocking(move || clients(extra)).await?
        };
        self.clients.get_or_try_init(load).await
    }
}

fn clients(extra: Vec<CertificateDer<'static>>) -> io::Result<Clients> {
    let provider = crate::crypto::provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        rustls_native_certs::load_native_certs()
            .certs
            .into_iter()
            .chain(extra.clone()),
    );
    let standard =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider)).build();
    let verifier = Verifier {
        standard: standard.map_err(io::Error::other)?,
        extra,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let client = builder
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let client = client.with_no_client_auth();
    let offering = |protocols: &[&str]| {
        let mut client = client.clone();
        client.alpn_protocols = protocols
            .iter()
            .map(|protocol| protocol.as_bytes().to_vec())
            .collect();
        Arc::new(client)
    };
    Ok(Clients {
        http1: offering(&["http/1.1"]),
        either: offering(&["h2", "http/1.1"]),
    })
}

/// The standard checks, except that a server may show a `ca_file` certificate itself.
///
/// `openssl req -x509` marks its self-signed certificates as authorities, which curl accepts from
/// a server and webpki does not.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    extra: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self
            .standard
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
        {
            // Dates are checked first, and have errors of their own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.extra.contains(leaf) =>
            {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
