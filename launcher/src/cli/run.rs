//! `doberman run`.

use std::ffi::OsString;

use doberman_client::{EndReason, JobEnd, Outcome};
use doberman_session::{Command, Plan, Session, WorkError};

use super::alerts::Alerts;
use super::{Exit, closing, launch};
use crate::attach::{self, Bell};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: launch::Options,
    /// Exit with 123 if any request was blocked or held
    #[arg(long)]
    fail_on_block: bool,
    /// Run the image's Entrypoint, with COMMAND or else the image's Cmd as its arguments
    #[arg(long)]
    entrypoint: bool,
    /// The command [default: a shell on a terminal, otherwise a script from stdin]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let plan = Plan {
        argv: args.command,
        command: if args.entrypoint {
            Command::OfEntrypoint
        } else {
            Command::Whole
        },
        ..args.options.plan()?
    };
    let outcome = doberman_session::block_on(launch::session(plan, attend))?;
    close(&outcome);
    Ok(Exit::of(outcome.status, &outcome, args.fail_on_block))
}

/// Runs the session's command on this process's streams, and tells the user what needs them meanwhile.
pub async fn attend(session: &Session) -> Result<JobEnd, WorkError> {
    let wiring = attach::wiring();
    let bell = Bell::default();
    // On a terminal, lines would land in the middle of a full-screen program.
    let alerts = Alerts::of(session, wiring.is_terminal().then(|| bell.clone()));
    tokio::select! {
        biased;
        never = alerts.give() => never,
        end = attach::run_in_foreground(session, wiring, bell) => end,
    }
}

/// Prints the closing lines, on a terminal that a command which was cut short had no time to put right.
pub fn close(outcome: &Outcome) {
    if outcome.reason != EndReason::Exited {
        attach::reset_terminal();
    }
    closing::print(outcome);
}
