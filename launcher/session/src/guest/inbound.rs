//! The streams that a guest opens: connections for the gate, and requests for sealed files.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use doberman_gate::Gate;
use doberman_log::{Access, Log, LogError, Process};
use doberman_profiles::OnRead;
use doberman_protocol::{Acceptor, MAX_STREAMS, Open, Stream, Unsealed};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::PATIENCE;
use super::error::Error;
use super::secret_files::SecretFiles;
use super::tickets::Tickets;

/// Room for the longest host name and process name, escaped.
const MAX_OPEN: usize = 4 << 10;

/// What answers a guest.
pub struct Services {
    pub gate: Gate,
    pub log: Log,
    pub secret_files: SecretFiles,
    pub on_read: OnRead,
    /// Rung when the guest has changes to save.
    pub changed: Notify,
}

impl Services {
    /// Logs an attempt to read a sealed file, and taints the session if it is granted.
    pub fn judge_read(&self, path: &Path, process: &Process) -> Result<Access, LogError> {
        if matches!(self.on_read, OnRead::Taint | OnRead::StandIn) {
            self.gate.secret_read(path, process)?;
            return Ok(Access::Granted);
        }
        self.gate.secret_denied(path, process)?;
        Ok(Access::Denied)
    }
}

#[derive(Debug, thiserror::Error)]
enum StreamFault {
    #[error("it never said what it is for")]
    Silent,
    #[error("there is a control stream already")]
    SecondControl,
    #[error("it asked for a sealed file that does not exist")]
    NoSuchFile,
    #[error("the read could not be logged, so the file stays sealed")]
    Unlogged(#[from] LogError),
    #[error(transparent)]
    Protocol(#[from] doberman_protocol::Error),
    #[error("it broke")]
    Broken(#[from] std::io::Error),
}

#[derive(Clone)]
pub struct Inbound {
    services: Arc<Services>,
    tickets: Arc<Tickets>,
}

impl Inbound {
    pub(super) fn new(services: Arc<Services>, tickets: Arc<Tickets>) -> Self {
        Self { services, tickets }
    }

    pub async fn serve(
        self,
        mut acceptor: Acceptor<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> Result<Infallible, Error> {
        let mut tasks = JoinSet::new();
        loop {
            let Ok(Some(stream)) = acceptor.accept().await else {
                return Err(Error::Closed);
            };
            while tasks.try_join_next().is_some() {}
            // A task can outlive a stream that the guest has reset, so HTTP/2's own limit is not enough.
            if tasks.len() < MAX_STREAMS as usize {
                tasks.spawn(self.clone().serve_stream(stream));
            }
        }
    }

    /// Whatever is wrong with one stream ends only that stream.
    async fn serve_stream(self, stream: Stream) {
        if let Err(fault) = self.answer(stream).await {
            tracing::debug!("dropped one of the guest's streams: {fault}");
        }
    }

    async fn answer(&self, mut stream: Stream) -> Result<(), StreamFault> {
        let opening = doberman_protocol::receive_within(&mut stream, MAX_OPEN);
        let open = tokio::time::timeout(PATIENCE, opening)
            .await
            .map_err(|_| StreamFault::Silent)??;
        match open {
            Open::Control => return Err(StreamFault::SecondControl),
            Open::Answer(ticket) => self.tickets.redeem(ticket, stream),
            Open::Connection {
                host,
                port,
                process,
            } => {
                let process = process.map(logged).unwrap_or_default();
                self.services.gate.serve(&host, port, process, stream).await;
            }
            Open::Unseal { file, process } => self.unseal(file, &logged(process), stream).await?,
        }
        Ok(())
    }

    async fn unseal(
        &self,
        file: usize,
        process: &Process,
        mut stream: Stream,
    ) -> Result<(), StreamFault> {
        let file = self.services.secret_files.sealed(file);
        let file = file.ok_or(StreamFault::NoSuchFile)?;
        // The order is the promise: tainted and logged first, and only then a byte.
        if self.services.judge_read(&file.path, process)? == Access::Granted {
            let bytes = file.bytes.expose_secret();
            let granted = Unsealed::Granted {
                length: bytes.len() as u64,
            };
            doberman_protocol::send(&mut stream, &granted).await?;
            stream.write_all(bytes).await?;
        } else {
            doberman_protocol::send(&mut stream, &Unsealed::Denied).await?;
        }
        Ok(stream.shutdown().await?)
    }
}

fn logged(process: doberman_protocol::Process) -> Process {
    Process {
        pid: Some(process.pid),
        program: Some(process.name).filter(|name| !name.is_empty()),
    }
}
