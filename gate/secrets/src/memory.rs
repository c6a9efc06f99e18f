//! What a scan may hold in memory.
//!
//! A few kilobytes of hostile input can ask for a decoder of 64 MiB, or for thousands of layers. So
//! whatever grows with the input holds a [`Reservation`], and the scan is refused if that cannot grow.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::Unscannable;

/// The most that one scan holds when nothing else limits it: enough for `xz -9` and what is in it.
const SCAN_BYTES: usize = 96 << 20;

/// Where memory comes from.
pub trait Pool: Send + Sync {
    /// Takes all of `bytes` or nothing, and does not wait.
    fn take(&self, bytes: usize) -> Result<(), Unscannable>;
    fn give_back(&self, bytes: usize);
}

/// The pool of a scan that shares with no other.
struct Private {
    left: AtomicUsize,
}

impl Pool for Private {
    fn take(&self, bytes: usize) -> Result<(), Unscannable> {
        let less = |left: usize| left.checked_sub(bytes);
        match self
            .left
            .try_update(Ordering::Relaxed, Ordering::Relaxed, less)
        {
            Ok(_) => Ok(()),
            Err(_) => Err(Unscannable::SCAN_TOO_LARGE),
        }
    }

    fn give_back(&self, bytes: usize) {
        self.left.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// A handle to a [`Pool`]. The default is a new pool, which is enough for one scan.
#[derive(Clone)]
pub struct Memory {
    pool: Arc<dyn Pool>,
    ran_out: Arc<AtomicBool>,
}

impl Memory {
    pub fn new(pool: Arc<dyn Pool>) -> Self {
        Self {
            pool,
            ran_out: Arc::default(),
        }
    }

    pub(crate) fn private(bytes: usize) -> Self {
        Self::new(Arc::new(Private { left: bytes.into() }))
    }

    /// Holds `bytes` until the result is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, Unscannable> {
        let mut reservation = self.empty_reservation();
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    pub(crate) fn empty_reservation(&self) -> Reservation {
        Reservation {
            memory: self.clone(),
            bytes: 0,
        }
    }

    /// Fails if others had used up the pool at any time, so that a result may be due to that alone.
    pub(crate) fn check_never_ran_out(&self) -> Result<(), Unscannable> {
        if self.ran_out.load(Ordering::Relaxed) {
            return Err(Unscannable::LowMemory);
        }
        Ok(())
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::private(SCAN_BYTES)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Memory").finish_non_exhaustive()
    }
}

/// Bytes that go back to their pool when this is dropped.
pub struct Reservation {
    memory: Memory,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn grow(&mut self, more: usize) -> Result<(), Unscannable> {
        if let Err(why) = self.memory.pool.take(more) {
            if why == Unscannable::LowMemory {
                self.memory.ran_out.store(true, Ordering::Relaxed);
            }
            return Err(why);
        }
        self.bytes += more;
        Ok(())
    }

    /// Never shrinks.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Unscannable> {
        if bytes <= self.bytes {
            return Ok(());
        }
        self.grow(bytes - self.bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.pool.give_back(self.bytes);
    }
}
