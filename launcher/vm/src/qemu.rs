//! QEMU in software emulation, driven over QMP.
//!
//! It opens no socket of its own: the channel, the monitor and a snapshot's device state all travel
//! over inherited socket pairs.

mod arguments;
mod monitor;

use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::{fs, io};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use self::arguments::Descriptors;
use self::monitor::Monitor;
use crate::agent::await_greeting;
use crate::jail::Jail;
use crate::machine::{Origin, Parts, STATE};

pub struct Qemu {
    monitor: Monitor,
    channel: Option<UnixStream>,
    /// Where QEMU reads a snapshot's state from.
    incoming: Option<InheritedPair>,
}

/// A socket pair of which QEMU inherits one end.
struct InheritedPair {
    ours: UnixStream,
    theirs: RawFd,
}

impl InheritedPair {
    fn new(jail: &mut Jail) -> io::Result<Self> {
        let (ours, theirs) = pair()?;
        let theirs = jail.inherit(theirs);
        Ok(Self { ours, theirs })
    }
}

impl Qemu {
    /// The driver, and the arguments to start QEMU with.
    pub fn prepare(
        jail: &mut Jail,
        machine: Parts<'_>,
        origin: Origin<'_>,
        console: &OwnedFd,
    ) -> io::Result<(Self, Vec<String>)> {
        let monitor = InheritedPair::new(jail)?;
        let channel = InheritedPair::new(jail)?;
        let incoming = match origin {
            Origin::Snapshot(_) => Some(InheritedPair::new(jail)?),
            Origin::Boot | Origin::BootToSave(_) => None,
        };
        let descriptors = Descriptors {
            console: jail.inherit(console.try_clone()?),
            monitor: monitor.theirs,
            channel: channel.theirs,
        };
        let qemu = Self {
            monitor: Monitor::new(monitor.ours),
            channel: Some(channel.ours),
            incoming,
        };
        Ok((qemu, arguments::all(machine, origin, &descriptors)))
    }

    /// The channel to an agent that is waiting for its session.
    pub async fn connect(&mut self, origin: Origin<'_>) -> io::Result<UnixStream> {
        let mut channel = self.channel.take().ok_or(io::ErrorKind::NotConnected)?;
        match origin {
            // The agent's greeting went to the launcher that took the snapshot.
            Origin::Snapshot(snapshot) => self.restore(snapshot).await?,
            Origin::Boot | Origin::BootToSave(_) => await_greeting(&mut channel).await?,
        }
        Ok(channel)
    }

    async fn restore(&mut self, snapshot: &Path) -> io::Result<()> {
        let mut incoming = self.incoming.take().ok_or(io::ErrorKind::NotConnected)?;
        self.monitor.prepare_migration().await?;
        let source = json!({ "uri": format!("fd:{}", incoming.theirs) });
        self.monitor.execute("migrate-incoming", source).await?;
        let state = fs::read(snapshot.join(STATE))?;
        tracing::debug!(bytes = state.len(), "sending QEMU the devices' state");
        incoming.ours.write_all(&state).await?;
        self.monitor.await_migration().await?;
        self.monitor.execute("cont", json!({})).await
    }

    /// Saves the devices' state; the memory is in its file already.
    pub async fn save(&mut self, snapshot: &Path) -> io::Result<()> {
        self.monitor.prepare_migration().await?;
        self.monitor.execute("stop", json!({})).await?;
        let (mut outgoing, theirs) = pair()?;
        self.monitor.give_descriptor(STATE, theirs).await?;
        let destination = json!({ "uri": format!("fd:{STATE}") });
        self.monitor.execute("migrate", destination).await?;
        let mut state = Vec::new();
        // QEMU finishes only once its state has been read.
        tokio::try_join!(
            outgoing.read_to_end(&mut state),
            self.monitor.await_migration()
        )?;
        fs::write(snapshot.join(STATE), state)
    }
}

fn pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = BlockingStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}
