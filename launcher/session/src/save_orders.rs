//! How the rest of a session speaks to the thread that saves its work.

use doberman_client::{Backlog, Synced};
use doberman_host::Failure;
use tokio::sync::{mpsc, oneshot, watch};

pub type Reply<T> = oneshot::Sender<Result<T, Failure>>;

pub enum SaveOrder {
    CatchUp(Reply<()>),
    Sync(Reply<Synced>),
    /// The workload is gone: save the rest, and end.
    Finish,
}

pub struct SaveOrders {
    orders: mpsc::UnboundedSender<SaveOrder>,
    backlog: watch::Receiver<Backlog>,
}

/// The thread's end.
pub struct Inbox {
    pub orders: mpsc::UnboundedReceiver<SaveOrder>,
    pub backlog: watch::Sender<Backlog>,
}

impl SaveOrders {
    pub fn new() -> (Self, Inbox) {
        let (sender, orders) = mpsc::unbounded_channel();
        let (backlog, receiver) = watch::channel(Backlog::default());
        let own = Self {
            orders: sender,
            backlog: receiver,
        };
        (own, Inbox { orders, backlog })
    }

    /// Returns once what the guest has changed so far is saved.
    pub async fn catch_up(&self) -> Result<(), Failure> {
        self.ask(SaveOrder::CatchUp).await
    }

    pub async fn sync(&self) -> Result<Synced, Failure> {
        self.ask(SaveOrder::Sync).await
    }

    pub fn finish(&self) {
        let _ = self.orders.send(SaveOrder::Finish);
    }

    pub fn backlog(&self) -> Backlog {
        *self.backlog.borrow()
    }

    async fn ask<T>(&self, order: fn(Reply<T>) -> SaveOrder) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(order(reply));
        answer.await.unwrap_or_else(|_| {
            Err(Failure::new(
                "the session is ending, or its guest does not answer",
                "`doberman diff` and `doberman apply` still find its work",
            ))
        })
    }
}
