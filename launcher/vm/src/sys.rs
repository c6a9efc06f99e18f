//! System calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![expect(unsafe_code, reason = "the one module that may")]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;

/// Makes the command's process enter the jail before it runs the program.
pub fn jail(command: &mut Command, mut entry: crate::jail::Entry) {
    // SAFETY: between fork and exec, `enter` only makes system calls; it allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || entry.enter()) };
}

/// The landlock crate's own call allocates, which a forked child may not.
pub fn enter_landlock(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes two numbers.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
    })?;
    Ok(())
}

/// The kernel's Landlock version; none if it has no Landlock.
pub fn landlock_version() -> Option<i64> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    Some(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_VERSION) })
        .filter(|version| *version > 0)
}

pub fn time_stamp_counter() -> u64 {
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Adds a device to a Landlock ruleset, for reading and writing, without allocating.
pub fn allow_device(ruleset: &OwnedFd, path: &std::ffi::CStr) -> io::Result<()> {
    const PATH_BENEATH: u32 = 1;
    const READ_AND_WRITE: u64 = 0b110;
    #[repr(C, packed)]
    struct Rule(u64, i32);
    let device = nix::fcntl::open(
        path,
        nix::fcntl::OFlag::O_PATH,
        nix::sys::stat::Mode::empty(),
    )?;
    let rule = Rule(READ_AND_WRITE, device.as_raw_fd());
    // SAFETY: `Rule` is `struct landlock_path_beneath_attr`, which the call only reads.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset.as_raw_fd(),
            PATH_BENEATH,
            &rule,
            0,
        )
    })?;
    Ok(())
}
