//! The hidden command that `doctor` and `verify` start inside a VMM's jail.

use std::path::PathBuf;

use doberman_vm::jail::probe::{self, Targets};

use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    canaries: PathBuf,
    port: u16,
}

pub fn run(Args { canaries, port }: Args) {
    printer::json(&probe::attempt(&Targets { canaries, port }));
}
