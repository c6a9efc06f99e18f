//! The session's time limit, which stands still while the session is suspended.
//!
//! It reads no clock: each call is told the time.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Instant);

/// The time that was left when the session was suspended.
#[derive(Clone, Copy, Debug)]
pub struct TimeLeft(Duration);

impl Deadline {
    pub fn after(limit: Duration, now: Instant) -> Self {
        Self(now + limit)
    }

    pub fn instant(self) -> Instant {
        self.0
    }

    pub fn pause(self, now: Instant) -> TimeLeft {
        TimeLeft(self.0.saturating_duration_since(now))
    }
}

impl TimeLeft {
    pub fn resume(self, now: Instant) -> Deadline {
        Deadline::after(self.0, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_neither_uses_time_nor_gives_any() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let deadline = Deadline::after(Duration::from_secs(10), start);
        assert_eq!(deadline.pause(at(4)).resume(at(100)).instant(), at(106));
        assert_eq!(deadline.pause(at(11)).resume(at(100)).instant(), at(100));
    }
}
