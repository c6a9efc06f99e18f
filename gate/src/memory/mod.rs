//! One memory budget for all that a guest can make the gate hold.
//!
//! Each connection and each request has an [`Account`], and whatever it holds is a [`Reservation`]
//! on that account. A reservation that does not fit waits, and is refused if it waits too long.
//!
//! Two rules keep the gate moving when the budget is spent:
//!
//! - Each [`Need`] has a ceiling of its own, so that work under way can finish although new work waits.
//! - Accounts that have stalled are evicted, largest first, when that makes room for one that needs it.
//!
//! The libraries' buffers cannot be seen from here. `socket` reserves the most that they can hold.

mod account;
mod buffer;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use doberman_log::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::account::Usage;
pub use self::account::{Account, Reservation, Waiter};
pub use self::buffer::{Buffer, ReadBuffer};

const MIB: usize = 1 << 20;
/// While less than this is in use, streams may spend memory on speed.
const AMPLE_BYTES: usize = 96 * MIB;
/// A holder of more than this is one of few, and gives way to the many.
const BULK_BYTES: usize = 4 * MIB;
/// How many connections may have large buffers at once.
const LARGE_CONNECTIONS: usize = 64;
/// How long an evicted account may take to let go, before others are evicted in its place.
const EVICTION_TIME: Duration = Duration::from_secs(1);
/// Thousands of waiting streams share one search for stalled accounts.
const SEARCH_INTERVAL: Duration = Duration::from_millis(200);
/// The allocator is asked to return its free pages each time that this much has been freed.
const TRIM_BYTES: usize = 16 * MIB;

static TRIM: OnceLock<fn()> = OnceLock::new();

/// Names a function that returns the allocator's free pages to the system. Gates call it after they
/// have freed much, since an allocator may otherwise keep the peak of each thread for ever.
pub fn on_memory_freed(trim: fn()) {
    let _ = TRIM.set(trim);
}

/// Asks the allocator to return its free pages.
pub fn trim() {
    if let Some(trim) = TRIM.get() {
        trim();
    }
}

/// The memory was not to be had in time, or the account was evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the gate's memory budget is spent")]
pub struct LowMemory;

impl From<LowMemory> for std::io::Error {
    fn from(error: LowMemory) -> Self {
        Self::new(std::io::ErrorKind::OutOfMemory, error)
    }
}

/// What memory is wanted for, from the first to be refused to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A large decoder, a large body to redact, or much unread data.
    Bulk,
    /// A new connection of the guest.
    Connection,
    /// A new request.
    Request,
    /// The buffers and the scan of a request that has begun.
    Buffer,
    /// Data on its way out, which frees its memory by leaving.
    Transit,
}

impl Need {
    /// The need of a buffer or scan that would then hold `bytes`.
    pub fn to_hold(bytes: usize) -> Self {
        if bytes > BULK_BYTES {
            Self::Bulk
        } else {
            Self::Buffer
        }
    }

    /// It is met only while the whole gate stays within this much.
    fn ceiling(self) -> usize {
        match self {
            Self::Bulk => 176 * MIB,
            Self::Connection => 200 * MIB,
            Self::Request => 212 * MIB,
            Self::Buffer => 240 * MIB,
            Self::Transit => 256 * MIB,
        }
    }
}

pub struct Budget {
    used: AtomicUsize,
    /// Since the allocator was last trimmed.
    freed: AtomicUsize,
    large_connections: Arc<Semaphore>,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    next_id: u64,
    open: HashMap<u64, Arc<Usage>>,
    /// As of the last search: each with what it held, the largest last.
    stalled: Vec<(usize, Arc<Usage>)>,
    stalled_bytes: usize,
    searched: Option<Instant>,
    evicted: Vec<(Instant, Arc<Usage>)>,
}

