//! System calls that have no safe wrapper. All of the agent's `unsafe` is here.
#![expect(unsafe_code, reason = "the one module that may")]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use doberman_protocol::WindowSize;
use nix::errno::Errno;
use nix::sys::fanotify::Fanotify;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::stat::Mode;
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};
use tokio::io::unix::AsyncFd;

const BPF_MAP_CREATE: i32 = 0;
const BPF_MAP_LOOKUP_ELEM: i32 = 1;
const BPF_MAP_UPDATE_ELEM: i32 = 2;
const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;
const BPF_PROG_TYPE_SK_LOOKUP: u32 = 30;
const BPF_SK_LOOKUP: u32 = 36;
const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
const FIFREEZE: libc::Ioctl = 0xC004_5877;

/// Takes over the descriptor that a system call has just returned.
fn adopt(result: impl Into<i64>) -> io::Result<OwnedFd> {
    let descriptor = i32::try_from(Errno::result(result.into())?).map_err(io::Error::other)?;
    // SAFETY: callers pass only the result of a call that makes a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and no caller closes or replaces it inside the wrapper.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

pub fn register_group(group: Fanotify) -> io::Result<AsyncFd<Fanotify>> {
    // SAFETY: as in `register`.
    Ok(unsafe { AsyncFd::register(group) }?)
}

/// Opens what a `struct file_handle` names, on the file system of `mount`, only as the start of a path.
pub fn open_handle(mount: &File, handle: &[u8]) -> io::Result<OwnedFd> {
    const HEADER_BYTES: usize = 8;
    const MAX_HANDLE_BYTES: usize = 128;
    #[repr(C, align(4))]
    struct Handle([u8; HEADER_BYTES + MAX_HANDLE_BYTES]);
    let mut aligned = Handle([0; _]);
    let room = aligned.0.get_mut(..handle.len());
    room.ok_or(Errno::EINVAL)?.copy_from_slice(handle);
    // SAFETY: the kernel only reads the handle, and refuses one that announces more than it has room for.
    adopt(unsafe {
        libc::syscall(
            libc::SYS_open_by_handle_at,
            mount.as_raw_fd(),
            &raw const aligned,
            libc::O_PATH | libc::O_CLOEXEC,
        )
    })
}

/// Brings a file system's disk to a consistent state, and holds every later write.
pub fn freeze(directory: &File) -> io::Result<()> {
    // SAFETY: this request reads no argument.
    Errno::result(unsafe { libc::ioctl(directory.as_raw_fd(), FIFREEZE, 0) })?;
    Ok(())
}

/// Lets the calling thread keep pace with a workload that has many busy processes.
pub fn raise_priority() {
    set_niceness(-10);
}

pub fn reset_priority() {
    set_niceness(0);
}

fn set_niceness(niceness: i32) {
    // SAFETY: this call takes numbers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}

/// Mixes in the host's entropy and makes every later random number depend on it.
pub fn reseed(entropy: [u8; 32]) -> io::Result<()> {
    #[repr(C)]
    struct Pool(i32, i32, [u8; 32]);
    let random = File::open("/dev/urandom")?;
    // SAFETY: `Pool` is `struct rand_pool_info` with the 32 bytes that it announces, and is only read.
    Errno::result(unsafe {
        libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &Pool(256, 32, entropy))
    })?;
    // SAFETY: this request takes no argument.
    Errno::result(unsafe { libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG) })?;
    Ok(())
}

/// `fields` is `union bpf_attr`, in words.
///
/// # Safety
///
/// Every address in `fields` must be valid for what `command` does with it.
unsafe fn bpf(command: i32, fields: &[u64]) -> i64 {
    // SAFETY: the kernel reads `fields` within its length; the caller vouches for the rest.
    unsafe { libc::syscall(libc::SYS_bpf, command, fields.as_ptr(), size_of_val(fields)) }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd().cast_unsigned()
}

/// A map with values of eight bytes, and keys of at most eight.
pub fn bpf_map(kind: u32, key_size: u32, entries: u32) -> io::Result<OwnedFd> {
    // SAFETY: there is no address among these fields.
    adopt(unsafe {
        bpf(
            BPF_MAP_CREATE,
            &[pair(kind, key_size.min(8)), pair(8, entries)],
        )
    })
}

