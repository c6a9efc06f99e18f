//! What the crates on the host's side share.

pub mod dirs;
mod failure;
mod notice;
mod sys;
mod text;

pub use dirs::Dirs;
pub use failure::{Failure, causes, hint};
pub use notice::{Notice, Notices};
pub use sys::{close_all_on_exec, detach};
pub use text::{is_unsafe, one_line, paragraph};
