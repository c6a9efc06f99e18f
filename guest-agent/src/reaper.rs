//! Reaps every process in the guest, as PID 1 must, and tells each job what became of its own.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use doberman_protocol::JobEvent;
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;

use crate::error::{Context, Result};
use crate::sys::{self, Change};

#[derive(Clone, Default)]
pub struct Reaper(Arc<Mutex<HashMap<u32, mpsc::UnboundedSender<JobEvent>>>>);

pub struct Child {
    pub pid: nix::unistd::Pid,
    pub events: mpsc::UnboundedReceiver<JobEvent>,
}

/// Must run before any thread starts, so that the signal waits for the reaper's thread.
pub fn block_signal() -> Result<()> {
    SigSet::from(Signal::SIGCHLD)
        .thread_block()
        .context("block SIGCHLD")
}

impl Reaper {
    pub fn start() -> Self {
        let reaper = Self::default();
        let watched = reaper.0.clone();
        std::thread::spawn(move || {
            while SigSet::from(Signal::SIGCHLD).wait().is_ok() {
                let mut watched = watched.lock().unwrap_or_else(PoisonError::into_inner);
                while let Some((pid, change)) = sys::next_change() {
                    let _ = match change {
                        Change::Stopped => {
                            watched.get(&pid).map(|job| job.send(JobEvent::Suspended))
                        }
                        Change::Ended(status) => watched
                            .remove(&pid)
                            .map(|job| job.send(JobEvent::Exited(status))),
                    };
                }
            }
        });
        reaper
    }

    /// Nothing is reaped meanwhile, so the child cannot end before it is known.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let mut watched = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let pid = command.spawn()?.id();
        let (sender, events) = mpsc::unbounded_channel();
        watched.insert(pid, sender);
        Ok(Child {
            pid: nix::unistd::Pid::from_raw(pid.cast_signed()),
            events,
        })
    }
}
