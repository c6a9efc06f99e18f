//! The end of an agent's session: its changes, and on a terminal the offer to take them.
//!
//! The guest is gone by then. What it may have had the terminal type is thrown away before each question.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use doberman_client::{EndReason, Outcome};
use doberman_host::{Dirs, one_line};
use doberman_workspace::export::apply::FileChange;
use doberman_workspace::export::saved::{Since, Work};
use nix::sys::termios::{FlushArg, tcflush};

use crate::cli::apply::source::{Source, open_target};
use crate::cli::apply::{self, show};
use crate::cli::errors::SetUp;
use crate::cli::{Exit, closing};
use crate::{attach, printer};

#[derive(Debug, clap::Args)]
pub struct Args {
    session: String,
    agent: String,
    /// The session's own, which stands whatever the user chooses.
    status: u8,
}

pub fn make(outcome: &Outcome, agent: &str, exit: Exit) -> miette::Result<Exit> {
    if outcome.saved.changed_files == 0 && !outcome.saved.has_commits {
        return Ok(exit);
    }
    if !super::is_attended() || outcome.reason == EndReason::Signal {
        name_changes(&outcome.session)?;
        return Ok(exit);
    }
    // A new program has neither this one's thread that reads the terminal, nor its handlers for signals.
    let mut offer = Command::new("/proc/self/exe");
    offer.arg0("doberman");
    offer.args(["offer", &outcome.session, agent, &exit.0.to_string()]);
    Err(SetUp(offer.exec()).into())
}

fn name_changes(session: &str) -> miette::Result<()> {
    let work = Work::open(&Dirs::from_env()?.sessions().join(session))?;
    let changes = work.as_ref().map(Work::changes).unwrap_or_default();
    let paths = changes
        .iter()
        .map(|change| change.path.display().to_string());
    let paths: Vec<_> = paths.collect();
    printer::note(format_args!("changed: {}", closing::list(&paths)));
    Ok(())
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let source = Source::of_session(&dirs.session(Some(&args.session))?, &dirs)?;
    let workspace = open_target(None, source.record())?;
    let patch = source
        .offer(Since::LastApply, Some(&workspace))?
        .pending
        .text;
    let changes = FileChange::all_in(&patch)?;
    if changes.is_empty() && source.bundle.is_none() {
        return Ok(Exit(args.status));
    }
    attach::reset_terminal();
    show::print_table(&changes);
    show::warn_of_flags(&changes);

    let place = one_line(workspace.path().display());
    let question =
        format!("[a]pply this to {place}, make a [b]ranch, see the [d]iff, or [l]eave it?");
    loop {
        let answer = ask(&question).unwrap_or_else(|| "l".to_owned());
        let branch = match answer.to_lowercase().as_str() {
            "a" | "apply" => None,
            "b" | "branch" => Some(ask_for_branch(args)),
            "d" | "diff" => {
                show::print_text(&patch);
                continue;
            }
            "l" | "leave" => break,
            _ => continue,
        };
        match apply::run(&apply::Args::chosen(&args.session, branch)) {
            Ok(Exit::SUCCESS) => return Ok(Exit(args.status)),
            Ok(_) => {}
            Err(error) => printer::error(error.as_ref()),
        }
    }
    printer::note(format_args!(
        "left as it is: `doberman apply {}` takes it, and resuming goes on with it",
        args.session
    ));
    Ok(Exit(args.status))
}

fn ask_for_branch(args: &Args) -> String {
    let end = args.session.rsplit('-').next().unwrap_or_default();
    let default = format!("agent/{}-{end}", args.agent);
    let answer = ask(&format!("the branch's name? [{default}]"));
    answer.filter(|name| !name.is_empty()).unwrap_or(default)
}

fn ask(question: &str) -> Option<String> {
    let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
    apply::read_answer(question)
}
