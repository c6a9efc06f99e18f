//! What a client and a session say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;

use doberman_log::Answer;
use doberman_protocol::Wiring;
use serde::{Deserialize, Serialize};

const SOCKET: &str = "control";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Followed by three streams: stdin, stdout and stderr.
    Exec {
        argv: Vec<OsString>,
        wiring: Wiring,
    },
    Copy {
        paths: Vec<OsString>,
        destination: OsString,
    },
    Held,
    Answer {
        id: String,
        answer: Answer,
    },
    Stop,
}

/// Also the JSON of `doberman cp`.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    pub files: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

/// A socket's path may be only 108 bytes long, so it goes through a descriptor of its directory.
pub fn address(directory: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())
}
