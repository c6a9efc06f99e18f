//! What a VM is made of, whichever VMM runs it.

use std::path::Path;

use doberman_images::{Image, Kernel};
use doberman_profiles::Limits;

use crate::jail::Access;
use crate::vmm::Vmm;

// The names of a VMM's files, in its directory and in a snapshot.
pub const KERNEL: &str = "kernel";
pub const INITRD: &str = "initrd";
pub const MEMORY: &str = "memory";
pub const STATE: &str = "state";
/// In the order in which the guest names them, from `vda`.
pub const DISKS: [(&str, Access); 6] = [
    ("image", Access::Read),
    ("base", Access::Read),
    ("delta", Access::Read),
    ("scratch", Access::Write),
    ("setup", Access::Read),
    (LASTING_DISK, Access::Write),
];
/// The one disk that is written and outlives its session, so that the guest's flushes must reach the host's device.
pub const LASTING_DISK: &str = "home";

/// A guest whose kernel fails resets at once, which ends its VMM. The security modules that are left out have no
/// policy here, and would only slow each call.
pub const KERNEL_ARGUMENTS: &str = "quiet panic=-1 oops=panic cryptomgr.notests \
    transparent_hugepage=madvise rcupdate.rcu_expedited=1 audit=0 nowatchdog lsm=landlock,yama";

/// What the guest's kernel and the agent use, whatever the machine's size.
const SYSTEM_MEBIBYTES: u64 = 160;
/// The kernel's records of its pages take up to one byte in this many.
const MEMORY_PER_BOOKKEEPING: u64 = 32;
const HUGE_PAGE_MEBIBYTES: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub cpus: u32,
    pub mebibytes: u64,
}

impl Size {
    /// The workload gets all that the profile says; the kernel and the agent get theirs on top.
    pub fn for_limits(limits: &Limits) -> Self {
        let workload = limits.memory.mebibytes();
        let needed = workload + workload / MEMORY_PER_BOOKKEEPING + SYSTEM_MEBIBYTES;
        Self {
            cpus: limits.cpus,
            mebibytes: needed.next_multiple_of(HUGE_PAGE_MEBIBYTES),
        }
    }

    pub(crate) fn memory_bytes(self) -> u64 {
        self.mebibytes << 20
    }
}

/// All that a snapshot depends on.
pub struct Machine {
    pub vmm: Vmm,
    pub kernel: Kernel,
    pub image: Image,
    pub size: Size,
}

/// What a VMM is started with. Unlike a [`Machine`], it may have a disk that is no image.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub vmm: &'a Vmm,
    pub kernel: &'a Kernel,
    pub image: &'a Path,
    pub size: Size,
}

impl Machine {
    pub(crate) fn parts(&self) -> Parts<'_> {
        Parts {
            vmm: &self.vmm,
            kernel: &self.kernel,
            image: &self.image.disk,
            size: self.size,
        }
    }
}

/// A session's disks.
pub struct Disks<'a> {
    pub base: &'a Path,
    /// With one layer, the base again: the machine always has the same devices.
    pub delta: &'a Path,
    pub scratch: &'a Path,
    /// The set-up layer, or else the base again.
    pub setup: &'a Path,
    /// The kept home, or else the scratch disk again.
    pub home: &'a Path,
}

/// How a VM comes to life.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Boot,
    /// Boot, in order to save a snapshot in this directory.
    BootToSave(&'a Path),
    Snapshot(&'a Path),
}

impl Origin<'_> {
    pub(crate) fn kernel_arguments(self) -> String {
        match self {
            Self::BootToSave(_) => format!("{KERNEL_ARGUMENTS} DOBERMAN_SNAPSHOT=1"),
            Self::Boot | Self::Snapshot(_) => KERNEL_ARGUMENTS.to_owned(),
        }
    }
}
