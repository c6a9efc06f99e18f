//! `doberman mcp`: one session whose work is to answer the tool calls of an MCP client.
//!
//! The client is an agent on the host, and its model may have been steered by anything that it has read. So a tool
//! can do only what the workload could: none answers a held request, changes the profile or touches the user's files.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | The protocol, on stdin and stdout. It knows no session, and so answers while that starts |
//! | `tools` | The tools' names and arguments |
//! | `calls` | Carries out each call, and alone turns what the guest gave into a reply |
//! | `command`, `files`, `changes` | The tools' own work |
//! | `fit` | The size limit |

mod calls;
mod changes;
mod command;
mod files;
mod fit;
mod server;
mod tools;

use std::cell::Cell;
use std::io::IsTerminal;

use doberman_client::{EndReason, JobEnd, Outcome};
use doberman_host::{Dirs, Failure};
use doberman_images::DEV;
use doberman_session::{Lifetime, Plan, Signals, block_on, check_workspace};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio_util::sync::CancellationToken;

use self::server::Calls;
use super::alerts::Alerts;
use super::errors::{self, SetUp};
use super::{Exit, closing, launch};
use crate::attach::Bell;
use crate::printer;

#[derive(Debug, clap::Args)]
#[command(mut_arg("profile", |profile| profile.default_value(DEV)))]
pub struct Args {
    #[command(flatten)]
    options: launch::Options,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let plan = Plan {
        lifetime: Lifetime::UntilStopped,
        ..args.options.plan()?
    };
    // What is wrong with the command line is told before any client is greeted.
    check_workspace(&plan.directory, &Dirs::from_env()?)?;
    if std::io::stdin().is_terminal() {
        printer::note("this is a server for an MCP client, which should start it; Ctrl-C ends it");
    }
    block_on(serve(plan))
}

async fn serve(plan: Plan) -> miette::Result<Exit> {
    let mut signals = Signals::catch().map_err(SetUp)?;
    let client_gone = CancellationToken::new();
    let mut calls = server::start(&plan.profile, client_gone.clone());
    let (exit, why) = match hold_session(plan, &mut calls, &client_gone).await {
        Ok(outcome) => {
            closing::print(&outcome);
            (Exit(outcome.status), explain_end(&outcome))
        }
        Err(error) => (errors::report(&error), Failure::of(error.as_ref())),
    };
    // A client that saw its server exit might start another, and its model would go on without its edits.
    tokio::select! {
        _ = signals.next() => {}
        () = client_gone.cancelled() => {}
        () = calls::refuse_all(&mut calls, &why) => {}
    }
    Ok(exit)
}

async fn hold_session(
    plan: Plan,
    calls: &mut Calls,
    client_gone: &CancellationToken,
) -> miette::Result<Outcome> {
    let is_ready = Cell::new(false);
    let session = launch::session(plan, async |session| {
        is_ready.set(true);
        printer::note(format_args!("session {} is ready", session.id()));
        // Few users see a server's stderr, so a held request is told on the desktop.
        let alerts = Alerts::of(session, Some(Bell::default()));
        tokio::select! {
            never = alerts.give() => never,
            () = client_gone.cancelled() => {}
            () = calls::answer_all(calls, session) => {}
        }
        Ok(JobEnd::Exited(0))
    });
    let give_up_start = async {
        client_gone.cancelled().await;
        if !is_ready.get() {
            // A start may take minutes, and only a signal ends it with its cleanup.
            let _ = kill(Pid::this(), Signal::SIGTERM);
        }
        std::future::pending().await
    };
    tokio::select! {
        // The session catches signals from its first step on.
        biased;
        outcome = session => outcome,
        never = give_up_start => never,
    }
}

fn explain_end(outcome: &Outcome) -> Failure {
    let id = &outcome.session;
    let ended = match outcome.reason {
        EndReason::Timeout => "has timed out",
        EndReason::Stopped => "was stopped",
        _ => "has ended",
    };
    // Its errors may quote the guest's console, and the gate that would redact them has closed.
    let hint = format!(
        "tell the user: `doberman log {id}` shows why, and `doberman apply {id}` takes the work that was saved; \
         a new session starts when they restart this server"
    );
    Failure::new(format!("session {id} {ended}"), &hint)
}
