//! Reserves the read buffers of the TLS and HTTP libraries, as a connection comes to need them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, BufReader, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::{BoxedStream, forward_writes};
use crate::memory::{Budget, LowMemory, Need, Reservation, Waiter};

/// Until it has read this much, a connection pays only for what it has read. Most never read more.
const QUIET_BYTES: usize = 16 << 10;
/// A buffer that grows by doubling holds up to twice its content.
const DOUBLING: usize = 2;
/// hyper fills one buffer, while a second waits in the body and the gate copies a third.
const HTTP_BUFFERS: usize = 3;
/// rustls buffers one handshake message of up to 64 KiB, or one record and its plain text.
const TLS_INPUT_BYTES: usize = 64 << 10;
/// Keys and the transcript.
const TLS_STATE_BYTES: usize = 8 << 10;

/// How large one connection's buffers may grow. A few are large for speed; a crowd gets small ones.
pub struct BufferSizes {
    /// hyper's read buffer, which must hold a whole head, and its write queue.
    pub http: usize,
    /// What rustls encrypts ahead of the socket.
    pub tls_output: usize,
    /// rustls would otherwise read 4 kB with each system call.
    read_ahead: usize,
    _leave: Option<OwnedSemaphorePermit>,
}

impl BufferSizes {
    pub fn choose(budget: &Budget) -> Self {
        match budget.allow_large_buffers() {
            Some(leave) => Self {
                http: 256 << 10,
                tls_output: 64 << 10,
                read_ahead: 64 << 10,
                _leave: Some(leave),
            },
            None => Self {
                http: 64 << 10,
                tls_output: 16 << 10,
                read_ahead: 0,
                _leave: None,
            },
        }
    }
}

pub struct Metered {
    stream: BoxedStream,
    /// The connection's own cost, and `input`.
    reservation: Reservation,
    /// What is reserved for input, and the most that input can need.
    input: usize,
    most_input: usize,
    sizes: BufferSizes,
    waiter: Waiter,
    evicted: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Metered {
    /// `reservation` holds the connection's own cost, and lives as long as the stream.
    pub fn new(stream: BoxedStream, reservation: Reservation, sizes: BufferSizes) -> Self {
        Self {
            stream,
            input: 0,
            most_input: HTTP_BUFFERS * sizes.http,
            sizes,
            waiter: Waiter::default(),
            evicted: Box::pin(reservation.account().evicted()),
            reservation,
        }
    }

    pub fn sizes(&self) -> &BufferSizes {
        &self.sizes
    }

    /// Waits for what TLS on top of this stream will need.
    pub async fn for_tls(mut self) -> Result<Self, LowMemory> {
        let bytes = TLS_STATE_BYTES + self.sizes.tls_output + self.sizes.read_ahead;
        self.reservation.grow(Need::Buffer, bytes).await?;
        self.most_input += TLS_INPUT_BYTES;
        if self.sizes.read_ahead > 0 {
            self.stream = Box::new(BufReader::with_capacity(self.sizes.read_ahead, self.stream));
        }
        Ok(self)
    }

    /// Waits until the buffers are paid for and the budget is not overdrawn.
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<Result<(), LowMemory>> {
        let is_quiet = self.input <= DOUBLING * QUIET_BYTES;
        let more = if is_quiet {
            0
        } else {
            self.most_input - self.input
        };
        let need = if more > 0 {
            Need::Buffer
        } else {
            Need::Transit
        };
        ready!(
            self.waiter
                .poll_grow(context, &mut self.reservation, need, more)
        )?;
        self.input += more;
        Poll::Ready(Ok(()))
    }

    fn record_input(&mut self, count: usize) {
        let more = (DOUBLING * count).min(self.most_input - self.input);
        self.input += more;
        self.reservation.set(self.reservation.bytes() + more);
        self.reservation.account().moved(count);
    }

    /// Stands for `Poll::Pending`, so that an eviction ends the wait.
    fn pending_until_evicted<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        ready!(self.evicted.as_mut().poll(context));
        Poll::Ready(Err(LowMemory.into()))
    }

    fn write_with(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut BoxedStream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(count) = operation(Pin::new(&mut self.stream), context)? else {
            return self.pending_until_evicted(context);
        };
        if count > 0 {
            self.reservation.account().moved(count);
        }
        Poll::Ready(Ok(count))
    }
}

forward_writes!(Metered);

impl AsyncRead for Metered {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_room(context))?;
        let before = buffer.filled().len();
        if Pin::new(&mut this.stream)
            .poll_read(context, buffer)?
            .is_pending()
        {
            return this.pending_until_evicted(context);
        }
        this.record_input(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}
