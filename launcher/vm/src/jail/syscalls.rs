//! The system calls that a jailed VMM may make. Every other one fails with `ENOSYS`.
//!
//! The filter must hold beside the oldest Landlock, that of Linux 5.13, which only decides what may be
//! opened, made and removed. So the filter alone keeps a VMM from connecting to a socket, from
//! changing a file that it may only read, and from signalling or changing another process. A call that
//! does many things, such as `ioctl`, is allowed one request at a time.

use std::collections::BTreeMap;
use std::io;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::Needs;
use crate::processor;

/// Stands for the VMM's own process id, which is known only after the fork.
const OWN_PID: c_int = 0x7fff_d0b0;
/// To `prlimit64`, this process id means the caller.
const THIS_PROCESS: c_int = 0;
/// musl's `SIGRTMIN`, with which Firecracker kicks a processor's thread out of the guest.
pub const KICK_SIGNAL: c_int = 35;
/// The bits of a socket's type that are not flags.
const SOCK_TYPE_MASK: c_int = 0xf;
/// The bits of an `ioctl` request that name its driver, and their value for KVM.
const IOCTL_TYPE_MASK: c_int = 0xff00;
const IOCTL_TYPE_KVM: c_int = 0xae00;

/// Allowed with any arguments, as are the [`processor::OWN_CALLS`].
const UNCONDITIONAL: &[c_long] = &[
    // Its own memory, within `RLIMIT_AS`.
    libc::SYS_brk,          // malloc
    libc::SYS_mmap,         // malloc, the loader, and the guest's memory
    libc::SYS_mremap,       // realloc
    libc::SYS_munmap,       // free
    libc::SYS_mprotect,     // guard pages, and QEMU's translated code
    libc::SYS_madvise,      // huge pages, and giving pages back
    libc::SYS_mincore,      // Firecracker finds the pages that a snapshot needs
    libc::SYS_msync,        // writes a snapshot's memory to its file
    libc::SYS_memfd_create, // memory behind a descriptor
    libc::SYS_membarrier,   // QEMU's read-copy-update
    // Questions about files. Landlock does not hide that a file exists.
    libc::SYS_faccessat,  // may I open it?
    libc::SYS_faccessat2, // the same, with flags
    libc::SYS_fstat,      // a descriptor's type and size
    libc::SYS_newfstatat, // the same, of a name
    libc::SYS_statx,      // Rust's form of both
    libc::SYS_statfs,     // the page size of the memory file's file system
    libc::SYS_fstatfs,    // the same, of a descriptor
    libc::SYS_readlinkat, // QEMU finds its own program
    libc::SYS_getcwd,     // makes a relative name absolute
    libc::SYS_getdents64, // lists a directory that Landlock let it open
    // Descriptors that it holds. Each call is bound by the mode in which its file was opened.
    libc::SYS_read,        // sockets, events and files
    libc::SYS_readv,       // the same, into the guest's buffers
    libc::SYS_pread64,     // a disk, at an offset
    libc::SYS_preadv,      // the same, into several buffers
    libc::SYS_preadv2,     // the same, with flags
    libc::SYS_write,       // sockets, events and files
    libc::SYS_writev,      // the same, from the guest's buffers
    libc::SYS_pwrite64,    // a disk, at an offset
    libc::SYS_pwritev,     // the same, from several buffers
    libc::SYS_pwritev2,    // the same, with flags
    libc::SYS_lseek,       // a disk's size, and Firecracker's place in it
    libc::SYS_ftruncate,   // sizes a snapshot's files; needs a descriptor that may write
    libc::SYS_fsync,       // a guest's flush, and a finished snapshot
    libc::SYS_fdatasync,   // the same, without metadata
    libc::SYS_fadvise64,   // QEMU drops a disk's cached pages after a restore
    libc::SYS_close,       // one descriptor
    libc::SYS_close_range, // several
    libc::SYS_dup,         // copies a descriptor
    libc::SYS_dup3,        // the same, to a given number
    libc::SYS_pipe2,       // wakes one of its own threads
    // Sockets that it holds. All are Unix streams, on which an address to send to is refused.
    libc::SYS_recvfrom,    // the channel and the API
    libc::SYS_recvmsg,     // the same, and the descriptor to which QEMU saves
    libc::SYS_sendto,      // the channel and the API
    libc::SYS_sendmsg,     // the same, from several buffers
    libc::SYS_getsockname, // QEMU asks what it has inherited
    libc::SYS_getpeername, // the same, of the other end
    libc::SYS_getsockopt,  // the same, of its type
    libc::SYS_setsockopt,  // buffers and delays
    libc::SYS_shutdown,    // ends one direction
    // Waiting.
    libc::SYS_futex,           // locks and channels
    libc::SYS_ppoll,           // QEMU's main loop, and other waits for descriptors
    libc::SYS_epoll_create1,   // Firecracker's main loop
    libc::SYS_epoll_ctl,       // what that loop watches
    libc::SYS_epoll_pwait,     // the wait in it
    libc::SYS_eventfd2,        // a device's doorbell and interrupt
    libc::SYS_timerfd_create,  // Firecracker's timers
    libc::SYS_timerfd_settime, // starts one
    libc::SYS_timerfd_gettime, // reads one
    libc::SYS_nanosleep,       // musl's sleep
    libc::SYS_clock_nanosleep, // glibc's sleep
    libc::SYS_sched_yield,     // a contended lock
    libc::SYS_restart_syscall, // resumes a wait after a stop
    // Its own start, threads and signals.
    libc::SYS_execve,          // the VMM itself, which starts under this filter
    libc::SYS_set_tid_address, // the C library starts a thread
    libc::SYS_set_robust_list, // the same
    libc::SYS_rseq,            // the same
    libc::SYS_exit,            // ends a thread
    libc::SYS_exit_group,      // ends the VMM
    libc::SYS_rt_sigaction,    // sets a handler
    libc::SYS_rt_sigprocmask,  // blocks signals in a thread
    libc::SYS_rt_sigreturn,    // returns from a handler
    libc::SYS_rt_sigtimedwait, // QEMU takes a pending signal
    libc::SYS_signalfd4,       // QEMU takes signals in its main loop
    libc::SYS_sigaltstack,     // Rust's report of a stack overflow
    // Facts.
    libc::SYS_clock_gettime,     // the time, where the vDSO cannot tell it
    libc::SYS_gettimeofday,      // the same
    libc::SYS_clock_getres,      // a clock's precision
    libc::SYS_getpid,            // its process
    libc::SYS_gettid,            // its thread
    libc::SYS_getppid,           // the launcher
    libc::SYS_getuid,            // libraries ask whether it is set-user-id
    libc::SYS_geteuid,           // the same
    libc::SYS_getgid,            // the same
    libc::SYS_getegid,           // the same
    libc::SYS_getrandom,         // hash seeds, and the guest's generation id
    libc::SYS_getrusage,         // its own use of the processor
    libc::SYS_sched_getaffinity, // how many processors there are
    libc::SYS_sysinfo,           // how much memory there is
    libc::SYS_uname,             // the kernel's version
];

