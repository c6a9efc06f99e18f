//! The streams that the host has asked for and not yet got.
//!
//! Only the guest can open a stream, so the host names each one that it wants with a ticket.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use doberman_protocol::{Stream, Ticket};
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Tickets {
    next: AtomicU64,
    waiting: Mutex<HashMap<Ticket, oneshot::Sender<Stream>>>,
}

impl Tickets {
    pub fn issue(&self) -> (Ticket, oneshot::Receiver<Stream>) {
        let ticket = Ticket(self.next.fetch_add(1, Ordering::Relaxed));
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting();
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(ticket, sender);
        (ticket, receiver)
    }

    /// Hands the stream to whoever waits for it. One that nobody asked for is dropped.
    pub fn redeem(&self, ticket: Ticket, stream: Stream) {
        if let Some(waiter) = self.waiting().remove(&ticket) {
            let _ = waiter.send(stream);
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Ticket, oneshot::Sender<Stream>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
