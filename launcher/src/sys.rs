//! System calls that have no safe wrapper. All of the launcher's `unsafe` is here.
#![expect(unsafe_code, reason = "the one module that may")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use doberman_protocol::WindowSize;
use nix::errno::Errno;

/// Makes the command's process enter the jail before it runs the program.
pub fn jail(command: &mut Command, mut entry: crate::jail::Entry) {
    // SAFETY: between fork and exec, `enter` only makes system calls; it allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || entry.enter()) };
}

/// Makes the command outlive this process's terminal and process group, and hold none of its descriptors.
pub fn detach(command: &mut Command) {
    // SAFETY: two plain system calls.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()
                .map_err(io::Error::from)
                .and_then(|_| close_all_on_exec())
        })
    };
}

/// Closes every descriptor above stderr at the next exec, those that this process inherited too.
pub fn close_all_on_exec() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed before the exec, so no owner is left with a dead descriptor.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })?;
    Ok(())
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

pub fn window_size(terminal: impl AsFd) -> Option<WindowSize> {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request writes one such structure.
    Errno::result(unsafe {
        libc::ioctl(
            terminal.as_fd().as_raw_fd(),
            libc::TIOCGWINSZ,
            &raw mut size,
        )
    })
    .ok()?;
    Some(WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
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
