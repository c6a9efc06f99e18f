//! The workload's system call filter.
//!
//! It closes the kernel's largest attack surfaces and the way to the host's channel, and hands every
//! `execve` to [`crate::execs`]. A system call of another architecture kills the process.
//!
//! For a privileged workload it is only a guard rail, since root can have the agent make any call.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use doberman_protocol::Mode;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::error::{Context, Result};
use crate::{processor, sys};

type Compiled<T> = std::result::Result<T, seccompiler::BackendError>;
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// As are the [`processor::FORBIDDEN_CALLS`].
const FORBIDDEN: [i64; 10] = [
    libc::SYS_acct,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_reboot,
    libc::SYS_swapoff,
    libc::SYS_swapon,
];
/// Engines need some of these, and the rest are for their own filters to refuse.
const FORBIDDEN_WITHOUT_CONTAINERS: [i64; 20] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];
/// Programs fall back from these when told that they do not exist. A filter cannot read the flags of
/// `clone3`, and `io_uring` would go around it.
const ABSENT: [i64; 4] = [
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];
const SOCKET_FAMILIES: [i32; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];
const NAMESPACES: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

/// Confines the calling thread and all that it starts, for good. Returns where its execs arrive.
pub fn confine_thread(mode: Mode) -> Result<OwnedFd> {
    if !mode.is_privileged() {
        nix::sys::prctl::set_no_new_privs().context("give up new privileges")?;
    }
    let [forbidden, absent, execs] = programs(mode).context("compile the seccomp filter")?;
    for program in [forbidden, absent] {
        sys::seccomp_filter(&program, 0).context("apply the seccomp filter")?;
    }
    sys::seccomp_listener(&execs).context("listen for execs")
}

fn first_argument(operation: SeccompCmpOp, value: i32) -> Compiled<SeccompCondition> {
    let value = value.cast_unsigned().into();
    SeccompCondition::new(0, SeccompCmpArgLen::Dword, operation, value)
}

fn forbidden_with_containers() -> Compiled<Rules> {
    let channel = first_argument(SeccompCmpOp::Eq, libc::AF_VSOCK)?;
    let mut forbidden = always(&FORBIDDEN);
    forbidden.insert(libc::SYS_socket, vec![SeccompRule::new(vec![channel])?]);
    Ok(forbidden)
}

fn forbidden_without_containers() -> Compiled<Rules> {
    let has_flag = |flag: i32| {
        let masked = SeccompCmpOp::MaskedEq(flag.cast_unsigned().into());
        SeccompRule::new(vec![first_argument(masked, flag)?])
    };
    let new_namespace: Vec<_> = NAMESPACES
        .into_iter()
        .map(has_flag)
        .collect::<Compiled<_>>()?;
    let other_family = SOCKET_FAMILIES.map(|family| first_argument(SeccompCmpOp::Ne, family));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Compiled<_>>()?)?;

    let mut forbidden = always(&[&FORBIDDEN[..], &FORBIDDEN_WITHOUT_CONTAINERS].concat());
    forbidden.insert(libc::SYS_clone, new_namespace.clone());
    forbidden.insert(libc::SYS_unshare, new_namespace);
    forbidden.insert(libc::SYS_socket, vec![other_family]);
    Ok(forbidden)
}

fn programs(mode: Mode) -> Compiled<[BpfProgram; 3]> {
    let mut forbidden = if mode.has_containers() {
        forbidden_with_containers()?
    } else {
        forbidden_without_containers()?
    };
    forbidden.extend(always(processor::FORBIDDEN_CALLS));
    // seccompiler has no action for a notification, so a stand-in is replaced.
    let mut execs = compile(
        always(&[libc::SYS_execve, libc::SYS_execveat]),
        SeccompAction::Trace(0),
    )?;
    for instruction in execs
        .iter_mut()
        .filter(|instruction| instruction.k == libc::SECCOMP_RET_TRACE)
    {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let fail = |error: i32| SeccompAction::Errno(error.cast_unsigned());
    Ok([
        compile(forbidden, fail(libc::EPERM))?,
        compile(always(&ABSENT), fail(libc::ENOSYS))?,
        execs,
    ])
}

fn always(calls: &[i64]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

fn compile(rules: Rules, action: SeccompAction) -> Compiled<BpfProgram> {
    SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        action,
        processor::SECCOMP_ARCHITECTURE,
    )?
    .try_into()
}
