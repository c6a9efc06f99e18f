//! One microVM in its jail, from the start of the VMM to an agent that waits for its session.
//!
//! Both VMMs get the same kernel, agent and disks. Success is taken only from the agent's own
//! greeting, within a deadline: Firecracker exits with 0 even when its guest has died.
//!
//! | Step | Call | Module |
//! |---|---|---|
//! | Find a VMM that works on this [`host`] | [`Vmm::choose`], [`trial_boot`] | `vmm`, `faults`, `trial` |
//! | Describe the VM | [`Machine`], [`Disks`] | `machine`, `processor` |
//! | Find or save its idle state | [`snapshot()`] | `snapshot` |
//! | Start the VMM in its [`jail`] | [`Vm::spawn`] | `vm` |
//! | Boot or restore, and reach the agent | [`Vm::connect`], [`within`] | `qemu`, `firecracker`, `agent` |
//! | Kill it | [`Vm::destroy`] | `vm`, `console` |

mod agent;
mod console;
mod error;
mod faults;
mod firecracker;
pub mod host;
pub mod jail;
mod machine;
mod processor;
mod qemu;
mod snapshot;
mod sys;
mod timeout;
mod trial;
mod vm;
mod vmm;

pub use agent::AGENT_SHA256;
pub use error::Error;
pub use machine::{Disks, Machine, Origin, Size};
pub use snapshot::snapshot;
pub use timeout::{boot_timeout, within};
pub use trial::trial_boot;
pub use vm::Vm;
pub use vmm::{Backend, Kind, Vmm};
