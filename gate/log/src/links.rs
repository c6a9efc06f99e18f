//! How one event points to another, and to a process.

use crate::event::Event;

impl Event {
    /// The `seq` of the event behind this one.
    pub fn cause(&self) -> Option<u64> {
        match self {
            Self::Taint(taint) => taint.cause,
            Self::Egress(egress) => egress.cause,
            Self::Failure { request, .. } => Some(*request),
            _ => None,
        }
    }

    /// The pid of the process that made this read or request.
    pub(crate) fn actor(&self) -> Option<u32> {
        match self {
            Self::Read { pid, .. } => *pid,
            Self::Egress(egress) => egress.process.pid,
            _ => None,
        }
    }
}
