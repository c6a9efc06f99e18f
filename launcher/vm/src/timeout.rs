//! How long a start may take.

use std::io;
use std::time::Duration;

use doberman_profiles::TimeLimit;

use crate::error::Error;

const BOOT_TIMEOUT_VARIABLE: &str = "DOBERMAN_BOOT_TIMEOUT";
const BOOT_TIMEOUT: Duration = Duration::from_mins(1);

/// How long a guest may take to start.
pub fn boot_timeout() -> Result<Duration, Error> {
    let Some(given) = std::env::var_os(BOOT_TIMEOUT_VARIABLE) else {
        return Ok(BOOT_TIMEOUT);
    };
    given
        .to_str()
        .and_then(|given| given.parse().ok())
        .map(TimeLimit::duration)
        .ok_or(Error::BootTimeout)
}

/// Gives up on a step of a guest's start after `limit`.
pub async fn within<T>(
    limit: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    if let Ok(outcome) = tokio::time::timeout(limit, step).await {
        return outcome;
    }
    tracing::debug!(?limit, "gave up on a step of the guest's start");
    let silence = format!("it did not answer within {}", TimeLimit::new(limit));
    Err(io::Error::new(io::ErrorKind::TimedOut, silence))
}
