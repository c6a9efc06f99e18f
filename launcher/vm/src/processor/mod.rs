//! Every fact about a processor that a VMM or its jail depends on. Each has a file, with the same items.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm64.rs")]
mod this;

pub use this::*;
