//! The system calls that a jailed VMM may make. Every other one "does not exist".
//!
//! Landlock alone would leave it free to connect to the user's Unix sockets, to change the modes of
//! files, and on older kernels to signal the user's other processes.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

use super::Needs;

/// Stands for the VMM's own process id, which is known only after the fork.
const OWN_PID: i32 = 0x7fff_d0b0;

#[rustfmt::skip]
#[cfg_attr(not(test), expect(clippy::wildcard_imports, reason = "the list below is the list of imports"))]
const ALWAYS: &[i64] = {
    use libc::*;
    &[
        // Memory
        SYS_brk, SYS_madvise, SYS_membarrier, SYS_memfd_create, SYS_mincore, SYS_mmap, SYS_mprotect, SYS_mremap,
        SYS_msync, SYS_munmap,
        // Files, within what Landlock allows
        SYS_access, SYS_faccessat, SYS_faccessat2, SYS_fstat, SYS_fstatfs, SYS_getcwd, SYS_getdents64, SYS_lstat,
        SYS_newfstatat, SYS_open, SYS_openat, SYS_readlink, SYS_readlinkat, SYS_stat, SYS_statfs, SYS_statx,
        // Descriptors that it has
        SYS_close, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3, SYS_fadvise64, SYS_fdatasync, SYS_fsync,
        SYS_ftruncate, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_lseek, SYS_pipe2, SYS_pread64,
        SYS_preadv, SYS_preadv2, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_read, SYS_readv, SYS_recvfrom,
        SYS_recvmsg, SYS_sendmsg, SYS_sendto, SYS_setsockopt, SYS_shutdown, SYS_write, SYS_writev,
        // Waiting
        SYS_clock_nanosleep, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_wait, SYS_eventfd2,
        SYS_futex, SYS_nanosleep, SYS_poll, SYS_ppoll, SYS_restart_syscall, SYS_sched_yield, SYS_timerfd_create,
        SYS_timerfd_gettime, SYS_timerfd_settime,
        // Its own threads and signals
        SYS_arch_prctl, SYS_execve, SYS_exit, SYS_exit_group, SYS_rseq, SYS_rt_sigaction, SYS_rt_sigprocmask,
        SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_seccomp, SYS_set_robust_list, SYS_set_tid_address,
        SYS_sigaltstack, SYS_signalfd4,
        // Facts
        SYS_clock_getres, SYS_clock_gettime, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpid, SYS_getppid,
        SYS_getrandom, SYS_getrlimit, SYS_getrusage, SYS_gettid, SYS_gettimeofday, SYS_getuid,
        SYS_sched_getaffinity, SYS_sysinfo, SYS_time, SYS_uname,
    ]
};
/// Firecracker listens for the launcher. It may never connect.
const LISTENING: [i64; 4] = [
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_bind,
    libc::SYS_listen,
];
/// A descriptor's owner is a process that gets signals; these requests set it.
const SET_OWNER: [i32; 2] = [libc::F_SETOWN, 15];
const SET_OWNER_IOCTLS: [i32; 2] = [0x8901, 0x8902];

pub struct Filters {
    allowed: BpfProgram,
    template: Option<BpfProgram>,
}

impl Filters {
    pub fn new(needs: Needs, has_template: bool) -> Result<Self, BackendError> {
        let mut rules: BTreeMap<_, _> = ALWAYS.iter().map(|call| (*call, Vec::new())).collect();
        let thread = libc::CLONE_THREAD;
        rules.extend([
            (
                libc::SYS_clone,
                when(&[(0, MaskedEq(thread.cast_unsigned().into()), thread)])?,
            ),
            (libc::SYS_kill, when(&[(0, Eq, OWN_PID)])?),
            (libc::SYS_tgkill, when(&[(0, Eq, OWN_PID)])?),
            (libc::SYS_prlimit64, when(&[(0, Eq, 0)])?),
            (libc::SYS_prctl, when(&[(0, Ne, libc::PR_SET_PDEATHSIG)])?),
            (
                libc::SYS_fcntl,
                when(&SET_OWNER.map(|request| (1, Ne, request)))?,
            ),
            (
                libc::SYS_ioctl,
                when(&SET_OWNER_IOCTLS.map(|request| (1, Ne, request)))?,
            ),
        ]);
        if needs == Needs::Kvm {
            rules.extend(LISTENING.map(|call| (call, Vec::new())));
            rules.insert(
                libc::SYS_socket,
                when(&[
                    (0, Eq, libc::AF_UNIX),
                    (1, MaskedEq(0xf), libc::SOCK_STREAM),
                ])?,
            );
            // Firecracker wakes its vCPU threads with this one real-time signal.
            rules.insert(libc::SYS_tkill, when(&[(1, Eq, 35)])?);
        }
        let allowed = compile(
            rules,
            SeccompAction::Errno(libc::ENOSYS.cast_unsigned()),
            SeccompAction::Allow,
        )?;
        // See `Jail::grant_template`.
        let opens = BTreeMap::from([(libc::SYS_openat, when(&[(2, Eq, libc::O_RDWR)])?)]);
        let template = has_template
            .then(|| compile(opens, SeccompAction::Allow, SeccompAction::Errno(0)))
            .transpose()?;
        Ok(Self { allowed, template })
    }

    pub fn apply(&mut self) -> io::Result<()> {
        for instruction in self
            .allowed
            .iter_mut()
            .filter(|instruction| instruction.k == OWN_PID.cast_unsigned())
        {
            instruction.k = std::process::id();
        }
        let apply = |program: &BpfProgram| {
            seccompiler::apply_filter(program).map_err(|_| io::Error::last_os_error())
        };
        self.template
            .iter()
            .chain([&self.allowed])
            .try_for_each(apply)
    }
}

/// A rule that holds when all of its conditions on the call's arguments do.
fn when(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<Vec<SeccompRule>, BackendError> {
    let condition = |(argument, operation, value): &(u8, SeccompCmpOp, i32)| {
        SeccompCondition::new(
            *argument,
            SeccompCmpArgLen::Dword,
            operation.clone(),
            value.cast_unsigned().into(),
        )
    };
    Ok(vec![SeccompRule::new(
        conditions.iter().map(condition).collect::<Result<_, _>>()?,
    )?])
}

fn compile(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    otherwise: SeccompAction,
    on_match: SeccompAction,
) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, otherwise, on_match, TargetArch::x86_64)?.try_into()
}
