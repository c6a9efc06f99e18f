//! `doberman log`: flags and printing. Reading and explaining are in [`doberman_log`].

mod explain;
mod filter;
mod fingerprint;
mod page;
pub(super) mod row;
mod timeline;
mod verify;

use std::path::{Path, PathBuf};

use doberman_host::{Dirs, dirs};

use super::Exit;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    show: timeline::Args,
    /// Write one self-contained page: refusals, process tree and timeline
    #[arg(long, conflicts_with_all = ["follow", "json", "all", "verdict", "host", "program"])]
    html: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Check that no event was edited, removed or cut off
    Verify(verify::Args),
    /// Tell the story of one verdict
    Explain(explain::Args),
    /// Check whether the value on stdin was involved in a session
    Fingerprint(fingerprint::Args),
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    match args.command {
        Some(Command::Verify(args)) => verify::run(&args, &dirs),
        Some(Command::Explain(args)) => explain::run(args, &dirs),
        Some(Command::Fingerprint(args)) => fingerprint::run(&args, &dirs),
        None if args.html => page::run(&locate(args.show.log.as_deref(), &dirs)?, &dirs),
        None => timeline::run(&args.show, &dirs),
    }
}

/// The log that `SESSION|FILE` names, or the latest session's.
pub(super) fn locate(wanted: Option<&str>, dirs: &Dirs) -> Result<PathBuf, dirs::Error> {
    if let Some(path) = wanted.map(Path::new) {
        let in_folder = path.join(dirs::LOG);
        if in_folder.is_file() {
            return Ok(in_folder);
        }
        if path.is_file() || looks_like_a_file(path) {
            return Ok(path.to_owned());
        }
    }
    Ok(dirs.session(wanted)?.join(dirs::LOG))
}

/// A session's id holds neither a slash nor a dot.
fn looks_like_a_file(path: &Path) -> bool {
    path.components().count() > 1 || path.extension().is_some()
}
