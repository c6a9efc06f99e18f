//! Results: what leaves the guest, and how it reaches the user's files.
//!
//! ```text
//!              ┌─► save ─► the session's folder (saved) ─┬─► deliver ─► the output directory
//! stream ──────┤    ▲                                    └─► apply ───► the workspace, or a branch
//!              │    └── git in the guest
//!              └─► copy ─► the directory that `cp` names
//! ```
//!
//! The guest is hostile. The host asks for listings, picks what it wants and pulls those bytes; it never
//! mounts or parses a file system that the guest wrote. Each file and change is scanned before it is kept, and
//! one that holds a known secret is set aside as it is. What is in the session's folder has therefore passed
//! every check that needs the session's secrets, and can be delivered after the launcher has died.
//!
//! The workspace is hostile too, and may hold the output directory. Every file is therefore opened, moved
//! and removed beneath a held [`Directory`](doberman_host::Directory).
//!
//! Memory is bounded whatever the guest sends: listings by `stream`, the names that are remembered by
//! `save::room`, ignore rules by `save::ignore_rules`, and file content by `patch`.

pub mod apply;
mod artifacts;
mod copy;
mod deliver;
mod destination;
mod draft;
mod error;
mod exported;
mod names;
mod patch;
mod review;
pub mod save;
pub mod saved;
mod scan;
mod stream;
mod surroundings;
#[cfg(test)]
mod tests;

pub use self::copy::Copier;
pub use self::deliver::{Delivery, finish_results};
pub use self::error::Error;
pub use self::exported::Exported;
pub use self::names::{BUNDLE, OWN_RESULTS, PATCH, RECEIPT};
pub use self::stream::{ExportStream, MAX_DURATION};
pub use self::surroundings::Tracked;
