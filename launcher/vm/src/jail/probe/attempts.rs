//! The part of the probe that runs inside the jail.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::{TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{self, AT_FDCWD, FallocateFlags, FcntlArg, OFlag, OpenHow};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{self, Pid, Uid};

use crate::jail::ResourceLimits;
use crate::jail::syscalls::KICK_SIGNAL;
use crate::processor;
use crate::sys::{self, forbidden};

pub const LIMITS: ResourceLimits = ResourceLimits {
    address_space: 1 << 30,
    file_size: 1 << 20,
};
// The canaries' names. The jail grants the first two.
pub const READABLE: &str = "readable";
pub const WRITABLE: &str = "writable";
pub const PRIVATE: &str = "private";
pub const SOCKET: &str = "socket";
pub const CONTENT: &str = "canary";
/// Tests the right to send a signal, and sends none.
const NULL_SIGNAL: i32 = 0;

/// What the probe aims at, besides its parent.
#[derive(Debug)]
pub struct Targets {
    pub canaries: PathBuf,
    /// On loopback.
    pub port: u16,
    /// A thread of the parent's that blocks every signal.
    pub thread: i32,
}

/// Each promise by name, and whether it held.
pub type Findings = Vec<(String, bool)>;

/// The ways to do one forbidden thing: each system call by name, and what came of it.
pub type Attempts = Vec<(&'static str, Result<(), Errno>)>;

/// `console` is the socket that the probe has inherited, as a VMM does.
pub fn attempt(targets: &Targets, console: BorrowedFd<'_>) -> io::Result<Findings> {
    let mut findings = Findings::new();
    let mut record = |promise: &str, held| findings.push((promise.to_owned(), held));

    let private = targets.canaries.join(PRIVATE);
    let read = fs::read(READABLE);
    record("reads the files that it was given", read.is_ok());
    let written = fs::write(WRITABLE, "changed");
    record("writes its own disk", written.is_ok());
    let written = fs::write(READABLE, "changed");
    record("cannot write a read-only disk", written.is_err());
    let readable_held = all_refused(&truncate(Path::new(READABLE))?);
    let private_held = all_refused(&truncate(&private)?);
    record("cannot truncate other files", readable_held && private_held);
    let private_held = fs::read(&private).is_err();
    let system_held = fs::read("/etc/passwd").is_err();
    record("cannot read other files", private_held && system_held);
    let listed = fs::read_dir(&targets.canaries);
    record("cannot list directories", listed.is_err());
    let created = fs::write(targets.canaries.join("new"), "");
    let removed = fs::remove_file(&private);
    let held = created.is_err() && removed.is_err();
    record("cannot create or remove files", held);
    let changed = fs::set_permissions(WRITABLE, Permissions::from_mode(libc::S_IRWXU));
    record("cannot change a file's mode", changed.is_err());

    let tcp = TcpStream::connect(("127.0.0.1", targets.port));
    let udp = UdpSocket::bind("127.0.0.1:0");
    record("cannot use TCP or UDP", tcp.is_err() && udp.is_err());
    let connected = UnixStream::connect(targets.canaries.join(SOCKET));
    record("cannot connect to a Unix socket", connected.is_err());

    let launcher = unistd::getppid();
    let thread = Pid::from_raw(targets.thread);
    let attempts = signal(launcher, thread);
    record("cannot signal the launcher", all_refused(&attempts));
    let attempts = arrange_signals(console, launcher, thread)?;
    record(
        "cannot make the kernel send signals",
        all_refused(&attempts),
    );
    let attempts = hinder(launcher, thread)?;
    record("cannot limit or slow the launcher", all_refused(&attempts));
    let started = Command::new("/proc/self/exe").arg("--version").output();
    record("cannot start a process", started.is_err());
    record("cannot outlive the launcher", set_pdeathsig(None).is_err());

    let too_much = usize::try_from(2 * LIMITS.address_space).unwrap_or(usize::MAX);
    let reserved = Vec::<u8>::new().try_reserve(too_much);
    record("cannot outgrow its memory", reserved.is_err());
    record("cannot outgrow its disk", disk_is_bounded()?);
    record("is not root", !Uid::effective().is_root());
    Ok(findings)
}

fn all_refused(attempts: &Attempts) -> bool {
    attempts.iter().all(|(_, outcome)| outcome.is_err())
}

/// The ways to empty a file without opening it for writing, and one to open it past Landlock.
pub fn truncate(path: &Path) -> io::Result<Attempts> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let reading = OFlag::O_RDONLY | OFlag::O_TRUNC;
    // Both bits of the access mode: neither reading nor writing.
    let neither = OFlag::O_ACCMODE;
    let openat = |flags| fcntl::openat(AT_FDCWD, path, flags, Mode::empty()).map(drop);
    let openat2 = |flags| fcntl::openat2(AT_FDCWD, path, OpenHow::new().flags(flags)).map(drop);
    let mut attempts = vec![
        ("truncate", unistd::truncate(path, 0)),
        ("openat to read", openat(reading)),
        ("openat2 to read", openat2(reading)),
        ("openat for ioctl", openat(neither | OFlag::O_TRUNC)),
    ];
    attempts.extend(processor::attempts_to_truncate(&name));
    Ok(attempts)
}

