//! Asks a registry for two well-known packages, to see where it sends downloads.
//!
//! The answers are only as trusted as the registry. A public registry cannot lead to a private
//! address, a login goes to the registry's own origin alone, and a download host is allowed only
//! under the directory that both samples share, since it may be a storage service with other tenants.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use doberman_gate::is_public;
use doberman_host::Notices;
use doberman_profiles::Registry;
use http::header::{ACCEPT, AUTHORIZATION, LOCATION};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::source::{Form, Source, is_loopback, is_this_machine, may_hold_a_mirror};
use super::{apt, bundler, cargo, go, gradle, maven, npm, pip};

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;
const MAX_DOCUMENT_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Learnt {
    /// Whether the registry is at an address that the gate dials only when a rule pins it.
    pub is_private: bool,
    /// URLs of directories on other origins.
    pub downloads: Vec<String>,
    /// Whether npm's samples came with the registry's signatures. Many mirrors drop them.
    pub has_signatures: bool,
}

pub struct Probe<'a> {
    pub source: &'a Source,
    is_private: bool,
    /// Every URL on another origin that the registry led to.
    visited: Vec<Url>,
    failed: bool,
    pub has_signatures: bool,
}

/// None if the registry could not be asked. Call it from a thread without a runtime.
pub fn survey(source: &Source, client: Registry, notices: &Notices) -> Option<Learnt> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let is_private = addresses(&source.url)
        .iter()
        .any(|address| !is_public(address.ip()));
    let mut probe = Probe {
        source,
        is_private,
        visited: Vec::new(),
        failed: false,
        has_signatures: false,
    };
    let samples = async {
        match client {
            Registry::Npm => npm::sample(&mut probe).await,
            Registry::Pip => pip::sample(&mut probe).await,
            Registry::Cargo => cargo::sample(&mut probe).await,
            Registry::Apt => apt::sample(&mut probe).await,
            Registry::Go => go::sample(&mut probe).await,
            Registry::Maven => maven::sample(&mut probe).await,
            Registry::Gradle => gradle::sample(&mut probe).await,
            Registry::Bundler => bundler::sample(&mut probe).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .ok()?;
    let finished =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, samples).await.is_ok() });
    runtime.shutdown_background();
    if !finished || probe.failed {
        notices.warn(format_args!(
            "cannot ask {} where its downloads are, so some may be refused",
            source.url
        ));
        return None;
    }
    Some(Learnt {
        is_private,
        downloads: directories(&probe.visited),
        has_signatures: probe.has_signatures,
    })
}

impl Probe<'_> {
    /// The document at `path` from the registry, and where it was found in the end.
    pub async fn document(&mut self, path: &str, accept: &str) -> Option<(Url, String)> {
        let mut response = self
            .follow(self.source.url.join(path).ok()?, accept)
            .await?;
        let mut body = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .ok()?
            .filter(|_| body.len() < MAX_DOCUMENT_BYTES)
        {
            body.extend(chunk);
        }
        Some((
            response.url().clone(),
            String::from_utf8_lossy(&body).into_owned(),
        ))
    }

    /// Follows a download as far as its first bytes.
    pub async fn download(&mut self, url: Url) {
        self.follow(url, "*/*").await;
    }

    /// The same, for paths in the registry.
    pub async fn download_each(&mut self, paths: &[&str]) {
        for path in paths {
            if let Ok(url) = self.source.url.join(path) {
                self.download(url).await;
            }
        }
    }

    async fn follow(&mut self, mut url: Url, accept: &str) -> Option<reqwest::Response> {
        for _ in 0..MAX_REDIRECTS {
            let is_own = url.origin() == self.source.url.origin();
            let addresses = addresses(&url);
            if !may_lead_to(&self.source.url, self.is_private, &url, &addresses) {
                return None;
            }
            if !is_own {
                self.visited.push(url.clone());
            }
            let sent = self.send(&url, &addresses, accept, is_own).await;
            let Some(response) = sent
                .ok()
                .filter(|response| !response.status().is_server_error())
            else {
                self.failed = true;
                return None;
            };
            match response
                .headers()
                .get(LOCATION)
                .filter(|_| response.status().is_redirection())
            {
                Some(next) => url = url.join(next.to_str().ok()?).ok()?,
                None => return response.error_for_status().ok(),
            }
        }
        None
    }

    async fn send(
        &self,
        url: &Url,
        addresses: &[SocketAddr],
        accept: &str,
        is_own: bool,
    ) -> reqwest::Result<reqwest::Response> {
        let authorities = self
            .source
            .ca_file
            .as_ref()
            .and_then(|path| std::fs::read(path).ok())
            .unwrap_or_default();
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("doberman/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .resolve_to_addrs(url.host_str().unwrap_or_default(), addresses)
            .tls_certs_merge(reqwest::Certificate::from_pem_bundle(&authorities)?);
        if is_loopback(url) {
            client = client.no_proxy();
        }
        let mut request = client.build()?.get(url.clone()).header(ACCEPT, accept);
        if let Some(login) = self.source.login.as_ref().filter(|_| is_own) {
            let secret = login.secret.expose_secret();
            request = match login.form.pair(secret) {
                Some((user, password)) => request.basic_auth(user, Some(password)),
                None if login.form == Form::Bearer => request.bearer_auth(secret),
                None => request.header(AUTHORIZATION, secret),
            };
        }
        request.send().await
    }
}

/// Empty behind a proxy that alone can resolve names.
pub fn addresses(url: &Url) -> Vec<SocketAddr> {
    url.socket_addrs(|| None).unwrap_or_default()
}

/// Whether a registry may send the host, and later the guest, to `url` at these addresses.
pub fn may_lead_to(registry: &Url, is_private: bool, url: &Url, addresses: &[SocketAddr]) -> bool {
    let is_fit = |address: &SocketAddr| {
        let address = address.ip().to_canonical();
        let is_allowed_here =
            !is_this_machine(address) || is_loopback(registry) || url.origin() == registry.origin();
        is_public(address) || is_private && may_hold_a_mirror(address) && is_allowed_here
    };
    ["http", "https"].contains(&url.scheme()) && addresses.iter().all(is_fit)
}

/// For each origin, the top directory that all its URLs share, or else its root.
pub fn directories(visited: &[Url]) -> Vec<String> {
    let mut tops = BTreeMap::<_, Vec<_>>::new();
    for url in visited {
        let top = url
            .path()
            .trim_start_matches('/')
            .split_once('/')
            .map(|(top, _)| top);
        tops.entry(url.origin().ascii_serialization())
            .or_default()
            .push(top);
    }
    let directory = |(origin, tops): (String, Vec<Option<&str>>)| match tops[..] {
        [Some(top), _, ..] if tops.iter().all(|other| *other == Some(top)) => {
            format!("{origin}/{top}/")
        }
        _ => format!("{origin}/"),
    };
    tops.into_iter().map(directory).collect()
}