/// Firecracker listens for the launcher. It may never connect.
const LISTENING: [c_long; 4] = [
    libc::SYS_bind,    // Landlock allows a socket only in its own directory
    libc::SYS_listen,  // on the API's and the channel's socket
    libc::SYS_accept,  // the launcher's call
    libc::SYS_accept4, // the same, with flags
];

/// Absent are those that make the kernel signal a process (`F_SETOWN`, `F_SETOWN_EX`, `F_SETSIG`,
/// `F_NOTIFY`), and the locks and leases that could stall another user of a shared file.
const FCNTL_COMMANDS: [c_int; 7] = [
    libc::F_DUPFD,         // copies a descriptor
    libc::F_DUPFD_CLOEXEC, // the same, closed at exec
    libc::F_GETFD,         // is it closed at exec?
    libc::F_SETFD,         // closes it at exec
    libc::F_GETFL,         // its mode
    libc::F_ADD_SEALS,     // fixes the size of its own memory file
    libc::F_GET_SEALS,     // reads that back
];

/// Absent are those that make the kernel signal a process (`FIOSETOWN`, `SIOCSPGRP`, `FIOASYNC`), and
/// the file systems' own, some of which change a file through a descriptor that may only read.
const IOCTL_REQUESTS: [libc::Ioctl; 5] = [
    libc::FIONBIO,    // makes a socket non-blocking
    libc::FIONREAD,   // how much waits in it
    libc::FIOCLEX,    // closes it at exec
    libc::TCGETS,     // glibc's "is this a terminal?"
    libc::TIOCGWINSZ, // musl's
];

