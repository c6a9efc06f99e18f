//! The channel's first stream: the host's commands go out, and the guest's reports come in.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, SystemTime};

use doberman_host::one_line;
use doberman_log::{Event, Process};
use doberman_protocol::{Command, Effective, Open, Report, Stream, receive, send};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot, watch};

use super::error::Error;
use super::inbound::Services;

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
/// Of a guest's own account of a failure, this much is shown.
const MAX_EXPLANATION: usize = 1000;

/// The [`Guest`](super::Guest)'s side of this stream.
pub struct Link {
    pub commands: mpsc::Receiver<Command>,
    pub ready: oneshot::Sender<Effective>,
    /// The count of out-of-memory kills, once the workload is stopped.
    pub stopped: watch::Sender<Option<u64>>,
}

/// Sends commands and takes reports, until either fails.
pub async fn exchange(
    mut stream: Stream,
    link: Link,
    services: &Services,
) -> Result<Infallible, Error> {
    let Open::Control = receive(&mut stream).await? else {
        return Err(out_of_order());
    };
    let (mut from_guest, to_guest) = tokio::io::split(stream);
    let take_all = async {
        let effective = take_first_report(&mut from_guest).await?;
        let _ = link.ready.send(effective);
        take_reports(&mut from_guest, &link.stopped, services).await
    };
    tokio::select! {
        ended = send_commands(to_guest, link.commands) => ended,
        ended = take_all => ended,
    }
}

/// When there is nothing else to say, the guest is told the time.
async fn send_commands(
    mut guest: WriteHalf<Stream>,
    mut queue: mpsc::Receiver<Command>,
) -> Result<Infallible, Error> {
    loop {
        let command = match tokio::time::timeout(CLOCK_INTERVAL, queue.recv()).await {
            Ok(queued) => queued.ok_or(Error::Closed)?,
            Err(_quiet) => Command::Clock(SystemTime::now()),
        };
        send(&mut guest, &command).await?;
    }
}

async fn take_first_report(guest: &mut ReadHalf<Stream>) -> Result<Effective, Error> {
    match receive(guest).await? {
        Report::Ready(effective) => Ok(effective),
        Report::Failed(why) => {
            let why: String = why.chars().take(MAX_EXPLANATION).collect();
            Err(Error::SetUp(one_line(why)))
        }
        _ => Err(out_of_order()),
    }
}

async fn take_reports(
    guest: &mut ReadHalf<Stream>,
    stopped: &watch::Sender<Option<u64>>,
    services: &Services,
) -> Result<Infallible, Error> {
    loop {
        match receive(guest).await? {
            Report::Read { path, pid } => log_read(path, pid, services),
            Report::Exec {
                argv,
                pid,
                parent,
                refused,
            } => services.log.record(Event::Exec {
                argv,
                pid,
                parent,
                refused,
            }),
            Report::Lost(count) => services.log.record(Event::Lost { count }),
            Report::Changed => services.changed.notify_one(),
            Report::Stopped {
                out_of_memory_kills,
            } => drop(stopped.send(Some(out_of_memory_kills))),
            Report::Ready(_) | Report::Failed(_) => return Err(out_of_order()),
        }
        // A flood must leave the other streams their turn.
        tokio::task::coop::consume_budget().await;
    }
}

fn log_read(path: String, pid: u32, services: &Services) {
    if services.secret_files.is_masked(Path::new(&path)) {
        let process = Process {
            pid: Some(pid),
            program: None,
        };
        // A log that cannot be written closes the gate by itself.
        let _ = services.gate.secret_masked(Path::new(&path), &process);
    } else {
        services.log.record(Event::read(path, pid));
    }
}

fn out_of_order() -> Error {
    Error::Protocol("a message came out of order".to_owned())
}
