//! The socket through which a session's owner reaches it: `exec`, `cp`, `approve` and `stop`.
//!
//! It lies in a directory that only the owner can enter, and takes only the owner's connections.
//! Each connection is one request, on the same kind of channel as the guest's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use doberman_host::{Dirs, Failure, dirs};
use doberman_images::Digest;
use doberman_log::{Answer, Held};
use doberman_protocol::{Acceptor, JobEvent, MAX_COMMAND, Opener, Stream, Wiring};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::{Live, Outcome, journal, results};
use crate::guest::Job;
use crate::pump::pump;

const SOCKET: &str = "control";
/// How long a client may take to fetch its last answer when the session has ended.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("no running session matches \"{0}\"")]
    #[diagnostic(help(
        "`doberman ps` lists the running sessions; `doberman log ID` tells how one ended"
    ))]
    NotRunning(String),
    #[error("cannot reach session {id}")]
    #[diagnostic(help("it may be still starting, or have just ended; see `doberman ps`"))]
    Unreachable {
        id: String,
        source: doberman_protocol::Error,
    },
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// Followed by three streams: stdin, stdout and stderr.
    Exec {
        argv: Vec<OsString>,
        wiring: Wiring,
    },
    Copy {
        paths: Vec<OsString>,
        destination: OsString,
    },
    Held,
    Answer {
        id: String,
        answer: Answer,
    },
    Stop,
}

/// Also the JSON of `doberman cp`.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    pub files: BTreeMap<String, Digest>,
    pub warnings: Vec<String>,
}

pub(super) struct Server {
    stops: mpsc::Receiver<()>,
    outcome: watch::Sender<Option<serde_json::Value>>,
    task: tokio::task::JoinHandle<()>,
}

#[derive(Clone)]
struct Handler {
    live: Arc<Live>,
    stop: mpsc::Sender<()>,
    outcome: watch::Receiver<Option<serde_json::Value>>,
}

/// A socket's path may be only 108 bytes long, so it goes through a descriptor of its directory.
fn address(directory: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())
}

impl Server {
    pub fn listen(directory: &Path) -> io::Result<UnixListener> {
        UnixListener::bind(address(&File::open(directory)?))
    }

    pub fn start(listener: UnixListener, live: Arc<Live>) -> Self {
        let ((stop, stops), (outcome, mut ended)) = (mpsc::channel(1), watch::channel(None));
        let handler = Handler {
            live,
            stop,
            outcome: ended.clone(),
        };
        let task = tokio::spawn(async move {
            let mut clients = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((socket, _)) = listener.accept() => drop(clients.spawn(handler.clone().serve(socket))),
                    Some(_) = clients.join_next() => {}
                    _ = ended.changed() => break,
                }
            }
            let _ = tokio::time::timeout(FAREWELL, clients.join_all()).await;
        });
        Self {
            stops,
            outcome,
            task,
        }
    }

    pub async fn stop_requested(&mut self) {
        self.stops.recv().await;
    }

    /// Tells those who wait how the session ended.
    pub async fn close(self, outcome: &Outcome) {
        let _ = self.outcome.send(serde_json::to_value(outcome).ok());
        let _ = self.task.await;
    }
}

impl Handler {
    async fn serve(self, socket: UnixStream) -> Option<()> {
        (socket.peer_cred().ok()?.uid() == nix::unistd::geteuid().as_raw()).then_some(())?;
        let mut acceptor = Acceptor::over(socket).await.ok()?;
        let (accepted, streams) = mpsc::unbounded_channel();
        let accept = async {
            while let Ok(Some(stream)) = acceptor.accept().await {
                let _ = accepted.send(stream);
            }
        };
        let answer = async {
            self.answer(streams).await;
            // The answer is on its way only while the channel is driven; the client closes it.
            std::future::pending().await
        };
        tokio::select! { () = accept => None, never = answer => never }
    }

    async fn answer(mut self, mut streams: mpsc::UnboundedReceiver<Stream>) -> Option<()> {
        let mut stream = streams.recv().await?;
        let live = &self.live;
        match doberman_protocol::receive_within(&mut stream, MAX_COMMAND)
            .await
            .ok()?
        {
            Request::Exec { argv, wiring } => {
                let mut next = async || {
                    let mut stream = streams.recv().await?;
                    doberman_protocol::receive::<()>(&mut stream)
                        .await
                        .ok()
                        .map(|()| stream)
                };
                let client = Job {
                    control: stream,
                    stdin: next().await?,
                    stdout: next().await?,
                    stderr: next().await?,
                };
                splice(client, live.job(argv, wiring).await.ok()?, live).await;
                Some(())
            }
            Request::Copy { paths, destination } => {
                let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
                let copied = results::copy(live, &paths, destination.as_ref())
                    .await
                    .map_err(|report| Failure::of(report.as_ref()));
                reply(
                    stream,
                    copied.map(|results| Copied {
                        files: results.files.into_iter().collect(),
                        warnings: results.warnings,
                    }),
                )
                .await
            }
            Request::Held => reply(stream, Ok(live.gate.held())).await,
            Request::Answer { id, answer } => {
                reply(
                    stream,
                    live.gate
                        .answer(&id, answer)
                        .map_err(|error| Failure::of(&error)),
                )
                .await
            }
            Request::Stop => {
                let _ = self.stop.try_send(());
                let outcome = self.outcome.wait_for(Option::is_some).await.ok()?.clone();
                reply(stream, Ok(outcome)).await
            }
        }
    }
}

