//! The streams that a guest opens: connections for the gate, and requests for sealed files.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use doberman_gate::Gate;
use doberman_log::{Log, Process};
use doberman_profiles::OnRead;
use doberman_protocol::{Acceptor, MAX_STREAMS, Open, Stream, Unsealed};
use secrecy::{ExposeSecret, SecretSlice};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;

use super::{Error, PATIENCE, Tickets};

/// Room for the longest host name and process name, escaped.
const MAX_OPEN: usize = 4 << 10;

/// What answers a guest.
pub struct Services {
    pub gate: Gate,
    pub log: Log,
    pub sealed: Vec<SealedFile>,
    pub on_read: OnRead,
}

pub struct SealedFile {
    /// As the guest sees it.
    pub path: PathBuf,
    pub bytes: SecretSlice<u8>,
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
            let stream = acceptor
                .accept()
                .await
                .ok()
                .flatten()
                .ok_or(Error::Closed)?;
            while tasks.try_join_next().is_some() {}
            // A task can outlive a stream that the guest has reset, so HTTP/2's own limit is not enough.
            if tasks.len() < MAX_STREAMS as usize {
                tasks.spawn(self.clone().answer(stream));
            }
        }
    }

    /// Whatever is wrong with one stream ends only that stream.
    async fn answer(self, mut stream: Stream) -> Option<()> {
        let open = tokio::time::timeout(
            PATIENCE,
            doberman_protocol::receive_within(&mut stream, MAX_OPEN),
        );
        match open.await.ok()?.ok()? {
            Open::Control => None,
            Open::Answer(ticket) => self.tickets.waiting().remove(&ticket)?.send(stream).ok(),
            Open::Connection {
                host,
                port,
                process,
            } => {
                self.services
                    .gate
                    .serve(&host, port, process.map(logged).unwrap_or_default(), stream)
                    .await;
                Some(())
            }
            Open::Unseal { file, process } => self.unseal(file, &logged(process), stream).await,
        }
    }

    async fn unseal(&self, file: usize, process: &Process, mut stream: Stream) -> Option<()> {
        let Services {
            gate,
            sealed,
            on_read,
            ..
        } = &*self.services;
        let file = sealed.get(file)?;
        if *on_read == OnRead::Taint {
            // The order is the promise: tainted and logged first, and only then a byte.
            gate.secret_read(&file.path, process).ok()?;
            let bytes = file.bytes.expose_secret();
            doberman_protocol::send(
                &mut stream,
                &Unsealed::Granted {
                    length: bytes.len() as u64,
                },
            )
            .await
            .ok()?;
            stream.write_all(bytes).await.ok()?;
        } else {
            gate.secret_denied(&file.path, process).ok()?;
            doberman_protocol::send(&mut stream, &Unsealed::Denied)
                .await
                .ok()?;
        }
        stream.shutdown().await.ok()
    }
}

fn logged(process: doberman_protocol::Process) -> Process {
    Process {
        pid: Some(process.pid),
        program: Some(process.name).filter(|name| !name.is_empty()),
    }
}
