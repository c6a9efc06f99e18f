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
use doberman_profiles::{
    Credential, CredentialSource, HostPattern, Profile, Registry, Rule, VariableName,
};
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
    rules: Vec<Rule>,
    logins: Vec<Login>,
    clients: Vec<(Registry, Vec<Source>)>,
}

/// A login of the host's, which becomes a credential.
struct Login {
    variable: VariableName,
    secret: Secret,
    host: HostPattern,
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

    /// The profile as it is enforced: with the registries' rules and logins after its own, which therefore win.
    pub fn widen(&self, profile: &Profile) -> Profile {
        let mut profile = profile.clone();
        profile.allow.extend_from_slice(&self.rules);
        for login in &self.logins {
            profile.credentials.push(Credential {
                env: login.variable.clone(),
                // Only a label: the value comes from `logins`.
                from: CredentialSource::Env(login.variable.clone()),
                revoke: None,
                hosts: vec![login.host.clone()],
                headers: Vec::new(),
                parameters: Vec::new(),
                ttl: None,
            });
        }
        profile
    }

    /// The logins' values, for the gate.
    pub fn logins(&self) -> impl Iterator<Item = CredentialValue> {
        self.logins.iter().map(|login| CredentialValue {
            secret: login.secret.clone(),
            hosts: vec![login.host.clone()],
            headers: Vec::new(),
            parameters: Vec::new(),
            expires: None,
        })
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
        let mut registries = Self::default();
        let mut lacking = Vec::new();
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
                self.logins.push(Login {
                    variable: login
                        .variable
                        .parse()
                        .expect("it is made of capitals, digits and underscores"),
                    secret: Secret::new(&login.variable, value),
                    host: own.host.clone(),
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
