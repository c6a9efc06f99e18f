//! Run untrusted code in a microVM behind a gate that remembers what it read.
//!
//! The library does what `doberman start`, `exec`, `cp`, `approve` and `stop` do, and needs that program
//! installed. Start at [`Options`] and [`Session`].
//!
//! ```no_run
//! use doberman::{Answer, Options, Session};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let session = Session::start(&Options::new("./repo").profile("test").allow("api.example.com", 443))?;
//! let passed = session.command("make").arg("check").status()?.success();
//! for held in session.held()? {
//!     println!("{} was held after reading {:?}", held.request.host, held.request.after);
//!     session.answer(&held.id, Answer::Refuse)?;
//! }
//! let report = session.stop()?;
//! println!("passed: {passed}; results in {}", report.output.display());
//! # Ok(())
//! # }
//! ```

mod attach;
mod cli;
mod library;
mod notices;
mod printer;
mod recorder;
mod sys;
mod trace;

#[doc(hidden)]
pub use cli::main;
pub use library::{
    Answer, Backend, Builder, Copied, Destination, Error, ErrorKind, Event, Events, Held, Options,
    Report, Request, Sandbox, Session, SessionError, State, Verdict,
};
