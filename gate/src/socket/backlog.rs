//! Accounts for the HTTP/2 frames that h2 has queued and no body has taken yet.
//!
//! Flow control does not bound that memory: a frame of one byte keeps its whole read buffer alive.
//! And reserving each connection's full window would leave room for few. So frames are counted as
//! they come in and as they are taken, and the connection is not read while they do not fit.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use doberman_log::lock;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, ReadBuf};

use super::frame_counter::FrameCounter;
use super::{BoxedStream, forward_writes};
use crate::memory::{Account, Need, Reservation, Waiter};

/// h2's write buffer and header tables.
const HTTP2_BYTES: usize = 32 << 10;
/// Frames have the default limit of 16 KiB, and the read buffer grows by doubling.
const READ_BUFFER_BYTES: usize = 32 << 10;
/// A frame's and a stream's entry in h2's tables, which never shrink.
const FRAME_ENTRY_BYTES: usize = 512;
const STREAM_ENTRY_BYTES: usize = 2 << 10;
/// Two kilobytes of headers can decode to a map of this size.
const FIELD_BLOCK_BYTES: usize = 320 << 10;
/// A request has its [`Reader`] well within this time of its first frame.
const ACCEPT_TIME: Duration = Duration::from_secs(1);
/// A connection on which this many bodies were dropped takes no further request.
const MAX_DROPPED_BODIES: usize = 16;
/// The most streams that a connection has open at once.
pub const MAX_STREAMS: u32 = 256;
/// So little never stops a connection from being read.
const SMALL_BACKLOG_BYTES: usize = 256 << 10;
/// A stalled connection with more than this may have used up its window.
const CLOGGED_BYTES: usize = 8 << 20;
/// A few bytes can stand for a large head. After this many, the gate gets to account for them.
const HEADS_PER_TURN: usize = 16;

/// One connection's unread frames, and the requests that will read them. HTTP/1.1 has no frames.
#[derive(Clone)]
pub struct Backlog(Arc<Mutex<State>>);

struct State {
    reservation: Reservation,
    /// DATA frames that have come and were not taken.
    frames: usize,
    most_frames: usize,
    /// All that was read since there were none.
    bytes_read: usize,
    requests: usize,
    last_request: Option<Instant>,
    /// Trailers count until no body is left. Few clients send any.
    trailers: usize,
    is_inside_field_block: bool,
    dropped_bodies: usize,
    readers: HashMap<u64, Account>,
}

impl State {
    /// Each frame keeps one buffer alive at most, and the buffers hold nothing but what was read.
    fn queued_bytes(&self) -> usize {
        let by_frames = self.frames * READ_BUFFER_BYTES;
        let data = by_frames.min(2 * self.bytes_read + READ_BUFFER_BYTES);
        data + self.trailers * FIELD_BLOCK_BYTES
    }

    /// Frames that come for a dropped body are never taken. Once no body is left, all are of that kind.
    fn forget_orphans(&mut self) {
        if self.queued_bytes() == 0 || !self.readers.is_empty() {
            return;
        }
        let may_await_reader = self
            .last_request
            .is_some_and(|at| at.elapsed() < ACCEPT_TIME);
        if !may_await_reader {
            self.frames = 0;
            self.trailers = 0;
            self.dropped_bodies = 0;
            self.update_reservation();
        }
    }

    fn update_reservation(&mut self) {
        if self.frames == 0 {
            self.bytes_read = 0;
        }
        self.most_frames = self.most_frames.max(self.frames);
        let entries = self.most_frames * FRAME_ENTRY_BYTES
            + self.requests.min(MAX_STREAMS as usize) * STREAM_ENTRY_BYTES;
        let unfinished = usize::from(self.is_inside_field_block) * FIELD_BLOCK_BYTES;
        self.reservation
            .set(HTTP2_BYTES + entries + unfinished + self.queued_bytes());
    }
}

impl Backlog {
    /// When the connection's account is evicted, so are those of its requests.
    pub fn new(connection: &Account) -> Self {
        let state = Arc::new(Mutex::new(State {
            reservation: connection.empty_reservation(),
            frames: 0,
            most_frames: 0,
            bytes_read: 0,
            requests: 0,
            last_request: None,
            trailers: 0,
            is_inside_field_block: false,
            dropped_bodies: 0,
            readers: HashMap::new(),
        }));
        let weak = Arc::downgrade(&state);
        connection.on_eviction(move || {
            if let Some(state) = weak.upgrade() {
                lock(&state).readers.values().for_each(Account::evict);
            }
        });
        Self(state)
    }

    /// Counts the frames from a client, if it turns out to speak HTTP/2.
    pub fn watch_client(&self, stream: BoxedStream) -> BoxedStream {
        self.watch(stream, FrameCounter::of_client())
    }

