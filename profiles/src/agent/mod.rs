//! A coding agent as a data file: how to install it, start it and answer its first questions, and what it may reach.
//!
//! Its grants lie beneath the user's profile, which can therefore change each of them. Like a profile, it is built
//! in, in the user's configuration, or at a path that the user typed.

mod file;

use std::fs;
use std::path::{Path, PathBuf};

use self::file::{AgentFile, Mode};
use crate::error::Source;
use crate::loader::{builtin_source, parse_file, read_source};
use crate::resolve::Layer;
use crate::{
    CredentialSource, Error, HomeName, Loader, Profile, Rule, Setup, UnknownHosts, VariableName,
    builtin,
};

const BUILT_IN: [(&str, &str); 3] = [
    ("claude", include_str!("../../agents/claude.toml")),
    ("codex", include_str!("../../agents/codex.toml")),
    ("gemini", include_str!("../../agents/gemini.toml")),
];

pub struct Agent {
    /// Also that of its kept home, unless the user names another.
    pub name: HomeName,
    /// A shell script that adds it to an image, as root.
    pub install: Option<String>,
    pub own_files: Option<OwnFiles>,
    /// The arguments with which it continues an earlier conversation.
    resume: Vec<String>,
    source: Source,
}

/// The user's instructions, skills and settings for an agent.
pub struct OwnFiles {
    /// Relative to the home, on the host and in the guest.
    pub directory: PathBuf,
    /// The variable that moves it on the host.
    pub variable: Option<VariableName>,
    /// Files and directories in it.
    pub bring: Vec<PathBuf>,
    /// The names of the files that hold a login.
    pub never: Vec<String>,
}

/// How an agent reaches its provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// With a key that stays on the host.
    Key,
    /// With the login in its kept home.
    Subscription,
    /// To get that login, and for nothing else.
    SignIn,
}

/// What one session of an agent gets.
pub struct Setting {
    pub profile: Profile,
    pub command: Vec<String>,
    pub files: Vec<GuestFile>,
}

pub struct GuestFile {
    /// Absolute, or `~/` and a path in the home.
    pub path: String,
    pub text: String,
}

impl Agent {
    /// Finds an agent by name or by path. One of the user's in `directory` comes before a built-in one.
    pub fn find(wanted: &str, directory: &Path) -> Result<Self, Error> {
        let unknown = |hint| Error::UnknownAgent {
            name: wanted.to_owned(),
            hint,
        };
        let stem = Path::new(wanted).file_stem().unwrap_or_default();
        let name: HomeName = stem.to_string_lossy().parse().map_err(|_| {
            unknown(
                "its name may have letters, digits, `-` and `_`; name it before the directory"
                    .into(),
            )
        })?;
        let own = directory.join(format!("{name}.toml"));
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name.as_str());
        let source = match built_in {
            _ if Loader::is_path(wanted) => read_source(Path::new(wanted))?,
            _ if own.symlink_metadata().is_ok() => read_source(&own)?,
            Some((known, text)) => builtin_source(known, text),
            None => {
                let (names, own) = (names(directory).join(", "), own.display());
                return Err(unknown(format!(
                    "the agents are {names}; {own} adds this one"
                )));
            }
        };

