//! One command of the workload, with its pipes or its terminal.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use doberman_protocol::{
    Job, JobCommand, JobEvent, Launch, Open, Opener, Runner, SOURCE, StartFailure, Stream,
    Terminal, Wiring,
};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use crate::reaper::Child;
use crate::sandbox::Sandbox;
use crate::saving;
use crate::spawner::Spawner;
use crate::stdio::Descriptor;
use crate::sys::{self, Role};
use crate::tree::Tree;

/// How long output may still come after the command has ended, from processes that it left behind.
const STRAGGLER_TIME: Duration = Duration::from_millis(200);
/// Pipes hold at most this much, so all that the command itself wrote is within it.
const STRAGGLER_BYTES: usize = 1 << 20;
const BUFFER: usize = 64 << 10;
/// Ctrl-D twice: the first may only end a line.
const END_OF_TYPING: &[u8] = b"\x04\x04";

/// The agent's ends of a job's standard streams.
struct Ends {
    stdin: Option<Descriptor>,
    stdout: Descriptor,
    stderr: Option<Descriptor>,
    terminal: Option<Descriptor>,
}

pub async fn run(
    job: Job,
    control: Stream,
    host: &Opener,
    sandbox: &Sandbox,
    spawner: &Spawner,
) -> Result<(), doberman_protocol::Error> {
    let mut stdin = host.open(&Open::Answer(job.stdin)).await?;
    let stdout = host.open(&Open::Answer(job.stdout)).await?;
    let stderr = host.open(&Open::Answer(job.stderr)).await?;
    let (mut commands, mut events) = tokio::io::split(control);
    let (ended, has_ended) = watch::channel(false);

    let (mut child, ends) = match start(&job.launch, sandbox, spawner).await {
        Ok(started) => started,
        Err(failure) => {
            tokio::join!(
                forward(None, stdout, has_ended.clone()),
                forward(None, stderr, has_ended)
            );
            doberman_protocol::send(&mut events, &JobEvent::NotStarted(failure)).await?;
            return Ok(events.shutdown().await?);
        }
    };
    let Ends {
        stdin: input,
        terminal,
        ..
    } = ends;
    tokio::spawn(forward(Some(ends.stdout), stdout, has_ended.clone()));
    tokio::spawn(forward(ends.stderr, stderr, has_ended));

    let feed = async move {
        if let Some(mut input) = input {
            let _ = tokio::io::copy_buf(
                &mut tokio::io::BufReader::with_capacity(BUFFER, &mut stdin),
                &mut input,
            )
            .await;
            if matches!(job.launch.wiring, Wiring::TypedInput) {
                // Closing a terminal would throw away the lines that the job has yet to read.
                let _ = input.write_all(END_OF_TYPING).await;
                std::future::pending::<()>().await;
            }
        }
        drop(stdin);
        std::future::pending::<()>().await;
    };
    let leader = child.pid;
    let obey = async {
        while let Ok(command) = doberman_protocol::receive(&mut commands).await {
            obey(command, leader, terminal.as_ref());
        }
        // Whoever started the job has gone.
        obey(JobCommand::Signal(libc::SIGKILL), leader, terminal.as_ref());
        std::future::pending::<()>().await;
    };
    let report = async {
        while let Some(event) = child.events.recv().await {
            // Without a terminal there is no shell to go back to, so a stop is the workload's business.
            if terminal.is_some() || !matches!(event, JobEvent::Suspended) {
                let _ = doberman_protocol::send(&mut events, &event).await;
            }
        }
    };
    tokio::select! { () = feed => {}, () = obey => {}, () = report => {} }
    let _ = ended.send(true);
    Ok(events.shutdown().await?)
}

async fn start(
    job: &Launch,
    sandbox: &Sandbox,
    spawner: &Spawner,
) -> Result<(Child, Ends), StartFailure> {
    if job.runner == Runner::Saving {
        saving::show_workspace(&sandbox.root)
            .map_err(|error| StartFailure::NotExecutable(error.describe()))?;
    }
    let directory = Path::new(SOURCE).join(&job.directory);
    let started = spawn(job, &directory, sandbox, spawner).await;
    started.map_err(|error| {
        // A missing directory and a missing program give the same error.
        let resolved = Tree::at(&sandbox.root).resolve(&directory);
        if resolved.is_ok_and(|directory| directory.is_dir()) {
            failure(&error)
        } else {
            StartFailure::NoDirectory
        }
    })
}