async fn reply(mut stream: Stream, answer: Result<impl Serialize, Failure>) -> Option<()> {
    doberman_protocol::send(&mut stream, &answer).await.ok()?;
    stream.shutdown().await.ok()
}

/// Joins a client's streams to the guest's. Secrets are starred here, so they never reach the client.
async fn splice(client: Job, guest: Job, live: &Live) {
    let ((commands, mut to_client), (mut events, to_guest)) = (
        tokio::io::split(client.control),
        tokio::io::split(guest.control),
    );
    let relay_events = async move {
        while let Ok(mut event) = doberman_protocol::receive(&mut events).await {
            if let (JobEvent::Exited(status), Some(ending)) = (&mut event, live.cut_short.get()) {
                *status = *ending;
            }
            doberman_protocol::send(&mut to_client, &event).await.ok()?;
        }
        to_client.shutdown().await.ok()
    };
    // The end of this direction tells the guest that the client has gone.
    let relay_commands = async move {
        let (mut commands, mut to_guest) = (commands, to_guest);
        let _ = tokio::io::copy(&mut commands, &mut to_guest).await;
        to_guest.shutdown().await
    };
    let _ = tokio::join!(
        relay_events,
        relay_commands,
        pump(client.stdin, guest.stdin, None),
        pump(guest.stdout, client.stdout, live.mask()),
        pump(guest.stderr, client.stderr, live.mask()),
    );
}

/// A running session, as another process sees it.
pub struct Client {
    pub id: String,
    directory: PathBuf,
}

impl Client {
    /// The running session whose id starts or ends with `part`.
    pub fn find(dirs: &Dirs, part: &str) -> miette::Result<Self> {
        match dirs::pick(
            journal::live(dirs)
                .into_iter()
                .map(|record| record.id)
                .collect(),
            part,
        ) {
            Ok(id) => Ok(Self::of(dirs, id)),
            Err(dirs::Error::UnknownSession(part)) => Err(Error::NotRunning(part).into()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn of(dirs: &Dirs, id: String) -> Self {
        Self {
            directory: dirs.runs().join(&id),
            id,
        }
    }

    pub async fn exec(&self, argv: Vec<OsString>, wiring: Wiring) -> miette::Result<Job> {
        let open = async {
            let (opener, control) = self.open(&Request::Exec { argv, wiring }).await?;
            Ok(Job {
                control,
                stdin: opener.open(&()).await?,
                stdout: opener.open(&()).await?,
                stderr: opener.open(&()).await?,
            })
        };
        Ok(open.await.map_err(|source| Error::Unreachable {
            id: self.id.clone(),
            source,
        })?)
    }

    pub async fn copy(&self, paths: Vec<OsString>, destination: PathBuf) -> miette::Result<Copied> {
        self.ask(&Request::Copy {
            paths,
            destination: destination.into(),
        })
        .await
    }

    pub async fn held(&self) -> miette::Result<Vec<Held>> {
        self.ask(&Request::Held).await
    }

    pub async fn answer(&self, id: String, answer: Answer) -> miette::Result<Held> {
        self.ask(&Request::Answer { id, answer }).await
    }

    /// Returns when the session has been cleaned up.
    pub async fn stop(&self) -> miette::Result<Outcome> {
        self.ask(&Request::Stop).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> miette::Result<T> {
        let ask = async {
            doberman_protocol::receive_within(&mut self.open(request).await?.1, MAX_COMMAND).await
        };
        let answer: Result<T, Failure> = ask.await.map_err(|source| Error::Unreachable {
            id: self.id.clone(),
            source,
        })?;
        Ok(answer?)
    }

    async fn open(&self, request: &Request) -> Result<(Opener, Stream), doberman_protocol::Error> {
        let directory = File::open(&self.directory)?;
        let (opener, driver) =
            Opener::over(UnixStream::connect(address(&directory)).await?).await?;
        tokio::spawn(driver);
        let stream = opener.open(request).await?;
        Ok((opener, stream))
    }
}
