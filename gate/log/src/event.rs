//! What a log line can say. Field names are a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ref_update::RefUpdate;
use crate::verdict::{Reason, Verdict};

/// The log format's version.
pub(crate) const VERSION: u32 = 1;

/// One line of a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(
    clippy::large_enum_variant,
    reason = "events are written one by one, and none is kept in bulk"
)]
pub enum Event {
    /// Always first. The nonce keeps lines of one log from fitting into another.
    Open {
        version: u32,
        key: String,
        nonce: String,
    },
    Start {
        session: String,
        profile: String,
        workspace: String,
        backend: String,
        argv: Vec<String>,
    },
    /// An open in the workspace; build an ordinary one with [`Event::read`].
    Read {
        path: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pid: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        program: Option<String>,
        /// Present if the file holds secrets.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        secret: Option<Access>,
    },
    Exec {
        argv: Vec<String>,
        pid: u32,
        parent: u32,
        refused: bool,
    },
    /// Reads and execs that happened but are not in the log.
    Lost {
        count: u64,
    },
    Taint(Taint),
    Egress(Egress),
    /// A request that passed but got no answer; `request` is its verdict's `seq`.
    Failure {
        request: u64,
        host: String,
        error: String,
    },
    Answer {
        id: String,
        host: String,
        port: u16,
        method: String,
        /// As in [`Egress::covers`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        covers: Option<String>,
        answer: Answer,
    },
    Credential {
        env: String,
        action: CredentialAction,
    },
    /// The session's owner gave it more time.
    Extended {
        seconds: u64,
    },
    /// From here on, `host_port` on the host's loopback leads to `port` on the guest's.
    Published {
        host_port: u16,
        port: u16,
    },
    /// The result of an MCP tool, on its way to a model. Its text is never logged.
    ToolResult {
        tool: String,
        /// The length of the text that left. Nothing leaves after a `BLOCK`.
        bytes: u64,
        verdict: Verdict,
        reason: Reason,
        /// Of a secret that was taken out of it, or that blocked it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fingerprint: Option<String>,
    },
    /// `reason` says in a few words how the workload ended.
    Exit {
        status: u8,
        reason: String,
    },
    /// Empty `errors` mean that nothing was left behind.
    Cleanup {
        errors: Vec<String>,
    },
    /// The room for verdicts is used up; the gate lets nothing through from here on.
    Full,
    /// The writer died, and another process went on from here.
    Recovered,
    /// Always last.
    Close,
    /// An event from a later version.
    #[serde(other)]
    Unknown,
}

/// What became of an attempt to read a secret file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Granted,
    Denied,
    Masked,
}

/// A human's reply to an `AUTH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Grant,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialAction {
    Minted,
    Revoked,
    RevocationFailed,
}

/// A process in the guest, as the guest reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.program, self.pid) {
            (Some(program), Some(pid)) => write!(formatter, "{program} (pid {pid})"),
            (Some(program), None) => formatter.write_str(program),
            (None, Some(pid)) => write!(formatter, "pid {pid}"),
            (None, None) => formatter.write_str("an unknown process"),
        }
    }
}

/// The session gained a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    pub via: Via,
    /// The file, variable or host that the secret came from.
    pub source: String,
    /// The `seq` of the read or request behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<u64>,
    pub fingerprints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Read,
    /// It was in the workload's environment from the start.
    Env,
    /// A request carried a value whose file was never opened.
    Match,
    /// A host answered whose rule is marked sensitive.
    Response,
    /// An earlier session that had it wrote the kept home.
    Home,
}

/// A verdict on a request or a stream. Queries, headers and bodies are never logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Egress {
    pub host: String,
    pub port: u16,
    /// `TCP` for a plain stream.
    pub method: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Present if the verdict is on the guest's response through a published port: the guest's own port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<u16>,
    /// The refs of a git push.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub updates: Vec<RefUpdate>,
    pub verdict: Verdict,
    pub reason: Reason,
    /// More about the reason, in the gate's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// After taint, the `seq` of the read behind the verdict, or of the taint if there was no read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<u64>,
    /// Where the secret behind `cause` came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The name of the secret that was matched, if a rule's `secrets` could name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Whether what was matched is only that secret's stand-in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stand_in: bool,
    /// What was taken out of a model call, in the words that a rule's `hosted` has for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// What to give `doberman approve`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What an answer to `id` covers, in words, unless that is the host, port and method.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covers: Option<String>,
    /// Whether the request stayed open for that answer. If one came in time, another verdict follows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
    /// The `seq` of the `PASS` that this verdict ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overturns: Option<u64>,
    #[serde(flatten)]
    pub process: Process,
}

