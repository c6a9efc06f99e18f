//! Buffers that hold a reservation for exactly their own allocation.
//!
//! A piece that a library hands out keeps its whole read buffer alive, however short it is. So data
//! that may have to wait is copied into one of these.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Account, LowMemory, Need, Reservation};

/// What a piece costs in the queues that it passes through, beside its bytes.
const PIECE_OVERHEAD_BYTES: usize = 512;
/// A stream is read in small steps until it fills one.
const SMALL_READ_BYTES: usize = 4 << 10;
const LARGE_READ_BYTES: usize = 32 << 10;

/// Bytes that are collected at the back and sent from the front.
pub struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    pub fn new(account: &Account) -> Self {
        Self::recorded(account, Vec::new())
    }

    /// Accounts for bytes that exist already.
    pub fn recorded(account: &Account, bytes: Vec<u8>) -> Self {
        Self {
            reservation: account.record(bytes.capacity()),
            bytes,
        }
    }

    /// A copy of `piece`, for which it waits. The memory comes back when the copy has been sent.
    pub async fn copy(account: &Account, piece: &[u8]) -> Result<Bytes, LowMemory> {
        let reservation = account.reserve(Need::Transit, piece.len()).await?;
        let bytes = piece.to_vec();
        Ok(Self { bytes, reservation }.freeze())
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Waits for room and appends `piece`. It grows ahead of need, but not beyond `expected_length`.
    pub async fn append(&mut self, piece: &[u8], expected_length: usize) -> Result<(), LowMemory> {
        let length = self.bytes.len() + piece.len();
        if length > self.reservation.bytes() {
            let capacity = length.max(expected_length.min(2 * self.bytes.len()));
            let more = capacity - self.reservation.bytes();
            self.reservation.grow(Need::to_hold(capacity), more).await?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
        Ok(())
    }

    /// Takes the first `count` bytes, which must be there. The rest is copied.
    pub fn take_front(&mut self, count: usize) -> Bytes {
        let rest = Self::recorded(self.reservation.account(), self.bytes[count..].to_vec());
        let mut front = std::mem::replace(self, rest);
        front.bytes.truncate(count);
        front.freeze()
    }

    /// The same bytes, which keep their reservation until they are dropped.
    pub fn freeze(mut self) -> Bytes {
        self.reservation
            .set(self.bytes.capacity() + PIECE_OVERHEAD_BYTES);
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// What was read from a stream and not yet used.
pub struct ReadBuffer {
    pub bytes: BytesMut,
    step: usize,
    reservation: Reservation,
}

impl ReadBuffer {
    pub fn new(account: &Account) -> Self {
        Self {
            bytes: BytesMut::new(),
            step: SMALL_READ_BYTES,
            reservation: account.empty_reservation(),
        }
    }

    /// Waits for room, and reads once. Returns 0 at the end. Nothing is lost if the future is dropped.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        // `BytesMut` grows by doubling.
        let most = 2 * (self.bytes.len() + self.step);
        let more = most.saturating_sub(self.reservation.bytes());
        if more > 0 {
            self.reservation.grow(Need::Buffer, more).await?;
        }
        self.bytes.reserve(self.step);
        let count = stream.read_buf(&mut self.bytes).await?;
        self.reservation.account().moved(count);
        if count >= self.step {
            self.step = LARGE_READ_BYTES;
        }
        Ok(count)
    }
}
