//! One profile file as written. Its doc comments are the descriptions in the JSON schema.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::names::{HeaderName, ParameterName};
use crate::names::{PinnedImage, ProgramName};
use crate::text_value::text_value;
use crate::{
    Api, BranchPattern, CredentialSource, FilePattern, GuestPath, HomeName, HostPattern, Hosted,
    Isolation, Method, OnRead, OnSecret, PathPattern, Protocol, Publication, Registry,
    RepositoryUrl, Size, TimeLimit, UnknownHosts, UrlPattern, User, ValueError, VariableName,
    WhenTainted,
};

/// The JSON schema of a profile file, for editors.
pub fn json_schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<File>()
        .to_value()
}

/// What a doberman session is granted.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(title = "doberman profile")]
pub(crate) struct File {
    /// The version of the format.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1))]
    #[serde(rename = "version")]
    pub _version: Option<i64>,
    /// The profile to start from: a built-in one, one of yours by name, or a path.
    #[schemars(with = "Option<String>")]
    pub extends: Option<Spanned<String>>,
    /// The guest's root file system.
    pub image: Option<PinnedImage>,
    /// "hardware" refuses software emulation.
    pub isolation: Option<Isolation>,
    /// "root" may change the guest's root file system, for the session.
    pub user: Option<User>,
    /// Let Docker or Podman run in the guest, and let programs make namespaces of their own.
    pub containers: Option<bool>,
    /// Ports of the guest to serve on the host's loopback.
    pub publish: Option<Vec<Publication>>,
    /// A guard rail: programs other than these are refused.
    #[schemars(with = "Option<Vec<ProgramName>>")]
    pub commands: Option<Spanned<Vec<ProgramName>>>,
    /// Package clients whose registries, as the host or else the image has them set, may be read.
    pub registries: Option<Vec<Registry>>,
    /// Keep the guest's home under this name, for later sessions on the same workspace.
    pub home: Option<HomeName>,
    /// "ask" lets a person grant, for one session, a host that the profile does not name.
    pub unknown_hosts: Option<UnknownHosts>,
    /// Hosts, or paths on them, that are blocked without a question.
    pub never_ask: Option<Vec<UrlPattern>>,
    /// How long a held request waits for an answer, unless its rule says. By default it is refused at once.
    pub wait: Option<TimeLimit>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub workspace: Workspace,
    #[serde(default)]
    pub mount: Vec<Mount>,
    #[serde(default)]
    pub secrets: Secrets,
    /// Plain variables for the guest. Secrets belong in a credential.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<VariableName, Spanned<String>>,
    #[serde(default)]
    pub allow: Vec<Rule>,
    #[serde(default)]
    pub remote: Vec<Remote>,
    #[serde(default)]
    pub credential: Vec<Credential>,
    #[serde(default)]
    pub output: Output,
    #[serde(default)]
    pub published: Published,
    #[serde(default)]
    pub setup: Setup,
}

/// What holds for every published port.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Published {
    /// What becomes of responses after a secret was read: "ask" by default, "pass" or "block".
    #[schemars(with = "Option<WhenTainted>")]
    pub when_tainted: Option<Spanned<WhenTainted>>,
    /// The workspace's secrets that a response may hold, as `doberman scan` names them.
    pub secrets: Option<Vec<String>>,
    /// A Content-Security-Policy in place of doberman's own. An empty one sends none.
    #[schemars(with = "Option<String>")]
    pub csp: Option<Spanned<String>>,
}

/// What is installed before the command runs, once for all sessions with the same inputs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Setup {
    /// A shell command, run in the workspace.
    #[schemars(with = "Option<String>")]
    pub run: Option<Spanned<String>>,
    /// In place of `run`: the lock files choose among commands that are built into doberman.
    pub detect: Option<bool>,
    /// The only files that `run` sees, or further ones for `detect`. A change to one runs set-up again.
    pub inputs: Option<Vec<FilePattern>>,
    /// Registries for set-up alone, beside the profile's.
    pub registries: Option<Vec<Registry>>,
    /// Rules for set-up alone, before the profile's.
    #[serde(default)]
    pub allow: Vec<Rule>,
}

