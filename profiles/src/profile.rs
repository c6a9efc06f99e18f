//! The resolved profile. Serialized as TOML it is a profile file that means the same.

pub(crate) mod publish;
pub(crate) mod reach;
pub(crate) mod remote;
pub(crate) mod rule;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::publish::{Publication, Published};
use self::remote::Remote;
use self::rule::Rule;
use crate::{
    FilePattern, GuestPath, HomeName, HostPattern, Size, TimeLimit, UrlPattern, VariableName,
};

/// The version of the profile format.
pub const VERSION: u32 = 1;

/// Everything that a session is granted. The default is the built-in `review`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Profile {
    /// The name or path by which it was asked for. It is no part of the policy.
    #[serde(skip)]
    pub name: String,
    pub version: u32,
    pub image: String,
    pub isolation: Isolation,
    #[serde(skip_serializing_if = "User::is_default")]
    pub user: User,
    /// Whether the workload may make namespaces, and use a container engine.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub containers: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Publication>,
    /// `None` allows every program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<Vec<String>>,
    pub registries: Vec<Registry>,
    /// The kept home. With `None`, the home ends with the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<HomeName>,
    /// `None` blocks them, unless a command has a default of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_hosts: Option<UnknownHosts>,
    /// What is blocked without a question, even under [`UnknownHosts::Ask`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub never_ask: Vec<UrlPattern>,
    /// How long a held request waits for an answer, unless its rule has a time of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<TimeLimit>,
    pub limits: Limits,
    pub workspace: Workspace,
    #[serde(rename = "mount", skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    pub secrets: Secrets,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<VariableName, String>,
    /// In order of precedence: a profile's own rules come before those that it inherits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Rule>,
    /// They come before every rule.
    #[serde(rename = "remote", skip_serializing_if = "Vec::is_empty")]
    pub remotes: Vec<Remote>,
    #[serde(rename = "credential", skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Credential>,
    pub output: Output,
    #[serde(skip_serializing_if = "Published::is_default")]
    pub published: Published,
    #[serde(skip_serializing_if = "Setup::is_default")]
    pub setup: Setup,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            name: "review".to_owned(),
            version: VERSION,
            image: "base".to_owned(),
            isolation: Isolation::Any,
            user: User::Sandbox,
            containers: false,
            publish: Vec::new(),
            commands: None,
            registries: Vec::new(),
            home: None,
            unknown_hosts: None,
            never_ask: Vec::new(),
            wait: None,
            limits: Limits {
                cpus: 2,
                memory: Size::from_mebibytes(2048),
                pids: 256,
                disk: Size::from_mebibytes(4096),
                tmp: Size::from_mebibytes(128),
                timeout: TimeLimit::new(Duration::from_mins(30)),
                max_timeout: None,
            },
            workspace: Workspace {
                writable: false,
                include: Vec::new(),
                exclude: Vec::new(),
                history: true,
            },
            mounts: Vec::new(),
            secrets: Secrets {
                on_read: OnRead::Taint,
                paths: Vec::new(),
                ignore: Vec::new(),
                sealed: Vec::new(),
            },
            env: BTreeMap::new(),
            allow: Vec::new(),
            remotes: Vec::new(),
            credentials: Vec::new(),
            output: Output {
                artifacts: vec![FilePattern::everything()],
                max_size: Size::from_mebibytes(1024),
                mask: false,
            },
            published: Published::default(),
            setup: Setup::default(),
        }
    }
}

impl Profile {
    /// Whether the workload is root in the guest, or can become that through a container engine.
    pub fn is_privileged(&self) -> bool {
        self.user == User::Root || self.containers
    }
}

/// Who the workload is in the guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum User {
    #[default]
    Sandbox,
    Root,
}

impl User {
    #[expect(
        clippy::trivially_copy_pass_by_ref,
        reason = "serde passes a reference"
    )]
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether software emulation will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Any,
    Hardware,
}

/// What becomes of a request to a host that the profile does not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UnknownHosts {
    Block,
    Ask,
}

/// A package client whose registry, as the host or else the image has it set, may be read.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Registry {
    Npm,
    Pip,
    Cargo,
    Apt,
    Go,
    Maven,
    Gradle,
    Bundler,
}

impl Registry {
    /// As a profile spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pip => "pip",
            Self::Cargo => "cargo",
            Self::Apt => "apt",
            Self::Go => "go",
            Self::Maven => "maven",
            Self::Gradle => "gradle",
            Self::Bundler => "bundler",
        }
    }
}

/// What is installed before the command runs, once for all sessions with the same inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Setup {
    /// A shell command. Never together with `detect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Whether the lock files choose among doberman's own commands.
    pub detect: bool,
    /// The files that it sees, beside those that `detect` finds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<FilePattern>,
    /// Beside the profile's own, for set-up alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registries: Vec<Registry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Rule>,
}

impl Setup {
    pub fn is_wanted(&self) -> bool {
        self.detect || self.run.is_some()
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Makes `command` all that set-up runs, and forgets the inputs of what it replaces.
    pub fn replace(&mut self, command: Option<String>) {
        self.run = command;
        self.detect = false;
        self.inputs.clear();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Limits {
    pub cpus: u32,
    pub memory: Size,
    pub pids: u32,
    pub disk: Size,
    pub tmp: Size,
    pub timeout: TimeLimit,
    /// How far the session's owner may extend `timeout`. With `None`, not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_timeout: Option<TimeLimit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Workspace {
    pub writable: bool,
    pub include: Vec<FilePattern>,
    pub exclude: Vec<FilePattern>,
    pub history: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: GuestPath,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Secrets {
    pub on_read: OnRead,
    pub paths: Vec<FilePattern>,
    pub ignore: Vec<FilePattern>,
    /// The names of the secrets that get no stand-in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sealed: Vec<String>,
}

/// What opening a file that holds secrets does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRead {
    Taint,
    Deny,
    Mask,
    StandIn,
}

/// A value that stays on the host while the guest holds a placeholder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Credential {
    pub env: VariableName,
    pub from: CredentialSource,
    /// A program and its arguments, never empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoke: Option<Vec<String>>,
    /// Empty if only a remote uses it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostPattern>,
    /// The headers that may carry it beside the usual ones for authentication, in lower case.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// The query parameters that may carry it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<String>,
    /// `None` lasts as long as the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<TimeLimit>,
}

/// Where the host gets a credential's value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CredentialSource {
    /// A program and its arguments; it prints the value.
    Command(Vec<String>),
    /// A variable of the host.
    Env(VariableName),
    /// A file of the host.
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Output {
    pub artifacts: Vec<FilePattern>,
    /// The most that may leave: artifacts, patch and commits together.
    pub max_size: Size,
    pub mask: bool,
}
