//! A session: one VM, one gate and one log, with one owner and one way to end.
//!
//! Start at [`run`], which takes a [`Plan`] and hands the caller's work a [`Session`]. This crate
//! knows nothing of flags or terminals.
//!
//! | Module | Job |
//! |---|---|
//! | `owner` | The task that owns the state, the deadline and the jobs |
//! | `prepare`, `boot` | From a plan to a guest whose settings have been checked |
//! | `session` | What the work and the clients may do while it runs |
//! | `control` | The socket through which other processes reach it |
//! | `guest` | The host's end of the channel to the guest |
//! | `saving`, `export` | Saving the work while the session runs, and the last of it at the end |
//! | `results`, `receipt` | What comes out |
//! | `resources` | The one teardown path |
//! | `journal`, `recovery` | Cleanup after a launcher that died |

#![forbid(unsafe_code)]

mod boot;
mod control;
mod credentials;
mod deadline;
mod effective;
mod ending;
mod environment;
mod error;
mod export;
mod folder;
pub mod guest;
mod jobs;
mod journal;
mod mask;
mod owner;
mod plan;
mod prepare;
mod receipt;
pub mod recovery;
mod registries;
mod resources;
mod results;
mod runtime;
mod save_orders;
mod saving;
mod session;
mod signals;

pub use ending::{WorkError, signal_status};
pub use error::StartError;
pub use owner::run;
pub use plan::{Lifetime, Plan, Results, Start};
pub use runtime::block_on;
pub use session::{Captured, Pause, Session};
pub use signals::Signals;
