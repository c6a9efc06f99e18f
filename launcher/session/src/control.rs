//! The socket through which a session's owner reaches it: `exec`, `cp`, `approve` and `stop`.
//!
//! It lies in a directory that only the owner can enter, and takes only the owner's connections.
//! Each connection is one request, on the same kind of channel as the guest's.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use doberman_client::{Copied, Job, Request, address};
use doberman_host::Failure;
use doberman_protocol::{Acceptor, JobEvent, MAX_COMMAND, Stream};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::{Live, Outcome, results};
use crate::pump::pump;

/// How long a client may take to fetch its last answer when the session has ended.
const FAREWELL: Duration = Duration::from_secs(1);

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
                        files: results
                            .files
                            .into_iter()
                            .map(|(name, digest)| (name, digest.to_string()))
                            .collect(),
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
