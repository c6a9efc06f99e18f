//! All that touches a directory that we do not trust.
//!
//! [`capture`] takes it in, [`setup`] chooses what to install for it, and [`export`] brings results back. None knows
//! of VMs, the gate or terminals.

#![forbid(unsafe_code)]

pub mod capture;
pub mod export;
pub mod setup;
