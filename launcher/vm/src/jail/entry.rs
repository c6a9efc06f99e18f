//! The steps by which a forked child enters the jail. Nothing in [`Entry::enter`] may allocate.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nix::sys::{prctl, stat};
use nix::unistd::{self, Gid, Pid, Uid};

use super::syscalls::Filters;
use super::{Bounds, Needs};
use crate::sys;

/// Above the ranges that distributions give to users, services and containers.
const FIRST_STRANGER: u32 = 0x7800_0000;
const NOBODY: u32 = 65534;
const OPEN_FILES: u64 = 1024;

/// Who the VMM is when the launcher is root: a user that owns nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Stranger {
    pub id: u32,
    kvm: KvmAccess,
}

#[derive(Clone, Copy, Debug)]
enum KvmAccess {
    Given,
    Group(u32),
    /// Only root may open the host's node, so the VMM gets a `/dev` of its own.
    OwnNode(u64),
}

impl Stranger {
    pub fn if_root(needs: Needs) -> Option<Self> {
        if !Uid::effective().is_root() {
            return None;
        }
        // A container's user namespace has only the low ids.
        let every_id = std::fs::read_to_string("/proc/self/uid_map")
            .map_or(true, |map| map.contains("4294967295"));
        let id = if every_id {
            FIRST_STRANGER + std::process::id()
        } else {
            NOBODY
        };
        let kvm = match std::fs::metadata("/dev/kvm") {
            Ok(node) if needs == Needs::Kvm && node.mode() & 0o006 != 0o006 => {
                let by_group = node.mode() & 0o060 == 0o060 && node.gid() != 0;
                if by_group {
                    KvmAccess::Group(node.gid())
                } else {
                    KvmAccess::OwnNode(node.rdev())
                }
            }
            _ => KvmAccess::Given,
        };
        Some(Self { id, kvm })
    }
}

pub struct Entry {
    pub stranger: Option<Stranger>,
    pub bounds: Bounds,
    pub kept: Vec<OwnedFd>,
    pub ruleset: OwnedFd,
    pub filters: Filters,
    pub supervisor: Pid,
}

impl Entry {
    pub fn enter(&mut self) -> io::Result<()> {
        unistd::setsid()?;
        let namespaces =
            CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
        // Namespaces are a second fence; many hosts allow none.
        if let Some(stranger) = self.stranger {
            let _ = unshare(namespaces);
            self.become_stranger(stranger)?;
        } else {
            let _ = unshare(namespaces | CloneFlags::CLONE_NEWUSER);
        }
        // A change of user clears this, so it comes after.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if unistd::getppid() != self.supervisor {
            return Err(io::ErrorKind::NotConnected.into());
        }
        doberman_host::close_all_on_exec()?;
        for descriptor in &self.kept {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        for (resource, bound) in [
            (Resource::RLIMIT_AS, self.bounds.address_space),
            (Resource::RLIMIT_FSIZE, self.bounds.file_size),
            (Resource::RLIMIT_NOFILE, OPEN_FILES),
            // A core dump would hold the guest's memory.
            (Resource::RLIMIT_CORE, 0),
        ] {
            let bound = bound.min(nix::sys::resource::getrlimit(resource)?.1);
            setrlimit(resource, bound, bound)?;
        }
        prctl::set_no_new_privs()?;
        sys::enter_landlock(&self.ruleset)?;
        self.filters.apply()
    }

    fn become_stranger(&self, stranger: Stranger) -> io::Result<()> {
        let (user, group) = (Uid::from_raw(stranger.id), Gid::from_raw(stranger.id));
        let mut groups = None;
        match stranger.kvm {
            KvmAccess::Given => {}
            KvmAccess::Group(kvm) => groups = Some(Gid::from_raw(kvm)),
            KvmAccess::OwnNode(device) => self.make_own_dev(device)?,
        }
        unistd::setgroups(groups.as_slice())?;
        unistd::setresgid(group, group, group)?;
        Ok(unistd::setresuid(user, user, user)?)
    }

    fn make_own_dev(&self, kvm: u64) -> io::Result<()> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_SLAVE,
            None::<&str>,
        )?;
        mount(
            Some("dev"),
            "/dev",
            Some("tmpfs"),
            MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
            Some("mode=755"),
        )?;
        stat::umask(Mode::empty());
        for (path, device) in [
            (c"/dev/kvm", kvm),
            (c"/dev/null", makedev(1, 3)),
            (c"/dev/urandom", makedev(1, 9)),
        ] {
            mknod(
                path,
                SFlag::S_IFCHR,
                Mode::from_bits_truncate(0o666),
                device,
            )?;
            sys::allow_device(&self.ruleset, path)?;
        }
        Ok(())
    }
}