    /// Counts the frames from a server that speaks HTTP/2.
    pub fn watch_server(&self, stream: BoxedStream) -> BoxedStream {
        self.watch(stream, FrameCounter::of_server())
    }

    fn watch(&self, stream: BoxedStream, counter: FrameCounter) -> BoxedStream {
        Box::new(Counted {
            stream,
            backlog: self.clone(),
            counter,
            heads_this_turn: 0,
            waiter: Waiter::default(),
        })
    }

    /// Call before any frame of the request's body can have come, or as soon as it is known.
    pub fn reader(&self, request: &Account) -> Reader {
        lock(&self.0).readers.insert(request.id(), request.clone());
        Reader {
            backlog: self.clone(),
            account: request.clone(),
        }
    }

    /// Whether bodies that nobody reads would hold up a further request.
    pub fn is_clogged(&self) -> bool {
        let state = lock(&self.0);
        if state.queued_bytes() <= CLOGGED_BYTES {
            return false;
        }
        state.dropped_bodies >= MAX_DROPPED_BODIES || state.reservation.account().is_stalled()
    }
}

/// One request's claim on a connection's frames.
pub struct Reader {
    backlog: Backlog,
    account: Account,
}

impl Reader {
    pub fn read(self, body: Incoming) -> IncomingBody {
        IncomingBody {
            body,
            reader: self,
            holds_frame: false,
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = lock(&self.backlog.0);
        state.readers.remove(&self.account.id());
        state.forget_orphans();
    }
}

/// A body from the guest or from a host. Copy a frame that must outlive the next call.
pub struct IncomingBody {
    body: Incoming,
    reader: Reader,
    holds_frame: bool,
}

impl IncomingBody {
    pub fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    /// Nothing is lost if the future is dropped.
    pub async fn frame(&mut self) -> Result<Option<Frame<Bytes>>, hyper::Error> {
        self.release_frame();
        let frame = self.body.frame().await.transpose()?;
        let length = frame
            .as_ref()
            .and_then(Frame::data_ref)
            .map_or(0, Bytes::len);
        self.holds_frame = length > 0;
        self.reader.account.moved(length);
        Ok(frame)
    }

    fn release_frame(&mut self) {
        if !std::mem::take(&mut self.holds_frame) {
            return;
        }
        let mut state = lock(&self.reader.backlog.0);
        if state.frames > 0 {
            state.frames -= 1;
            state.update_reservation();
        }
    }
}

impl Drop for IncomingBody {
    /// Takes the frames that have come, so that they no longer count.
    fn drop(&mut self) {
        self.release_frame();
        let queued = lock(&self.reader.backlog.0).frames;
        for _ in 0..queued {
            match self.frame().now_or_never() {
                Some(Ok(Some(_))) => self.release_frame(),
                Some(_) => return,
                None => break,
            }
        }
        if queued > 0 {
            lock(&self.reader.backlog.0).dropped_bodies += 1;
        }
    }
}

struct Counted {
    stream: BoxedStream,
    backlog: Backlog,
    counter: FrameCounter,
    heads_this_turn: usize,
    waiter: Waiter,
}

impl Counted {
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.heads_this_turn >= HEADS_PER_TURN {
            self.heads_this_turn = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !self.counter.may_be_http2() {
            return Poll::Ready(Ok(()));
        }
        let mut state = lock(&self.backlog.0);
        state.forget_orphans();
        let queued = state.queued_bytes();
        if queued > SMALL_BACKLOG_BYTES {
            let need = Need::to_hold(queued);
            ready!(
                self.waiter
                    .poll_grow(context, &mut state.reservation, need, 0)
            )?;
        }
        Poll::Ready(Ok(()))
    }

    fn count(&mut self, input: &[u8]) {
        let counts = self.counter.count(input);
        if !self.counter.may_be_http2() {
            return;
        }
        self.heads_this_turn += counts.requests;
        let mut state = lock(&self.backlog.0);
        if counts.requests > 0 {
            state.last_request = Some(Instant::now());
        }
        state.frames += counts.data;
        state.requests += counts.requests;
        state.trailers += counts.trailers;
        state.is_inside_field_block = self.counter.is_inside_field_block();
        state.bytes_read += input.len();
        state.update_reservation();
    }

    fn write_with(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut BoxedStream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        operation(Pin::new(&mut self.stream), context)
    }
}

forward_writes!(Counted);

impl AsyncRead for Counted {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_room(context))?;
        let before = buffer.filled().len();
        ready!(Pin::new(&mut this.stream).poll_read(context, buffer))?;
        this.count(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}
