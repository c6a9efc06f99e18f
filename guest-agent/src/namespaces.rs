//! The mount and cgroup namespaces of a privileged workload.
//!
//! Container runtimes and browsers refuse to work in a mere `chroot`. And in a cgroup namespace, whatever an engine
//! makes lies below the workload's limits. Neither keeps root from the agent: nothing here is a boundary.

use doberman_protocol::Mode;
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, chroot};

use crate::error::{Context, Result};
use crate::mounts::mount;
use crate::root_disk::WRITABLE_ROOT;
use crate::tree::Tree;

/// With any other flag, a user namespace could not mount these anew.
const USUAL: MsFlags = MsFlags::MS_NOSUID
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOEXEC);

/// Moves the calling thread, and all that it starts, into the writable root. The agent must be in the workload's cgroup.
pub fn enter(mode: Mode) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP).context("make namespaces")?;
    mount_kernel_files(mode)?;

    // `pivot_root` cannot leave the initramfs, so the new root is mounted over it.
    chdir(WRITABLE_ROOT).context("enter the root")?;
    change(Some("."), MsFlags::MS_MOVE).context("move the root")?;
    chroot(".").context("change the root")?;
    // Engines expect this, as systemd sets it.
    change(None, MsFlags::MS_SHARED | MsFlags::MS_REC).context("share the mounts")
}

fn mount_kernel_files(mode: Mode) -> Result<()> {
    let root = Tree::at(WRITABLE_ROOT);
    let flags = if mode.has_containers() {
        USUAL
    } else {
        USUAL | MsFlags::MS_RDONLY
    };
    mount("proc", "proc", root.resolve("proc")?, USUAL, "")?;
    mount("sysfs", "sys", root.resolve("sys")?, flags, "")?;
    mount(
        "cgroup2",
        "cgroup",
        root.resolve("sys/fs/cgroup")?,
        flags,
        "",
    )
}

fn change(source: Option<&str>, flags: MsFlags) -> nix::Result<()> {
    nix::mount::mount(source, "/", None::<&str>, flags, None::<&str>)
}
