//! `doberman doctor`.

mod checks;
mod facts;

use doberman_host::Dirs;
use doberman_session as session;
use doberman_vm::Kind;
use serde_json::json;

use self::checks::{Check, Examined, State};
use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let store = super::image::open_store(&dirs, &super::image::untrusted_here()?)?;
    let examining = async { Ok(checks::examine(&dirs, &store).await) };
    let Examined { checks, vmm } = session::block_on(examining)?;
    let is_ready = checks.iter().all(|check| check.state != State::Missing);
    let backend = vmm.as_ref().filter(|_| is_ready).map(|vmm| vmm.kind);
    if args.json {
        printer::json(&json!({
            "ready": is_ready,
            "backend": backend,
            "checks": checks,
            "doberman": facts::of_doberman(),
            "host": facts::of_host(),
            "vmm": vmm.as_ref().map(facts::of_vmm),
            "pins": facts::of_pins(&store),
        }));
    } else {
        print_table(&checks, backend);
    }
    Ok(if is_ready {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

fn print_table(checks: &[Check], backend: Option<Kind>) {
    let mut rows = Vec::new();
    for check in checks {
        let mut heading = [check.name, label(check.state)];
        let hint = check.hint.as_ref().map(|hint| format!("hint: {hint}"));
        for line in check.detail.lines().chain(hint.as_deref()) {
            rows.push([heading[0], heading[1], line].map(String::from).to_vec());
            heading = ["", ""];
        }
    }
    printer::table(&rows);
    printer::data(match backend {
        Some(Kind::Qemu) => "\nSessions will run on QEMU, in software emulation.",
        Some(Kind::Firecracker) => "\nSessions will run on Firecracker, with hardware isolation.",
        None => "\nNo session can run until what is missing is fixed.",
    });
}

fn label(state: State) -> &'static str {
    match state {
        State::Ok => "ok",
        State::Limited => "limited",
        State::Missing => "MISSING",
    }
}