impl Budget {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            used: AtomicUsize::new(0),
            freed: AtomicUsize::new(0),
            large_connections: Arc::new(Semaphore::new(LARGE_CONNECTIONS)),
            accounts: Mutex::default(),
        })
    }

    pub fn is_ample(&self) -> bool {
        self.used.load(Ordering::Relaxed) < AMPLE_BYTES
    }

    /// Leave for one connection to have large buffers.
    pub fn allow_large_buffers(&self) -> Option<OwnedSemaphorePermit> {
        if !self.is_ample() {
            return None;
        }
        Arc::clone(&self.large_connections).try_acquire_owned().ok()
    }

    /// Takes all of `bytes` or nothing. Evicts stalled accounts if that makes room.
    fn take(&self, need: Need, bytes: usize) -> Result<(), LowMemory> {
        let Err(shortfall) = self.take_within(need.ceiling(), bytes) else {
            return Ok(());
        };
        let coming_back = lock(&self.accounts).evict(shortfall, Instant::now());
        // A decoder cannot wait, so what is about to come back is lent from the room above its ceiling.
        let ceiling = Need::Transit.ceiling().min(need.ceiling() + coming_back);
        self.take_within(ceiling, bytes).map_err(|_| LowMemory)
    }

    /// The error is how many bytes are lacking.
    fn take_within(&self, ceiling: usize, bytes: usize) -> Result<(), usize> {
        let add = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= ceiling);
        match self
            .used
            .try_update(Ordering::Relaxed, Ordering::Relaxed, add)
        {
            Ok(_) => Ok(()),
            Err(used) => Err(used.saturating_add(bytes) - ceiling),
        }
    }

    fn register(&self, usage: Arc<Usage>) -> u64 {
        let mut accounts = lock(&self.accounts);
        accounts.next_id += 1;
        let id = accounts.next_id;
        accounts.open.insert(id, usage);
        id
    }

    /// Forgets an account, which had held `peak` bytes at most.
    fn deregister(&self, id: u64, peak: usize) {
        lock(&self.accounts).open.remove(&id);
        if self.freed.fetch_add(peak, Ordering::Relaxed) + peak < TRIM_BYTES {
            return;
        }
        self.freed.store(0, Ordering::Relaxed);
        trim();
    }
}

impl Accounts {
    /// Evicts stalled accounts until `shortfall` bytes are about to come back, or none if all of
    /// them would not do. Returns how much is about to come back.
    fn evict(&mut self, shortfall: usize, now: Instant) -> usize {
        self.evicted
            .retain(|(at, usage)| now < *at + EVICTION_TIME && usage.held() > 0);
        let mut coming_back = self.evicted.iter().map(|(_, usage)| usage.held()).sum();
        if self.searched.is_none_or(|at| now >= at + SEARCH_INTERVAL) {
            self.search(now);
        }
        while coming_back < shortfall && coming_back + self.stalled_bytes >= shortfall {
            let Some((held, usage)) = self.stalled.pop() else {
                break;
            };
            self.stalled_bytes -= held;
            if usage.is_evictable(now) {
                tracing::debug!(held, shortfall, "evicting a stalled stream");
                coming_back += usage.held();
                usage.evict();
                self.evicted.push((now, usage));
            }
        }
        coming_back
    }

    fn search(&mut self, now: Instant) {
        let stalled = self.open.values().filter(|usage| usage.is_evictable(now));
        self.stalled = stalled
            .map(|usage| (usage.held(), Arc::clone(usage)))
            .collect();
        self.stalled.sort_unstable_by_key(|(held, _)| *held);
        self.stalled_bytes = self.stalled.iter().map(|(held, _)| held).sum();
        self.searched = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::account::STALL_TIME;
    use super::*;

    fn holding(budget: &Arc<Budget>, bytes: usize) -> Reservation {
        let mut reservation = Account::open(budget).empty_reservation();
        reservation.try_grow(Need::Transit, bytes).unwrap();
        reservation
    }

    #[test]
    fn bulk_is_refused_first_and_everything_comes_back() {
        let budget = Budget::new();
        let mut first = holding(&budget, Need::Bulk.ceiling());
        assert_eq!(first.try_grow(Need::Bulk, 1), Err(LowMemory));
        assert_eq!(first.try_grow(Need::Connection, 1), Ok(()));
        assert_eq!(first.try_grow(Need::Transit, usize::MAX), Err(LowMemory));
        drop(first);
        assert_eq!(budget.used.load(Ordering::Relaxed), 0);
        assert!(lock(&budget.accounts).open.is_empty());
    }

    #[tokio::test]
    async fn only_as_many_stalled_accounts_are_evicted_as_make_room() {
        let budget = Budget::new();
        let [small, large, working] =
            [MIB, 50 * MIB, 100 * MIB].map(|bytes| holding(&budget, bytes));
        let _work = working.account().work();
        let now = Instant::now();
        let evict = |shortfall, at| lock(&budget.accounts).evict(shortfall, at);

        assert_eq!(evict(MIB, now), 0, "nothing has stalled yet");
        assert_eq!(evict(60 * MIB, now + STALL_TIME), 0, "it would not help");
        assert_eq!(evict(MIB, now + STALL_TIME), 50 * MIB);
        assert_eq!(evict(2 * MIB, now + STALL_TIME), 50 * MIB);
        let evicted = [&small, &large, &working].map(|held| held.account().is_evicted());
        assert_eq!(evicted, [false, true, false]);
    }
}