/// What the workload may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Limits {
    /// Virtual CPUs.
    #[schemars(with = "Option<u32>", range(min = 1, max = 32))]
    pub cpus: Option<Spanned<i64>>,
    /// Memory.
    #[schemars(with = "Option<Size>")]
    pub memory: Option<Spanned<Size>>,
    /// Processes and threads.
    #[schemars(with = "Option<u32>", range(min = 1, max = 4_194_304))]
    pub pids: Option<Spanned<i64>>,
    /// The most that may enter as input, and the most that the workload may write.
    #[schemars(with = "Option<Size>")]
    pub disk: Option<Spanned<Size>>,
    /// The size of /tmp.
    pub tmp: Option<Size>,
    /// How long the workload may run.
    pub timeout: Option<TimeLimit>,
    /// How far the session's owner may extend that. By default not at all.
    pub max_timeout: Option<TimeLimit>,
}

/// What enters from the directory.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Workspace {
    /// Writes stay in the VM and come back as a patch.
    pub writable: Option<bool>,
    /// Git-ignored paths to bring along.
    pub include: Option<Vec<FilePattern>>,
    /// Paths to leave out.
    pub exclude: Option<Vec<FilePattern>>,
    /// Whether git history enters.
    pub history: Option<bool>,
}

/// A further input: read-only, and scanned like the workspace.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Mount {
    /// A file or directory of the host.
    #[schemars(with = "String")]
    pub source: Spanned<PathBuf>,
    /// Where it appears in the guest.
    #[schemars(with = "GuestPath")]
    pub target: Spanned<GuestPath>,
}

/// Which files hold secrets, and what opening one does.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Secrets {
    /// "taint" the session, "deny" the open, "mask" the values, or give each a `stand_in`.
    pub on_read: Option<OnRead>,
    /// Files that are always secret.
    pub paths: Option<Vec<FilePattern>>,
    /// Files that are never secret.
    pub ignore: Option<Vec<FilePattern>>,
    /// Secrets that get no stand-in, such as a key that signs requests. Their files stay sealed.
    pub sealed: Option<Vec<String>>,
}

/// A destination. With no rule there is no network.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Rule {
    /// A name, an address, or "*.example.com" for every name below a domain.
    #[schemars(with = "HostPattern")]
    pub host: Spanned<HostPattern>,
    /// 443 by default, or 80 when the protocol is "http".
    #[schemars(with = "Option<u16>", range(min = 1))]
    pub port: Option<Spanned<i64>>,
    /// "http" by default on port 80, otherwise "https".
    pub protocol: Option<Protocol>,
    /// Any method by default.
    #[schemars(with = "Option<Vec<Method>>")]
    pub methods: Option<Spanned<Vec<Method>>>,
    /// Any path by default.
    #[schemars(with = "Option<Vec<PathPattern>>")]
    pub paths: Option<Spanned<Vec<PathPattern>>>,
    /// What passes after a secret was read. "ask" by default.
    #[schemars(with = "Option<WhenTainted>")]
    pub when_tainted: Option<Spanned<WhenTainted>>,
    /// "block" a request that carries a known secret, or "redact" the value.
    #[schemars(with = "Option<OnSecret>")]
    pub on_secret: Option<Spanned<OnSecret>>,
    /// The workspace's secrets that may go to this host, as `doberman scan` names them.
    #[schemars(with = "Option<Vec<String>>")]
    pub secrets: Option<Spanned<Vec<String>>>,
    /// Headers in which their stand-ins are swapped, beside the usual ones for authentication.
    #[schemars(with = "Option<Vec<HeaderName>>")]
    pub headers: Option<Spanned<Vec<HeaderName>>>,
    /// Query parameters, and fields of a form or JSON body, in which their stand-ins are swapped.
    #[schemars(with = "Option<Vec<ParameterName>>")]
    pub parameters: Option<Spanned<Vec<ParameterName>>>,
    /// Hold its requests for approval even in a clean session.
    pub ask: Option<bool>,
    /// How long a held request waits for an answer, in place of the profile's `wait`.
    pub wait: Option<TimeLimit>,
    /// The host is a model endpoint of this kind: only inference passes.
    #[schemars(with = "Option<ApiChoice>")]
    pub api: Option<Spanned<ApiChoice>>,
    /// What the provider of `api` may do for its caller. Nothing by default.
    #[schemars(with = "Option<Vec<Hosted>>")]
    pub hosted: Option<Spanned<Vec<Hosted>>>,
    /// Fetching from this host taints the session.
    pub sensitive: Option<bool>,
    /// The largest response.
    pub max_response: Option<Size>,
    /// The time limit of one exchange.
    pub timeout: Option<TimeLimit>,
    /// Dial this in place of the host: the only way to reach a private address.
    pub address: Option<Address>,
    /// Further certificates to trust for this host, as PEM.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<Spanned<PathBuf>>,
}

