//! Run untrusted code in a microVM behind a gate that remembers what it read.
//!
//! The library does what `doberman start`, `exec`, `cp` and `stop` do, and needs that program installed.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let sandbox = doberman::Sandbox::on("./repo").profile("test").start()?;
//! let passed = sandbox.command("make").arg("check").status()?.success();
//! let report = sandbox.stop()?;
//! println!("passed: {passed}; results in {}", report.output.display());
//! # Ok(())
//! # }
//! ```

mod attach;
mod cli;
mod notices;
mod printer;
mod sandbox;
mod sys;
mod witness;

#[doc(hidden)]
pub use cli::main;
pub use sandbox::{Builder, Destination, Error, Report, Sandbox};
