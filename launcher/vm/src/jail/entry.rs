//! The steps by which a forked child enters the jail. Nothing here may allocate or take a lock.

use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{self, Pid};
use seccompiler::BpfProgram;

use super::ResourceLimits;
use super::kicks::KickFilter;
use super::syscalls::{self, Allowlist};
use super::user::JailUser;
use crate::sys;

/// Far more than a VMM's disks, sockets and events.
const MAX_OPEN_FILES: u64 = 1024;

/// All that the child needs, prepared before the fork.
pub struct Confinement {
    /// None if the launcher is an ordinary user, whom the VMM then remains.
    pub user: Option<JailUser>,
    pub limits: ResourceLimits,
    /// The descriptors that the VMM inherits.
    pub inherited: Vec<OwnedFd>,
    pub landlock_ruleset: OwnedFd,
    pub template_filter: Option<BpfProgram>,
    pub kick_filter: Option<KickFilter>,
    pub allowlist: Allowlist,
    pub launcher: Pid,
}

impl sys::AfterFork for Confinement {
    fn run(&mut self) -> io::Result<()> {
        // It leaves the user's terminal, and the process group that gets the terminal's signals.
        unistd::setsid()?;
        self.enter_namespaces();
        if let Some(user) = self.user {
            user.switch_to(&self.landlock_ruleset)?;
        }
        // A change of user undoes this, so it comes after.
        self.die_with_launcher()?;
        self.keep_only_inherited_descriptors()?;
        self.limit_resources()?;
        // No set-user-id program gives anything back. Landlock and seccomp both require this.
        prctl::set_no_new_privs()?;
        sys::enter_landlock(&self.landlock_ruleset)?;
        // Last, since they forbid most of the calls above.
        self.install_filters()
    }
}

impl Confinement {
    /// Namespaces are a second fence. Many hosts allow none, so a failure is no error.
    fn enter_namespaces(&self) {
        let mut namespaces =
            CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
        if self.user.is_none() {
            // An ordinary user may make the others only inside this one.
            namespaces |= CloneFlags::CLONE_NEWUSER;
        }
        let _ = unshare(namespaces);
    }

    fn die_with_launcher(&self) -> io::Result<()> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // Had the launcher died before that call, no signal would ever come.
        if unistd::getppid() != self.launcher {
            return Err(io::ErrorKind::NotConnected.into());
        }
        Ok(())
    }

    fn keep_only_inherited_descriptors(&self) -> io::Result<()> {
        doberman_host::close_all_on_exec()?;
        for descriptor in &self.inherited {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        Ok(())
    }

    fn limit_resources(&self) -> io::Result<()> {
        lower_limit(Resource::RLIMIT_AS, self.limits.address_space)?;
        lower_limit(Resource::RLIMIT_FSIZE, self.limits.file_size)?;
        lower_limit(Resource::RLIMIT_NOFILE, MAX_OPEN_FILES)?;
        // A core dump would hold the guest's memory.
        lower_limit(Resource::RLIMIT_CORE, 0)
    }

    fn install_filters(&mut self) -> io::Result<()> {
        if let Some(filter) = &self.template_filter {
            syscalls::install(filter)?;
        }
        if let Some(filter) = &self.kick_filter {
            filter.install()?;
        }
        self.allowlist.install()
    }
}

/// Sets the hard limit too, so that the VMM cannot raise it again. A lower one stays.
fn lower_limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let (_soft, hard) = getrlimit(resource)?;
    let limit = wanted.min(hard);
    Ok(setrlimit(resource, limit, limit)?)
}
