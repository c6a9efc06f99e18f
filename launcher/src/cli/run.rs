//! `doberman run`.

use std::ffi::OsString;

use doberman_host::one_line;
use doberman_log::{Egress, Verdict};
use doberman_session::{self as session, Ending, Plan, Session};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::{Exit, launch};
use crate::attach::{self, Attachment};
use crate::printer;

/// Beyond this many, refusals are only in the log and the closing lines.
const SHOWN_REFUSALS: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: launch::Options,
    /// Exit with 123 if any request was blocked or held
    #[arg(long)]
    fail_on_block: bool,
    /// The command [default: a shell on a terminal, otherwise a script from stdin]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let plan = Plan {
        argv: args.command.clone(),
        ..args.options.plan()?
    };
    session::block_on(async {
        let mut session = Session::start(plan, crate::notices::printed()).await?;
        let ending = attend(&mut session, args.command).await;
        let outcome = session.finish(ending).await;
        crate::cli::closing::print(&outcome);
        Ok(Exit::of(&outcome, args.fail_on_block))
    })
}

async fn attend(session: &mut Session, argv: Vec<OsString>) -> Ending {
    let (live, wiring, vmm) = (session.live.clone(), attach::wiring(), session.vmm());
    // On a terminal the lines would land in the middle of a full-screen program.
    if !wiring.is_terminal() {
        tokio::spawn(show_refusals(live.gate.refusals()));
    }
    let mut interruption = std::pin::pin!(session.interruption());
    let job = tokio::select! {
        job = live.job(argv, wiring) => job,
        ending = &mut interruption => return ending,
    };
    match job {
        Ok(job) => {
            attach::attach(
                Attachment {
                    job,
                    wiring,
                    mask: live.mask(),
                    vmm,
                },
                interruption,
            )
            .await
        }
        Err(error) => Ending::Lost(error),
    }
}

async fn show_refusals(mut refusals: Receiver<Egress>) {
    let mut shown = Vec::new();
    while shown.len() < SHOWN_REFUSALS {
        let refusal = match refusals.recv().await {
            Ok(refusal) => refusal,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let kind = (
            refusal.host.clone(),
            refusal.port,
            refusal.reason,
            refusal.id.clone(),
        );
        if !shown.contains(&kind) {
            shown.push(kind);
            let id = refusal
                .id
                .as_ref()
                .filter(|_| refusal.verdict == Verdict::Auth);
            let advice = id
                .map(|id| format!("; `doberman approve {id}` lets it pass"))
                .unwrap_or_default();
            printer::note(format_args!(
                "{} {} ({}){advice}",
                refusal.verdict,
                one_line(&refusal),
                refusal.reason
            ));
        }
    }
}
