//! A session's log: its events, the chain that binds them, and reading it back.
//!
//! It knows nothing of the proxy. Start at [`Log`] and [`Reader`].

#![forbid(unsafe_code)]

mod error;
mod event;
mod key;
mod log;
pub mod random;
mod reader;
mod scrub;
mod summary;
mod verdict;
mod writer;

use std::sync::{Mutex, MutexGuard};

pub use error::LogError;
pub use event::{Access, Answer, CredentialAction, Egress, Entry, Event, Process, Taint, Via};
pub use key::{Key, KeyError};
pub use log::Log;
pub use reader::{Integrity, Reader, Verification, verify};
pub use summary::{Destination, Held, Summary};
pub use verdict::{Reason, Verdict};

/// A panic under a lock may have left its state half changed, so nothing may go on from it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .expect("another thread panicked under this lock")
}
