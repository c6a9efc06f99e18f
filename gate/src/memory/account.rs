//! What one connection or one request holds, and whether it is getting anywhere.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use doberman_log::lock;
use doberman_secrets::{Memory, Pool, Unscannable};
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{Budget, LowMemory, Need};

/// An account has stalled if, in this long,
pub(super) const STALL_TIME: Duration = Duration::from_secs(5);
/// it has not moved one byte for every this many that it holds. So a trickle does not save it.
const HELD_PER_BYTE_MOVED: usize = 64;
/// How long a reservation waits before it is refused.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// Waiters look again at intervals, since time alone can make another account evictable.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

type Hook = Box<dyn FnOnce() + Send>;

/// The part of an account that the budget sees.
pub(super) struct Usage {
    held: AtomicUsize,
    peak: AtomicUsize,
    /// How many [`Work`] guards there are.
    working: AtomicUsize,
    progress: Mutex<Progress>,
    evicted: CancellationToken,
    on_eviction: Mutex<Vec<Hook>>,
}

struct Progress {
    last: Instant,
    moved_since: usize,
}

impl Usage {
    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.working.load(Ordering::Relaxed) == 0 && now >= lock(&self.progress).last + STALL_TIME
    }

    pub fn is_evictable(&self, now: Instant) -> bool {
        self.held() > 0 && self.is_stalled(now) && !self.evicted.is_cancelled()
    }

    pub fn evict(&self) {
        self.evicted.cancel();
        let hooks = std::mem::take(&mut *lock(&self.on_eviction));
        // In a task of their own, since the caller may hold any lock.
        tokio::spawn(async move {
            for hook in hooks {
                hook();
            }
        });
    }

    fn add(&self, bytes: usize) {
        let held = self.held.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.peak.fetch_max(held, Ordering::Relaxed);
    }
}

/// Clones share the account, which closes with the last of them and of its reservations.
#[derive(Clone)]
pub struct Account(Arc<Registration>);

struct Registration {
    budget: Arc<Budget>,
    id: u64,
    usage: Arc<Usage>,
}

impl Account {
    pub fn open(budget: &Arc<Budget>) -> Self {
        let usage = Arc::new(Usage {
            held: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            working: AtomicUsize::new(0),
            progress: Mutex::new(Progress {
                last: Instant::now(),
                moved_since: 0,
            }),
            evicted: CancellationToken::new(),
            on_eviction: Mutex::default(),
        });
        Self(Arc::new(Registration {
            budget: Arc::clone(budget),
            id: budget.register(Arc::clone(&usage)),
            usage,
        }))
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub fn empty_reservation(&self) -> Reservation {
        Reservation {
            account: self.clone(),
            bytes: 0,
        }
    }

    /// Waits for `bytes`.
    pub async fn reserve(&self, need: Need, bytes: usize) -> Result<Reservation, LowMemory> {
        let mut reservation = self.empty_reservation();
        reservation.grow(need, bytes).await?;
        Ok(reservation)
    }

    /// Accounts for memory that is in use already. See [`Reservation::set`].
    pub fn record(&self, bytes: usize) -> Reservation {
        let mut reservation = self.empty_reservation();
        reservation.set(bytes);
        reservation
    }

    /// The same, for memory that goes where no reservation can follow. It counts until the account closes.
    pub fn record_until_closed(&self, bytes: usize) {
        self.0.take_unasked(bytes);
    }

    /// This account, for the matcher and the decoders to draw on.
    pub fn for_scans(&self) -> Memory {
        Memory::new(Arc::<Registration>::clone(&self.0))
    }

    /// Takes note of data that came or went.
    pub fn moved(&self, bytes: usize) {
        let mut progress = lock(&self.0.usage.progress);
        progress.moved_since += bytes;
        if progress.moved_since > self.0.usage.held() / HELD_PER_BYTE_MOVED {
            progress.last = Instant::now();
            progress.moved_since = 0;
        }
    }

    /// While the guard lives, the gate itself is at work for this account, so it has not stalled.
    pub fn work(&self) -> Work {
        self.0.usage.working.fetch_add(1, Ordering::Relaxed);
        Work(self.clone())
    }

    pub fn is_stalled(&self) -> bool {
        self.0.usage.is_stalled(Instant::now())
    }

    pub fn evict(&self) {
        self.0.usage.evict();
    }

    pub fn is_evicted(&self) -> bool {
        self.0.usage.evicted.is_cancelled()
    }

    /// Waits until the account is evicted. Its owner must then drop all that it holds.
    pub fn evicted(&self) -> WaitForCancellationFutureOwned {
        self.0.usage.evicted.clone().cancelled_owned()
    }

    /// For memory whose owner may not be waiting for anything. `hook` must not hold the account.
    pub fn on_eviction(&self, hook: impl FnOnce() + Send + 'static) {
        lock(&self.0.usage.on_eviction).push(Box::new(hook));
        if self.is_evicted() {
            self.evict();
        }
    }
}

impl Registration {
    fn take_unasked(&self, bytes: usize) {
        self.budget.used.fetch_add(bytes, Ordering::Relaxed);
        self.usage.add(bytes);
    }

