//! Tries a step of a pull again, after a fault that may pass.

use std::time::Duration;

use doberman_host::{Notices, causes};

use crate::error::Error;

/// The wait before each further try. A try that brought new bytes starts the list again.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
    Duration::from_secs(8),
];
/// Ends a registry that gives a few bytes each time.
const MAX_TRIES: usize = 200;

/// Why one try failed.
pub(super) enum Setback {
    /// The registry is busy, or the connection broke.
    Passing(Error),
    /// The same, after more bytes than any earlier try had brought.
    Advanced(Error),
    Final(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub(super) async fn patiently<T>(
    notices: &Notices,
    mut step: impl AsyncFnMut() -> Result<T, Setback>,
) -> Result<T, Error> {
    let mut pauses = PAUSES.iter();
    let mut tries = 0;
    loop {
        tries += 1;
        let error = match step().await {
            Ok(done) => return Ok(done),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Passing(error)) => error,
            Err(Setback::Advanced(error)) => {
                pauses = PAUSES.iter();
                error
            }
        };
        let Some(pause) = pauses.next().filter(|_| tries < MAX_TRIES) else {
            return Err(error);
        };
        notices.warn(format_args!("{}; trying again", causes(&error)));
        tokio::time::sleep(*pause).await;
    }
}
