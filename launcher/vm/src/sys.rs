//! System calls that have no safe wrapper. All of this crate's `unsafe` is in this module.
#![expect(unsafe_code, reason = "the one module that may")]

pub mod forbidden;

use std::ffi::CStr;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

const NO_FLAGS: libc::c_uint = 0;

/// Work for a forked child. It may only make system calls: it must not allocate or take a lock.
pub trait AfterFork: Send + Sync + 'static {
    fn run(&mut self) -> io::Result<()>;
}

/// Makes the command's process do `work` before it runs the program.
pub fn before_exec(command: &mut Command, mut work: impl AfterFork) {
    // SAFETY: the trait's one implementation, the jail's entry, keeps to what a forked child may do.
    unsafe { command.pre_exec(move || work.run()) };
}

#[cfg(target_arch = "x86_64")]
pub fn time_stamp_counter() -> u64 {
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The landlock crate's own call allocates, which a forked child may not.
pub fn enter_landlock(ruleset: &OwnedFd) -> io::Result<()> {
    let ruleset = ruleset.as_raw_fd();
    // SAFETY: the call takes two numbers.
    let status = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, NO_FLAGS) };
    Errno::result(status)?;
    Ok(())
}

/// The kernel's Landlock version; none if it has no Landlock.
pub fn landlock_version() -> Option<i64> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0_usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Errno::result(version).ok()
}

/// Adds a device to a Landlock ruleset, for reading and writing, without allocating.
pub fn allow_device(ruleset: &OwnedFd, path: &CStr) -> io::Result<()> {
    const LANDLOCK_RULE_PATH_BENEATH: u32 = 1;
    const LANDLOCK_ACCESS_FS_WRITE_FILE: u64 = 1 << 1;
    const LANDLOCK_ACCESS_FS_READ_FILE: u64 = 1 << 2;
    #[repr(C, packed)]
    struct PathBeneath {
        allowed_access: u64,
        parent_fd: RawFd,
    }
    let device = open(path, OFlag::O_PATH, Mode::empty())?;
    let rule = PathBeneath {
        allowed_access: LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE,
        parent_fd: device.as_raw_fd(),
    };
    // SAFETY: `PathBeneath` is `struct landlock_path_beneath_attr`, which the call only reads.
    let status = unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset.as_raw_fd(),
            LANDLOCK_RULE_PATH_BENEATH,
            &raw const rule,
            NO_FLAGS,
        )
    };
    Errno::result(status)?;
    Ok(())
}

/// Installs a seccomp filter without allocating, and returns its listener, which closes at exec.
pub fn install_with_listener(filter: &[seccompiler::sock_filter]) -> Result<OwnedFd, Errno> {
    let program = libc::sock_fprog {
        len: filter.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only copies the program.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const program,
        )
    };
    let listener = RawFd::try_from(Errno::result(listener)?).map_err(|_| Errno::EBADF)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

/// The next system call that a filter has handed to its listener.
pub fn next_call(listener: &OwnedFd) -> Result<libc::seccomp_notif, Errno> {
    // SAFETY: the structure holds only integers. The kernel wants them all zero.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: the request writes one such structure.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) })?;
    Ok(call)
}

/// Makes that call return, without running it.
pub fn answer_call(listener: &OwnedFd, id: u64, outcome: Result<(), Errno>) -> Result<(), Errno> {
    let answer = libc::seccomp_notif_resp {
        id,
        val: 0,
        error: outcome.map_or_else(|error| -(error as i32), |()| 0),
        flags: NO_FLAGS,
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the request reads one such structure.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const answer) })?;
    Ok(())
}

/// Signals `thread`, if it belongs to `process`.
pub fn tgkill(process: Pid, thread: Pid, signal: libc::c_int) -> Result<(), Errno> {
    // SAFETY: the call takes three numbers.
    let status =
        unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal) };
    Errno::result(status).map(drop)
}

/// nix's own call allocates, which a forked child may not.
pub fn send_descriptor(socket: &UnixStream, descriptor: &OwnedFd) -> Result<(), Errno> {
    /// A control message with one descriptor, padded as `CMSG_SPACE` would.
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptor: RawFd,
    }
    let mut rights = Rights {
        header: libc::cmsghdr {
            cmsg_len: size_of::<libc::cmsghdr>() + size_of::<RawFd>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        },
        descriptor: descriptor.as_raw_fd(),
    };
    // A stream carries a descriptor only beside some data.
    let mut byte = [0_u8];
    let mut data = libc::iovec {
        iov_base: byte.as_mut_ptr().cast(),
        iov_len: byte.len(),
    };
    let message = libc::msghdr {
        msg_name: std::ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: &raw mut data,
        msg_iovlen: 1,
        msg_control: (&raw mut rights).cast(),
        msg_controllen: size_of::<Rights>(),
        msg_flags: 0,
    };
    // SAFETY: each pointer in the message leads to a live local of the stated size, which is only read.
    let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL) };
    Errno::result(sent).map(drop)
}

/// The descriptor that was sent already, if one was. It closes at exec.
pub fn receive_descriptor(socket: &UnixStream) -> Result<Option<OwnedFd>, Errno> {
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let mut control = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), flags) {
        Err(Errno::EAGAIN) => return Ok(None),
        received => received?,
    };
    let Some(ControlMessageOwned::ScmRights(numbers)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    let adopt = |number: &RawFd| unsafe { OwnedFd::from_raw_fd(*number) };
    Ok(numbers.first().map(adopt))
}
