//! One `[[remote]]`: a git repository, and what a session may do to it.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Serialize;

use crate::pattern::BranchPattern;
use crate::text_value::text_value;
use crate::{
    HostName, HostPattern, Method, Profile, Protocol, Rule, Size, TimeLimit, ValueError,
    VariableName, WhenTainted,
};

/// Longer than any forge allows, and short enough to make path patterns of.
const MAX_PATH_BYTES: usize = 400;
/// Beside letters and digits. None of them means anything in a pattern or in git's settings.
const PATH_PUNCTUATION: &[u8] = b"-._~@+";
const SUFFIX: &str = ".git";
/// Forges that take a token as the password mostly ignore the name.
const DEFAULT_USER: &str = "git";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remote {
    pub url: RepositoryUrl,
    /// The branches that a push may create or move. Empty allows no push.
    pub push: Vec<BranchPattern>,
    /// The `env` of the credential that the gate sends as the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<VariableName>,
    /// The name that goes with that password.
    pub user: String,
    /// Each push is held, even in a clean session.
    pub ask: bool,
    /// How long a held request waits for an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<TimeLimit>,
    pub when_tainted: WhenTainted,
    pub sensitive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_response: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<TimeLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<Storage>,
}

/// A host on which the forge keeps Git LFS objects. Only the gate speaks to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Storage {
    pub host: HostPattern,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

impl Remote {
    /// The remote that a profile gets from `url` alone.
    pub fn new(url: RepositoryUrl) -> Self {
        Self {
            url,
            push: Vec::new(),
            credential: None,
            user: DEFAULT_USER.to_owned(),
            ask: false,
            wait: None,
            when_tainted: WhenTainted::Fetch,
            sensitive: false,
            max_response: None,
            timeout: None,
            address: None,
            ca_file: None,
            storage: Vec::new(),
        }
    }

    /// The way to the forge, for the repository's git and LFS paths alone.
    pub fn rule(&self) -> Rule {
        let stem = self.url.stem();
        let paths = [
            format!("{stem}/info/refs"),
            format!("{stem}/git-upload-pack"),
            format!("{stem}/git-receive-pack"),
            format!("{stem}{SUFFIX}/info/refs"),
            format!("{stem}{SUFFIX}/git-upload-pack"),
            format!("{stem}{SUFFIX}/git-receive-pack"),
            format!("{stem}{SUFFIX}/info/lfs/**"),
        ];
        let pattern = |path: String| path.parse().expect("the URL's path is short and plain");
        Rule {
            protocol: self.url.protocol,
            paths: paths.map(pattern).into(),
            when_tainted: self.when_tainted,
            wait: self.wait,
            sensitive: self.sensitive,
            max_response: self.max_response,
            timeout: self.timeout,
            address: self.address,
            ca_file: self.ca_file.clone(),
            ..Rule::new(HostPattern::Exact(self.url.host.clone()), self.url.port)
        }
    }

    /// The ways to its storage hosts. What may ask the forge for a download may also make it.
    pub fn storage_rules(&self) -> impl Iterator<Item = Rule> {
        self.storage.iter().map(|storage| Rule {
            when_tainted: match self.when_tainted {
                WhenTainted::Block => WhenTainted::Block,
                _ => WhenTainted::Fetch,
            },
            max_response: self.max_response,
            timeout: self.timeout,
            address: storage.address,
            ca_file: storage.ca_file.clone(),
            ..Rule::new(storage.host.clone(), storage.port)
        })
    }
}

impl Profile {
    /// The rules of the remotes and of their storage hosts.
    pub fn remote_rules(&self) -> impl Iterator<Item = Rule> {
        self.remotes
            .iter()
            .flat_map(|remote| remote.storage_rules().chain([remote.rule()]))
    }

    /// A warning for each `[[allow]]` rule through which a forge's API could do what a remote forbids.
    pub fn ways_around_remotes(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for remote in &self.remotes {
            for rule in self.allow.iter().filter(|rule| writes_unasked(rule)) {
                if let Some(variable) = self.login_to_forge(remote, rule) {
                    warnings.push(format!(
                        "the rule for {} lets the session write with {variable}, so the forge's API may move or \
                         delete any branch of {}; give that rule `ask = true` or `methods = [\"GET\"]`, or take \
                         the host out of the credential's `hosts`",
                        rule.host, remote.url
                    ));
                }
            }
        }
        warnings
    }

