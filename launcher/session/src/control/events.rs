//! Sends a client the session's log and its changes of state.
//!
//! The entries are read back from the log itself. A client therefore misses none, sees only what was
//! scrubbed, and cannot make the session wait or grow by being slow.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use doberman_client::{Event, State};
use doberman_host::Failure;
use doberman_protocol::{Error, Stream, send};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::Progress;
use crate::folder::LogCursor;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

struct Tail {
    log: BufReader<LogCursor>,
    /// A line whose end has not been written yet.
    line: Vec<u8>,
}

pub async fn serve(
    mut stream: Stream,
    log: LogCursor,
    mut progress: watch::Receiver<Progress>,
) -> Result<(), Error> {
    send(&mut stream, &Ok::<(), Failure>(())).await?;
    let mut tail = Tail {
        log: BufReader::new(log),
        line: Vec::new(),
    };
    let mut told = None;
    loop {
        // Taken first, so that the entries which led to a state come before it.
        let now = progress.borrow_and_update().clone();
        tail.send_new_entries(&mut stream).await?;
        match now {
            Progress::In(state) if told == Some(state) => {}
            Progress::In(state) => {
                send(&mut stream, &Event::State(state)).await?;
                told = Some(state);
            }
            Progress::Ended(outcome) => {
                send(&mut stream, &Event::State(State::Released)).await?;
                send(&mut stream, &Event::Ended(outcome)).await?;
                return Ok(stream.shutdown().await?);
            }
        }
        if let Ok(Err(_owner_is_gone)) =
            tokio::time::timeout(POLL_INTERVAL, progress.changed()).await
        {
            return Err(Error::Closed);
        }
    }
}

impl Tail {
    async fn send_new_entries(&mut self, stream: &mut Stream) -> Result<(), Error> {
        loop {
            self.log.read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") {
                return Ok(());
            }
            let entry = serde_json::from_slice(&self.line).map_err(|_| Error::Malformed)?;
            self.line.clear();
            send(stream, &Event::Logged(entry)).await?;
        }
    }
}
