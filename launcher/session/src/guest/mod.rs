//! The host's end of the channel to a guest.
//!
//! Everything that arrives here is hostile. Each message, queue and wait has a limit, and a guest that
//! breaks the protocol loses its channel, which ends the session.

mod error;
mod inbound;
mod reports;
mod secret_files;
#[cfg(test)]
mod tests;
mod tickets;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use doberman_client::JobStreams;
use doberman_protocol::{Acceptor, Command, Effective, GO, Job, Launch, Setup, Stream, Task};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::error::Error;
use self::inbound::Inbound;
pub(crate) use self::inbound::Services;
use self::reports::Link;
pub(crate) use self::secret_files::SecretFiles;
use self::tickets::Tickets;

/// How long the agent may take over anything that it owes the host, on a busy emulated machine.
const PATIENCE: Duration = Duration::from_secs(30);
const QUEUED_COMMANDS: usize = 64;

/// Dropping it closes the channel.
pub(crate) struct Guest {
    pub services: Arc<Services>,
    commands: mpsc::Sender<Command>,
    tickets: Arc<Tickets>,
    /// The count of out-of-memory kills, once the workload is stopped.
    stopped: watch::Receiver<Option<u64>>,
    failure: watch::Receiver<Option<Error>>,
    _driver: AbortOnDropHandle<()>,
}

impl Guest {
    /// Starts the session in an agent that is waiting for one. The caller sets the deadline.
    pub async fn connect(
        mut transport: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        setup: Setup,
        services: Arc<Services>,
    ) -> Result<(Self, Effective), Error> {
        transport.write_u8(GO).await.map_err(|_| Error::Closed)?;
        let (commands, queue) = mpsc::channel(QUEUED_COMMANDS);
        commands
            .try_send(Command::Setup(Box::new(setup)))
            .map_err(|_| Error::Closed)?;
        let (ready, effective) = oneshot::channel();
        let (report_stop, stopped) = watch::channel(None);
        let (report_failure, failure) = watch::channel(None);
        let tickets = Arc::<Tickets>::default();

        let link = Link {
            commands: queue,
            ready,
            stopped: report_stop,
        };
        let driving = drive(transport, link, Arc::clone(&services), Arc::clone(&tickets));
        let driver = tokio::spawn(async move {
            let Err(error) = driving.await;
            tracing::debug!("the guest's channel ended: {error}");
            let _ = report_failure.send(Some(error));
        });
        let guest = Self {
            services,
            commands,
            tickets,
            stopped,
            failure,
            _driver: AbortOnDropHandle::new(driver),
        };
        match effective.await {
            Ok(effective) => Ok((guest, effective)),
            Err(_) => Err(guest.lost().await),
        }
    }

    /// Resolves when the channel is gone.
    pub async fn lost(&self) -> Error {
        let mut failure = self.failure.clone();
        match failure.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(error)) => error.clone(),
            _ => Error::Closed,
        }
    }

    /// The stream on which the agent does `task`.
    pub async fn task(&self, task: Task) -> Result<Stream, Error> {
        let (ticket, stream) = self.tickets.issue();
        self.patiently(self.commands.send(Command::Task(ticket, task)))
            .await?;
        self.patiently(stream).await
    }

    /// A stream to the server on this port of the guest's loopback, if there is one. Any account of a failure would be
    /// text that the gate has not scanned.
    pub async fn server(&self, port: u16) -> Option<Stream> {
        let mut stream = self.task(Task::Connect(port)).await.ok()?;
        let answer = doberman_protocol::receive_within(&mut stream, "false".len());
        let is_connected: bool = answer.await.ok()?;
        is_connected.then_some(stream)
    }

    pub async fn job(&self, launch: Launch) -> Result<JobStreams, Error> {
        let (stdin, stdin_stream) = self.tickets.issue();
        let (stdout, stdout_stream) = self.tickets.issue();
        let (stderr, stderr_stream) = self.tickets.issue();
        let job = Job {
            launch,
            stdin,
            stdout,
            stderr,
        };
        Ok(JobStreams {
            control: self.task(Task::Job(job)).await?,
            stdin: self.patiently(stdin_stream).await?,
            stdout: self.patiently(stdout_stream).await?,
            stderr: self.patiently(stderr_stream).await?,
        })
    }

    /// Kills every workload process and waits for the last reports. Returns how many processes the
    /// guest's kernel has killed for lack of memory.
    pub async fn stop_workload(&self) -> Result<u64, Error> {
        let mut stopped = self.stopped.clone();
        stopped.mark_unchanged();
        self.patiently(self.commands.send(Command::Stop)).await?;
        self.patiently(stopped.changed()).await?;
        let kills = *stopped.borrow();
        Ok(kills.unwrap_or_default())
    }

    /// A step fails only when the channel has, whose own error says more.
    async fn patiently<T, E>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            Ok(answer) = step => Ok(answer),
            error = self.lost() => Err(error),
            () = tokio::time::sleep(PATIENCE) => Err(Error::Silent),
        }
    }
}

/// Moves the channel's bytes until it ends.
async fn drive(
    transport: impl AsyncRead + AsyncWrite + Unpin,
    link: Link,
    services: Arc<Services>,
    tickets: Arc<Tickets>,
) -> Result<Infallible, Error> {
    let mut channel = Acceptor::over(transport).await.map_err(|_| Error::Closed)?;
    let Ok(Some(first)) = channel.accept().await else {
        return Err(Error::Closed);
    };
    let inbound = Inbound::new(Arc::clone(&services), tickets);
    tokio::select! {
        biased;
        ended = reports::exchange(first, link, &services) => ended,
        ended = inbound.serve(channel) => ended,
    }
}
