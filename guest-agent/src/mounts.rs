//! The kernel's modules and file systems, and the parts of the workload's tree that no session changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::MsFlags;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use crate::error::{Context, Result};
use crate::tree::{Tree, make_directory};

/// The image, under a layer in memory that takes mount points and the session's settings.
pub const ROOT: &str = "/sandbox";
/// The scratch disk; see [`doberman_protocol::SCRATCH_DIRECTORIES`].
pub const SCRATCH: &str = "/scratch";

pub const PLAIN: MsFlags = MsFlags::MS_NOSUID
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOATIME);
pub const INERT: MsFlags = PLAIN.union(MsFlags::MS_NOEXEC);
pub const READ_ONLY: MsFlags = PLAIN.union(MsFlags::MS_RDONLY);

const DEVICES: [(&str, u64, u64); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Mounts what the agent itself needs, and loads the drivers.
pub fn start_kernel() -> Result<()> {
    nix::sys::stat::umask(Mode::empty());
    mount("devtmpfs", "dev", "/dev", MsFlags::MS_NOSUID, "")?;
    mount("proc", "proc", "/proc", INERT, "")?;
    mount("sysfs", "sys", "/sys", INERT, "")?;
    // Without `favordynmods`, every move into a cgroup waits for an RCU grace period.
    // With `nsdelegate`, no cgroup namespace can change the limits of its own top.
    let options = "favordynmods,nsdelegate";
    mount("cgroup2", "cgroup", "/sys/fs/cgroup", INERT, options)?;

    let modules = fs::read_dir("/modules").context("list the kernel's modules")?;
    let mut modules: Vec<_> = modules.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for path in modules {
        if !(crate::channel::is_serial() && path.to_string_lossy().contains("vsock")) {
            let module = fs::File::open(&path).context(format_args!("open {}", path.display()))?;
            finit_module(module, c"", ModuleInitFlags::empty())
                .context(format_args!("load {}", path.display()))?;
        }
        fs::remove_file(&path).context(format_args!("remove {}", path.display()))?;
    }
    Ok(())
}

/// Mounts the image at [`ROOT`], with its own `/proc`, `/sys` and `/dev`.
pub fn start_root() -> Result<()> {
    mount("ext4", "/dev/vda", "/image", READ_ONLY, "")?;
    mount("tmpfs", "settings", "/settings", PLAIN, "mode=755")?;
    make_directory("/settings/upper")?;
    make_directory("/settings/work")?;
    mount(
        "overlay",
        "root",
        ROOT,
        PLAIN,
        "lowerdir=/image,upperdir=/settings/upper,workdir=/settings/work",
    )?;

    let root = Tree::at(ROOT);
    mount(
        "proc",
        "proc",
        root.directory("proc")?,
        INERT,
        "hidepid=invisible",
    )?;
    mount(
        "sysfs",
        "sys",
        root.directory("sys")?,
        INERT | MsFlags::MS_RDONLY,
        "",
    )?;
    bind_read_only("/sys/fs/cgroup", root.directory("sys/fs/cgroup")?)?;

    mount(
        "tmpfs",
        "dev",
        root.directory("dev")?,
        MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
        "mode=755,size=64k",
    )?;
    let dev = root.directory("dev")?;
    for (name, major, minor) in DEVICES {
        make_device(&dev.join(name), major, minor)?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, dev.join(name)).context(format_args!("link /dev/{name}"))?;
    }
    mount(
        "devpts",
        "pts",
        dev.join("pts"),
        MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
        "ptmxmode=666,mode=620",
    )
}

/// A character device that everyone may use.
pub fn make_device(path: &Path, major: u64, minor: u64) -> Result<()> {
    let mode = Mode::from_bits_truncate(0o666);
    mknod(path, SFlag::S_IFCHR, mode, makedev(major, minor))
        .context(format_args!("make {}", path.display()))
}

/// `upper` and `work` are on the scratch disk. `volatile` skips every sync, since that disk outlives
/// the session only once it is frozen.
pub fn scratch_overlay(
    target: &str,
    lower: &str,
    [upper, work]: [&str; 2],
    flags: MsFlags,
    redirect: &str,
) -> Result<()> {
    let options = format!(
        "lowerdir={lower},upperdir={SCRATCH}/{upper},workdir={SCRATCH}/{work},{redirect},metacopy=off,volatile"
    );
    mount("overlay", "overlay", target, flags, &options)
}

/// Mounts a file system, on a directory that is made if it is missing.
pub fn mount(
    kind: &str,
    source: &str,
    target: impl AsRef<Path>,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    make_directory(&target)?;
    nix::mount::mount(
        Some(source),
        target.as_ref(),
        Some(kind),
        flags,
        Some(options),
    )
    .context(format_args!("mount {source} ({kind})"))
}

/// Shows `source`, with all that is mounted below it, at `target`.
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, flags) = (source.as_ref(), MsFlags::MS_BIND | MsFlags::MS_REC);
    nix::mount::mount(
        Some(source),
        target.as_ref(),
        None::<&str>,
        flags,
        None::<&str>,
    )
    .context(format_args!("bind {}", source.display()))
}

pub fn bind_read_only(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    bind(source, &target)?;
    make_read_only(target)
}

/// Affects this one mount, not other mounts of the same file system or those below it.
pub fn make_read_only(target: impl AsRef<Path>) -> Result<()> {
    let (target, flags) = (
        target.as_ref(),
        MsFlags::MS_REMOUNT | MsFlags::MS_BIND | READ_ONLY,
    );
    nix::mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .context(format_args!("make {} read-only", target.display()))
}
