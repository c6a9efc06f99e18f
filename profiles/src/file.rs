//! One profile file as written. Its doc comments are the descriptions in the JSON schema and in the manual's reference.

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
    /// The profile to start from: a built-in one, one of yours by name, or a path. By default `review`.
    #[schemars(with = "Option<String>")]
    pub extends: Option<Spanned<String>>,
    /// The guest's root file system: `base`, `dev`, a name from `doberman image list`, or a reference with `@sha256:`.
    /// A tag alone is refused; `doberman image pull` prints the line to paste.
    pub image: Option<PinnedImage>,
    /// `hardware` refuses to run in software emulation.
    pub isolation: Option<Isolation>,
    /// `root` may change the guest's root file system for the session, as with `--root`. By default `sandbox`.
    pub user: Option<User>,
    /// Lets Docker or Podman run in the guest, and lets programs make namespaces of their own. Off by default.
    pub containers: Option<bool>,
    /// Ports of the guest to serve on the host's loopback.
    pub publish: Option<Vec<Publication>>,
    /// The only programs that may be run; by default any. It is a guard rail and no boundary, since an interpreter runs
    /// anything.
    #[schemars(with = "Option<Vec<ProgramName>>")]
    pub commands: Option<Spanned<Vec<ProgramName>>>,
    /// The package clients that may download from their registries, as the host or else the image has those set.
    pub registries: Option<Vec<Registry>>,
    /// Keeps the guest's home under this name, for later sessions on the same workspace.
    pub home: Option<HomeName>,
    /// `ask` lets a person grant, for one session, a host that the profile does not name. By default `block`.
    pub unknown_hosts: Option<UnknownHosts>,
    /// Hosts, or paths on them, that are blocked without that question.
    pub never_ask: Option<Vec<UrlPattern>>,
    /// How long a held request waits for an answer, unless its rule has a time of its own. By default it is refused at
    /// once.
    pub wait: Option<TimeLimit>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub workspace: Workspace,
    #[serde(default)]
    pub mount: Vec<Mount>,
    #[serde(default)]
    pub secrets: Secrets,
    /// Plain variables for the guest, each as `NAME = "value"`. Secrets belong in a credential.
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
    /// What becomes of responses after a secret was read. By default `ask`; `fetch` is refused here.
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
    /// A shell command that runs in the workspace, before the session's own.
    #[schemars(with = "Option<String>")]
    pub run: Option<Spanned<String>>,
    /// In place of `run`, lets the lock files choose among commands that are built into doberman. Off by default.
    pub detect: Option<bool>,
    /// The only files that `run` sees, or further ones for `detect`. A change to one runs set-up again.
    pub inputs: Option<Vec<FilePattern>>,
    /// Registries for set-up alone, beside the profile's.
    pub registries: Option<Vec<Registry>>,
    /// Rules for set-up alone, with the keys of `[[allow]]`. They come before the profile's.
    #[serde(default)]
    pub allow: Vec<Rule>,
}

/// What the workload may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Limits {
    /// The number of virtual processors.
    #[schemars(with = "Option<u32>", range(min = 1, max = 32))]
    pub cpus: Option<Spanned<i64>>,
    /// The workload's memory, at least 64MiB.
    #[schemars(with = "Option<Size>")]
    pub memory: Option<Spanned<Size>>,
    /// The number of processes and threads.
    #[schemars(with = "Option<u32>", range(min = 1, max = 4_194_304))]
    pub pids: Option<Spanned<i64>>,
    /// The most that may enter as input, and again the most that the workload may write.
    #[schemars(with = "Option<Size>")]
    pub disk: Option<Spanned<Size>>,
    /// The size of `/tmp`.
    pub tmp: Option<Size>,
    /// How long the session may run.
    pub timeout: Option<TimeLimit>,
    /// How far `doberman extend` may move the timeout. By default not at all.
    pub max_timeout: Option<TimeLimit>,
}

/// What enters the guest from your directory.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Workspace {
    /// Whether the guest may write to its copy. Writes stay in the VM and come back as a patch.
    pub writable: Option<bool>,
    /// Paths that git ignores, and that enter even so.
    pub include: Option<Vec<FilePattern>>,
    /// Paths to leave out. This wins over `include`.
    pub exclude: Option<Vec<FilePattern>>,
    /// Whether the guest gets `.git`.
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
    /// Opening such a file may `taint` the session, or the host may `deny` the open, `mask` the values, or give each
    /// value a `stand_in`.
    pub on_read: Option<OnRead>,
    /// Files that are always secret.
    pub paths: Option<Vec<FilePattern>>,
    /// Files that are never secret.
    pub ignore: Option<Vec<FilePattern>>,
    /// The names of secrets that get no stand-in, such as a key that signs requests. Their files stay sealed.
    pub sealed: Option<Vec<String>>,
}

