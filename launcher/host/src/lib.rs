//! What the crates on the host's side share, so that each of these has one owner.
//!
//! | Type | Job |
//! |---|---|
//! | [`Directory`] | Opens, makes and removes names beneath a held descriptor, and follows no link |
//! | [`Untrusted`] | Resolves a path that the user typed, and refuses a link that a workspace put in its way |
//! | [`Programs`] | Finds and starts the host's programs, never the workspace's |
//! | [`Dirs`] | Says where doberman keeps its own files |
//! | [`Processor`], [`Distribution`] | Name this machine's processor, and its package manager |
//! | [`Notices`], [`Failure`], [`one_line`] | Carry harmless text to the crate that prints |

mod directory;
pub mod dirs;
mod distribution;
mod failure;
mod notice;
mod process;
mod processor;
mod programs;
mod sys;
mod text;
mod untrusted;

pub use directory::{DIRECTORY_MODE, Directory, FILE_MODE, Refusal};
pub use dirs::Dirs;
pub use distribution::{Distribution, Package};
pub use failure::{Failure, causes, hint};
pub use notice::{Notice, Notices};
pub use process::is_stopped;
pub use processor::Processor;
pub use programs::{ProgramError, Programs};
pub use sys::{close_all_on_exec, detach, limit};
pub use text::{is_unsafe, one_line, paragraph};
pub use untrusted::{PathError, Untrusted, check_way_to_workspace, work_trees_around};
