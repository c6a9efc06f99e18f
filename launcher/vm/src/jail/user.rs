//! Who the VMM is when the launcher is root: a user that owns nothing else.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{self, Gid, Uid};

use super::Needs;
use crate::{host, sys};

/// Above the ranges that distributions give to users, services and containers.
const FIRST_UNUSED_ID: u32 = 0x7800_0000;
const NOBODY: u32 = 65534;
/// How many ids `uid_map` shows outside a container's user namespace.
const EVERY_ID: &str = "4294967295";

const OTHERS_READ_WRITE: u32 = libc::S_IROTH | libc::S_IWOTH;
const EVERYONE_READ_WRITE: Mode = Mode::from_bits_truncate(0o666);
// The numbers that Linux gives these devices.
const DEV_NULL: u64 = makedev(1, 3);
const DEV_URANDOM: u64 = makedev(1, 9);

#[derive(Clone, Copy, Debug)]
pub struct JailUser {
    /// Of the user, and of its group.
    pub id: u32,
    kvm: KvmAccess,
}

/// What the user needs in order to open `/dev/kvm`.
#[derive(Clone, Copy, Debug)]
enum KvmAccess {
    Nothing,
    Group(Gid),
    /// Only root may open the host's node, so the VMM gets a `/dev` of its own.
    OwnNode {
        device: u64,
    },
}

impl JailUser {
    pub fn if_root(needs: Needs) -> Option<Self> {
        if !Uid::effective().is_root() {
            return None;
        }
        let kvm = match needs {
            Needs::Emulation => KvmAccess::Nothing,
            Needs::Kvm => KvmAccess::on_this_host(),
        };
        Some(Self {
            id: unused_id(),
            kvm,
        })
    }

    /// Gives up root for good. Allocates nothing.
    pub fn switch_to(self, landlock_ruleset: &OwnedFd) -> io::Result<()> {
        match self.kvm {
            KvmAccess::Nothing => unistd::setgroups(&[])?,
            KvmAccess::Group(kvm) => unistd::setgroups(&[kvm])?,
            KvmAccess::OwnNode { device } => {
                make_own_dev(device, landlock_ruleset)?;
                unistd::setgroups(&[])?;
            }
        }
        let group = Gid::from_raw(self.id);
        unistd::setresgid(group, group, group)?;
        // Last, since it takes away the right to do the rest.
        let user = Uid::from_raw(self.id);
        Ok(unistd::setresuid(user, user, user)?)
    }
}

impl KvmAccess {
    fn on_this_host() -> Self {
        let Ok(node) = fs::metadata(host::KVM) else {
            return Self::Nothing;
        };
        if node.mode() & OTHERS_READ_WRITE == OTHERS_READ_WRITE {
            return Self::Nothing;
        }
        if let Some(group) = host::kvm_group(&node) {
            return Self::Group(group);
        }
        Self::OwnNode {
            device: node.rdev(),
        }
    }
}

/// Another for each launcher, except in a container's user namespace, which has only the low ids.
fn unused_id() -> u32 {
    match fs::read_to_string("/proc/self/uid_map") {
        Ok(map) if !map.contains(EVERY_ID) => NOBODY,
        _ => FIRST_UNUSED_ID + std::process::id(),
    }
}

fn make_own_dev(kvm: u64, landlock_ruleset: &OwnedFd) -> io::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    // What is mounted from here on must not reach the host.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    mount(Some("dev"), "/dev", Some("tmpfs"), flags, Some("mode=755"))?;
    umask(Mode::empty());
    make_device(c"/dev/kvm", kvm, landlock_ruleset)?;
    make_device(c"/dev/null", DEV_NULL, landlock_ruleset)?;
    make_device(c"/dev/urandom", DEV_URANDOM, landlock_ruleset)
}

fn make_device(path: &CStr, device: u64, landlock_ruleset: &OwnedFd) -> io::Result<()> {
    mknod(path, SFlag::S_IFCHR, EVERYONE_READ_WRITE, device)?;
    // The ruleset knows only the host's nodes.
    sys::allow_device(landlock_ruleset, path)
}
