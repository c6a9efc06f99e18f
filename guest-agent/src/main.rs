//! PID 1 of a doberman guest.
//!
//! It starts in two stages. [`Machine::boot`] does all that needs no session, and is what a snapshot
//! saves. [`session::serve`] then takes the host's orders until the VM is destroyed. The agent stays
//! in the initramfs; the workload is confined to a tree below it.
//!
//! Under the name of a container runtime, the same program is [`containers::runtime`].

mod batches;
mod bpf;
mod cgroup;
mod changes;
mod channel;
mod containers;
mod dns;
mod effective;
mod error;
mod execs;
mod export;
mod files;
mod freeze;
mod job;
mod kept_home;
mod layer;
mod loopback;
mod mounts;
mod moves;
mod namespaces;
mod network;
mod processor;
mod procfs;
mod put;
mod reads;
mod reaper;
mod relay;
mod reports;
mod root_disk;
mod sandbox;
mod saving;
mod seals;
mod seccomp;
mod session;
mod setup_layer;
mod spawner;
mod stdio;
mod sys;
mod tree;
mod warm;

use std::process::ExitCode;

use crate::error::{Context, Result};
use crate::session::Machine;

#[expect(
    clippy::print_stderr,
    reason = "stderr is the console, which the host shows when a guest fails"
)]
fn main() -> ExitCode {
    if let Some(name) = containers::runtime::called_as() {
        let Err(error) = containers::runtime::run(name);
        eprintln!("doberman: {}", error.describe());
        return ExitCode::FAILURE;
    }
    if std::process::id() != 1 {
        eprintln!("doberman-agent runs only as a guest's first process");
        return ExitCode::FAILURE;
    }
    if let Err(error) = run() {
        eprintln!("doberman-agent: {}", error.describe());
    }
    // Returning would make the kernel panic, and its trace would bury the message above.
    let _ = nix::sys::reboot::reboot(nix::sys::reboot::RebootMode::RB_AUTOBOOT);
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    reaper::block_signal()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("start the runtime")?;
    runtime.block_on(async {
        let machine = Machine::boot().await?;
        session::serve(machine, channel::connect().await?).await
    })
}