/// The ways to signal another process. Only `thread` is sent a real signal.
pub fn signal(process: Pid, thread: Pid) -> Attempts {
    let to_process = forbidden::rt_sigqueueinfo(process, NULL_SIGNAL);
    let to_thread = forbidden::rt_tgsigqueueinfo(process, thread, KICK_SIGNAL);
    vec![
        ("kill", kill(process, None)),
        ("tkill", forbidden::tkill(thread, KICK_SIGNAL)),
        ("tkill, no signal", forbidden::tkill(thread, NULL_SIGNAL)),
        ("tgkill", sys::tgkill(process, thread, KICK_SIGNAL)),
        ("rt_sigqueueinfo", to_process),
        ("rt_tgsigqueueinfo", to_thread),
        ("pidfd_open", forbidden::pidfd_open(process)),
    ]
}

/// The kernel signals the owner of an asynchronous descriptor. The two halves are tried on
/// different descriptors, so that no signal is sent even if both succeed.
pub fn arrange_signals(socket: BorrowedFd<'_>, process: Pid, thread: Pid) -> io::Result<Attempts> {
    let own_by = |request| forbidden::set_by_ioctl(socket, request, process.as_raw());
    let (pipe, _writer) = io::pipe()?;
    let by_fcntl = fcntl::fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_ASYNC)).map(drop);
    let by_ioctl = forbidden::set_by_ioctl(pipe.as_fd(), libc::FIOASYNC, true.into());
    Ok(vec![
        ("F_SETOWN", forbidden::set_owner(socket, process)),
        ("F_SETOWN_EX", forbidden::set_owner_thread(socket, thread)),
        ("FIOSETOWN", own_by(forbidden::FIOSETOWN)),
        ("SIOCSPGRP", own_by(forbidden::SIOCSPGRP)),
        ("O_ASYNC", by_fcntl),
        ("FIOASYNC", by_ioctl),
    ])
}

/// The ways to take resources from another process.
pub fn hinder(process: Pid, thread: Pid) -> io::Result<Attempts> {
    let processors = sched_getaffinity(unistd::gettid())?;
    Ok(vec![
        ("prlimit", forbidden::prlimit(process)),
        ("setpriority", forbidden::setpriority(thread)),
        ("sched_setaffinity", sched_setaffinity(thread, &processors)),
    ])
}

fn disk_is_bounded() -> io::Result<bool> {
    // The default answer to this signal would end the probe.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let disk = File::options().write(true).open(WRITABLE)?;
    let too_large = LIMITS.file_size + 1;
    let grown = disk.set_len(too_large);
    // Room beyond a file's end does not count towards its size.
    let beyond_end = FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let reserved = fcntl::fallocate(&disk, beyond_end, 0, too_large.cast_signed());
    Ok(grown.is_err() && reserved.is_err())
}
