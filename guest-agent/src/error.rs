//! The agent's one error: an operation, and what the kernel or the channel said to it.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {operation}")]
pub struct Error {
    operation: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

impl Error {
    /// The operation and its cause, for the host to show.
    pub fn describe(&self) -> String {
        format!("{self}: {}", self.source)
    }
}

pub trait Context<T> {
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T, E: Into<Box<dyn std::error::Error + Send + Sync>>> Context<T>
    for std::result::Result<T, E>
{
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|source| Error {
            operation: operation.to_string(),
            source: source.into(),
        })
    }
}
