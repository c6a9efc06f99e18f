//! What a crate that does not print has to tell the user.

use std::fmt::Display;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// What doberman is doing.
    Note(String),
    /// Something went wrong, and the work goes on.
    Warning(String),
    /// A line from a command that doberman runs for itself in a guest. It is the guest's text.
    Output(String),
    /// How far slow work has come. It replaces the last such notice.
    Progress {
        label: &'static str,
        done_bytes: u64,
        total_bytes: u64,
    },
    /// The step that slow work of unknown length has reached.
    Step(String),
    /// The work of the last `Progress` or `Step` is over, whether or not it succeeded.
    Finished,
}

/// Where notices go. Clones share the receiver.
#[derive(Clone)]
pub struct Notices(Arc<dyn Fn(Notice) + Send + Sync>);

impl Notices {
    pub fn to(receiver: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receiver))
    }

    pub fn send(&self, notice: Notice) {
        (self.0)(notice);
    }

    pub fn note(&self, message: impl Display) {
        self.send(Notice::Note(message.to_string()));
    }

    pub fn warn(&self, message: impl Display) {
        self.send(Notice::Warning(message.to_string()));
    }
}

impl std::fmt::Debug for Notices {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Notices")
    }
}
