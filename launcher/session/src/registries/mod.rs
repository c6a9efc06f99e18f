//! Package registries, learnt from the host's own clients, or else from the image's.
//!
//! A profile's `registries` become read-only `fetch` rules for whichever registry a client is set to, and for the
//! hosts that this registry sends downloads to. The guest's clients are pointed at the same place, and a login stays
//! on the host as a credential. No registry's name is written here.
//!
//! Settings are read afresh on every start, and never from the workspace. What takes a program or
//! the network to find out is remembered in the store, without any login.

mod apt;
mod bundler;
mod cargo;
mod go;
mod gradle;
mod host;
mod image;
mod maven;
mod memory;
mod npm;
mod npm_guest;
mod pip;
mod probe;
mod source;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use doberman_gate::CredentialValue;
use doberman_profiles::{Credential, CredentialSource, Profile, Registry, Rule, VariableName};
use doberman_protocol::{File, Placement};
use doberman_secrets::Secret;
use secrecy::ExposeSecret;

pub use self::host::Host;
pub use self::image::{ASKING_SCRIPT, ImageClients};
use self::source::{Reached, Seen, Source};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot use the host's {client} settings: {problem}")]
    #[diagnostic(help("correct them, or take \"{client}\" out of the profile's `registries`"))]
    Setting {
        client: &'static str,
        problem: String,
    },
}

/// What a session's clients are set to, and what of that it may use.
///
/// The command's clients are set as those of its set-up were, even where it may not reach their registries.
/// Otherwise they would not find what set-up has left in their caches.
#[derive(Default)]
pub struct Registries {
    clients: Arc<Vec<Client>>,
    image: Arc<ImageClients>,
    open: Vec<Registry>,
}

struct Client {
    kind: Registry,
    sources: Vec<Reached>,
}

/// What points the guest's clients at the registries.
#[derive(Debug, Default, serde::Serialize)]
pub struct GuestSettings {
    pub env: Vec<(String, String)>,
    pub files: Vec<File>,
}

impl GuestSettings {
    fn add_file(&mut self, placement: Placement, path: &str, text: impl Into<Vec<u8>>) {
        self.files.push(File {
            path: path.into(),
            content: text.into(),
            placement,
        });
    }

    /// An empty value sets nothing.
    fn set(&mut self, name: &str, value: impl Into<String>) {
        let value = value.into();
        if !value.is_empty() {
            self.env.push((name.to_owned(), value));
        }
    }
}

