//! Joins a job to this process's stdin, stdout, stderr and terminal, so that it feels like a local command.

mod stdio;
mod terminal;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use doberman_protocol::{JobCommand, JobEvent, Stream, Wiring};
use doberman_secrets::Index;
use doberman_session::Ending;
use doberman_session::guest::{self, Job};
use doberman_session::pump::pump;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use tokio::io::WriteHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::stdio::{Input, Output};
pub use self::terminal::{unattended, wiring};

/// How long a job that was told to end may take to do so, and to flush its output.
const GRACE: Duration = Duration::from_secs(1);

pub struct Attachment {
    pub job: Job,
    pub wiring: Wiring,
    /// The values to star in the job's output.
    pub mask: Option<Arc<Index>>,
    /// The VMM, if it is ours to stop along with this process.
    pub vmm: Option<Pid>,
}

/// Runs until the job ends, or until `interruption` says that it must.
pub async fn attach(attachment: Attachment, interruption: impl Future<Output = Ending>) -> Ending {
    try_attach(attachment, interruption)
        .await
        .unwrap_or_else(|error| Ending::Lost(guest::Error::Stdio(error.kind())))
}

async fn try_attach(
    attachment: Attachment,
    interruption: impl Future<Output = Ending>,
) -> io::Result<Ending> {
    let Attachment {
        job,
        wiring,
        mask,
        vmm,
    } = attachment;
    let raw = wiring
        .is_terminal()
        .then(terminal::Raw::enter)
        .transpose()?;
    let (mut resized, mut stopped) = (
        signal(SignalKind::window_change())?,
        signal(SignalKind::from_raw(libc::SIGTSTP))?,
    );
    let input = Input::forward(job.stdin)?;
    let (stdout, stderr) = (Output::of(io::stdout())?, Output::of(io::stderr())?);
    let (mut events, commands) = tokio::io::split(job.control);
    let mut commands = Commands(commands);

    let (suspensions, mut suspended) = mpsc::channel(1);
    let events = async move {
        loop {
            match doberman_protocol::receive(&mut events).await {
                Ok(JobEvent::Suspended) => drop(suspensions.try_send(())),
                Ok(JobEvent::Exited(status)) => break Ending::Exited(status),
                Ok(JobEvent::NotStarted(failure)) => break Ending::NotStarted(failure),
                Err(error) => break Ending::Lost(error.into()),
            }
        }
    };
    let mut finished = AbortOnDropHandle::new(tokio::spawn(async move {
        // A reader that has gone is the job's to notice, as its pipe closes.
        let (ending, ..) = tokio::join!(
            events,
            pump(job.stdout, stdout, mask.clone()),
            pump(job.stderr, stderr, mask)
        );
        ending
    }));

    let suspend = || {
        let restored = raw.as_ref().map(terminal::Raw::leave);
        let _ = vmm.map(|vmm| kill(vmm, Signal::SIGSTOP));
        let _ = raise(Signal::SIGSTOP);
        let _ = vmm.map(|vmm| kill(vmm, Signal::SIGCONT));
        drop(restored);
    };
    let mut interruption = std::pin::pin!(interruption);
    let ending = loop {
        tokio::select! {
            biased;
            ending = &mut interruption => break ending,
            ending = &mut finished => return ending.map_err(io::Error::other),
            _ = resized.recv() => commands.resize().await,
            _ = stopped.recv() => suspend(),
            Some(()) = suspended.recv() => {
                // A workload that could stop doberman unasked would also stop its timeout.
                if input.take_suspend_key() {
                    suspend();
                }
                commands.resize().await;
                commands.send(JobCommand::Signal(libc::SIGCONT)).await;
            }
        }
    };
    let signal = if let Ending::Signalled(signal) = ending {
        signal
    } else {
        Signal::SIGTERM
    };
    commands.send(JobCommand::Signal(signal as i32)).await;
    let _ = tokio::time::timeout(GRACE, finished).await;
    Ok(ending)
}

struct Commands(WriteHalf<Stream>);

impl Commands {
    /// A guest that takes no commands must not keep the launcher from ending it.
    async fn send(&mut self, command: JobCommand) {
        let _ = tokio::time::timeout(GRACE, doberman_protocol::send(&mut self.0, &command)).await;
    }

    async fn resize(&mut self) {
        self.send(JobCommand::Resize(terminal::size())).await;
    }
}