        let file: AgentFile = parse_file(&source)?;
        file.check(&source)?;
        let own_files = file.own_files.map(|own| OwnFiles {
            directory: own.directory.into_inner(),
            variable: own.variable,
            bring: own
                .bring
                .into_iter()
                .map(toml::Spanned::into_inner)
                .collect(),
            never: own.never,
        });
        Ok(Self {
            name,
            install: file.install.map(|script| script.replace("\r\n", "\n")),
            own_files,
            resume: file.resume,
            source,
        })
    }

    /// Its file, for a user to start their own from.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// Whether this argument makes it continue an earlier conversation.
    pub fn resumes_on(&self, argument: &str) -> bool {
        let flag = argument.split('=').next().unwrap_or_default();
        self.resume.iter().any(|known| known == flag)
    }

    /// The host's variables that may hold its key. Empty if it needs none.
    pub fn key_variables(&self) -> Result<Vec<String>, Error> {
        let file: AgentFile = parse_file(&self.source)?;
        let credentials = file.key.into_iter().flat_map(|key| key.profile.credential);
        let variables = credentials.map(|credential| match credential.from.into_inner() {
            CredentialSource::Env(variable) => variable.to_string(),
            _ => credential.env.get_ref().to_string(),
        });
        Ok(variables.collect())
    }

    /// Its setting under `profile`. None if the file has no such access, or if it needs a key and there is none.
    pub fn setting(
        &self,
        access: Access,
        loader: &Loader,
        profile: &str,
    ) -> Result<Option<Setting>, Error> {
        let file: AgentFile = parse_file(&self.source)?;
        let mode = match access {
            Access::Key => Some(file.key.unwrap_or_default()),
            Access::Subscription => file.subscription,
            Access::SignIn => file.sign_in,
        };
        let Some(Mode {
            command,
            mut files,
            profile: grants,
        }) = mode
        else {
            return Ok(None);
        };

        let layer = Layer {
            source: &self.source,
            home: loader.home.as_deref(),
        };
        let mut beneath = Profile::default();
        layer.apply(file.profile, &mut beneath)?;
        layer.apply(grants, &mut beneath)?;
        let mut profile = loader.load_over(profile, beneath.clone())?;
        builtin::drop_unset_keys(&mut profile, &beneath.credentials, |name| {
            loader.is_set(name)
        });
        if access == Access::Key && lacks_key(&profile, &beneath) {
            return Ok(None);
        }
        builtin::close_hosts_without_key(&mut profile, &rules_with_key(&beneath));
        if access == Access::SignIn {
            keep_to_sign_in(&mut profile, &beneath.allow);
        }

        let mut all_files = file.files;
        all_files.append(&mut files);
        let guest_file = |(path, text): (toml::Spanned<String>, String)| GuestFile {
            path: path.into_inner(),
            // The shell would take a carriage return for part of a word.
            text: text.replace("\r\n", "\n"),
        };
        Ok(Some(Setting {
            profile,
            command: command.unwrap_or(file.command).into_inner(),
            files: all_files.into_iter().map(guest_file).collect(),
        }))
    }
}

/// Whether the agent wants a credential, and the profile is left with none of those.
fn lacks_key(profile: &Profile, agent: &Profile) -> bool {
    let mut wanted = agent.credentials.iter();
    let is_granted = |env: &VariableName| profile.credentials.iter().any(|own| own.env == *env);
    !agent.credentials.is_empty() && !wanted.any(|credential| is_granted(&credential.env))
}

/// The agent's rules for the hosts of its own credentials. A profile may send those elsewhere, as to a gateway.
fn rules_with_key(agent: &Profile) -> Vec<Rule> {
    let hosts = || agent.credentials.iter().flat_map(|it| &it.hosts);
    let has_key = |rule: &&Rule| hosts().any(|host| host.overlaps(&rule.host));
    agent.allow.iter().filter(has_key).cloned().collect()
}

/// Takes away every way in or out but the hosts that signing in needs.
fn keep_to_sign_in(profile: &mut Profile, needed: &[Rule]) {
    profile.allow.retain(|rule| {
        let is_same_place = |other: &Rule| other.host == rule.host && other.port == rule.port;
        needed.iter().any(is_same_place)
    });
    profile.unknown_hosts = Some(UnknownHosts::Block);
    profile.remotes.clear();
    profile.credentials.clear();
    profile.registries.clear();
    profile.mounts.clear();
    profile.secrets.sealed.clear();
    profile.publish.clear();
    profile.published.secrets.clear();
    profile.setup = Setup::default();
}

/// The built-in agents, then the user's.
fn names(directory: &Path) -> Vec<String> {
    let mut names: Vec<_> = BUILT_IN.map(|(name, _)| name.to_owned()).into();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        let own = file.strip_suffix(".toml").map(str::to_owned);
        names.extend(own.filter(|name| !names.contains(name)));
    }
    names
}
