//! A session's log: its events, the chain that binds them, reading it back and explaining it.
//!
//! It knows nothing of the proxy. Start at [`Log`] and [`Reader`], then [`verify`] and [`explain`].

#![forbid(unsafe_code)]

mod cipher;
mod error;
mod event;
mod explain;
mod key;
mod links;
mod log;
mod processes;
pub mod random;
mod reader;
mod ref_update;
mod scrub;
mod story;
mod summary;
mod verdict;
mod wording;
mod writer;

use std::sync::{Mutex, MutexGuard};

pub use cipher::Cipher;
pub use error::LogError;
pub use event::{Access, Answer, CredentialAction, Egress, Entry, Event, Process, Taint, Via};
pub use explain::{Explanation, Question, explain};
pub use key::{Key, KeyError};
pub use log::Log;
pub use processes::{ProcessNode, process_tree};
pub use reader::{Integrity, Reader, Verification, verify};
pub use ref_update::RefUpdate;
pub use story::{LeftOut, Story};
pub use summary::{Answered, Destination, Held, Refusal, Summary};
pub use verdict::{Reason, Verdict};
pub use wording::{Label, command_line, describe, program_name};

/// A panic under a lock may have left its state half changed, so nothing may go on from it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .expect("another thread panicked under this lock")
}