/// Stores a socket under the key zero.
pub fn bpf_store_socket(map: &OwnedFd, socket: BorrowedFd<'_>) -> io::Result<()> {
    let (key, value) = (0_u64, u64::from(number(socket)));
    let fields = [
        number(map).into(),
        &raw const key as u64,
        &raw const value as u64,
        0,
    ];
    // SAFETY: both outlive the call, and are as large as any key and value of a map from `bpf_map`.
    Errno::result(unsafe { bpf(BPF_MAP_UPDATE_ELEM, &fields) })?;
    Ok(())
}

pub fn bpf_lookup(map: &OwnedFd, key: [u8; 8]) -> io::Result<u64> {
    let mut value = 0_u64;
    let fields = [
        number(map).into(),
        key.as_ptr() as u64,
        &raw mut value as u64,
    ];
    // SAFETY: as in `bpf_store_socket`; the value is written through a pointer that may write.
    Errno::result(unsafe { bpf(BPF_MAP_LOOKUP_ELEM, &fields) })?;
    Ok(value)
}

/// Runs a program on every socket lookup in a network namespace, while the returned link is open.
pub fn bpf_attach_lookup(program: &[u64], namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let kind = pair(
        BPF_PROG_TYPE_SK_LOOKUP,
        u32::try_from(program.len()).map_err(io::Error::other)?,
    );
    let (code, licence) = (program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    // SAFETY: the kernel only reads the program, within the length given, and the licence's string.
    let loaded = adopt(unsafe {
        bpf(
            BPF_PROG_LOAD,
            &[kind, code, licence, 0, 0, 0, 0, 0, pair(0, BPF_SK_LOOKUP)],
        )
    })?;
    // SAFETY: there is no address among these fields.
    adopt(unsafe {
        bpf(
            BPF_LINK_CREATE,
            &[
                pair(number(&loaded), number(namespace)),
                BPF_SK_LOOKUP.into(),
            ],
        )
    })
}

/// Applies a filter to this thread. seccompiler's own call would also set no-new-privileges, which ends `sudo`.
pub fn seccomp_filter(
    filter: &[seccompiler::sock_filter],
    flags: libc::c_ulong,
) -> io::Result<i64> {
    let len = u16::try_from(filter.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog {
        len,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only copies the program.
    Ok(Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })?)
}

/// Applies a filter to this thread, and returns the descriptor on which its notifications arrive.
pub fn seccomp_listener(filter: &[seccompiler::sock_filter]) -> io::Result<OwnedFd> {
    const SET_FLAGS: libc::Ioctl = 0x4008_2104;
    const WAKE_ON_THIS_CPU: u64 = 1;
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = adopt(seccomp_filter(filter, flags)?)?;
    // SAFETY: this request takes a number.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, WAKE_ON_THIS_CPU) })?;
    Ok(listener)
}

pub fn next_exec(listener: &OwnedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the structure holds only integers, and the kernel demands that they start as zero.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request writes one such structure.
    Errno::result(unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut call,
        )
    })?;
    Ok(call)
}

/// Lets the exec go on, or fails it with an error number.
pub fn answer_exec(listener: &OwnedFd, id: u64, error: Option<i32>) -> io::Result<()> {
    const CONTINUE: u32 = 1;
    let (error, flags) = error.map_or((0, CONTINUE), |error| (-error, 0));
    let answer = libc::seccomp_notif_resp {
        id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: the request reads one such structure.
    Errno::result(unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &answer,
        )
    })?;
    Ok(())
}

/// Gives this thread a real-time priority.
pub fn run_before_others() {
    // SAFETY: the call reads the one structure that it is given.
    unsafe {
        libc::sched_setscheduler(
            0,
            libc::SCHED_FIFO,
            &libc::sched_param { sched_priority: 1 },
        )
    };
}

/// Cuts this thread's bounding set down to `kept`. The host checks the result.
pub fn bound_capabilities(kept: &[u32]) {
    for capability in (0..64).filter(|capability| !kept.contains(capability)) {
        // SAFETY: this operation takes a number.
        if unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(capability)) } != 0 {
            break;
        }
    }
}

pub fn terminal_peer(master: &File) -> io::Result<OwnedFd> {
    // SAFETY: the request reads one integer.
    Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &0_i32) })?;
    // SAFETY: this request takes open flags.
    adopt(unsafe {
        libc::ioctl(
            master.as_raw_fd(),
            libc::TIOCGPTPEER,
            libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC,
        )
    })
}

