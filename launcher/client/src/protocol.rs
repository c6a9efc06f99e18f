//! What a client and a session say to each other.
//!
//! Each connection to the session's socket is one [`Request`], on the same kind of channel as the
//! guest's. A reply is a `Result` whose error is a [`Failure`](doberman_host::Failure).

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use doberman_host::Directory;
use doberman_log::{Answer, Entry, Held};
use doberman_profiles::Publication;
use doberman_protocol::Wiring;
use serde::{Deserialize, Serialize};

use crate::outcome::{Modes, Outcome};

const SOCKET: &str = "control";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Followed by three streams: stdin, stdout and stderr. The request's own stream then carries
    /// the job's commands and events.
    Exec(Exec),
    /// The reply is a [`Copied`].
    Copy {
        paths: Vec<OsString>,
        destination: OsString,
    },
    /// An empty reply comes once what the guest has changed so far is saved.
    Save,
    /// The reply is a [`Synced`].
    Sync,
    /// The reply is a [`Backlog`].
    Backlog,
    /// The reply lists the held requests.
    Held,
    /// The reply is the request that was answered.
    Answer { id: String, answer: Answer },
    /// The reply is a [`Status`].
    Status,
    /// The reply lists the ids of the workload's processes, as the guest tells them.
    Processes,
    /// Gives the session this much more time, or what is left of `limits.max_timeout`. The reply is an [`Extended`].
    Extend(Duration),
    /// The reply is a [`PublishedPort`](crate::PublishedPort).
    Publish(Publication),
    /// An empty reply is followed by [`Event`]s, up to [`Event::Ended`].
    Events,
    /// The reply is the [`Outcome`], once all is cleaned up.
    Stop,
}

/// A command of the user's.
#[derive(Serialize, Deserialize)]
pub struct Exec {
    /// Empty for the image's shell.
    pub argv: Vec<OsString>,
    pub wiring: Wiring,
    /// On top of the session's variables.
    #[serde(default)]
    pub env: Vec<(String, String)>,
    /// Absolute, or relative to the workspace, which is where none leads.
    #[serde(default)]
    pub directory: OsString,
}

impl Exec {
    pub fn new(argv: Vec<OsString>, wiring: Wiring) -> Self {
        Self {
            argv,
            wiring,
            env: Vec::new(),
            directory: OsString::new(),
        }
    }
}

/// Also the JSON of `doberman sync`. Each path is relative to the workspace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Synced {
    pub updated: Vec<String>,
    pub deleted: Vec<String>,
    /// Both sides have changed these, and the guest keeps its own.
    pub conflicts: Vec<String>,
    pub warnings: Vec<String>,
}

/// A session at this moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub time: TimeLeft,
    pub held: Vec<Held>,
    pub secrets_read: Vec<String>,
    pub pass: u64,
    pub auth: u64,
    pub block: u64,
    #[serde(default)]
    pub modes: Modes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLeft {
    pub until_timeout: Duration,
    /// How much the owner may still add.
    pub spare: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extended {
    pub added: Duration,
    pub time: TimeLeft,
}

/// What the guest has that is still to be saved.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// Files and directories.
    pub names: usize,
    pub bytes: u64,
}

impl Backlog {
    /// An export that takes longer than this shows its progress, and does so this often.
    pub const INTERVAL: Duration = Duration::from_secs(2);
}

impl fmt::Display for Backlog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("saving the session's work")?;
        match (self.names, self.bytes >> 20) {
            (0, _) => Ok(()),
            (names, 0) => write!(formatter, "; files to go: {names}"),
            (names, mebibytes) => write!(formatter, "; files to go: {names}, {mebibytes} MiB"),
        }
    }
}

/// Also the JSON of `doberman cp`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Copied {
    /// Each file that was written, relative to the destination, with its digest.
    pub files: BTreeMap<String, String>,
    /// What was refused or set aside, and why.
    pub warnings: Vec<String>,
}

/// Where a session is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Preparing,
    Booting,
    Running,
    Suspended,
    Exporting,
    Released,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The present state. One that lasts only an instant may be skipped.
    State(State),
    /// Each entry of the log comes once, in order, from the first.
    Logged(Box<Entry>),
    /// Always last.
    Ended(Box<Outcome>),
}

/// The socket in a run directory. A socket's path may be only 108 bytes long, so it goes through the
/// directory's descriptor.
pub fn socket_path(run_directory: &Directory) -> String {
    format!(
        "/proc/self/fd/{}/{SOCKET}",
        run_directory.as_fd().as_raw_fd()
    )
}