    fn take_for(&self, need: Need, bytes: usize) -> Result<(), LowMemory> {
        self.budget.take(need, bytes)?;
        self.usage.add(bytes);
        Ok(())
    }
}

impl Pool for Registration {
    fn take(&self, bytes: usize) -> Result<(), Unscannable> {
        let need = Need::to_hold(self.usage.held().saturating_add(bytes));
        self.take_for(need, bytes)
            .map_err(|LowMemory| Unscannable::LowMemory)
    }

    fn give_back(&self, bytes: usize) {
        self.usage.held.fetch_sub(bytes, Ordering::Relaxed);
        self.budget.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.give_back(self.usage.held());
        lock(&self.usage.on_eviction).clear();
        self.budget
            .deregister(self.id, self.usage.peak.load(Ordering::Relaxed));
    }
}

/// See [`Account::work`].
pub struct Work(Account);

impl Drop for Work {
    fn drop(&mut self) {
        let usage = &self.0.0.usage;
        lock(&usage.progress).last = Instant::now();
        usage.working.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Bytes that go back to the budget when this is dropped.
pub struct Reservation {
    account: Account,
    bytes: usize,
}

impl Reservation {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn try_grow(&mut self, need: Need, more: usize) -> Result<(), LowMemory> {
        self.account.0.take_for(need, more)?;
        self.bytes += more;
        Ok(())
    }

    /// Waits for `more` bytes. Nothing is lost if the future is dropped.
    pub async fn grow(&mut self, need: Need, more: usize) -> Result<(), LowMemory> {
        if self.try_grow(need, more).is_ok() {
            return Ok(());
        }
        tracing::debug!(?need, more, "waiting for memory");
        let mut waiter = Waiter::default();
        let waiting = poll_fn(|context| waiter.poll_grow(context, self, need, more));
        timeout(WAIT_TIMEOUT, waiting)
            .await
            .map_err(|_| LowMemory)?
    }

    /// Sets its size without asking, for memory that is in use already. That can overdraw the budget,
    /// but only by what one read brings in, since no socket is read while it is overdrawn.
    pub fn set(&mut self, bytes: usize) {
        let registration = &self.account.0;
        if bytes > self.bytes {
            registration.take_unasked(bytes - self.bytes);
        } else {
            registration.give_back(self.bytes - bytes);
        }
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.0.give_back(self.bytes);
    }
}

/// Waits for memory from inside a `poll` function.
#[derive(Default)]
pub struct Waiter {
    retry: Option<Pin<Box<Sleep>>>,
}

impl Waiter {
    /// Waits until the reservation has grown or its account is evicted.
    pub fn poll_grow(
        &mut self,
        context: &mut Context<'_>,
        reservation: &mut Reservation,
        need: Need,
        more: usize,
    ) -> Poll<Result<(), LowMemory>> {
        while reservation.try_grow(need, more).is_err() {
            if reservation.account.is_evicted() {
                return Poll::Ready(Err(LowMemory));
            }
            let retry = self
                .retry
                .get_or_insert_with(|| Box::pin(sleep(RETRY_INTERVAL)));
            ready!(retry.as_mut().poll(context));
            self.retry = None;
        }
        self.retry = None;
        Poll::Ready(Ok(()))
    }
}