pub fn resize(terminal: impl AsFd, size: WindowSize) -> io::Result<()> {
    let size = libc::winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request reads one such structure.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

pub enum Change {
    Stopped,
    /// With the status as a shell gives it.
    Ended(u8),
}

/// The next child that has stopped or ended, if any has.
pub fn next_change() -> Option<(u32, Change)> {
    wait(-1, libc::WNOHANG)
}

/// nix's own wrapper loses a child that a real-time signal killed.
fn wait(child: i32, flags: i32) -> Option<(u32, Change)> {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    let pid = unsafe { libc::waitpid(child, &raw mut status, flags | libc::WUNTRACED) };
    let code = if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status)
    } else {
        libc::WEXITSTATUS(status)
    };
    let change = if libc::WIFSTOPPED(status) {
        Change::Stopped
    } else {
        Change::Ended(u8::try_from(code).unwrap_or(255))
    };
    (pid > 0).then_some((pid.cast_unsigned(), change))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Piped,
    /// Its stdin is a terminal, which it takes as its own.
    Terminal,
    /// It runs no program, but writes its own status and cgroup to stdout.
    Probe,
    /// See [`crate::saving`].
    Saving,
    /// A container engine, which is root whoever the workload is.
    Engine,
}

pub struct Confinement {
    pub cgroup: Arc<File>,
    pub root: CString,
    pub directory: CString,
    pub user: u32,
    pub group: u32,
    pub role: Role,
}

/// Makes the command's process confine itself before it runs the program.
pub fn confine(command: &mut Command, confinement: Confinement) {
    // SAFETY: between fork and exec, `enter` only makes system calls; it allocates nothing and takes no lock.
    unsafe { command.pre_exec(move || confinement.enter()) };
}

impl Confinement {
    fn enter(&self) -> io::Result<()> {
        unistd::setsid()?;
        if self.role == Role::Terminal {
            take_terminal()?;
        }
        SigSet::empty().thread_set_mask()?;
        if self.role == Role::Saving {
            raise_priority();
            go_first_without_memory()?;
        } else {
            (&*self.cgroup).write_all(b"0")?;
        }
        unistd::chroot(self.root.as_c_str())?;
        unistd::chdir(c"/")?;
        nix::sys::stat::umask(Mode::from_bits_truncate(0o022));
        let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
        unistd::setresgid(group, group, group)?;
        unistd::setresuid(user, user, user)?;
        unistd::chdir(self.directory.as_c_str())?;
        if self.role == Role::Probe {
            // A change of user hides a process from itself until its next exec.
            nix::sys::prctl::set_dumpable(true)?;
            print_file(c"/proc/self/status")?;
            print_file(c"/proc/self/cgroup")?;
            exit(0);
        }
        Ok(())
    }
}

/// Returns in a new process, in the terminal's foreground. The caller stays behind as the session's
/// leader and does what a shell would: without such a parent, the kernel ignores Ctrl-Z.
fn take_terminal() -> io::Result<()> {
    // SAFETY: this request takes a number.
    Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
    SigSet::all().thread_block()?;
    // SAFETY: this process has one thread, and both sides go on with system calls only.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
        unistd::setpgid(Pid::this(), Pid::this())?;
        return Ok(unistd::tcsetpgrp(standard(0), Pid::this())?);
    };
    // SAFETY: this process never returns to the code that owns these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    loop {
        match wait(child.as_raw(), 0) {
            Some((_, Change::Stopped)) => {
                _ = raise(Signal::SIGSTOP).and_then(|()| killpg(child, Signal::SIGCONT))
            }
            Some((_, Change::Ended(status))) => exit(status),
            None => exit(255),
        }
    }
}

/// When the whole guest runs out of memory, the kernel kills this process before any of the workload's.
fn go_first_without_memory() -> io::Result<()> {
    let path = c"/proc/self/oom_score_adj";
    let file = nix::fcntl::open(path, nix::fcntl::OFlag::O_WRONLY, Mode::empty())?;
    unistd::write(file, b"1000")?;
    Ok(())
}

fn print_file(path: &CStr) -> io::Result<()> {
    let mut file = File::from(nix::fcntl::open(
        path,
        nix::fcntl::OFlag::O_RDONLY,
        Mode::empty(),
    )?);
    let mut buffer = [0; 4096];
    let length = file.read(&mut buffer)?;
    unistd::write(standard(1), buffer.get(..length).unwrap_or_default())?;
    Ok(())
}

/// `io::stdin` and `io::stdout` may allocate.
fn standard(descriptor: i32) -> BorrowedFd<'static> {
    // SAFETY: `Command` has set up the standard descriptors, and they stay open until the exec.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}

fn exit(status: u8) -> ! {
    // SAFETY: ends a forked process without running the agent's exit handlers.
    unsafe { libc::_exit(status.into()) }
}
