//! The signals that ask doberman to end. Once this exists they no longer kill it, so it can clean up.

use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::error::StartError;

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let mut wanted = vec![Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT];
        if !is_ignored(Signal::SIGHUP) {
            wanted.push(Signal::SIGHUP);
        }
        let mut caught = Vec::new();
        for signal in wanted {
            caught.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(Self(caught))
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            for (signal, arrivals) in &mut self.0 {
                if arrivals.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Gives a step of a start up for a signal, be it one that came earlier.
    pub(crate) async fn unless_caught<T>(
        &mut self,
        step: impl Future<Output = T>,
    ) -> Result<T, StartError> {
        tokio::select! {
            biased;
            signal = self.next() => Err(StartError::Interrupted(signal)),
            done = step => Ok(done),
        }
    }

    /// A terminal that closes sends SIGHUP more than once, and nobody means "hurry" by that.
    pub async fn next_but_hangup(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if signal != Signal::SIGHUP {
                return signal;
            }
        }
    }
}

/// As under `nohup`.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(hex) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else {
        return false;
    };
    let ignored = u64::from_str_radix(hex.trim(), 16).unwrap_or_default();
    // Signals count from 1, and bits from 0.
    let bit = 1 << (signal as i32 - 1);
    ignored & bit != 0
}
