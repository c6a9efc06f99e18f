//! All that touches a directory that we do not trust.
//!
//! [`capture`] takes it in, and [`export`] brings results back. Neither knows of VMs, the gate or terminals.

#![forbid(unsafe_code)]

pub mod capture;
pub mod export;
