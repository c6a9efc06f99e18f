//! `doberman start`, `exec`, `cp` and `stop`: a session that outlives the command that started it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use doberman_client::Client;
use doberman_host::{Dirs, Failure, one_line};
use doberman_session::signals::Signals;
use doberman_session::{self as session, Ending, Error, Session};
use serde_json::json;

use super::{Exit, launch};
use crate::attach::{self, Attachment};
use crate::printer;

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
    command
        .arg0("doberman")
        .arg("serve")
        .args(std::env::args_os().skip(2))
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    doberman_host::detach(&mut command);
    let mut child = command.spawn().map_err(Error::Files)?;
    let mut line = String::new();
    if let Some(stdout) = child.stdout.take() {
        BufReader::new(stdout)
            .read_line(&mut line)
            .map_err(Error::Files)?;
    }
    if line.is_empty() {
        // It has said why on our stderr.
        let status = child.wait().map_err(Error::Files)?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        return Ok(code
            .and_then(|code| code.try_into().ok())
            .map_or(Exit::FAILURE, Exit));
    }
    printer::bytes(line.as_bytes());
    Ok(Exit::SUCCESS)
}

pub fn serve(args: Start) -> miette::Result<Exit> {
    let plan = args.options.plan()?;
    session::block_on(async {
        let mut session = Session::start(plan, crate::notices::printed()).await?;
        let id = &session.live.id;
        let line = if args.json {
            json!({ "session": id, "output": session.live.output.path().to_string_lossy() })
                .to_string()
        } else {
            id.clone()
        };
        // If `start` has gone, nobody has learnt the id, and the session ends at once.
        let ending = if announce(&line).is_ok() {
            session.interruption().await
        } else {
            Ending::Stopped
        };
        Ok(Exit(session.finish(ending).await.status))
    })
}

/// Lets go of the caller's stderr first, so that whoever waits for its end is not kept waiting.
fn announce(line: &str) -> io::Result<()> {
    let nowhere = File::options().write(true).open("/dev/null")?;
    nix::unistd::dup2_stderr(&nowhere)?;
    nix::unistd::write(io::stdout(), format!("{line}\n").as_bytes())?;
    Ok(nix::unistd::dup2_stdout(&nowhere)?)
}

pub fn exec(args: Exec) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let program = args
        .command
        .first()
        .map(|program| program.to_string_lossy().into_owned());
    session::block_on(async {
        let (mut signals, wiring) = (Signals::catch().map_err(Error::Files)?, attach::wiring());
        let attachment = Attachment {
            job: client.exec(args.command, wiring).await?,
            wiring,
            mask: None,
            vmm: None,
        };
        let ending = attach::attach(attachment, async {
            Ending::Signalled(signals.next().await)
        })
        .await;
        if let Ending::Lost(_) = ending {
            let message = format!("session {} ended while the command was running", client.id);
            return Err(Failure::new(message, "`doberman log` tells why").into());
        }
        ending
            .failure(program.as_deref())
            .iter()
            .for_each(|failure| printer::error(failure));
        Ok(Exit(ending.status()))
    })
}

pub fn copy(args: Copy) -> miette::Result<Exit> {
    let client = Client::find(&Dirs::from_env()?, &args.session)?;
    let destination = std::path::absolute(&args.destination).map_err(|source| Error::Output {
        path: args.destination,
        source,
    })?;
    let copied = session::block_on(client.copy(args.paths, destination))?;
    copied.warnings.iter().for_each(printer::warning);
    if args.json {
        printer::json(&copied);
    } else {
        copied
            .files
            .keys()
            .for_each(|name| printer::data(one_line(name)));
    }
    Ok(if copied.warnings.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

pub fn stop(args: &Stop) -> miette::Result<Exit> {
    let outcome: session::Outcome =
        session::block_on(Client::find(&Dirs::from_env()?, &args.session)?.stop())?;
    if args.json {
        outcome
            .errors
            .iter()
            .for_each(|failure| printer::error(failure));
        printer::json(&outcome);
    } else {
        crate::cli::closing::print(&outcome);
    }
    Ok(Exit::of(&outcome, args.fail_on_block))
}
