//! A root file system that the workload can change: the image, under a layer on the scratch disk.

use std::fs;

use doberman_protocol::{Mode, Setup};
use nix::mount::MsFlags;

use crate::error::Result;
use crate::mounts::{PLAIN, ROOT, SCRATCH, bind, mount, scratch_overlay};
use crate::setup_layer;
use crate::tree::{Tree, make_directory, make_shared_directory};

/// Where the agent mounts it.
pub const WRITABLE_ROOT: &str = "/writable";
/// What the workload has changed in the image.
pub const CHANGES: &str = "/scratch/root/upper";
const DIRECTORIES: [&str; 2] = ["root/upper", "root/work"];

/// doberman's own settings stay below the layer, and so out of the image that is being built.
pub fn for_image_build() -> Result<()> {
    let image = Tree::at(ROOT);
    // The sandbox's user would otherwise be copied up with any change to these two.
    for name in ["etc/passwd", "etc/group"] {
        let original = fs::read(Tree::at("/image").resolve(name)?);
        image.write(name, &original.unwrap_or_default())?;
    }
    let root = mount_layer(ROOT, PLAIN, "redirect_dir=off")?;
    for name in ["proc", "sys", "dev"] {
        bind(image.resolve(name)?, root.resolve(name)?)?;
    }
    // Installers run programs from /tmp, and need room there.
    let tmp = format!("{SCRATCH}/root/tmp");
    make_shared_directory(&tmp)?;
    bind(tmp, root.resolve("tmp")?)
}

/// As on any machine, setuid programs and devices work here. [`crate::namespaces`] adds `/proc` and `/sys`.
pub fn for_privileged(setup: &Setup) -> Result<()> {
    let image = Tree::at(ROOT);
    if let Mode::Privileged { is_root: true, .. } = setup.mode {
        // The workspace is the sandbox user's, and git would not trust it.
        image.append("etc/gitconfig", "[safe]\n\tdirectory = *")?;
        // `su` and `sudo` refuse a user who has no line here.
        image.append("etc/shadow", "sandbox:*:::::::")?;
    }
    let mut lower = vec![ROOT];
    if setup.has_setup_layer {
        lower.insert(0, setup_layer::ROOT);
    }
    let root = mount_layer(&lower.join(":"), MsFlags::MS_NOATIME, "redirect_dir=on")?;
    bind(image.resolve("dev")?, root.resolve("dev")?)?;
    let size = format!("size={}", setup.limits.tmp);
    mount("tmpfs", "tmp", root.resolve("tmp")?, PLAIN, &size)?;
    make_shared_directory(root.resolve("var/tmp")?)
}

fn mount_layer(lower: &str, flags: MsFlags, redirect: &str) -> Result<Tree> {
    for directory in DIRECTORIES {
        make_directory(format!("{SCRATCH}/{directory}"))?;
    }
    scratch_overlay(WRITABLE_ROOT, lower, DIRECTORIES, flags, redirect)?;
    Ok(Tree::at(WRITABLE_ROOT))
}
