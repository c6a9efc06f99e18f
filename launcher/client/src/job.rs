//! A command in the guest: its streams, its signals and its end.
//!
//! A [`Job`] looks the same in the session's own process and in a client's.

use std::time::Duration;

use doberman_host::{Failure, Processor, one_line};
use doberman_protocol::{JobCommand, JobEvent, StartFailure, Stream};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::missing::how_to_get;

/// How long a job that was told to end may take to do so, and to flush its output.
pub const GRACE: Duration = Duration::from_secs(1);
/// A guest that takes no commands, or sends events without end, fills no more than this.
const QUEUED_MESSAGES: usize = 64;
/// Of a guest's own account of a failure, this much is shown.
const MAX_EXPLANATION: usize = 200;
// As a shell has them.
const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// The four streams that carry a job.
pub struct JobStreams {
    /// [`JobCommand`]s one way, [`JobEvent`]s the other.
    pub control: Stream,
    pub stdin: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
}

pub type Output = Box<dyn AsyncRead + Send + Unpin>;

/// The guest kills the command when the job and every clone of its [`JobControl`] are dropped.
pub struct Job {
    pub control: JobControl,
    /// It closes without an end if the session or its guest is lost.
    pub events: mpsc::Receiver<JobEvent>,
    pub stdin: Stream,
    pub stdout: Output,
    pub stderr: Output,
}

#[derive(Clone)]
pub struct JobControl(mpsc::Sender<JobCommand>);

/// How a command ended by itself.
#[derive(Debug)]
pub enum JobEnd {
    Exited(u8),
    NotStarted(StartFailure),
}

impl Job {
    /// The job, and the future that moves its commands and events. Each exit status passes through
    /// `final_status` on its way.
    pub fn over(
        streams: JobStreams,
        final_status: impl Fn(u8) -> u8 + Send + 'static,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (command_sender, mut commands) = mpsc::channel(QUEUED_MESSAGES);
        let (events, event_receiver) = mpsc::channel(QUEUED_MESSAGES);
        let (mut from_job, mut to_job) = tokio::io::split(streams.control);
        let send_commands = async move {
            while let Some(command) = commands.recv().await {
                if doberman_protocol::send(&mut to_job, &command)
                    .await
                    .is_err()
                {
                    return;
                }
            }
            // This tells the guest that whoever started the job has gone.
            let _ = to_job.shutdown().await;
        };
        let receive_events = async move {
            while let Ok(event) = doberman_protocol::receive(&mut from_job).await {
                let event = match event {
                    JobEvent::Exited(status) => JobEvent::Exited(final_status(status)),
                    other => other,
                };
                if events.send(event).await.is_err() {
                    return;
                }
            }
        };
        let job = Self {
            control: JobControl(command_sender),
            events: event_receiver,
            stdin: streams.stdin,
            stdout: Box::new(streams.stdout),
            stderr: Box::new(streams.stderr),
        };
        (job, async {
            tokio::join!(send_commands, receive_events);
        })
    }
}

impl JobControl {
    /// Never waits: a guest that takes no commands must not keep anyone from ending it.
    pub fn send(&self, command: JobCommand) {
        let _ = self.0.try_send(command);
    }

    /// Signals the job, and gives `attending`, which waits for its end and output, the [`GRACE`] to finish.
    pub async fn interrupt(&self, signal: i32, attending: impl Future) {
        self.send(JobCommand::Signal(signal));
        let _ = tokio::time::timeout(GRACE, attending).await;
    }
}

impl JobEnd {
    /// None for an event after which the job goes on.
    pub fn of(event: JobEvent) -> Option<Self> {
        match event {
            JobEvent::Suspended => None,
            JobEvent::Exited(status) => Some(Self::Exited(status)),
            JobEvent::NotStarted(failure) => Some(Self::NotStarted(failure)),
        }
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Exited(status) => *status,
            Self::NotStarted(StartFailure::NotFound) => NOT_FOUND,
            Self::NotStarted(_) => NOT_EXECUTABLE,
        }
    }

    /// The error to show, if the command never ran. No program stands for the image's shell.
    pub fn failure(&self, program: Option<&str>) -> Option<Failure> {
        let Self::NotStarted(failure) = self else {
            return None;
        };
        let program = one_line(program.unwrap_or("sh"));
        Some(match failure {
            StartFailure::NotFound => Failure::new(
                format!("{program}: command not found in the image"),
                &how_to_get(&program),
            ),
            StartFailure::NotListed => Failure::new(
                format!("{program} is not among the profile's `commands`"),
                "add it to that list",
            ),
            StartFailure::NoDirectory => Failure::new(
                format!("cannot run {program}: its working directory is not one of the guest's"),
                "name a directory that is absolute in the guest, or relative to /workspace/source",
            ),
            StartFailure::NotExecutable(why) => {
                let why: String = why.chars().take(MAX_EXPLANATION).collect();
                Failure::new(
                    format!("cannot run {program}: {}", one_line(why)),
                    &format!(
                        "check that it is executable, and built for {} Linux",
                        Processor::THIS.name()
                    ),
                )
            }
        })
    }
}
