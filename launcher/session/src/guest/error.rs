//! How a guest is lost.

#[derive(Clone, Debug, thiserror::Error, miette::Diagnostic)]
#[diagnostic(help(
    "the guest may have crashed or run out of memory; see `doberman log` and `doberman doctor`"
))]
pub enum Error {
    #[error("the channel to the guest closed")]
    Closed,
    #[error("the guest broke the protocol: {0}")]
    Protocol(String),
    #[error("the guest stopped answering")]
    Silent,
    #[error("its agent says: {0}")]
    SetUp(String),
}

impl From<doberman_protocol::Error> for Error {
    fn from(error: doberman_protocol::Error) -> Self {
        match error {
            doberman_protocol::Error::Io(_) | doberman_protocol::Error::Closed => Self::Closed,
            other => Self::Protocol(other.to_string()),
        }
    }
}
