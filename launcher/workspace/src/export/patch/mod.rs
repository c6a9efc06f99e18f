//! Patches in git's format, with full blob ids so that the base can be checked.
//!
//! A [`Change`] is written as one or two sections, and [`parse`] reads each back as a [`Section`].

mod binary;
mod content;
mod parse;
mod quote;
mod render;
mod side;

pub use self::content::{Content, MAX_COMPARED_BYTES, MAX_FILE_BYTES, Spool};
pub use self::parse::{LineCounts, Malformed, Section, parse};
pub use self::render::{Change, Diff, Form, NewFile, OldFile, is_comparable};
pub use self::side::{Mode, Side, Version, hazard};
