//! `doberman diff`.

use std::io::{self, IsTerminal};
use std::path::Path;

use doberman_host::Dirs;
use doberman_workspace::export::apply::FileChange;
use doberman_workspace::export::saved::Since;
use serde_json::json;

use super::Exit;
use super::apply::show;
use super::apply::source::Source;
use super::work::{self, Scope};
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The session's id, or its start or end [default: this directory's latest session]
    session: Option<String>,
    /// Show every change since the session started, not only those since the last apply
    #[arg(long)]
    all: bool,
    /// List the files without their changed lines
    #[arg(long)]
    stat: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let folder = work::choose(args.session.as_deref(), Scope::Here, &dirs)?;
    let source = Source::of_session(&folder, &dirs)?;
    let workspace = source.workspace();
    let since = if args.all {
        Since::Start
    } else {
        Since::LastApply
    };
    let offer = source.offer(since, workspace.as_ref())?;
    let changes = FileChange::all_in(offer.text())?;

    show::introduce(&source);
    if !args.json && !changes.is_empty() {
        if args.stat {
            show::print_table(&changes);
        } else if io::stdout().is_terminal() {
            show::print_text(offer.text());
        } else {
            // This is for `git apply` as much as for a pager.
            printer::bytes(&offer.harmless_text()?);
        }
    }
    show::warn_of_flags(&changes);
    show::note_stand_ins(&source, &changes);
    let work = source.work.as_ref();
    let losses = show::warn_of_losses(work, &offer);
    if args.json {
        printer::json(&json!({
            "version": 1,
            "session": work.map(|work| work.folder.id()),
            "directory": work.map(|work| work.record.workspace.to_string_lossy()),
            "files": changes.iter().map(show::describe).collect::<Vec<_>>(),
            "commits": source.bundle.as_deref().map(Path::to_string_lossy),
            "warnings": losses,
        }));
    }
    Ok(Exit::SUCCESS)
}
