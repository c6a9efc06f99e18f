//! The session's certificate authority. Its key lives only in this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use doberman_log::{lock, random};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ServerSessionMemoryCache;
use time::{Duration, OffsetDateTime};

/// A guest's clock may be behind the host's.
const BACKDATING: Duration = Duration::days(7);
/// Longer than any session, and within the 398 days that some clients accept.
const LIFETIME: Duration = Duration::days(365);
/// A guest can ask for any number of names.
const MAX_CACHED_NAMES: usize = 512;
/// TLS sessions that a guest may resume, for all names together.
const MAX_CACHED_SESSIONS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Sign(#[from] rcgen::Error),
    #[error(transparent)]
    Load(#[from] rustls::Error),
}

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// All leaves share one key, so that a new name costs one signature. No start waits for it.
    leaf_key: OnceLock<KeyPair>,
    provider: Arc<CryptoProvider>,
    sessions: Arc<ServerSessionMemoryCache>,
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self, CertificateError> {
        let mut params = params(Vec::new(), &format!("doberman session {}", random::hex(4)))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            leaf_key: OnceLock::new(),
            provider: crate::crypto::provider(),
            sessions: ServerSessionMemoryCache::new(MAX_CACHED_SESSIONS),
            servers: Mutex::default(),
        })
    }

    fn leaf_key(&self) -> Result<&KeyPair, CertificateError> {
        if let Some(key) = self.leaf_key.get() {
            return Ok(key);
        }
        let new = KeyPair::generate()?;
        Ok(self.leaf_key.get_or_init(|| new))
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// How to answer a guest's TLS handshake as `name`, a host name or an address.
    pub fn server(&self, name: &str) -> Result<Arc<ServerConfig>, CertificateError> {
        if let Some(server) = lock(&self.servers).get(name) {
            return Ok(Arc::clone(server));
        }
        let mut params = params(vec![name.to_owned()], "doberman gate")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf_key = self.leaf_key()?;
        let leaf = params.signed_by(leaf_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(leaf_key.serialize_der());

        let mut server = ServerConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.into())?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        server.session_storage = self.sessions.clone();
        let server = Arc::new(server);

        let mut servers = lock(&self.servers);
        if servers.len() == MAX_CACHED_NAMES {
            servers.clear();
        }
        servers.insert(name.to_owned(), Arc::clone(&server));
        Ok(server)
    }
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATING;
    params.not_after = now + LIFETIME;
    // The default serial number derives from the key, which all leaves share.
    let mut serial = [1; 16];
    random::fill(&mut serial[1..]);
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    Ok(params)
}
