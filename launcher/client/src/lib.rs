//! The control protocol of a running session, and its client.

mod client;
mod job;
mod protocol;
mod running;

pub use client::Client;
pub use job::Job;
pub use protocol::{Copied, Request, address};
pub use running::{RECORD, Record, live};
