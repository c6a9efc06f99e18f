//! What a client and a session say to each other.
//!
//! Each connection to the session's socket is one [`Request`], on the same kind of channel as the
//! guest's. A reply is a `Result` whose error is a [`Failure`](doberman_host::Failure).

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};

use doberman_host::Directory;
use doberman_log::{Answer, Entry};
use doberman_protocol::Wiring;
use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;

const SOCKET: &str = "control";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Followed by three streams: stdin, stdout and stderr. The request's own stream then carries
    /// the job's commands and events.
    Exec { argv: Vec<OsString>, wiring: Wiring },
    /// The reply is a [`Copied`].
    Copy {
        paths: Vec<OsString>,
        destination: OsString,
    },
    /// The reply lists the held requests.
    Held,
    /// The reply is the request that was answered.
    Answer { id: String, answer: Answer },
    /// An empty reply is followed by [`Event`]s, up to [`Event::Ended`].
    Events,
    /// The reply is the [`Outcome`], once all is cleaned up.
    Stop,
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
