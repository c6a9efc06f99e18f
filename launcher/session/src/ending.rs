//! Why a session ends, and what that means for exit statuses.

use doberman_client::{EndReason, FAILURE, JobEnd};
use doberman_host::Failure;
use nix::sys::signal::Signal;

use crate::guest;
use crate::plan::Lifetime;

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
/// A shell adds this to the number of the signal that ended a command.
const SIGNALLED: u8 = 128;

/// Why the caller's work could not finish.
#[derive(Debug)]
pub enum WorkError {
    /// No results can be brought out after this.
    Guest(guest::Error),
    Host(Failure),
}

impl From<guest::Error> for WorkError {
    fn from(error: guest::Error) -> Self {
        Self::Guest(error)
    }
}

#[derive(Debug)]
pub enum Ending {
    /// The work is done.
    Done(JobEnd),
    Failed(WorkError),
    TimedOut,
    Signalled(Signal),
    /// By `doberman stop`.
    Stopped,
}

impl Ending {
    pub fn status(&self, lifetime: Lifetime) -> u8 {
        match (self, lifetime) {
            (Self::Done(end), _) => end.status(),
            (Self::Failed(_), _) => FAILURE,
            (Self::TimedOut, _) => TIMED_OUT,
            (Self::Signalled(signal), _) => signal_status(*signal),
            (Self::Stopped, Lifetime::UntilDone) => signal_status(self.signal()),
            (Self::Stopped, Lifetime::UntilStopped) => 0,
        }
    }

    /// The status of each job that is still running, whatever the guest says: never a success.
    pub fn cut_short_status(&self) -> u8 {
        match self {
            Self::TimedOut => TIMED_OUT,
            Self::Signalled(signal) => signal_status(*signal),
            Self::Done(_) | Self::Failed(_) | Self::Stopped => signal_status(Signal::SIGKILL),
        }
    }

    /// What the foreground job is sent before it is killed.
    pub fn signal(&self) -> Signal {
        match self {
            Self::Signalled(signal) => *signal,
            _ => Signal::SIGTERM,
        }
    }

    pub fn reason(&self) -> EndReason {
        match self {
            Self::Done(JobEnd::Exited(_)) => EndReason::Exited,
            Self::Done(JobEnd::NotStarted(_)) => EndReason::NotStarted,
            Self::Failed(WorkError::Guest(_)) => EndReason::GuestLost,
            Self::Failed(WorkError::Host(_)) => EndReason::Failed,
            Self::TimedOut => EndReason::Timeout,
            Self::Signalled(_) => EndReason::Signal,
            Self::Stopped => EndReason::Stopped,
        }
    }

    /// The error to show, if this is no ordinary end.
    pub fn failure(&self, program: Option<&str>) -> Option<Failure> {
        match self {
            Self::Done(end) => end.failure(program),
            Self::Failed(WorkError::Guest(error)) => Some(Failure::of(error)),
            Self::Failed(WorkError::Host(failure)) => Some(failure.clone()),
            Self::TimedOut | Self::Signalled(_) | Self::Stopped => None,
        }
    }
}

/// The status of a command that this signal ended.
pub fn signal_status(signal: Signal) -> u8 {
    SIGNALLED + signal as u8
}
