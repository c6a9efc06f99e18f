//! What the host's kernel says of a jailed process.

use std::{fs, io};

use nix::unistd::Pid;
use serde::Serialize;

use super::{Error, ResourceLimits};
use crate::sys;

const ROOT: u32 = 0;
/// `SECCOMP_MODE_FILTER`, as `/proc` prints it.
const FILTER_MODE: &str = "2";

#[derive(Clone, Debug, Serialize)]
pub struct Effective {
    pub uid: u32,
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp: bool,
    pub landlock_abi: i64,
    pub network_namespace: bool,
    pub address_space: u64,
    pub file_size: u64,
}

impl Effective {
    /// Whatever cannot be understood counts as the worst that it could be.
    pub(super) fn of(pid: Pid) -> io::Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let uid = first_word(&status, "Uid:").and_then(|id| id.parse().ok());
        let capabilities =
            first_word(&status, "CapPrm:").and_then(|set| u64::from_str_radix(set, 16).ok());
        let limits = fs::read_to_string(format!("/proc/{pid}/limits"))?;
        let limit = |name| first_word(&limits, name)?.parse().ok();
        Ok(Self {
            uid: uid.unwrap_or(ROOT),
            capabilities: capabilities.unwrap_or(u64::MAX),
            no_new_privileges: first_word(&status, "NoNewPrivs:") == Some("1"),
            seccomp: first_word(&status, "Seccomp:") == Some(FILTER_MODE),
            // The kernel does not show a process's Landlock domain; had entering it failed, so had the start.
            landlock_abi: sys::landlock_version().unwrap_or(0),
            network_namespace: has_own_network(pid),
            address_space: limit("Max address space").unwrap_or(u64::MAX),
            file_size: limit("Max file size").unwrap_or(u64::MAX),
        })
    }

    pub(super) fn check(&self, limits: ResourceLimits) -> Result<(), Error> {
        require(self.uid != ROOT, "it runs as root")?;
        require(self.capabilities == 0, "it has capabilities")?;
        require(self.no_new_privileges, "it can gain privileges")?;
        require(self.seccomp, "it has no system call filter")?;
        let memory_is_bounded = self.address_space <= limits.address_space;
        require(memory_is_bounded, "its memory is not bounded")?;
        let files_are_bounded = self.file_size <= limits.file_size;
        require(files_are_bounded, "its files are not bounded")
    }
}

fn require(holds: bool, fault: &'static str) -> Result<(), Error> {
    if holds {
        return Ok(());
    }
    tracing::debug!(fault, "refused a VMM whose jail does not hold");
    Err(Error::Weak(fault))
}

fn has_own_network(pid: Pid) -> bool {
    let Ok(theirs) = fs::read_link(format!("/proc/{pid}/ns/net")) else {
        return false;
    };
    fs::read_link("/proc/self/ns/net").is_ok_and(|ours| ours != theirs)
}

fn first_word<'a>(table: &'a str, label: &str) -> Option<&'a str> {
    table
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().next())
}
