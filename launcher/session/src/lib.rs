//! A session: one VM, one gate and one log, with one owner and one way to end.
//!
//! Start at [`run`], which takes a [`Plan`] and hands the caller's work a [`Session`]. This crate
//! knows nothing of flags or terminals.
//!
//! | Module | Job |
//! |---|---|
//! | `launch`, `prepare` | From a plan to all that enters the session |
//! | `debian_images`, `added_image`, `image_build` | The images that are built at first need |
//! | `home` | A home that outlives the session, and its taint |
//! | `registries`, `setup` | What its package clients may reach, and what is installed for it |
//! | `errand` | The sessions that those two need first |
//! | `owner` | The task that owns the state, the deadline and the jobs |
//! | `boot` | From those inputs to a guest whose settings have been checked |
//! | `session` | What the work and the clients may do while it runs |
//! | `control` | The socket through which other processes reach it |
//! | `ports` | The host's ends of published ports |
//! | `environment`, `privileged` | The variables and files that a workload starts with |
//! | `guest` | The host's end of the channel to the guest |
//! | `saving`, `export` | Saving the work while the session runs, and the last of it at the end |
//! | `results`, `receipt` | What comes out |
//! | `resources` | The one teardown path |
//! | `journal`, `recovery` | Cleanup after a launcher that died |

#![forbid(unsafe_code)]

mod added_image;
mod boot;
mod control;
mod credentials;
mod deadline;
mod debian_images;
mod effective;
mod ending;
mod environment;
mod errand;
mod error;
mod export;
mod folder;
pub mod guest;
pub mod home;
mod image_build;
mod jobs;
mod journal;
mod launch;
mod mask;
mod owner;
mod plan;
pub mod ports;
mod prepare;
mod privileged;
mod receipt;
pub mod recovery;
mod registries;
mod remotes;
mod resources;
mod results;
mod runtime;
mod save_orders;
mod saving;
mod session;
mod setup;
mod signals;
mod standing;

pub use debian_images::{DebianImages, apt_steps};
pub use ending::{WorkError, signal_status};
pub use error::StartError;
pub use plan::{Addition, Command, Lifetime, Plan, Purpose, Results, Start, Workspace};
pub use prepare::check_workspace;
pub use runtime::block_on;
pub use session::{Captured, Pause, Session};
pub use signals::Signals;

/// Runs a session from its plan to its receipt. Poll it through [`block_on`].
///
/// `work` is started once the guest is ready. The session ends when it returns, or sooner: on the
/// timeout, a signal, a stop or the loss of the guest. It is then dropped where it stands.
pub async fn run(
    mut plan: Plan,
    notices: &doberman_host::Notices,
    work: impl AsyncFnOnce(&Session) -> Result<doberman_client::JobEnd, WorkError>,
) -> Result<doberman_client::Outcome, StartError> {
    let signals = Box::pin(debian_images::provide_for(&plan, notices)).await?;
    let signals = Box::pin(added_image::provide_for(&mut plan, notices, signals)).await?;
    Box::pin(launch::run(plan, notices, signals, work)).await
}
