//! Finds secrets in files and matches their values in traffic.
//!
//! Everything here is synchronous, opens no socket and reads no clock.
//!
//! | Job | Start at |
//! |---|---|
//! | Judge one workspace file | [`Scanner`] |
//! | Know a set of values | [`Index`] |
//! | Check what leaves, across requests | [`Tracker`], [`Matcher`] |
//! | Replace a file's values, and put them back | [`StandInKey`], [`Substitution`] |
//! | Undo a declared compression | [`ContentDecoder`] |
//! | Share one memory limit among scans | [`Memory`], [`Tracker::within`] |
//! | Remove values from model calls, logs and output | [`Index::redact`], [`Index::scrub`], [`Masker`] |

#![forbid(unsafe_code)]

mod compression;
mod conceal;
mod index;
mod matcher;
mod memory;
mod refusal;
mod repeats;
mod scan;
mod secret;
mod stand_in;
mod words;

pub use compression::ContentDecoder;
pub use conceal::{MARKER_PREFIX, Masker, Redacted};
pub use index::Index;
pub use matcher::{Matcher, Tracker};
pub use memory::{Memory, Pool, Reservation};
pub use refusal::{Match, Refusal, Unscannable};
pub use scan::{Finding, GlobError, Scanner, SecretFile, ToolConfig, Tracking, rules_version};
pub use secret::{ByValue, Secret};
pub use stand_in::{Obstacle, Restored, StandInKey, Substitution};
