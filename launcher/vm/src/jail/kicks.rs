//! Lets Firecracker signal its own threads, and no others.
//!
//! It kicks a processor out of the guest with `tkill`, which takes the id of any thread of the same
//! user. Landlock confines signals only from Linux 6.12. So the kernel does not run that call: a
//! filter hands it to the launcher, which makes it again as `tgkill` within the VMM's process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use seccompiler::BpfProgram;

use super::syscalls::KICK_SIGNAL;
use crate::sys;

/// Whether Landlock would confine `tkill` by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalScope {
    Enforced,
    Absent,
}

impl SignalScope {
    pub fn of_this_kernel() -> Self {
        const FIRST_ABI_WITH_SCOPES: i64 = 6;
        match sys::landlock_version() {
            Some(FIRST_ABI_WITH_SCOPES..) => Self::Enforced,
            _ => Self::Absent,
        }
    }
}

/// The VMM's half.
pub struct KickFilter {
    program: BpfProgram,
    scope: SignalScope,
    to_launcher: UnixStream,
}

/// The launcher's half.
pub struct KickRelay {
    from_vmm: UnixStream,
}

pub fn pair(program: BpfProgram, scope: SignalScope) -> io::Result<(KickFilter, KickRelay)> {
    let (to_launcher, from_vmm) = UnixStream::pair()?;
    let filter = KickFilter {
        program,
        scope,
        to_launcher,
    };
    Ok((filter, KickRelay { from_vmm }))
}

impl KickFilter {
    /// Binds the calling thread, and sends the filter's listener to the launcher. Allocates nothing.
    pub fn install(&self) -> Result<(), Errno> {
        match sys::install_with_listener(&self.program) {
            Ok(listener) => sys::send_descriptor(&self.to_launcher, &listener),
            // A process can have one listener, and some container managers have taken it.
            Err(Errno::EBUSY) if self.scope == SignalScope::Enforced => Ok(()),
            Err(other) => Err(other),
        }
    }
}

impl KickRelay {
    /// Serves `vmm`, which has installed its filter, until it is gone.
    pub fn start(self, vmm: Pid) -> io::Result<()> {
        let Some(listener) = sys::receive_descriptor(&self.from_vmm)? else {
            tracing::debug!("the seccomp listener is taken; Landlock confines the VMM's signals");
            return Ok(());
        };
        // Once the listener is closed, every `tkill` fails.
        let serve = move || {
            if let Err(error) = relay(&listener, vmm) {
                tracing::debug!(%error, "the VMM's signals are no longer relayed");
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}

fn relay(listener: &OwnedFd, vmm: Pid) -> Result<(), Errno> {
    while has_call(listener)? {
        match relay_one(listener, vmm) {
            // `ENOENT`: the caller was interrupted or killed meanwhile.
            Ok(()) | Err(Errno::ENOENT | Errno::EINTR) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(())
}

/// Waits for a call. False once the VMM is gone.
fn has_call(listener: &OwnedFd) -> Result<bool, Errno> {
    let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    loop {
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) => break,
            Err(Errno::EINTR) => {}
            Err(other) => return Err(other),
        }
    }
    let events = watched[0].revents().unwrap_or(PollFlags::POLLHUP);
    Ok(!events.contains(PollFlags::POLLHUP))
}

fn relay_one(listener: &OwnedFd, vmm: Pid) -> Result<(), Errno> {
    let call = sys::next_call(listener)?;
    let [thread, ..] = call.data.args;
    let outcome = kick_own_thread(vmm, thread);
    if let Err(error) = outcome {
        tracing::debug!(thread, %error, "refused a signal to a thread that is not the VMM's");
    }
    sys::answer_call(listener, call.id, outcome)
}

/// The kernel refuses a thread that is not in the process `vmm`.
fn kick_own_thread(vmm: Pid, thread: u64) -> Result<(), Errno> {
    let thread = i32::try_from(thread).map_err(|_| Errno::EINVAL)?;
    sys::tgkill(vmm, Pid::from_raw(thread), KICK_SIGNAL)
}
