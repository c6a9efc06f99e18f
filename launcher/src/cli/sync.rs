//! `doberman sync`.

use doberman_client::Client;
use doberman_host::Dirs;
use doberman_session::block_on;

use super::Exit;
use super::closing::count;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's id, or its start or end
    session: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let synced = block_on(async { Ok(client.sync().await?) })?;
    if args.json {
        printer::json(&synced);
    } else {
        for (action, paths) in [("updated", &synced.updated), ("deleted", &synced.deleted)] {
            for path in paths {
                printer::data(format_args!("{action} {path}"));
            }
        }
    }
    synced.warnings.iter().for_each(printer::warning);
    for path in &synced.conflicts {
        printer::warning(format_args!(
            "conflict in {path}: both sides changed it, and the guest keeps its own"
        ));
    }
    let id = client.id();
    let files = count(synced.updated.len() + synced.deleted.len(), "file");
    printer::note(format_args!("changed {files} in session {id}"));
    if synced.conflicts.is_empty() {
        return Ok(Exit::SUCCESS);
    }
    printer::note(format_args!(
        "`doberman apply --merge {id}` merges both sides here; then sync again"
    ));
    Ok(Exit::NEGATIVE)
}
