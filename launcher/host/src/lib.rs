//! What the crates on the host's side share.

#![forbid(unsafe_code)]

pub mod dirs;
mod failure;
mod notice;
mod text;

pub use dirs::Dirs;
pub use failure::{Failure, causes, hint};
pub use notice::{Notice, Notices};
pub use text::{is_unsafe, one_line, paragraph};