    /// A credential that `rule` carries, and that may be good for the remote's forge.
    fn login_to_forge(&self, remote: &Remote, rule: &Rule) -> Option<&VariableName> {
        let leads_to_forge = rule.host.matches(&remote.url.host);
        let credential = self.credentials.iter().find(|credential| {
            let is_carried = credential
                .hosts
                .iter()
                .any(|host| host.overlaps(&rule.host));
            let is_the_remotes = remote.credential.as_ref() == Some(&credential.env);
            is_carried && (leads_to_forge || is_the_remotes)
        })?;
        Some(&credential.env)
    }
}

fn writes_unasked(rule: &Rule) -> bool {
    let only_reads = |method: &Method| ["GET", "HEAD"].contains(&method.as_str());
    let writes = rule.methods.is_empty() || !rule.methods.iter().all(only_reads);
    writes && !rule.ask && rule.protocol != Protocol::Tcp
}

/// The HTTP address of a git repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepositoryUrl {
    protocol: Protocol,
    host: HostName,
    port: u16,
    path: String,
}

impl RepositoryUrl {
    pub fn host(&self) -> &HostName {
        &self.host
    }

    /// As written: it starts with a slash, and does not end with one.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path without a final `.git`.
    pub fn stem(&self) -> &str {
        self.path.strip_suffix(SUFFIX).unwrap_or(&self.path)
    }

    /// The host as a URL spells it.
    pub fn written_host(&self) -> String {
        if self.host.as_str().contains(':') {
            format!("[{}]", self.host)
        } else {
            self.host.to_string()
        }
    }

    /// All that comes before the path.
    pub fn origin(&self) -> String {
        let host = self.written_host();
        match (self.protocol, self.port) {
            (Protocol::Http, 80) => format!("http://{host}"),
            (Protocol::Http, port) => format!("http://{host}:{port}"),
            (_, 443) => format!("https://{host}"),
            (_, port) => format!("https://{host}:{port}"),
        }
    }

    pub(crate) fn is_same_repository(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port && self.stem() == other.stem()
    }
}

impl FromStr for RepositoryUrl {
    type Err = ValueError;

    /// No error quotes the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, ValueError> {
        let example = "write it as in \"https://forge.example.com/team/shop.git\"";
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (protocol, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "https" => (Protocol::Https, 443),
            "http" => (Protocol::Http, 80),
            _ => {
                return Err(ValueError::new(
                    "this is not the HTTPS address of a repository",
                    format!("{example}; the guest's git takes that in place of the SSH address"),
                ));
            }
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if authority.contains('@') {
            return Err(ValueError::new(
                "this URL holds a login",
                "remove it, and set `user` and `credential`",
            ));
        }
        let path = format!("/{}", path.trim_end_matches('/'));
        if !is_plain_path(&path) {
            return Err(ValueError::new(
                "this URL has no plain path to a repository",
                format!("{example}, with no wildcard, query, dot segment or escape but %20"),
            ));
        }
        let (host, port) = host_and_port(authority, usual_port)
            .ok_or_else(|| ValueError::new("this URL has no valid host and port", example))?;
        Ok(Self {
            protocol,
            host,
            port,
            path,
        })
    }
}

fn host_and_port(authority: &str, usual_port: u16) -> Option<(HostName, u16)> {
    match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            let port: std::num::NonZeroU16 = port.parse().ok()?;
            Some((host.parse().ok()?, port.get()))
        }
        _ => Some((authority.parse().ok()?, usual_port)),
    }
}

fn is_plain_path(path: &str) -> bool {
    let is_plain_byte = |byte: u8| byte.is_ascii_alphanumeric() || PATH_PUNCTUATION.contains(&byte);
    let is_plain_segment = |segment: &str| {
        let name = segment.replace("%20", "");
        !["", ".", "..", SUFFIX].contains(&name.as_str()) && name.bytes().all(is_plain_byte)
    };
    path.len() <= MAX_PATH_BYTES && path.split('/').skip(1).all(is_plain_segment)
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin(), self.path)
    }
}

text_value!(
    RepositoryUrl,
    "a URL such as \"https://forge.example.com/team/shop.git\""
);
