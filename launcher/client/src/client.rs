//! A running session, as another process sees it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use doberman_host::{Directory, Dirs, Failure, dirs};
use doberman_log::{Answer, Held};
use doberman_profiles::Publication;
use doberman_protocol::{Opener, Stream};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::job::{Job, JobStreams};
use crate::outcome::{Outcome, PublishedPort};
use crate::protocol::{
    Backlog, Copied, Event, Exec, Extended, Request, Status, Synced, socket_path,
};
use crate::running;

/// The session is the user's own process, and an outcome lists every exported file.
const MAX_REPLY: usize = u32::MAX as usize;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("no running session matches \"{0}\"")]
    #[diagnostic(help(
        "`doberman ps` lists the running sessions; `doberman log ID` tells how one ended"
    ))]
    NotRunning(String),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Find(dirs::Error),
    #[error("cannot reach session {id}")]
    #[diagnostic(help("it may be still starting, or have just ended; see `doberman ps`"))]
    Unreachable {
        id: String,
        source: doberman_protocol::Error,
    },
    #[error("session {0} ended while the command was running")]
    #[diagnostic(help("`doberman log` tells why"))]
    Ended(String),
    /// The session's own answer.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Refused(Failure),
}

#[derive(Clone, Debug)]
pub struct Client {
    id: String,
    run_directory: PathBuf,
}

/// A session's events, from [`Client::events`].
pub struct Events {
    id: String,
    /// None after the last event.
    stream: Option<Stream>,
}

impl Client {
    /// The running session whose id starts or ends with `part`.
    pub fn find(dirs: &Dirs, part: &str) -> Result<Self, Error> {
        let ids = running::list(dirs).into_iter().map(|session| session.id);
        match dirs::pick(ids.collect(), part) {
            Ok(id) => Ok(Self::of(dirs, id)),
            Err(dirs::Error::UnknownSession(part)) => Err(Error::NotRunning(part)),
            Err(other) => Err(Error::Find(other)),
        }
    }

    pub fn of(dirs: &Dirs, id: String) -> Self {
        Self {
            run_directory: dirs.runs().join(&id),
            id,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The `doberman` program that holds the session.
    pub fn program(&self) -> Result<PathBuf, Error> {
        let ended = || Error::NotRunning(self.id.clone());
        let record = running::read_record(&self.run_directory).ok_or_else(ended)?;
        std::fs::read_link(format!("/proc/{}/exe", record.pid)).map_err(|_| ended())
    }

    /// Whether its launcher is stopped, as after Ctrl-Z, and so answers nothing.
    pub fn is_stopped(&self) -> bool {
        let record = running::read_record(&self.run_directory);
        record.is_some_and(|record| doberman_host::is_stopped(record.pid))
    }

    /// Starts a command as the workload.
    pub async fn exec(&self, exec: Exec) -> Result<Job, Error> {
        let (channel, control) = self.send(&Request::Exec(exec)).await?;
        let open = async || {
            channel
                .open(&())
                .await
                .map_err(|source| self.unreachable(source))
        };
        let streams = JobStreams {
            control,
            stdin: open().await?,
            stdout: open().await?,
            stderr: open().await?,
        };
        let (job, driver) = Job::over(streams, std::convert::identity);
        tokio::spawn(driver);
        Ok(job)
    }

    /// Copies files out of the guest. The session opens `destination`, which must be absolute.
    pub async fn copy(&self, paths: Vec<OsString>, destination: PathBuf) -> Result<Copied, Error> {
        self.ask(&Request::Copy {
            paths,
            destination: destination.into(),
        })
        .await
    }

    /// Returns once what the guest has changed so far is in the session's folder.
    pub async fn save(&self) -> Result<(), Error> {
        self.ask(&Request::Save).await
    }

    /// Brings the host's edits into the guest.
    pub async fn sync(&self) -> Result<Synced, Error> {
        self.ask(&Request::Sync).await
    }

    pub async fn backlog(&self) -> Result<Backlog, Error> {
        self.ask(&Request::Backlog).await
    }

    /// What waits for a human, oldest first.
    pub async fn held(&self) -> Result<Vec<Held>, Error> {
        self.ask(&Request::Held).await
    }

    pub async fn answer(&self, id: String, answer: Answer) -> Result<Held, Error> {
        self.ask(&Request::Answer { id, answer }).await
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.ask(&Request::Status).await
    }

    /// The ids of the workload's processes, as the guest tells them.
    pub async fn processes(&self) -> Result<Vec<u32>, Error> {
        self.ask(&Request::Processes).await
    }

    pub async fn extend(&self, more: Duration) -> Result<Extended, Error> {
        self.ask(&Request::Extend(more)).await
    }

    pub async fn publish(&self, wanted: Publication) -> Result<PublishedPort, Error> {
        self.ask(&Request::Publish(wanted)).await
    }

    /// Returns once the session has taken the request, so that its end cannot be missed.
    pub async fn events(&self) -> Result<Events, Error> {
        let (_, mut stream) = self.send(&Request::Events).await?;
        self.reply::<()>(&mut stream).await?;
        Ok(Events {
            id: self.id.clone(),
            stream: Some(stream),
        })
    }

    /// Returns when the session has been cleaned up.
    pub async fn stop(&self) -> Result<Outcome, Error> {
        self.ask(&Request::Stop).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        let (_, mut stream) = self.send(request).await?;
        self.reply(&mut stream).await
    }

    async fn reply<T: DeserializeOwned>(&self, stream: &mut Stream) -> Result<T, Error> {
        let received = doberman_protocol::receive_within(stream, MAX_REPLY).await;
        let reply: Result<T, Failure> = received.map_err(|source| self.unreachable(source))?;
        reply.map_err(Error::Refused)
    }

    async fn send(&self, request: &Request) -> Result<(Opener, Stream), Error> {
        let channel = self.connect().await.map_err(|source| match source.kind() {
            std::io::ErrorKind::NotFound if !self.run_directory.exists() => {
                Error::NotRunning(self.id.clone())
            }
            _ => self.unreachable(source.into()),
        })?;
        let stream = channel
            .open(request)
            .await
            .map_err(|source| self.unreachable(source))?;
        Ok((channel, stream))
    }

    async fn connect(&self) -> std::io::Result<Opener> {
        tracing::debug!(session = self.id, "connecting to the control socket");
        let run_directory = Directory::open_trusted(&self.run_directory)?;
        let socket = UnixStream::connect(socket_path(&run_directory)).await?;
        let (channel, driver) = Opener::over(socket).await?;
        tokio::spawn(driver);
        Ok(channel)
    }

    fn unreachable(&self, source: doberman_protocol::Error) -> Error {
        Error::Unreachable {
            id: self.id.clone(),
            source,
        }
    }
}

impl Events {
    /// The next event; none after [`Event::Ended`] or an error. Not safe to cancel and call again.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        let received = doberman_protocol::receive_within(self.stream.as_mut()?, MAX_REPLY).await;
        if matches!(received, Ok(Event::Ended(_)) | Err(_)) {
            self.stream = None;
        }
        Some(received.map_err(|source| Error::Unreachable {
            id: self.id.clone(),
            source,
        }))
    }
}