/// A rule that allows one destination. With no rule there is no network.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Rule {
    /// A name, an address, or `*.example.com` for every name below that domain but not the domain itself.
    #[schemars(with = "HostPattern")]
    pub host: Spanned<HostPattern>,
    /// By default 443, or 80 when the protocol is `http`.
    #[schemars(with = "Option<u16>", range(min = 1))]
    pub port: Option<Spanned<i64>>,
    /// By default `http` on port 80, and otherwise `https`. `tcp` needs a port, and takes none of HTTP's keys.
    pub protocol: Option<Protocol>,
    /// The methods that may pass; by default any.
    #[schemars(with = "Option<Vec<Method>>")]
    pub methods: Option<Spanned<Vec<Method>>>,
    /// The paths that may pass; by default any. `*` stays within a segment and `**` spans them. The query is not
    /// matched.
    #[schemars(with = "Option<Vec<PathPattern>>")]
    pub paths: Option<Spanned<Vec<PathPattern>>>,
    /// What passes after a secret was read. By default `ask`. `fetch` needs an exact host.
    #[schemars(with = "Option<WhenTainted>")]
    pub when_tainted: Option<Spanned<WhenTainted>>,
    /// What becomes of a request that carries a known secret. By default `block`; `redact` is for model endpoints.
    #[schemars(with = "Option<OnSecret>")]
    pub on_secret: Option<Spanned<OnSecret>>,
    /// The workspace's secrets that may go to this host, as `doberman scan` names them. This needs an exact host.
    #[schemars(with = "Option<Vec<String>>")]
    pub secrets: Option<Spanned<Vec<String>>>,
    /// Headers in which those secrets' stand-ins are swapped, beside the usual ones for authentication.
    #[schemars(with = "Option<Vec<HeaderName>>")]
    pub headers: Option<Spanned<Vec<HeaderName>>>,
    /// Query parameters, and fields of a form or JSON body, in which those secrets' stand-ins are swapped.
    #[schemars(with = "Option<Vec<ParameterName>>")]
    pub parameters: Option<Spanned<Vec<ParameterName>>>,
    /// Holds its requests for approval even in a clean session. Off by default.
    pub ask: Option<bool>,
    /// How long a held request waits for an answer, in place of the profile's `wait`.
    pub wait: Option<TimeLimit>,
    /// The host is a model endpoint of this kind, and only inference passes. `none` drops an inherited value.
    #[schemars(with = "Option<ApiChoice>")]
    pub api: Option<Spanned<ApiChoice>>,
    /// What the provider of `api` may still do for its caller; by default nothing.
    #[schemars(with = "Option<Vec<Hosted>>")]
    pub hosted: Option<Spanned<Vec<Hosted>>>,
    /// Whether fetching from this host taints the session. Off by default.
    pub sensitive: Option<bool>,
    /// The largest response; by default any size.
    pub max_response: Option<Size>,
    /// The time limit of one exchange; by default none.
    pub timeout: Option<TimeLimit>,
    /// An address to dial in place of the host. It is the only way to a private address, and to `localhost`.
    pub address: Option<Address>,
    /// A file of further certificates to trust for this host, as PEM.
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
    /// The branches that a push may create or move; by default none.
    pub push: Option<Vec<BranchPattern>>,
    /// The `env` of the credential that the gate sends as the password.
    #[schemars(with = "Option<VariableName>")]
    pub credential: Option<Spanned<VariableName>>,
    /// The name that goes with the password of `credential`. By default `git`.
    #[schemars(with = "Option<String>")]
    pub user: Option<Spanned<String>>,
    /// Holds each push for approval, even in a clean session. Off by default.
    pub ask: Option<bool>,
    /// How long a held request waits for an answer, in place of the profile's `wait`.
    pub wait: Option<TimeLimit>,
    /// What passes after a secret was read. By default `fetch`, which holds each push.
    pub when_tainted: Option<WhenTainted>,
    /// Whether fetching from this repository taints the session. Off by default.
    pub sensitive: Option<bool>,
    /// The largest response; by default any size.
    pub max_response: Option<Size>,
    /// The time limit of one exchange; by default none.
    pub timeout: Option<TimeLimit>,
    /// An address to dial in place of the host. It is the only way to a private address.
    pub address: Option<Address>,
    /// A file of further certificates to trust for this host, as PEM.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<Spanned<PathBuf>>,
    /// Other hosts on which the forge keeps Git LFS objects.
    pub storage: Option<Vec<Storage>>,
}

/// A host from which the gate downloads the Git LFS objects that the forge links to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Storage {
    /// A name, an address, or `*.example.com` for every name below that domain.
    pub host: HostPattern,
    /// By default 443. Port 80 is plain HTTP.
    #[schemars(with = "Option<u16>", range(min = 1))]
    pub port: Option<Spanned<i64>>,
    /// An address to dial in place of the host. It is the only way to a private address.
    pub address: Option<Address>,
    /// A file of further certificates to trust for this host, as PEM.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<Spanned<PathBuf>>,
}

/// A value that stays on the host while the guest holds a placeholder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Credential {
    /// The guest's variable, which holds a placeholder.
    #[schemars(with = "VariableName")]
    pub env: Spanned<VariableName>,
    /// Where the host gets the value: `{ env = "NAME" }`, `{ file = "PATH" }` or `{ command = ["mint-token"] }`.
    #[schemars(with = "CredentialSource")]
    pub from: Spanned<CredentialSource>,
    /// A program and its arguments, run when the credential ends. It gets the value on stdin.
    #[schemars(with = "Option<Vec<String>>")]
    pub revoke: Option<Spanned<Vec<String>>>,
    /// The hosts that get the real value. Each also needs a rule. A credential that only a remote uses needs none.
    #[schemars(with = "Option<Vec<HostPattern>>")]
    pub hosts: Option<Spanned<Vec<HostPattern>>>,
    /// Headers that may carry it, beside the usual ones for authentication.
    #[serde(default)]
    pub headers: Vec<HeaderName>,
    /// Query parameters that may carry it, such as `key`.
    #[serde(default)]
    pub parameters: Vec<ParameterName>,
    /// How long it lasts; by default the whole session.
    pub ttl: Option<TimeLimit>,
}

/// What comes back from the guest.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Output {
    /// The files under `/workspace/output` that come back.
    pub artifacts: Option<Vec<FilePattern>>,
    /// The most that may come back: artifacts, patch and commits together. The largest new trees are left out first.
    pub max_size: Option<Size>,
    /// Whether known secrets are starred in stdout and stderr.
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
