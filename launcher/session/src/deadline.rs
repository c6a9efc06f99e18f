//! The session's time limit, which stands still while the session is suspended, and which its owner may extend.
//!
//! It reads no clock: each call is told the time.

use std::time::Duration;

use doberman_client::TimeLeft;
use doberman_profiles::{Limits, TimeLimit};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    state: State,
    /// What is left between the timeout and the profile's bound.
    spare: Duration,
    pub extended_by: Duration,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Running { end: Instant },
    Paused { left: Duration },
}

impl Deadline {
    pub fn new(limits: &Limits, now: Instant) -> Self {
        let timeout = limits.timeout.duration();
        let bound = limits.max_timeout.map_or(timeout, TimeLimit::duration);
        Self {
            state: State::Running { end: now + timeout },
            spare: bound.saturating_sub(timeout),
            extended_by: Duration::ZERO,
        }
    }

    /// None while it is paused.
    pub fn end(self) -> Option<Instant> {
        match self.state {
            State::Running { end } => Some(end),
            State::Paused { .. } => None,
        }
    }

    pub fn time_left(self, now: Instant) -> TimeLeft {
        TimeLeft {
            until_timeout: match self.state {
                State::Running { end } => end.saturating_duration_since(now),
                State::Paused { left } => left,
            },
            spare: self.spare,
        }
    }

    pub fn pause(&mut self, now: Instant) {
        let left = self.time_left(now).until_timeout;
        self.state = State::Paused { left };
    }

    pub fn resume(&mut self, now: Instant) {
        let end = now + self.time_left(now).until_timeout;
        self.state = State::Running { end };
    }

    /// Returns how much of `wanted` the bound allowed.
    pub fn extend(&mut self, wanted: Duration) -> Duration {
        let added = wanted.min(self.spare);
        self.spare -= added;
        self.extended_by += added;
        match &mut self.state {
            State::Running { end } => *end += added,
            State::Paused { left } => *left += added,
        }
        added
    }
}

#[cfg(test)]
mod tests {
    use doberman_profiles::Profile;

    use super::*;

    fn deadline(timeout: u64, bound: Option<u64>, start: Instant) -> Deadline {
        let limit = |seconds| TimeLimit::new(Duration::from_secs(seconds));
        let limits = Limits {
            timeout: limit(timeout),
            max_timeout: bound.map(limit),
            ..Profile::default().limits
        };
        Deadline::new(&limits, start)
    }

    #[test]
    fn a_pause_neither_uses_time_nor_gives_any() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (paused, end) in [(4, 106), (11, 100)] {
            let mut deadline = deadline(10, None, start);
            deadline.pause(at(paused));
            assert_eq!(deadline.end(), None);
            deadline.resume(at(100));
            assert_eq!(deadline.end(), Some(at(end)));
        }
    }

    #[test]
    fn no_number_of_extensions_passes_the_bound() {
        let start = Instant::now();
        let seconds = Duration::from_secs;
        let mut bounded = deadline(10, Some(25), start);
        let added = [seconds(10), Duration::MAX, seconds(1)].map(|more| bounded.extend(more));
        assert_eq!(added, [10, 5, 0].map(seconds));
        assert_eq!(bounded.end(), Some(start + seconds(25)));
        for bound in [None, Some(5)] {
            assert_eq!(deadline(10, bound, start).extend(seconds(1)), seconds(0));
        }
    }
}