impl Egress {
    /// What it carried, as in `the stand-in of API_KEY`. This holds workspace text.
    pub fn carried(&self) -> Option<String> {
        let what = if self.stand_in { "stand-in" } else { "value" };
        Some(format!("the {what} of {}", self.secret.as_ref()?))
    }

    /// The line of a rule that would let it through, safe to show and to paste.
    pub fn line_to_allow(&self) -> Option<String> {
        let is_plain =
            |letter: char| letter.is_ascii_alphanumeric() || "_-.:/@ []".contains(letter);
        let name = self
            .secret
            .as_ref()
            .filter(|name| name.chars().all(is_plain))?;
        // A push stores the value in a repository, which is never what its own host needs.
        let is_push = !self.updates.is_empty();
        (self.reason == Reason::SecretEgress && !is_push).then(|| format!("secrets = [\"{name}\"]"))
    }

    /// Who in the guest sent it. This holds the guest's text.
    pub fn sender(&self) -> String {
        match self.published {
            Some(port) => format!("the guest's port {port}"),
            None => self.process.to_string(),
        }
    }

    /// What an answer to it covers, in words.
    pub fn covered(&self) -> String {
        let whole = || format!("{} to {}:{}", self.method, self.host, self.port);
        self.covers.clone().unwrap_or_else(whole)
    }

    /// Whether `cause` is why it was refused, and not just what came before.
    pub fn is_due_to_secret(&self) -> bool {
        matches!(
            self.reason,
            Reason::TaintedSession
                | Reason::RefusedByUser
                | Reason::SecretEgress
                | Reason::Unredactable
        )
    }
}

impl fmt::Display for Egress {
    /// The request, as in `GET example.com/index.html`.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.published.is_some() {
            formatter.write_str("response to ")?;
        }
        write!(formatter, "{} {}", self.method, self.host)?;
        if self.port != 443 {
            write!(formatter, ":{}", self.port)?;
        }
        formatter.write_str(self.path.as_deref().unwrap_or_default())
    }
}

impl Event {
    /// An ordinary open.
    pub fn read(path: impl Into<String>, pid: u32) -> Self {
        Self::Read {
            path: path.into(),
            pid: Some(pid),
            program: None,
            secret: None,
        }
    }

    /// Every piece of text that the guest or the workspace may have shaped.
    pub(crate) fn foreign_text(&mut self) -> Vec<&mut String> {
        match self {
            Self::Start {
                profile,
                workspace,
                argv,
                ..
            } => argv.iter_mut().chain([profile, workspace]).collect(),
            Self::Read { path, program, .. } => program.iter_mut().chain([path]).collect(),
            Self::Exec { argv: texts, .. } | Self::Cleanup { errors: texts } => {
                texts.iter_mut().collect()
            }
            Self::Taint(taint) => vec![&mut taint.source],
            Self::Egress(Egress {
                host,
                method,
                path,
                source,
                secret,
                updates,
                covers,
                process,
                ..
            }) => [host, method]
                .into_iter()
                .chain(path)
                .chain(source)
                .chain(secret)
                .chain(updates.iter_mut().map(|update| &mut update.name))
                .chain(covers)
                .chain(&mut process.program)
                .collect(),
            Self::Failure { host, error, .. } => vec![host, error],
            Self::Answer {
                host,
                method,
                covers,
                ..
            } => [host, method].into_iter().chain(covers).collect(),
            Self::Exit { reason, .. } => vec![reason],
            Self::Open { .. }
            | Self::Lost { .. }
            | Self::Credential { .. }
            | Self::Extended { .. }
            | Self::Published { .. }
            | Self::ToolResult { .. }
            | Self::Full
            | Self::Recovered
            | Self::Close
            | Self::Unknown => Vec::new(),
        }
    }
}