async fn spawn(
    job: &Launch,
    directory: &Path,
    sandbox: &Sandbox,
    spawner: &Spawner,
) -> io::Result<(Child, Ends)> {
    let has_bash = || {
        Tree::at(&sandbox.root)
            .resolve("/bin/bash")
            .is_ok_and(|bash| bash.exists())
    };
    let program = job
        .argv
        .first()
        .cloned()
        .unwrap_or_else(|| if has_bash() { "bash" } else { "sh" }.into());
    let mut command = Command::new(program);
    command
        .args(job.argv.iter().skip(1))
        .env_clear()
        .envs(job.env.iter().map(|(name, value)| (name, value)));

    // Programs open /dev/stdout and the like anew, which only the owner may do.
    let user = Some(spawner.user());
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        fchown(&reader, user, user)?;
        io::Result::Ok((OwnedFd::from(reader), OwnedFd::from(writer)))
    };
    let output = |attach: &mut dyn FnMut(OwnedFd)| {
        let (reader, writer) = pipe()?;
        attach(writer);
        Descriptor::new(reader)
    };
    let open_terminal = || {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let master = options.open(sandbox.root.join("dev/pts/ptmx"))?;
        let peer = sys::terminal_peer(&master)?;
        fchown(&peer, user, user).map(|()| (master, peer))
    };
    let (ends, role) = if let Wiring::Terminal(Terminal { size, takes_stderr }) = job.wiring {
        let (master, peer) = open_terminal()?;
        sys::resize(&master, size)?;
        command
            .stdin(peer.try_clone()?)
            .stdout(peer.try_clone()?)
            .stderr(peer);
        let stderr = (!takes_stderr)
            .then(|| output(&mut |writer| _ = command.stderr(writer)))
            .transpose()?;
        let master = Descriptor::new(master.into())?;
        (
            Ends {
                stdin: Some(master.clone()),
                stdout: master.clone(),
                stderr,
                terminal: Some(master),
            },
            Role::Terminal,
        )
    } else {
        let (reader, writer): (Stdio, Option<OwnedFd>) = match job.wiring {
            Wiring::NoInput => (File::open(sandbox.root.join("dev/null"))?.into(), None),
            Wiring::TypedInput => {
                let (master, peer) = open_terminal()?;
                let mut mode = tcgetattr(&peer)?;
                mode.local_flags.remove(LocalFlags::ECHO);
                tcsetattr(&peer, SetArg::TCSANOW, &mode)?;
                (peer.into(), Some(master.into()))
            }
            _ => pipe().map(|(reader, writer)| (reader.into(), Some(writer)))?,
        };
        command.stdin(reader);
        let stdout = output(&mut |writer| _ = command.stdout(writer))?;
        let stderr = Some(output(&mut |writer| _ = command.stderr(writer))?);
        (
            Ends {
                stdin: writer.map(Descriptor::new).transpose()?,
                stdout,
                stderr,
                terminal: None,
            },
            match job.runner {
                Runner::Workload => Role::Piped,
                Runner::Saving => Role::Saving,
            },
        )
    };
    Ok((spawner.spawn(command, directory, role).await?, ends))
}

fn failure(error: &io::Error) -> StartFailure {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENOTDIR) => StartFailure::NotFound,
        Some(crate::execs::REFUSED) => StartFailure::NotListed,
        _ => StartFailure::NotExecutable(error.to_string()),
    }
}

fn obey(command: JobCommand, leader: Pid, terminal: Option<&Descriptor>) {
    match (command, terminal) {
        (JobCommand::Resize(size), Some(terminal)) => drop(sys::resize(terminal, size)),
        (JobCommand::Resize(_), None) => {}
        // The terminal's leader passes this one on; see `sys::confine`.
        (JobCommand::Signal(libc::SIGCONT), Some(_)) => drop(kill(leader, Signal::SIGCONT)),
        (JobCommand::Signal(signal), _) => {
            let foreground = terminal.and_then(|terminal| nix::unistd::tcgetpgrp(terminal).ok());
            let group = foreground
                .filter(|group| group.as_raw() > 1)
                .unwrap_or(leader);
            let _ = Signal::try_from(signal).and_then(|signal| killpg(group, signal));
        }
    }
}

/// Sends a job's output to the host. When the host takes no more the pipe is closed, so the writer
/// gets `SIGPIPE` as it would from a local reader.
async fn forward(
    source: Option<Descriptor>,
    mut stream: Stream,
    mut has_ended: watch::Receiver<bool>,
) {
    let Some(mut source) = source else {
        return drop(stream.shutdown().await);
    };
    let late = has_ended.clone();
    let mut over = std::pin::pin!(async {
        let _ = has_ended.wait_for(|ended| *ended).await;
        tokio::time::sleep(STRAGGLER_TIME).await;
    });
    let (mut buffer, mut allowance) = (vec![0; BUFFER], STRAGGLER_BYTES);
    while allowance > 0 {
        let length = tokio::select! {
            biased;
            read = tokio::task::coop::unconstrained(source.read(&mut buffer)) => read.unwrap_or(0),
            () = stream.abandoned() => return,
            () = &mut over => 0,
        };
        let Some(data) = buffer.get(..length).filter(|data| !data.is_empty()) else {
            break;
        };
        if *late.borrow() {
            allowance = allowance.saturating_sub(length);
        }
        if stream.write_all(data).await.is_err() {
            return;
        }
    }
    let _ = stream.shutdown().await;
    drop(stream);
    // A server that the job left running must not die of writing to its log.
    let _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
}
