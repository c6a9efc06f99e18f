//! The host's end of the channel to a guest.
//!
//! Everything that arrives here is hostile. Each message, queue and wait has a limit, and a guest that
//! breaks the protocol loses its channel, which ends the session.

mod inbound;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

pub use doberman_client::Job;
use doberman_host::one_line;
use doberman_protocol::{
    Acceptor, Command, Effective, GO, Open, Report, Setup, Stream, Task, Ticket, Wiring,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::inbound::{SealedFile, Services};

/// How long the agent may take over anything that it owes the host, on a busy emulated machine.
const PATIENCE: Duration = Duration::from_secs(30);
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
const QUEUED_COMMANDS: usize = 64;
/// Of a guest's own account of a failure, this much is shown.
const MAX_EXPLANATION: usize = 1000;

#[derive(Clone, Debug, thiserror::Error, miette::Diagnostic)]
#[diagnostic(help(
    "the guest may have crashed or run out of memory; see `doberman log` and `doberman doctor`"
))]
pub enum Error {
    #[error("the channel to the guest closed")]
    Closed,
    #[error("the guest broke the protocol: {0}")]
    Protocol(String),
    #[error("the guest stopped answering")]
    Silent,
    #[error("its agent says: {0}")]
    SetUp(String),
    #[error("cannot join the guest to the standard streams: {0}")]
    Stdio(std::io::ErrorKind),
}

impl From<doberman_protocol::Error> for Error {
    fn from(error: doberman_protocol::Error) -> Self {
        use doberman_protocol::Error::{Closed, Io};
        if matches!(error, Io(_) | Closed) {
            Self::Closed
        } else {
            Self::Protocol(error.to_string())
        }
    }
}

/// Dropping it closes the channel.
pub struct Guest {
    commands: mpsc::Sender<Command>,
    tickets: Arc<Tickets>,
    /// The count of out-of-memory kills, once the workload is stopped.
    stopped: watch::Receiver<Option<u64>>,
    failure: watch::Receiver<Option<Error>>,
    _driver: AbortOnDropHandle<()>,
}

/// The streams that the host has asked for and not yet got.
#[derive(Default)]
struct Tickets {
    next: AtomicU64,
    waiting: Mutex<HashMap<Ticket, oneshot::Sender<Stream>>>,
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
        let _ = commands.try_send(Command::Setup(Box::new(setup)));
        let (ready, effective) = oneshot::channel();
        let ((stop, stopped), (fail, failure)) = (watch::channel(None), watch::channel(None));
        let tickets = Arc::<Tickets>::default();

        let inbound = inbound::Inbound::new(services.clone(), tickets.clone());
        let driver = tokio::spawn(async move {
            let drive = async {
                let mut acceptor = Acceptor::over(transport).await.map_err(|_| Error::Closed)?;
                let first = acceptor
                    .accept()
                    .await
                    .ok()
                    .flatten()
                    .ok_or(Error::Closed)?;
                tokio::select! {
                    biased;
                    ended = control(first, queue, &services, ready, stop) => ended,
                    ended = inbound.serve(acceptor) => ended,
                }
            };
            let Err(error): Result<std::convert::Infallible, Error> = drive.await;
            let _ = fail.send(Some(error));
        });
        let guest = Self {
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
        failure
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|error| error.clone())
            .unwrap_or(Error::Closed)
    }

    /// The stream on which the agent does `task`.
    pub async fn task(&self, task: Task) -> Result<Stream, Error> {
        let (ticket, stream) = self.tickets.issue();
        self.patiently(async {
            self.commands
                .send(Command::Task(ticket, task))
                .await
                .ok()
                .and(stream.await.ok())
        })
        .await
    }

    /// Starts a command as the workload.
    pub async fn job(
        &self,
        argv: Vec<OsString>,
        env: Vec<(String, String)>,
        wiring: Wiring,
    ) -> Result<Job, Error> {
        let [stdin, stdout, stderr] = std::array::from_fn(|_| self.tickets.issue());
        let job = doberman_protocol::Job {
            argv,
            env,
            wiring,
            stdin: stdin.0,
            stdout: stdout.0,
            stderr: stderr.0,
        };
        let control = self.task(Task::Job(job)).await?;
        self.patiently(async {
            Some(Job {
                control,
                stdin: stdin.1.await.ok()?,
                stdout: stdout.1.await.ok()?,
                stderr: stderr.1.await.ok()?,
            })
        })
        .await
    }

    /// Kills every workload process and waits for the last reports. Returns how many processes the
    /// guest's kernel has killed for lack of memory.
    pub async fn stop_workload(&self) -> Result<u64, Error> {
        let mut stopped = self.stopped.clone();
        stopped.mark_unchanged();
        self.patiently(async {
            self.commands.send(Command::Stop).await.ok()?;
            stopped.changed().await.ok()?;
            *stopped.borrow()
        })
        .await
    }

    async fn patiently<T>(&self, answer: impl Future<Output = Option<T>>) -> Result<T, Error> {
        tokio::select! {
            Some(answer) = answer => Ok(answer),
            error = self.lost() => Err(error),
            () = tokio::time::sleep(PATIENCE) => Err(Error::Silent),
        }
    }
}

