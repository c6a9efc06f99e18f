//! What the host's kernel says of a jailed process.

use std::{fs, io};

use serde::Serialize;

use super::{Bounds, Error};
use crate::sys;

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
    pub(super) fn of(pid: u32) -> io::Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let limits = fs::read_to_string(format!("/proc/{pid}/limits"))?;
        let limit = |name| {
            first_word(&limits, name)
                .and_then(|limit| limit.parse().ok())
                .unwrap_or(u64::MAX)
        };
        let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
        Ok(Self {
            uid: first_word(&status, "Uid:")
                .and_then(|id| id.parse().ok())
                .unwrap_or(0),
            capabilities: first_word(&status, "CapPrm:")
                .and_then(|set| u64::from_str_radix(set, 16).ok())
                .unwrap_or(u64::MAX),
            no_new_privileges: first_word(&status, "NoNewPrivs:") == Some("1"),
            seccomp: first_word(&status, "Seccomp:") == Some("2"),
            // The kernel does not show a process's Landlock domain; had entering it failed, so had the start.
            landlock_abi: sys::landlock_version().unwrap_or(0),
            network_namespace: network(&pid.to_string())
                .is_some_and(|theirs| Some(theirs) != network("self")),
            address_space: limit("Max address space"),
            file_size: limit("Max file size"),
        })
    }

    pub(super) fn check(&self, bounds: Bounds) -> Result<(), Error> {
        let requirements = [
            (self.uid != 0, "it runs as root"),
            (self.capabilities == 0, "it has capabilities"),
            (self.no_new_privileges, "it can gain privileges"),
            (self.seccomp, "it has no system call filter"),
            (
                self.address_space <= bounds.address_space,
                "its memory is not bounded",
            ),
            (
                self.file_size <= bounds.file_size,
                "its files are not bounded",
            ),
        ];
        requirements
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, fault)| Err(Error::Weak(fault)))
    }
}

fn first_word<'a>(table: &'a str, label: &str) -> Option<&'a str> {
    table
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().next())
}
