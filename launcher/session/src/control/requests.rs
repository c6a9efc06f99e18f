//! Reads a client's one request, and answers it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_client::protocol::Request;
use doberman_client::{Copied, PublishedPort, Status};
use doberman_host::Failure;
use doberman_log::Verdict;
use doberman_profiles::Publication;
use doberman_protocol::{Acceptor, Error, MAX_COMMAND, Stream};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, watch};

use super::{Permit, Progress, events, exec, outcome};
use crate::ports::Listening;
use crate::results;
use crate::session::{Order, Session};

#[derive(Clone)]
pub struct Handler {
    pub session: Arc<Session>,
    pub progress: watch::Receiver<Progress>,
}

impl Handler {
    /// Returns when the client closes its connection. An answer is on its way only until then.
    pub(super) async fn serve(self, Permit(socket): Permit) {
        let Ok(mut channel) = Acceptor::over(socket).await else {
            return;
        };
        let (accepted, streams) = mpsc::unbounded_channel();
        let drive_channel = async {
            while let Ok(Some(stream)) = channel.accept().await {
                let _ = accepted.send(stream);
            }
        };
        let answer = async {
            if let Err(error) = self.answer(streams).await {
                tracing::debug!("a control request ended early: {error}");
            }
            std::future::pending().await
        };
        tokio::select! {
            () = drive_channel => {}
            () = answer => {}
        }
    }

    async fn answer(mut self, mut streams: mpsc::UnboundedReceiver<Stream>) -> Result<(), Error> {
        let mut stream = streams.recv().await.ok_or(Error::Closed)?;
        let gate = &self.session.gate;
        match doberman_protocol::receive_within(&mut stream, MAX_COMMAND).await? {
            Request::Exec(command) => exec::serve(&self.session, command, stream, streams).await,
            Request::Save => reply(stream, self.session.saving.catch_up().await).await,
            Request::Sync => reply(stream, self.session.saving.sync().await).await,
            Request::Backlog => reply(stream, Ok(self.session.saving.backlog())).await,
            Request::Copy { paths, destination } => {
                reply(stream, self.copy(paths, destination.as_ref()).await).await
            }
            Request::Held => reply(stream, Ok(gate.held())).await,
            Request::Answer { id, answer } => {
                let answered = gate
                    .answer(&id, answer)
                    .map_err(|error| Failure::of(&error));
                reply(stream, answered).await
            }
            Request::Status => reply(stream, Ok(self.status())).await,
            Request::Processes => {
                let listed = self.session.processes().await;
                reply(stream, listed.map_err(|error| Failure::of(&error))).await
            }
            Request::Extend(more) => reply(stream, self.session.extend(more).await).await,
            Request::Publish(wanted) => reply(stream, self.publish(wanted)).await,
            Request::Events => {
                events::serve(stream, self.session.folder.log.cursor(), self.progress).await
            }
            Request::Stop => {
                // An owner that takes no more orders is ending already.
                let _ = self.session.owner.send(Order::Stop);
                let outcome = outcome(&mut self.progress).await.ok_or(Error::Closed)?;
                reply(stream, Ok(outcome)).await
            }
        }
    }

    fn status(&self) -> Status {
        let summary = self.session.summary();
        Status {
            time: self.session.time_left(),
            held: self.session.gate.held(),
            pass: summary.count(Verdict::Pass),
            auth: summary.count(Verdict::Auth),
            block: summary.count(Verdict::Block),
            modes: self.session.modes(),
            secrets_read: summary.secrets_read,
        }
    }

    /// A port that the session has already is only named again.
    fn publish(&self, wanted: Publication) -> Result<PublishedPort, Failure> {
        if let Some(served) = self.session.ports.find(wanted) {
            return Ok(served);
        }
        let listening = Listening::bind(wanted).map_err(|error| Failure::of(&error))?;
        Ok(self.session.publish(listening))
    }

    async fn copy(&self, paths: Vec<OsString>, destination: &Path) -> Result<Copied, Failure> {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        let mut progress = self.progress.clone();
        tokio::select! {
            copied = results::copy(&self.session, &paths, destination) => {
                copied.map_err(|error| Failure::of(&error))
            }
            // The last of the work must not wait behind a copy that a guest drags out.
            _ = progress.wait_for(Progress::is_ending) => Err(Failure::new(
                "the session ended during the copy",
                "its results are in its output directory",
            )),
        }
    }
}

async fn reply(mut stream: Stream, answer: Result<impl Serialize, Failure>) -> Result<(), Error> {
    doberman_protocol::send(&mut stream, &answer).await?;
    Ok(stream.shutdown().await?)
}
