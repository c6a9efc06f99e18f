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

use bytes::Bytes;
use doberman_log::lock;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, ReadBuf};

use super::{BoxedStream, forward_writes};
use crate::memory::{Account, Need, Reservation, Waiter};

/// RFC 9113, sections 3.4, 4.1, 6.1 and 6.2.
const CLIENT_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;

/// h2's write buffer and header tables.
const HTTP2_BYTES: usize = 32 << 10;
/// Frames have the default limit of 16 KiB, and the read buffer grows by doubling.
const READ_BUFFER_BYTES: usize = 32 << 10;
/// A frame's and a stream's entry in h2's tables, which never shrink.
const FRAME_ENTRY_BYTES: usize = 512;
const STREAM_ENTRY_BYTES: usize = 2 << 10;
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
    streams: usize,
    readers: HashMap<u64, Account>,
}

impl State {
    /// Each frame keeps one buffer alive at most, and the buffers hold nothing but what was read.
    fn queued_bytes(&self) -> usize {
        let by_frames = self.frames * READ_BUFFER_BYTES;
        by_frames.min(2 * self.bytes_read + READ_BUFFER_BYTES)
    }

    fn update_reservation(&mut self) {
        if self.frames == 0 {
            self.bytes_read = 0;
        }
        self.most_frames = self.most_frames.max(self.frames);
        let entries = self.most_frames * FRAME_ENTRY_BYTES
            + self.streams.min(MAX_STREAMS as usize) * STREAM_ENTRY_BYTES;
        self.reservation
            .set(HTTP2_BYTES + entries + self.queued_bytes());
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
            streams: 0,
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
        self.watch(stream, Position::Preface(CLIENT_PREFACE))
    }

    /// Counts the frames from a server that speaks HTTP/2.
    pub fn watch_server(&self, stream: BoxedStream) -> BoxedStream {
        self.watch(stream, Position::Payload(0))
    }

    fn watch(&self, stream: BoxedStream, position: Position) -> BoxedStream {
        Box::new(Counted {
            stream,
            backlog: self.clone(),
            position,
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
        state.queued_bytes() > CLOGGED_BYTES && state.reservation.account().is_stalled()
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
        // The frames of a body that was dropped are not taken. They count until no body is left.
        if state.readers.is_empty() && state.frames > 0 {
            state.frames = 0;
            state.update_reservation();
        }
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
    fn drop(&mut self) {
        self.release_frame();
    }
}

/// Where a stream of frames stands.
#[derive(Clone, Copy)]
enum Position {
    /// This much of the client's preface is still to come.
    Preface(&'static [u8]),
    Header {
        bytes: [u8; FRAME_HEADER_BYTES],
        filled: usize,
    },
    /// This much of a frame is still to come.
    Payload(usize),
    NotHttp2,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Counts {
    data: usize,
    heads: usize,
}

impl Position {
    /// Counts the frames whose header ends in `input`.
    fn advance(&mut self, mut input: &[u8]) -> Counts {
        let mut counts = Counts::default();
        while let [byte, rest @ ..] = input {
            match self {
                Self::NotHttp2 => break,
                Self::Preface([]) | Self::Payload(0) => {
                    *self = Self::Header {
                        bytes: [0; FRAME_HEADER_BYTES],
                        filled: 0,
                    };
                }
                Self::Preface([expected, preface @ ..]) if expected == byte => {
                    *self = Self::Preface(preface);
                    input = rest;
                }
                Self::Preface(_) => *self = Self::NotHttp2,
                Self::Payload(left) => {
                    let skipped = input.len().min(*left);
                    *left -= skipped;
                    input = &input[skipped..];
                }
                Self::Header { bytes, filled } => {
                    bytes[*filled] = *byte;
                    *filled += 1;
                    input = rest;
                    if *filled == FRAME_HEADER_BYTES {
                        let [high, middle, low, kind, ..] = *bytes;
                        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
                        counts.data += usize::from(kind == DATA && length > 0);
                        counts.heads += usize::from(kind == HEADERS);
                        *self = Self::Payload(length);
                    }
                }
            }
        }
        counts
    }
}

struct Counted {
    stream: BoxedStream,
    backlog: Backlog,
    position: Position,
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
        let mut state = lock(&self.backlog.0);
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
        let counts = self.position.advance(input);
        if matches!(self.position, Position::NotHttp2) {
            return;
        }
        self.heads_this_turn += counts.heads;
        let mut state = lock(&self.backlog.0);
        state.frames += counts.data;
        state.streams += counts.heads;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(wire: &[u8], step: usize) -> Counts {
        let mut position = Position::Preface(CLIENT_PREFACE);
        let mut total = Counts::default();
        for counts in wire.chunks(step).map(|piece| position.advance(piece)) {
            total.data += counts.data;
            total.heads += counts.heads;
        }
        total
    }

    #[test]
    fn frames_are_counted_however_they_are_cut_and_only_after_the_preface() {
        let frame = |kind: u8, length: u8| {
            [
                &[0, 0, length, kind, 0, 0, 0, 0, 1][..],
                &vec![1; length.into()],
            ]
            .concat()
        };
        let frames = [
            frame(HEADERS, 3),
            frame(DATA, 0),
            frame(DATA, 40),
            frame(0xfa, 20),
            frame(DATA, 1),
        ]
        .concat();
        for step in 1..100 {
            assert_eq!(
                counted(&[CLIENT_PREFACE, &frames].concat(), step),
                Counts { data: 2, heads: 1 }
            );
            assert_eq!(
                counted(&[b"POST", &frames[..]].concat(), step),
                Counts::default()
            );
        }
    }
}
