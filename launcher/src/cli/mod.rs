//! The command line: one module a command, and the exit statuses that they share.

mod agent;
mod alerts;
mod apply;
mod approve;
mod backend;
mod closing;
mod demo;
mod detached;
mod diff;
mod doctor;
mod errors;
mod extend;
mod gc;
mod hints;
mod home;
mod image;
mod launch;
mod log;
mod manual;
mod mcp;
mod probe_jail;
mod profile;
mod ps;
mod publish;
#[cfg(test)]
mod reference;
mod run;
mod scan;
mod sync;
mod verify;
mod watch;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use doberman_client::{FAILURE, Outcome};
use doberman_host::Dirs;
use doberman_session::recovery;

use crate::{printer, trace};

/// How the command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    /// A check ran to its end and the answer is no.
    pub const NEGATIVE: Self = Self(1);
    /// doberman's own failure; every error ends this way.
    pub const FAILURE: Self = Self(FAILURE);
    const BLOCKED: Self = Self(123);

    /// `status`, unless `--fail-on-block` outranks it.
    fn of(status: u8, outcome: &Outcome, fail_on_block: bool) -> Self {
        let is_blocked = fail_on_block && outcome.has_refusals() && status != FAILURE;
        if is_blocked {
            Self::BLOCKED
        } else {
            Self(status)
        }
    }
}

/// Run untrusted code in a microVM behind a gate that remembers what it read.
#[derive(Debug, Parser)]
#[command(name = "doberman", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a command on a copy of a directory, in a new microVM
    Run(run::Args),
    /// Work with a coding agent on this directory, in a microVM
    Agent(agent::Args),
    /// Give an agent on this machine one sandboxed workspace, as an MCP server on stdin and stdout
    Mcp(mcp::Args),
    /// Start a session, leave it running and print its id
    Start(detached::Start),
    /// Run a command in a running session
    Exec(detached::Exec),
    /// Copy named files out of a running session
    Cp(detached::Copy),
    /// Bring your edits into a running session
    Sync(sync::Args),
    /// Serve a port of a running session on this machine's loopback
    Publish(publish::Args),
    /// End a running session and bring its results out
    Stop(detached::Stop),
    /// List the running sessions
    Ps(ps::Args),
    /// Follow a running session on the whole screen, and answer its held requests
    Watch(watch::Args),
    /// Give a running session more time, as far as its profile allows
    Extend(extend::Args),
    /// List the requests that are held, or answer one
    Approve(approve::Args),
    /// Show, follow, explain or verify a session's log
    Log(log::Args),
    /// Show a session's changes, whether it runs, has ended or was killed
    Diff(diff::Args),
    /// Review a session's changes, and apply them to the workspace or make them a branch
    Apply(apply::Args),
    /// Show which files would be sealed, and why
    Scan(scan::Args),
    /// List, show, check and write profiles
    Profile(profile::Args),
    /// Pull, import, build, list and remove images
    Image(image::Args),
    /// List and remove kept homes
    Home(home::Args),
    /// Watch one request pass, be held and be blocked, in a real microVM
    Demo(demo::Args),
    /// Say what this machine can do, and how to fix what it cannot
    Doctor(doctor::Args),
    /// Try a profile's boundaries with synthetic canaries
    Verify(verify::Args),
    /// Finish the cleanup of dead sessions, trim the store, and remove old sessions
    Gc(gc::Args),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    // doberman starts itself with the rest; they are no part of its interface.
    #[command(hide = true)]
    Serve(detached::Start),
    #[command(hide = true)]
    Watchdog { session: String },
    #[command(hide = true)]
    ProbeJail(probe_jail::Args),
    #[command(hide = true)]
    Offer(agent::offer::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    crate::sys::limit_allocator_retention();
    #[cfg(target_env = "gnu")]
    crate::sys::keep_to_built_in_name_services();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() {
                Exit::FAILURE.0
            } else {
                Exit::SUCCESS.0
            });
        }
    };
    let exit = dispatch(cli.command).unwrap_or_else(|error| errors::report(&error));
    ExitCode::from(exit.0)
}

fn dispatch(command: Command) -> miette::Result<Exit> {
    trace::start()?;
    let is_typed = !matches!(
        command,
        Command::Serve(_) | Command::Watchdog { .. } | Command::ProbeJail(_)
    );
    if is_typed {
        apply::recover();
    }
    match command {
        Command::Run(args) => return run::run(args),
        Command::Agent(args) => return agent::run(&args),
        Command::Mcp(args) => return mcp::run(&args),
        Command::Offer(args) => return agent::offer::run(&args),
        Command::Watch(args) => return watch::run(&args),
        Command::Extend(args) => return extend::run(&args),
        Command::Home(args) => return home::run(&args),
        Command::Start(args) => return detached::start(&args),
        Command::Serve(args) => return detached::serve(&args),
        Command::Exec(args) => return detached::exec(args),
        Command::Cp(args) => return detached::copy(args),
        Command::Sync(args) => return sync::run(&args),
        Command::Publish(args) => return publish::run(&args),
        Command::Stop(args) => return detached::stop(&args),
        Command::Ps(args) => return ps::run(&args),
        Command::Approve(args) => return approve::run(args),
        Command::Log(args) => return log::run(args),
        Command::Diff(args) => return diff::run(&args),
        Command::Apply(args) => return apply::run(&args),
        Command::Scan(args) => return scan::run(args),
        Command::Profile(args) => return profile::run(args),
        Command::Image(args) => return image::run(args),
        Command::Demo(args) => return demo::run(&args),
        Command::Doctor(args) => return doctor::run(&args),
        Command::Verify(args) => return verify::run(&args),
        Command::Gc(args) => return gc::run(&args),
        Command::Completions { shell } => {
            printer::bytes(&manual::completions(&Cli::command(), shell))
        }
        Command::Man => printer::bytes(&manual::page(Cli::command()).map_err(errors::SetUp)?),
        Command::Watchdog { session } => recovery::watch(&Dirs::from_env()?, &session),
        Command::ProbeJail(targets) => probe_jail::run(targets),
    }
    Ok(Exit::SUCCESS)
}
