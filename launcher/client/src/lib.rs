//! The control protocol of a running session, and its typed client.
//!
//! This crate knows nothing of how a VM is run. Start at [`Client`].
//!
//! | Module | Job |
//! |---|---|
//! | `running` | Which sessions are running |
//! | `protocol` | The requests and their replies |
//! | `client` | One call for each request |
//! | `job` | A command in the guest: its streams, its signals and its end |
//! | `outcome` | How a session ended |

#![forbid(unsafe_code)]

mod client;
mod job;
mod missing;
mod outcome;
pub mod protocol;
pub mod running;

pub use client::{Client, Error, Events};
pub use job::{GRACE, Job, JobControl, JobEnd, JobStreams, NOT_FOUND, Output};
pub use missing::{how_to_get, lacking_modes};
pub use outcome::{EndReason, FAILURE, Modes, Outcome, PublishedPort, Saved, SetupLayer};
pub use protocol::{Backlog, Copied, Event, Exec, Extended, State, Status, Synced, TimeLeft};
