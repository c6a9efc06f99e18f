//! What a crate that does not print has to tell the user.

use std::fmt::Display;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// What doberman is doing.
    Note(String),
    /// Something went wrong, and the work goes on.
    Warning(String),
}

/// Where notices go. Clones share the receiver.
#[derive(Clone)]
pub struct Notices(Arc<dyn Fn(Notice) + Send + Sync>);

impl Notices {
    pub fn to(receiver: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receiver))
    }

    pub fn note(&self, message: impl Display) {
        (self.0)(Notice::Note(message.to_string()));
    }

    pub fn warn(&self, message: impl Display) {
        (self.0)(Notice::Warning(message.to_string()));
    }
}

impl std::fmt::Debug for Notices {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Notices")
    }
}