/// A git repository that may be fetched, and the branches that may be pushed to it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Remote {
    /// The repository's HTTPS address.
    #[schemars(with = "RepositoryUrl")]
    pub url: Spanned<RepositoryUrl>,
    /// The branches that a push may create or move. None by default.
    pub push: Option<Vec<BranchPattern>>,
    /// The `env` of the credential that the gate sends as the password.
    #[schemars(with = "Option<VariableName>")]
    pub credential: Option<Spanned<VariableName>>,
    /// The name that goes with that password. "git" by default.
    #[schemars(with = "Option<String>")]
    pub user: Option<Spanned<String>>,
    /// Hold each push for approval, even in a clean session.
    pub ask: Option<bool>,
    /// How long a held request waits for an answer, in place of the profile's `wait`.
    pub wait: Option<TimeLimit>,
    /// What passes after a secret was read. By default "fetch", which holds each push.
    pub when_tainted: Option<WhenTainted>,
    /// Fetching from this repository taints the session.
    pub sensitive: Option<bool>,
    /// The largest response.
    pub max_response: Option<Size>,
    /// The time limit of one exchange.
    pub timeout: Option<TimeLimit>,
    /// Dial this in place of the host: the only way to reach a private address.
    pub address: Option<Address>,
    /// Further certificates to trust for this host, as PEM.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<Spanned<PathBuf>>,
    /// Other hosts on which the forge keeps Git LFS objects.
    pub storage: Option<Vec<Storage>>,
}

/// A host from which the gate downloads the Git LFS objects that the forge links to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Storage {
    /// A name, an address, or "*.example.com" for every name below a domain.
    pub host: HostPattern,
    /// 443 by default. Port 80 is plain HTTP.
    #[schemars(with = "Option<u16>", range(min = 1))]
    pub port: Option<Spanned<i64>>,
    /// Dial this in place of the host: the only way to reach a private address.
    pub address: Option<Address>,
    /// Further certificates to trust for this host, as PEM.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<Spanned<PathBuf>>,
}

/// A value that stays on the host while the guest holds a placeholder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Credential {
    /// The guest's variable.
    #[schemars(with = "VariableName")]
    pub env: Spanned<VariableName>,
    /// Where the host gets the value.
    #[schemars(with = "CredentialSource")]
    pub from: Spanned<CredentialSource>,
    /// A program and its arguments, run when the credential ends. It gets the value on stdin.
    #[schemars(with = "Option<Vec<String>>")]
    pub revoke: Option<Spanned<Vec<String>>>,
    /// The hosts that get the real value. A credential that only a remote uses needs none.
    #[schemars(with = "Option<Vec<HostPattern>>")]
    pub hosts: Option<Spanned<Vec<HostPattern>>>,
    /// Headers that may carry it, beside the usual ones for authentication.
    #[serde(default)]
    pub headers: Vec<HeaderName>,
    /// Query parameters that may carry it.
    #[serde(default)]
    pub parameters: Vec<ParameterName>,
    /// How long it lasts. The whole session by default.
    pub ttl: Option<TimeLimit>,
}

/// What may leave.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Output {
    /// The files under /workspace/output that come back.
    pub artifacts: Option<Vec<FilePattern>>,
    /// The most that may come back: artifacts, patch and commits together.
    pub max_size: Option<Size>,
    /// Star known secrets in stdout and stderr.
    pub mask: Option<bool>,
}

/// A socket address whose parse error has a hint.
#[derive(Clone, Copy)]
pub(crate) struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        text.parse()
            .ok()
            .filter(|address: &SocketAddr| address.port() != 0)
            .map(Self)
            .ok_or_else(|| {
                ValueError::new(
                    format!("{text:?} is not an IP address and a port"),
                    "write it as in \"127.0.0.1:8443\" or \"[::1]:8443\"; names are not looked up",
                )
            })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

text_value!(Address, "an address such as \"127.0.0.1:8443\"");

/// The protocol of a model endpoint, or "none" to drop an inherited one.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ApiChoice {
    Anthropic,
    Openai,
    Gemini,
    None,
}

impl ApiChoice {
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Anthropic => Some(Api::Anthropic),
            Self::Openai => Some(Api::Openai),
            Self::Gemini => Some(Api::Gemini),
            Self::None => None,
        }
    }
}
