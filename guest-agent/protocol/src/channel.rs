//! Many [`Stream`]s over one byte stream, with flow control for each.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio_util::sync::PollSemaphore;

use crate::stream::{Stream, broken};

/// How many streams may be open at once; more wait for their turn.
pub const MAX_STREAMS: u32 = 4096;
/// What one stream may have in flight, each way.
const STREAM_WINDOW: u32 = 256 << 10;
/// Beyond this many streams, the accepting side narrows all of their windows.
const FEW_STREAMS: u32 = 96;
const NARROW_WINDOW: u32 = 8 << 10;
/// For data that was on its way when the windows narrowed.
const SPARE_WINDOW: u32 = 8 << 20;
/// What the accepting side buffers for all streams together: 64 MiB. It has room for every stream
/// to stall with a full window, so none can hold up another.
const ACCEPTOR_WINDOW: u32 =
    FEW_STREAMS * STREAM_WINDOW + MAX_STREAMS * NARROW_WINDOW + SPARE_WINDOW;
/// What the accepting side's streams together may have written that the transport has not taken.
const OUTBOX_BYTES: usize = 4 << 20;
/// The opener trusts its peer, and must keep hearing it however many streams have stalled.
const OPENER_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS;
const FRAME: u32 = 64 << 10;
/// Streams carry no headers beyond those that HTTP/2 demands.
const HEADERS: u32 = 1 << 10;

/// The side that opens streams.
#[derive(Clone, Debug)]
pub struct Opener(h2::client::SendRequest<Bytes>);

impl Opener {
    /// The opener, and the future that moves its bytes until the channel ends.
    pub async fn over<T: AsyncRead + AsyncWrite + Unpin>(
        transport: T,
    ) -> io::Result<(Self, impl Future<Output = io::Result<()>>)> {
        let (requests, connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(OPENER_WINDOW)
            .max_frame_size(FRAME)
            .max_send_buffer_size(STREAM_WINDOW as usize)
            .handshake(transport)
            .await
            .map_err(broken)?;
        Ok((Self(requests), async { connection.await.map_err(broken) }))
    }

    /// Opens a stream, and sends the message that says what it is for.
    pub async fn open(&self, first: &impl serde::Serialize) -> Result<Stream, crate::Error> {
        let request = http::Request::post("http://host/")
            .body(())
            .map_err(io::Error::other)?;
        let mut requests = self.0.clone().ready().await.map_err(broken)?;
        let (response, sender) = requests.send_request(request, false).map_err(broken)?;
        let mut stream = Stream::opened(sender, response);
        crate::send(&mut stream, first).await?;
        Ok(stream)
    }
}

/// The side that accepts streams. Bytes move only while [`Acceptor::accept`] is being awaited.
pub struct Acceptor<T> {
    connection: h2::server::Connection<T, Bytes>,
    outbox: Arc<Semaphore>,
    /// Each open stream holds a clone.
    open_streams: Arc<()>,
    stream_window: u32,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Acceptor<T> {
    pub async fn over(transport: T) -> io::Result<Self> {
        let handshake = h2::server::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(ACCEPTOR_WINDOW)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_frame_size(FRAME)
            .max_header_list_size(HEADERS)
            .max_send_buffer_size(STREAM_WINDOW as usize)
            .handshake(transport);
        Ok(Self {
            connection: handshake.await.map_err(broken)?,
            outbox: Arc::new(Semaphore::new(OUTBOX_BYTES)),
            open_streams: Arc::default(),
            stream_window: STREAM_WINDOW,
        })
    }

    /// The next stream, or none once the peer has closed the channel. Safe to cancel.
    pub async fn accept(&mut self) -> io::Result<Option<Stream>> {
        while let Some((request, mut responder)) =
            self.connection.accept().await.transpose().map_err(broken)?
        {
            // This fails only for a stream that the peer has already given up.
            if let Ok(sender) = responder.send_response(http::Response::new(()), false) {
                self.fit_windows();
                let outbox = PollSemaphore::new(Arc::clone(&self.outbox));
                let held = Arc::clone(&self.open_streams);
                return Ok(Some(Stream::accepted(
                    sender,
                    request.into_body(),
                    outbox,
                    held,
                )));
            }
        }
        Ok(None)
    }

    fn fit_windows(&mut self) {
        let is_crowded = Arc::strong_count(&self.open_streams) > FEW_STREAMS as usize;
        let window = if is_crowded {
            NARROW_WINDOW
        } else {
            STREAM_WINDOW
        };
        // This fails while the last change awaits its answer; the next stream tries again.
        if window != self.stream_window && self.connection.set_initial_window_size(window).is_ok() {
            self.stream_window = window;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The opener's end and the acceptor's end of one stream.
    async fn pair() -> (Opener, Stream, Stream) {
        let (near, far) = tokio::io::duplex(4096);
        let (opener, driver) = Opener::over(near).await.unwrap();
        tokio::spawn(driver);
        let ours = opener.open(&"hello").await.unwrap();
        let mut acceptor = Acceptor::over(far).await.unwrap();
        let mut accepted = acceptor.accept().await.unwrap().unwrap();
        tokio::spawn(async move { acceptor.accept().await });
        assert_eq!(
            crate::receive::<String>(&mut accepted).await.unwrap(),
            "hello"
        );
        (opener, ours, accepted)
    }

    async fn assert_delivered_whole(mut writer: Stream, mut reader: Stream) {
        let data: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
        let sent = data.clone();
        tokio::spawn(async move {
            writer.write_all(&sent).await.unwrap();
            writer.shutdown().await.unwrap();
        });
        let mut received = Vec::new();
        reader.read_to_end(&mut received).await.unwrap();
        assert!(received == data);
    }

    #[tokio::test]
    async fn what_was_written_before_a_shutdown_arrives_though_the_writer_is_dropped() {
        let (_opener, opened, accepted) = pair().await;
        assert_delivered_whole(accepted, opened).await;
        let (_opener, opened, accepted) = pair().await;
        assert_delivered_whole(opened, accepted).await;
    }

    #[tokio::test]
    async fn a_half_closed_stream_still_answers() {
        let (_opener, mut opened, mut accepted) = pair().await;
        opened.shutdown().await.unwrap();
        assert_eq!(accepted.read(&mut [0]).await.unwrap(), 0);
        assert_delivered_whole(accepted, opened).await;
    }

    #[tokio::test]
    async fn streams_that_nobody_reads_do_not_hold_up_another() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (opener, driver) = Opener::over(near).await.unwrap();
        tokio::spawn(driver);
        let mut acceptor = Acceptor::over(far).await.unwrap();
        let (accepted, mut streams) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok(Some(stream)) = acceptor.accept().await {
                accepted.send(stream).unwrap();
            }
        });
        let mut open = async || {
            let opened = opener.open(&()).await.unwrap();
            let mut accepted = streams.recv().await.unwrap();
            crate::receive::<()>(&mut accepted).await.unwrap();
            (opened, accepted)
        };
        let early = open().await;
        let mut stalled = Vec::new();
        for _ in 2..MAX_STREAMS {
            let (mut opened, accepted) = open().await;
            tokio::spawn(
                async move { tokio::io::copy(&mut tokio::io::repeat(0), &mut opened).await },
            );
            stalled.push(accepted);
        }
        for (opened, accepted) in [early, open().await] {
            assert_delivered_whole(opened, accepted).await;
        }
    }

    #[tokio::test]
    async fn a_cut_stream_is_an_error() {
        let (_opener, mut opened, accepted) = pair().await;
        drop(accepted);
        assert!(opened.read(&mut [0]).await.is_err());
    }
}