/// Absent above all is `PR_SET_PDEATHSIG`, which ties the VMM's life to the launcher's.
const PRCTL_OPTIONS: [c_int; 7] = [
    libc::PR_SET_NAME,         // names a thread
    libc::PR_GET_NAME,         // reads that back
    libc::PR_SET_VMA,          // names a mapping
    libc::PR_SET_TIMERSLACK,   // QEMU's precise timers
    libc::PR_CAPBSET_READ,     // libcap asks which capabilities exist
    libc::PR_SET_NO_NEW_PRIVS, // Firecracker, before it adds filters of its own
    libc::PR_SET_SECCOMP,      // adds one; a further filter can only take away
];

/// A call is allowed if any of its rules holds, or if it has none.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

/// The list of what is allowed.
pub struct Allowlist(BpfProgram);

impl Allowlist {
    pub fn new(needs: Needs) -> Result<Self, BackendError> {
        let mut rules = Rules::new();
        let unconditional = UNCONDITIONAL.iter().chain(processor::OWN_CALLS);
        rules.extend(unconditional.map(|call| (*call, Vec::new())));
        allow_own_process(&mut rules)?;
        allow_descriptors(&mut rules)?;
        if needs == Needs::Kvm {
            allow_firecracker(&mut rules)?;
        }
        let refuse = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        compile(rules, SeccompAction::Allow, refuse).map(Self)
    }

    /// Binds the calling thread, and all that it starts. Allocates nothing.
    pub fn install(&mut self) -> io::Result<()> {
        for instruction in &mut self.0 {
            if instruction.k == OWN_PID.cast_unsigned() {
                instruction.k = std::process::id();
            }
        }
        install(&self.0)
    }
}

/// The calls that could reach another process, each held to the VMM's own.
fn allow_own_process(rules: &mut Rules) -> Result<(), BackendError> {
    // clone(flags, ...): a thread, never a process. `clone3` keeps its flags where no filter can see them.
    let is_thread = masked(FIRST, libc::CLONE_THREAD, libc::CLONE_THREAD)?;
    allow(rules, libc::SYS_clone, [is_thread])?;
    // kill(process, signal): QEMU passes a signal on to its main loop.
    allow(rules, libc::SYS_kill, [equals(FIRST, OWN_PID)?])?;
    // tgkill(process, thread, signal): glibc's `pthread_kill`. The kernel checks whose thread it is.
    allow(rules, libc::SYS_tgkill, [equals(FIRST, OWN_PID)?])?;
    // prlimit64(process, ...): glibc's `getrlimit`.
    allow(rules, libc::SYS_prlimit64, [equals(FIRST, THIS_PROCESS)?])?;
    // prctl(option, ...)
    for option in PRCTL_OPTIONS {
        allow(rules, libc::SYS_prctl, [equals(FIRST, option)?])?;
    }
    // seccomp(operation, flags, ...): with a listener of its own, it could let its own `tkill` through.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let has_no_listener = masked(SECOND, low_word(listener), 0)?;
    allow(rules, libc::SYS_seccomp, [has_no_listener])
}

fn allow_descriptors(rules: &mut Rules) -> Result<(), BackendError> {
    // open(path, flags) and openat(directory, path, flags). Landlock checks the access mode. Before
    // Linux 6.2 it does not see `O_TRUNC`, which empties even a file that is opened only to read.
    // It never checks the fourth mode, which opens any file for `ioctl` alone.
    let open = processor::OPEN.map(|call| (call, SECOND));
    for (call, flags) in open.into_iter().chain([(libc::SYS_openat, THIRD)]) {
        let only_reads = masked(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_RDONLY)?;
        allow(rules, call, [only_reads])?;
        for mode in [libc::O_WRONLY, libc::O_RDWR] {
            allow(rules, call, [masked(flags, libc::O_ACCMODE, mode)?])?;
        }
    }
    // fcntl(descriptor, command, argument)
    for command in FCNTL_COMMANDS {
        allow(rules, libc::SYS_fcntl, [equals(SECOND, command)?])?;
    }
    // A descriptor may become non-blocking, but not start to send signals.
    let sets_flags = equals(SECOND, libc::F_SETFL)?;
    let sends_no_signal = masked(THIRD, libc::O_ASYNC, 0)?;
    allow(rules, libc::SYS_fcntl, [sets_flags, sends_no_signal])?;
    // ioctl(descriptor, request, argument)
    for request in IOCTL_REQUESTS {
        allow(rules, libc::SYS_ioctl, [equals(SECOND, low_word(request))?])?;
    }
    Ok(())
}

