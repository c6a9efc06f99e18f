//! The gate between real clients and servers on loopback, without a VM.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod approvals;
mod credentials;
mod floor;
mod hard_blocks;
mod incidents;
mod memory;
mod models;
mod protocols;
mod published;
mod remotes;
mod routing;
mod secrets;
mod stand_ins;
mod streams;
mod support;
mod waiting;
