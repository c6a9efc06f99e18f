//! What may leave, as plain synchronous values. Nothing here opens a socket or reads a clock.

pub mod address;
pub mod fetch;
pub mod origin;
pub mod route;
mod scope;
mod taint;
mod unknown;

use std::borrow::Cow;

use doberman_log::Reason;
use doberman_secrets::{Refusal, Secret, Unscannable};

pub use self::scope::{Attributes, Cover};
pub use self::taint::{AnswerError, Cause, Decision, TaintState};
pub use self::unknown::UnknownHosts;
use crate::memory::LowMemory;

/// Grounds to refuse. The detail is the gate's own text, never the guest's.
#[derive(Clone, Debug)]
pub struct Denial {
    pub reason: Reason,
    pub detail: Option<Cow<'static, str>>,
    pub secret: Option<Secret>,
}

impl Denial {
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self {
            reason,
            detail: Some(detail.into()),
            secret: None,
        }
    }

    /// What the scan of one `part` of a request found.
    pub fn found_in(part: &str, refusal: Refusal) -> Self {
        match refusal {
            Refusal::Secret(found) => {
                let detail = format!("found in the {part}, {}", found.form());
                Self {
                    secret: Some(found.secret),
                    ..Self::new(Reason::SecretEgress, detail)
                }
            }
            Refusal::Unscannable(why) => why.into(),
        }
    }
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            detail: None,
            secret: None,
        }
    }
}

impl From<Unscannable> for Denial {
    fn from(why: Unscannable) -> Self {
        match why {
            Unscannable::LowMemory => Self::new(Reason::LowMemory, why.to_string()),
            _ => Self::new(Reason::Unscannable, why.to_string()),
        }
    }
}

impl From<LowMemory> for Denial {
    fn from(_: LowMemory) -> Self {
        Reason::LowMemory.into()
    }
}
