//! Package registries, learnt from the host's own clients.
//!
//! A profile's `registries` become read-only `fetch` rules for whichever registry the host's npm,
//! pip, cargo or apt is set to, and for the hosts that this registry sends downloads to. The guest's
//! clients are pointed at the same place, and a login stays on the host as a credential.
//!
//! Settings are read afresh on every start, and never from the workspace. What takes a program or
//! the network to find out is remembered in the store, without any login.

mod apt;
mod cargo;
mod host;
mod memory;
mod npm;
mod pip;
mod probe;
mod source;
#[cfg(test)]
mod tests;

use doberman_gate::CredentialValue;
use doberman_host::Untrusted;
use doberman_images::Store;
use doberman_profiles::{Registry, Rule};
use doberman_secrets::Secret;
use secrecy::ExposeSecret;

use self::host::Host;
use self::source::{Reached, Source};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot use the host's {client} settings: {problem}")]
    #[diagnostic(help("correct them, or take \"{client}\" out of the profile's `registries`"))]
    Setting {
        client: &'static str,
        problem: String,
    },
}

/// What a session may use.
#[derive(Default)]
pub struct Registries {
    /// They go after the profile's own, which therefore win.
    pub rules: Vec<Rule>,
    pub logins: Vec<CredentialValue>,
    clients: Vec<(Registry, Vec<Source>)>,
}

/// What points the guest's clients at the registries.
#[derive(Debug, Default)]
pub struct GuestSettings {
    pub env: Vec<(String, String)>,
    pub files: Vec<doberman_protocol::File>,
}

impl GuestSettings {
    fn add_file(&mut self, path: &str, text: String) {
        let placement = doberman_protocol::Placement::Always;
        self.files.push(doberman_protocol::File {
            path: path.into(),
            content: text.into(),
            placement,
        });
    }
}

impl Registries {
    /// Blocks, on a first start for some seconds.
    pub fn learn(wanted: &[Registry], untrusted: &Untrusted, store: &Store) -> Result<Self, Error> {
        if wanted.is_empty() {
            return Ok(Self::default());
        }
        Self::learn_on(&Host::this(untrusted, store), wanted)
    }

    /// `placeholders` are the gate's, by variable.
    pub fn guest_settings(&self, placeholders: &[(String, String)]) -> GuestSettings {
        let mut settings = GuestSettings::default();
        for (client, sources) in &self.clients {
            let seen: Vec<_> = sources
                .iter()
                .map(|source| source.seen(placeholders))
                .collect();
            match client {
                Registry::Npm => npm::configure(&seen, &mut settings),
                Registry::Pip => pip::configure(&seen, &mut settings),
                Registry::Cargo => cargo::configure(&seen, &mut settings),
                Registry::Apt => apt::configure(&seen, &mut settings),
            }
        }
        settings
    }

    fn learn_on(host: &Host, wanted: &[Registry]) -> Result<Self, Error> {
        let found: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = wanted
                .iter()
                .map(|client| scope.spawn(|| reach(host, *client)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("learning a registry does not panic"))
                .collect()
        });
        let (mut registries, mut lacking) = (Self::default(), Vec::new());
        for (client, reached) in wanted.iter().zip(found) {
            match reached? {
                reached if reached.is_empty() => lacking.push(name(*client)),
                reached => registries.add(*client, reached),
            }
        }
        if !lacking.is_empty() {
            let lacking = lacking.join(", ");
            host.store.notices().note(format_args!(
                "no registry for {lacking}: not installed or not set up on this machine"
            ));
        }
        Ok(registries)
    }

    fn add(&mut self, client: Registry, reached: Vec<Reached>) {
        let mut sources = Vec::new();
        for Reached {
            mut source,
            own,
            downloads,
        } in reached
        {
            if let Some(login) = &mut source.login {
                login.variable = format!("DOBERMAN_REGISTRY_LOGIN_{}", self.logins.len() + 1);
                let value = login.secret.expose_secret().as_bytes();
                self.logins.push(CredentialValue {
                    secret: Secret::new(&login.variable, value),
                    hosts: vec![own.host.clone()],
                    headers: Vec::new(),
                    parameters: Vec::new(),
                    expires: None,
                });
            }
            for rule in [own].into_iter().chain(downloads) {
                if !self.rules.contains(&rule) {
                    self.rules.push(rule);
                }
            }
            sources.push(source);
        }
        self.clients.push((client, sources));
    }
}

fn reach(host: &Host, client: Registry) -> Result<Vec<Reached>, Error> {
    let sources = match client {
        Registry::Npm => npm::sources(host),
        Registry::Pip => pip::sources(host),
        Registry::Cargo => cargo::sources(host),
        Registry::Apt => Ok(apt::sources(host)),
    };
    let sources = sources.map_err(|problem| Error::Setting {
        client: name(client),
        problem,
    })?;
    Ok(sources
        .into_iter()
        .filter_map(|source| source.reach(host, client))
        .collect())
}

fn name(client: Registry) -> &'static str {
    match client {
        Registry::Npm => "npm",
        Registry::Pip => "pip",
        Registry::Cargo => "cargo",
        Registry::Apt => "apt",
    }
}
