//! `doberman start`, `exec`, `cp` and `stop`: a session that outlives the command that started it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use doberman_client::{Backlog, Client, EndReason, FAILURE, JobEnd};
use doberman_host::{Dirs, Failure, Notice, one_line};
use doberman_session::{Lifetime, Plan, Session, Signals, WorkError, block_on, signal_status};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::errors::{SetUp, tell_caller};
use super::{Exit, closing, hints, launch};
use crate::library::ErrorKind;
use crate::{attach, notices, printer};

#[derive(Debug, clap::Args)]
pub struct Start {
    #[command(flatten)]
    options: launch::Options,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Exec {
    /// The session's id, or its start or end
    session: String,
    /// Set a variable for this command; with NAME alone, to its value here. A secret taints the session
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// As for `start`
    #[arg(long, value_name = "CARRIER:NAME", hide = true)]
    env_from: Vec<String>,
    /// The working directory: absolute in the guest, or relative to /workspace/source
    #[arg(long, short, alias = "cwd", value_name = "DIR")]
    workdir: Option<OsString>,
    /// The command [default: a shell on a terminal, otherwise a script from stdin]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Debug, clap::Args)]
pub struct Copy {
    /// The session's id, or its start or end
    session: String,
    /// Files or directories in /workspace/source or /workspace/output
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<OsString>,
    /// The directory that receives them
    destination: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Stop {
    /// The session's id, or its start or end
    session: String,
    /// Exit with 123 if any request was blocked or held
    #[arg(long)]
    fail_on_block: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Runs [`serve`] with the same arguments in a process of its own, and waits until it is ready.
pub fn start(_: &Start) -> miette::Result<Exit> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("doberman").arg("serve");
    command.args(std::env::args_os().skip(2));
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    doberman_host::detach(&mut command);
    let mut server = command.spawn().map_err(SetUp)?;
    let announcement =
        block_on(async { Ok(await_announcement(&mut server).await.map_err(SetUp)?) })?;
    if announcement.is_empty() {
        // It has said why on our stderr.
        return Ok(exit_like(server.wait().map_err(SetUp)?));
    }
    printer::bytes(format!("{announcement}\n").as_bytes());
    Ok(Exit::SUCCESS)
}

/// Passes signals on meanwhile, since the server has no terminal and its set-up may take minutes.
async fn await_announcement(server: &mut Child) -> io::Result<String> {
    let mut signals = Signals::catch()?;
    let stdout = server.stdout.take().ok_or(io::ErrorKind::NotConnected)?;
    let mut stdout = BufReader::new(tokio::process::ChildStdout::from_std(stdout)?).lines();
    loop {
        tokio::select! {
            line = stdout.next_line() => return Ok(line?.unwrap_or_default()),
            signal = signals.next() => kill(Pid::from_raw(server.id().cast_signed()), signal)?,
        }
    }
}

fn exit_like(status: ExitStatus) -> Exit {
    if let Some(Ok(signal)) = status.signal().map(Signal::try_from) {
        return Exit(signal_status(signal));
    }
    let code = status.code().and_then(|code| code.try_into().ok());
    code.map_or(Exit::FAILURE, Exit)
}

pub fn serve(args: &Start) -> miette::Result<Exit> {
    let plan = Plan {
        lifetime: Lifetime::UntilStopped,
        ..args.options.plan()?
    };
    let outcome = block_on(launch::session(plan, async |session| {
        // If `start` has gone, nobody has learnt the id, and the session ends at once.
        announce(session, args.json)
            .map_err(|error| WorkError::Host(Failure::of(&SetUp(error))))?;
        std::future::pending::<Result<JobEnd, _>>().await
    }))?;
    Ok(Exit(outcome.status))
}

/// Lets go of the caller's stderr first, so that whoever waits for its end is not kept waiting.
fn announce(session: &Session, as_json: bool) -> io::Result<()> {
    let line = if as_json {
        let announcement = json!({
            "session": session.id(),
            "output": session.output().to_string_lossy(),
            "published": session.published(),
        });
        announcement.to_string()
    } else {
        session.id().to_owned()
    };
    let nowhere = File::options().write(true).open("/dev/null")?;
    nix::unistd::dup2_stderr(&nowhere)?;
    nix::unistd::write(io::stdout(), format!("{line}\n").as_bytes())?;
    Ok(nix::unistd::dup2_stdout(&nowhere)?)
}

pub fn exec(args: Exec) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let words = args
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    let words: Vec<_> = words.collect();
    let env = launch::variables(&args.env, &args.env_from)?;
    block_on(async {
        let mut signals = Signals::catch().map_err(SetUp)?;
        let wiring = attach::wiring();
        let command = doberman_client::Exec {
            argv: args.command,
            wiring,
            env,
            directory: args.workdir.unwrap_or_default(),
        };
        let job = tokio::select! {
            signal = signals.next() => return Ok(Exit(signal_status(signal))),
            job = client.exec(command) => job?,
        };
        let control = job.control.clone();
        let mut attached =
            std::pin::pin!(attach::attach(job, wiring, None, attach::Bell::default()));
        let end = tokio::select! {
            biased;
            signal = signals.next() => {
                control.interrupt(signal as i32, attached).await;
                return Ok(Exit(signal_status(signal)));
            }
            end = &mut attached => end,
        };
        if let Err(attach::Error::Lost) = end {
            return Err(doberman_client::Error::Ended(client.id().to_owned()).into());
        }
        let end = end?;
        if let Some(failure) = end.failure(words.first().map(String::as_str)) {
            printer::error(&failure);
            tell_caller(ErrorKind::Options, failure);
        } else if end.status() != 0
            && let Ok(status) = client.status().await
        {
            hints::note_after_failure(&words, &status.modes);
        }
        Ok(Exit(end.status()))
    })
}

pub fn copy(args: Copy) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let destination = std::path::absolute(&args.destination).map_err(|error| {
        Failure::new(
            format!("cannot use the destination: {error}"),
            "name a directory that you may write to",
        )
    })?;
    let copied = block_on(async { Ok(client.copy(args.paths, destination).await?) })?;
    copied.warnings.iter().for_each(printer::warning);
    if args.json {
        printer::json(&copied);
    } else {
        for name in copied.files.keys() {
            printer::data(one_line(name));
        }
    }
    Ok(if copied.warnings.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

pub fn stop(args: &Stop) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let outcome = block_on(async {
        tokio::select! {
            outcome = client.stop() => Ok(outcome?),
            never = show_progress(&client) => never,
        }
    })?;
    if args.json {
        for failure in &outcome.errors {
            printer::error(failure);
        }
        printer::json(&outcome);
    } else {
        closing::print(&outcome);
    }
    // A `run` that was cut short has failed, but stopping it has not.
    let was_stopped = outcome.reason == EndReason::Stopped && outcome.status != FAILURE;
    let status = if was_stopped {
        Exit::SUCCESS.0
    } else {
        outcome.status
    };
    Ok(Exit::of(status, &outcome, args.fail_on_block))
}

async fn show_progress<Never>(client: &Client) -> Never {
    let notices = notices::printed();
    loop {
        tokio::time::sleep(Backlog::INTERVAL).await;
        if let Ok(backlog @ Backlog { names: 1.., .. }) = client.backlog().await {
            notices.send(Notice::Step(backlog.to_string()));
        }
    }
}