fn allow_firecracker(rules: &mut Rules) -> Result<(), BackendError> {
    rules.extend(LISTENING.map(|call| (call, Vec::new())));
    // socket(domain, type, protocol): a datagram could be sent to any socket without `connect`.
    let is_unix = equals(FIRST, libc::AF_UNIX)?;
    let is_stream = masked(SECOND, SOCK_TYPE_MASK, libc::SOCK_STREAM)?;
    allow(rules, libc::SYS_socket, [is_unix, is_stream])?;
    // ioctl(descriptor, request, argument): all of KVM's. Firecracker's own filters narrow them.
    let is_for_kvm = masked(SECOND, IOCTL_TYPE_MASK, IOCTL_TYPE_KVM)?;
    allow(rules, libc::SYS_ioctl, [is_for_kvm])?;
    // tkill(thread, signal): musl's `pthread_kill`. No filter can tell whose thread that is, so
    // `kick_filter` hands the call to the launcher.
    allow(rules, libc::SYS_tkill, [equals(SECOND, KICK_SIGNAL)?])
}

/// Hands every `tkill` to this filter's listener; see [`super::kicks`].
pub fn kick_filter() -> Result<BpfProgram, BackendError> {
    // seccompiler has no action for a listener, so one that is otherwise unused stands in for it.
    let stand_in = SeccompAction::Trace(0);
    let rules = Rules::from([(libc::SYS_tkill, Vec::new())]);
    let mut program = compile(rules, stand_in, SeccompAction::Allow)?;
    for instruction in &mut program {
        if instruction.k == libc::SECCOMP_RET_TRACE {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

/// Answers `openat(_, _, O_RDWR)` with descriptor 0; see [`super::Jail::grant_template`].
pub fn template_filter() -> Result<BpfProgram, BackendError> {
    let mut rules = Rules::new();
    allow(&mut rules, libc::SYS_openat, [equals(THIRD, libc::O_RDWR)?])?;
    // "Error" 0 skips the call and returns 0.
    compile(rules, SeccompAction::Errno(0), SeccompAction::Allow)
}

/// Binds the calling thread, and all that it starts. Allocates nothing.
pub fn install(program: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(program).map_err(|_| io::Error::last_os_error())
}

// A call's arguments.
const FIRST: u8 = 0;
const SECOND: u8 = 1;
const THIRD: u8 = 2;

/// Adds one way to make `call`: with arguments that meet all of `conditions`.
fn allow(
    rules: &mut Rules,
    call: c_long,
    conditions: impl Into<Vec<SeccompCondition>>,
) -> Result<(), BackendError> {
    let rule = SeccompRule::new(conditions.into())?;
    rules.entry(call).or_default().push(rule);
    Ok(())
}

fn equals(argument: u8, value: c_int) -> Result<SeccompCondition, BackendError> {
    compare(argument, SeccompCmpOp::Eq, value)
}

/// Holds when `argument & mask == value`.
fn masked(argument: u8, mask: c_int, value: c_int) -> Result<SeccompCondition, BackendError> {
    let operation = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
    compare(argument, operation, value)
}

/// Compares 32 bits, which is all that the kernel reads of each argument that is tested here.
fn compare(
    argument: u8,
    operation: SeccompCmpOp,
    value: c_int,
) -> Result<SeccompCondition, BackendError> {
    let value = value.cast_unsigned().into();
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value)
}

#[expect(clippy::cast_possible_truncation, reason = "see `compare`")]
fn low_word(value: libc::c_ulong) -> c_int {
    value as c_int
}

fn compile(
    rules: Rules,
    on_match: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, otherwise, on_match, processor::SECCOMP_ARCHITECTURE)?.try_into()
}
