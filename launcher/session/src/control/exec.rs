//! Starts a client's command, and joins the client's streams to it.

use std::io;

use doberman_client::{Exec, Job, JobStreams};
use doberman_protocol::{Error, Stream};
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::session::Session;

const BUFFER: usize = 64 << 10;

pub async fn serve(
    session: &Session,
    exec: Exec,
    control: Stream,
    mut streams: UnboundedReceiver<Stream>,
) -> Result<(), Error> {
    let client = JobStreams {
        control,
        stdin: next_stream(&mut streams).await?,
        stdout: next_stream(&mut streams).await?,
        stderr: next_stream(&mut streams).await?,
    };
    let started = session.exec(exec).await;
    splice(client, started.map_err(|_| Error::Closed)?).await;
    Ok(())
}

async fn next_stream(streams: &mut UnboundedReceiver<Stream>) -> Result<Stream, Error> {
    let mut stream = streams.recv().await.ok_or(Error::Closed)?;
    doberman_protocol::receive::<()>(&mut stream).await?;
    Ok(stream)
}

/// Each direction ends by itself; a broken one is the other side's to notice.
async fn splice(client: JobStreams, job: Job) {
    let Job {
        control,
        mut events,
        stdin,
        stdout,
        stderr,
    } = job;
    let (mut from_client, mut to_client) = tokio::io::split(client.control);
    let relay_events = async move {
        while let Some(event) = events.recv().await {
            doberman_protocol::send(&mut to_client, &event).await?;
        }
        Ok::<_, Error>(to_client.shutdown().await?)
    };
    // When the client goes, so does `control`, and the guest kills the command.
    let relay_commands = async move {
        while let Ok(command) = doberman_protocol::receive(&mut from_client).await {
            control.send(command);
        }
    };
    let _ = tokio::join!(
        relay_events,
        relay_commands,
        relay(client.stdin, stdin),
        relay(stdout, client.stdout),
        relay(stderr, client.stderr),
    );
}

async fn relay(source: impl AsyncRead + Unpin, mut sink: Stream) -> io::Result<()> {
    tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, source), &mut sink).await?;
    sink.shutdown().await
}