impl Tickets {
    fn issue(&self) -> (Ticket, oneshot::Receiver<Stream>) {
        let (ticket, (sender, receiver)) = (
            Ticket(self.next.fetch_add(1, Ordering::Relaxed)),
            oneshot::channel(),
        );
        let mut waiting = self.waiting();
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(ticket, sender);
        (ticket, receiver)
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Ticket, oneshot::Sender<Stream>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends commands and takes reports, until either fails.
async fn control(
    mut stream: Stream,
    mut queue: mpsc::Receiver<Command>,
    services: &Services,
    ready: oneshot::Sender<Effective>,
    stopped: watch::Sender<Option<u64>>,
) -> Result<std::convert::Infallible, Error> {
    let out_of_order = || Error::Protocol("a message came out of order".to_owned());
    let Open::Control = doberman_protocol::receive(&mut stream).await? else {
        return Err(out_of_order());
    };
    let (mut reports, mut commands) = tokio::io::split(stream);
    let send = async {
        loop {
            let command = tokio::time::timeout(CLOCK_INTERVAL, queue.recv()).await;
            let command = command.unwrap_or_else(|_| Some(Command::Clock(SystemTime::now())));
            doberman_protocol::send(&mut commands, &command.ok_or(Error::Closed)?).await?;
        }
    };
    let receive = async {
        let mut ready = Some(ready);
        loop {
            match (
                doberman_protocol::receive(&mut reports).await?,
                ready.take(),
            ) {
                (Report::Ready(effective), Some(ready)) => drop(ready.send(effective)),
                (Report::Failed(why), Some(_)) => {
                    return Err(Error::SetUp(one_line(
                        why.chars().take(MAX_EXPLANATION).collect::<String>(),
                    )));
                }
                (
                    Report::Stopped {
                        out_of_memory_kills,
                    },
                    None,
                ) => _ = stopped.send(Some(out_of_memory_kills)),
                (Report::Read { path, pid }, None) => {
                    services.log.record(doberman_log::Event::read(path, pid))
                }
                (
                    Report::Exec {
                        argv,
                        pid,
                        parent,
                        refused,
                    },
                    None,
                ) => {
                    services.log.record(doberman_log::Event::Exec {
                        argv,
                        pid,
                        parent,
                        refused,
                    });
                }
                (Report::Lost(count), None) => {
                    services.log.record(doberman_log::Event::Lost { count })
                }
                _ => return Err(out_of_order()),
            }
            tokio::task::coop::consume_budget().await;
        }
    };
    tokio::select! { ended = send => ended, ended = receive => ended }
}
