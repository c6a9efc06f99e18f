//! The library's API: sessions for orchestrators.
//!
//! Each session lives in a `doberman` process of its own, which has a watchdog and a jail to supervise
//! and must not share a program's signals or threads. The library starts that process, and then talks
//! to it over its control socket.
//!
//! Every public type here is the library's own, so that the crates beneath it stay free to change.

mod blocking;
mod error;
mod events;
mod options;
mod report;
mod request;
mod sandbox;
mod session;

pub use self::error::{ErrorKind, SessionError};
pub(crate) use self::error::{FailureReport, REPORT_VARIABLE};
pub use self::events::{Event, Events, State};
pub use self::options::{Backend, Options};
pub use self::report::{Copied, Destination, Report};
pub use self::request::{Answer, Held, Request, Verdict};
pub use self::sandbox::{Builder, Error, Sandbox};
pub use self::session::Session;
