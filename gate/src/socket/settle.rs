//! Keeps a connection on its thread while it is only waking itself.
//!
//! hyper and a request's handler run in one task, and pass each piece of a body on by waking that task. tokio
//! takes that for a yield, and rouses another thread to take the task over. That costs system calls, and the
//! matcher then finds nothing of its filters in that core's cache.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use doberman_log::lock;

/// After this many polls in a row, other tasks get their turn.
const MAX_POLLS: usize = 16;

/// Runs `future`, and polls it again at once if it was woken while it was being polled.
pub async fn settled<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let bell = Arc::new(Bell(Mutex::new(State::Woken)));
    let waker = Waker::from(Arc::clone(&bell));
    poll_fn(|context| {
        for _ in 0..MAX_POLLS {
            *lock(&bell.0) = State::Polling;
            let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_ready() || bell.wait_unless_woken(context.waker()) {
                return polled;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

struct Bell(Mutex<State>);

enum State {
    Polling,
    /// With the waker of its task.
    Waiting(Waker),
    /// Another poll is sure to come.
    Woken,
}

impl Bell {
    /// Returns whether it now waits.
    fn wait_unless_woken(&self, task: &Waker) -> bool {
        let mut state = lock(&self.0);
        if matches!(*state, State::Woken) {
            return false;
        }
        *state = State::Waiting(task.clone());
        true
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let before = std::mem::replace(&mut *lock(&self.0), State::Woken);
        if let State::Waiting(task) = before {
            task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::sync::oneshot;

    use super::*;

    #[derive(Default)]
    struct Task {
        wakes: AtomicUsize,
    }

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.wakes.fetch_add(1, Ordering::Relaxed);
        }
    }

    async fn wake_itself(mut times: usize) {
        poll_fn(|context| {
            if times == 0 {
                return Poll::Ready(());
            }
            times -= 1;
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    #[test]
    fn a_future_that_wakes_itself_yields_only_after_many_polls() {
        for (times, expected) in [(MAX_POLLS - 1, 0), (MAX_POLLS, 1), (3 * MAX_POLLS, 3)] {
            let task = Arc::new(Task::default());
            let waker = Waker::from(Arc::clone(&task));
            let mut future = pin!(settled(wake_itself(times)));
            let mut yields = 0;
            while future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
            {
                yields += 1;
            }
            assert_eq!(
                (yields, task.wakes.load(Ordering::Relaxed)),
                (expected, expected)
            );
        }
    }

    #[test]
    fn a_wake_between_polls_reaches_the_task() {
        let task = Arc::new(Task::default());
        let waker = Waker::from(Arc::clone(&task));
        let mut context = Context::from_waker(&waker);
        let (sender, receiver) = oneshot::channel();
        let mut future = pin!(settled(receiver));
        assert!(future.as_mut().poll(&mut context).is_pending());
        assert_eq!(task.wakes.load(Ordering::Relaxed), 0);
        sender.send(7).unwrap();
        assert_eq!(task.wakes.load(Ordering::Relaxed), 1);
        assert_eq!(future.as_mut().poll(&mut context), Poll::Ready(Ok(7)));
    }
}
