//! `doberman log`.

mod explain;
mod fingerprint;
mod page;
mod timeline;
mod tree;
mod verify;
mod wording;

use std::path::{Path, PathBuf};

use doberman_host::{Dirs, dirs};
use doberman_log::{Entry, LogError, Reader};

use super::Exit;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    show: timeline::Args,
    /// Write one self-contained page: refusals, process tree and timeline
    #[arg(long, conflicts_with_all = ["follow", "json", "all"])]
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
    match wanted.map(Path::new) {
        Some(path) if path.join(dirs::LOG).is_file() => Ok(path.join(dirs::LOG)),
        Some(path)
            if path.is_file() || path.components().count() > 1 || path.extension().is_some() =>
        {
            Ok(path.to_owned())
        }
        _ => Ok(dirs.session(wanted)?.join(dirs::LOG)),
    }
}

/// A log's entries, read one at a time since there may be a million.
fn entries(path: &Path) -> Result<impl Iterator<Item = Result<Entry, LogError>>, LogError> {
    let mut reader = Reader::open(path)?;
    Ok(std::iter::from_fn(move || reader.next_entry().transpose()))
}
