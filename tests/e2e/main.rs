//! End-to-end tests: the real binary, real VMs and real clients.
#![expect(
    clippy::unwrap_used,
    reason = "a helper that cannot set a test up should fail it"
)]

mod agents;
mod boundary;
mod clients;
mod confinement;
mod detached;
mod guides;
mod handover;
mod harness;
mod history;
mod homes;
mod hosts;
mod images;
mod layout;
mod library;
mod lifecycle;
mod live;
mod log;
mod manual;
mod memory;
mod network;
mod outputs;
mod ports;
mod privileged;
mod profiles;
mod release;
mod remotes;
mod run;
mod saving;
mod services;
mod setup;
mod shipping;
mod snapshots;
mod stand_ins;
mod terminal;
mod tmux;
mod toolchains;
mod tracing;
mod watch;
mod workspace;
