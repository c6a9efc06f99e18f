//! What a profile allows at one host and port.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostPattern, Method, PathPattern, Size, TimeLimit, ValueError};

/// One `[[allow]]` rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    pub host: HostPattern,
    pub port: u16,
    pub protocol: Protocol,
    /// Empty allows any method.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<Method>,
    /// Empty allows any path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathPattern>,
    pub when_tainted: WhenTainted,
    pub on_secret: OnSecret,
    /// The workspace's secrets that may go to this host, as the scan names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The headers that may carry their stand-ins beside the usual ones, in lower case.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// The query parameters and body fields that may carry their stand-ins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<String>,
    /// Its requests are held even in a clean session.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    /// How long a held request waits for an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<TimeLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// What the provider of `api` may do for its caller beside inference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosted: Vec<Hosted>,
    /// Fetching from this host taints the session.
    pub sensitive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_response: Option<Size>,
    /// The time limit of one exchange.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<TimeLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

impl Rule {
    /// The rule that a profile gets from `host` and `port` alone.
    pub fn new(host: HostPattern, port: u16) -> Self {
        Self {
            host,
            port,
            protocol: if port == 80 {
                Protocol::Http
            } else {
                Protocol::Https
            },
            methods: Vec::new(),
            paths: Vec::new(),
            when_tainted: WhenTainted::Ask,
            on_secret: OnSecret::Block,
            secrets: Vec::new(),
            headers: Vec::new(),
            parameters: Vec::new(),
            ask: false,
            wait: None,
            api: None,
            hosted: Vec::new(),
            sensitive: false,
            max_response: None,
            timeout: None,
            address: None,
            ca_file: None,
        }
    }

    pub fn allows_method(&self, method: &str) -> bool {
        self.methods.is_empty()
            || self
                .methods
                .iter()
                .any(|allowed| allowed.as_str() == method)
    }

    /// See [`PathPattern::matches`] for what the caller must have done to `path`.
    pub fn allows_path(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| pattern.matches(path))
    }
}

/// Parses `HOST[:PORT]`, as `--allow` takes it.
impl FromStr for Rule {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let refuse = || {
            ValueError::new(
                format!("{text:?} is not HOST or HOST:PORT"),
                "write it as in api.example.com, *.example.com or example.com:8443",
            )
        };
        if text.contains('/') {
            return Err(refuse());
        }
        match text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
        {
            Some((host, port)) => {
                let port = port.parse::<std::num::NonZeroU16>().map_err(|_| refuse())?;
                Ok(Self::new(host.parse()?, port.get()))
            }
            None => Ok(Self::new(text.parse()?, 443)),
        }
    }
}

/// What is spoken on a rule's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Https,
    Http,
    Tcp,
}

/// What a rule lets through after a secret was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WhenTainted {
    Ask,
    Fetch,
    Pass,
    Block,
}

/// What happens to a request that carries a known secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnSecret {
    Block,
    Redact,
}

/// The protocol of a model endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    Openai,
    Gemini,
}

/// A way in which a model provider reaches other hosts for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hosted {
    Search,
    Fetch,
    Mcp,
    Urls,
    Code,
    Stored,
    Unknown,
}

impl Hosted {
    /// As a profile and the log write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search",
            Self::Fetch => "fetch",
            Self::Mcp => "mcp",
            Self::Urls => "urls",
            Self::Code => "code",
            Self::Stored => "stored",
            Self::Unknown => "unknown",
        }
    }
}