impl Registries {
    /// Blocks, on a first start for some seconds. All that is wanted is open.
    pub fn learn(wanted: &[Registry], host: &Host) -> Result<Self, Error> {
        let found: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = wanted
                .iter()
                .map(|kind| scope.spawn(|| Client::reach(host, *kind)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("learning a registry does not panic"))
                .collect()
        });
        let mut clients = found.into_iter().collect::<Result<Vec<_>, _>>()?;
        clients.retain(|client| !client.sources.is_empty());
        if clients.is_empty() && !wanted.is_empty() {
            let names: Vec<_> = wanted.iter().map(|kind| kind.name()).collect();
            host.store.notices().note(format_args!(
                "no registry for {}: neither this machine nor the image has such a client",
                names.join(", ")
            ));
        }
        Ok(Self {
            clients: Arc::new(clients),
            image: Arc::clone(&host.image),
            open: wanted.to_vec(),
        })
    }

    /// The same settings, with only these registries in reach.
    pub fn opening(&self, open: &[Registry]) -> Self {
        Self {
            clients: Arc::clone(&self.clients),
            image: Arc::clone(&self.image),
            open: open.to_vec(),
        }
    }

    /// The profile as it is enforced: with the registries' rules and logins after its own, which therefore win.
    pub fn widen(&self, profile: &Profile) -> Profile {
        let mut profile = profile.clone();
        profile.allow.extend(self.rules());
        for login in self.logins() {
            let variable: VariableName = login
                .secret
                .name()
                .parse()
                .expect("it is made of capitals, digits and underscores");
            profile.credentials.push(Credential {
                env: variable.clone(),
                // Only a label: the value comes from `logins`.
                from: CredentialSource::Env(variable),
                revoke: None,
                hosts: login.hosts,
                headers: Vec::new(),
                parameters: Vec::new(),
                ttl: None,
            });
        }
        profile
    }

    /// The logins' values, for the gate.
    pub fn logins(&self) -> impl Iterator<Item = CredentialValue> {
        self.open_sources().filter_map(|reached| {
            let login = reached.source.login.as_ref()?;
            let value = login.secret.expose_secret().as_bytes();
            Some(CredentialValue {
                secret: Secret::new(&login.variable, value),
                hosts: vec![reached.own.host.clone()],
                headers: Vec::new(),
                parameters: Vec::new(),
                expires: None,
            })
        })
    }

    /// Those that are open. Their download hosts follow from them.
    pub fn urls(&self) -> Vec<&str> {
        let sources = self.open_sources();
        sources.map(|reached| reached.source.url.as_str()).collect()
    }

    /// `placeholders` are the gate's, by variable.
    pub fn guest_settings(&self, placeholders: &[(String, String)]) -> GuestSettings {
        let mut guest = GuestSettings::default();
        for client in self.clients.iter() {
            let sources = client.sources.iter();
            let seen: Vec<Seen> = sources.map(|source| source.seen(placeholders)).collect();
            match client.kind {
                Registry::Npm => npm_guest::configure(&seen, &self.image, &mut guest),
                Registry::Pip => pip::configure(&seen, &mut guest),
                Registry::Cargo => cargo::configure(&seen, &mut guest),
                Registry::Apt => apt::configure(&seen, &mut guest),
                Registry::Go => go::configure(&seen, &mut guest),
                Registry::Maven => maven::configure(&seen, &mut guest),
                Registry::Gradle => gradle::configure(&seen, &mut guest),
                Registry::Bundler => bundler::configure(&seen, &mut guest),
            }
        }
        guest
    }

    fn rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for reached in self.open_sources() {
            for rule in [&reached.own].into_iter().chain(&reached.downloads) {
                if !rules.contains(rule) {
                    rules.push(rule.clone());
                }
            }
        }
        rules
    }

    fn open_sources(&self) -> impl Iterator<Item = &Reached> {
        let open = self.clients.iter();
        let open = open.filter(|client| self.open.contains(&client.kind));
        open.flat_map(|client| &client.sources)
    }
}

impl Client {
    fn reach(host: &Host, kind: Registry) -> Result<Self, Error> {
        let sources = Self::sources(host, kind)?.into_iter();
        let reached = sources.filter_map(|source| source.reach(host, kind));
        Ok(Self {
            kind,
            sources: reached.collect(),
        })
    }

    fn sources(host: &Host, kind: Registry) -> Result<Vec<Source>, Error> {
        let sources = match kind {
            Registry::Npm => npm::sources(host),
            Registry::Pip => pip::sources(host),
            Registry::Cargo => cargo::sources(host),
            Registry::Apt => Ok(apt::sources(host)),
            // Nothing can install these languages in a session, so their registries would be open for nothing.
            _ if !host.image.has_language_of(kind) => Ok(Vec::new()),
            Registry::Go => go::sources(host),
            Registry::Maven => maven::sources(host),
            Registry::Gradle => gradle::sources(host),
            Registry::Bundler => bundler::sources(host),
        };
        let client = kind.name();
        let mut sources = sources.map_err(|problem| Error::Setting { client, problem })?;
        for source in &mut sources {
            source.drop_login_if_of_image();
        }
        let logins = sources
            .iter_mut()
            .filter_map(|source| source.login.as_mut());
        for (number, login) in (1..).zip(logins) {
            login.variable = format!("DOBERMAN_REGISTRY_LOGIN_{}_{number}", client.to_uppercase());
        }
        Ok(sources)
    }
}
