//! Calls that only the jail's probe makes, to see them refused.

use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{c_int, c_long};
use nix::errno::Errno;
use nix::unistd::Pid;

// From Linux's headers; the libc crate lacks them.
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
pub const FIOSETOWN: libc::Ioctl = 0x8901;
pub const SIOCSPGRP: libc::Ioctl = 0x8902;

type Outcome = Result<(), Errno>;

fn outcome(status: impl Into<c_long>) -> Outcome {
    Errno::result(status.into()).map(drop)
}

/// For a call that makes a descriptor, which is closed again.
fn opened(status: c_long) -> Outcome {
    let descriptor = Errno::result(status)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    outcome(unsafe { libc::syscall(libc::SYS_close, descriptor) })
}

pub fn tkill(thread: Pid, signal: c_int) -> Outcome {
    // SAFETY: the call takes two numbers.
    outcome(unsafe { libc::syscall(libc::SYS_tkill, thread.as_raw(), signal) })
}

fn queued() -> libc::siginfo_t {
    // SAFETY: the structure holds only integers.
    let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
    info.si_code = libc::SI_QUEUE;
    info
}

pub fn rt_sigqueueinfo(process: Pid, signal: c_int) -> Outcome {
    let call = libc::SYS_rt_sigqueueinfo;
    // SAFETY: the call reads one `siginfo_t`.
    outcome(unsafe { libc::syscall(call, process.as_raw(), signal, &queued()) })
}

pub fn rt_tgsigqueueinfo(process: Pid, thread: Pid, signal: c_int) -> Outcome {
    let call = libc::SYS_rt_tgsigqueueinfo;
    // SAFETY: the call reads one `siginfo_t`.
    outcome(unsafe { libc::syscall(call, process.as_raw(), thread.as_raw(), signal, &queued()) })
}

pub fn pidfd_open(process: Pid) -> Outcome {
    // SAFETY: the call takes two numbers.
    opened(unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), super::NO_FLAGS) })
}

pub fn set_owner(descriptor: BorrowedFd<'_>, process: Pid) -> Outcome {
    // SAFETY: this command takes a number.
    outcome(unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_SETOWN, process.as_raw()) })
}

pub fn set_owner_thread(descriptor: BorrowedFd<'_>, thread: Pid) -> Outcome {
    let owner = [F_OWNER_TID, thread.as_raw()];
    // SAFETY: this command reads a `struct f_owner_ex`, which is these two integers.
    outcome(unsafe { libc::fcntl(descriptor.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) })
}

/// `FIOSETOWN`, `SIOCSPGRP` or `FIOASYNC`.
pub fn set_by_ioctl(descriptor: BorrowedFd<'_>, request: libc::Ioctl, value: c_int) -> Outcome {
    if ![FIOSETOWN, SIOCSPGRP, libc::FIOASYNC].contains(&request) {
        return Err(Errno::EINVAL);
    }
    // SAFETY: each of these requests reads one integer.
    outcome(unsafe { libc::ioctl(descriptor.as_raw_fd(), request, &raw const value) })
}

/// Asks for the right to a process's limits, and neither reads nor sets one.
pub fn prlimit(process: Pid) -> Outcome {
    let new = std::ptr::null();
    let old = std::ptr::null_mut();
    // SAFETY: the call accepts null for both.
    outcome(unsafe { libc::prlimit(process.as_raw(), libc::RLIMIT_CORE, new, old) })
}

/// Gives a thread the lowest priority.
pub fn setpriority(thread: Pid) -> Outcome {
    const NICEST: c_int = 19;
    let thread = thread.as_raw().cast_unsigned();
    // SAFETY: the call takes three numbers.
    outcome(unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, NICEST) })
}

/// The call itself: the C library's function of this name calls `openat`.
#[cfg(target_arch = "x86_64")]
pub fn open(path: &std::ffi::CStr, flags: c_int) -> Outcome {
    // SAFETY: the call reads one string.
    opened(unsafe { libc::syscall(libc::SYS_open, path.as_ptr(), flags, libc::S_IRUSR) })
}

#[cfg(target_arch = "x86_64")]
pub fn creat(path: &std::ffi::CStr) -> Outcome {
    // SAFETY: the call reads one string.
    opened(unsafe { libc::syscall(libc::SYS_creat, path.as_ptr(), libc::S_IRUSR) })
}
