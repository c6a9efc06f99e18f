//! The hidden command that `doctor` and `verify` start inside a VMM's jail.

use std::os::fd::AsFd;
use std::path::PathBuf;

use doberman_vm::jail::probe::{self, Targets};

use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    canaries: PathBuf,
    port: u16,
    thread: i32,
}

pub fn run(args: Args) {
    let targets = Targets {
        canaries: args.canaries,
        port: args.port,
        thread: args.thread,
    };
    // Whoever started the probe takes anything but its findings for a failure.
    match probe::attempt(&targets, std::io::stdout().as_fd()) {
        Ok(findings) => printer::json(&findings),
        Err(error) => printer::warning(error),
    }
}
