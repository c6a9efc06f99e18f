//! The workload's file tree for one session.
//!
//! The workspace and the mounts are one overlay: the host's read-only disks below, and the scratch
//! disk above. The scratch disk also holds the home and output directories, so it bounds them all.
//! A set-up layer lies beneath both the workspace and the home. A kept home has a disk of its own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use doberman_protocol::{
    BUNDLE, CERTIFICATE, File, HOME, LFS_FILTER, Mode, ORIGINAL, OUTPUT, PATH_COPY, Placement,
    SOURCE, Setup, WORKLOAD_ID,
};

use crate::error::{Context, Result};
use crate::mounts::{
    self, INERT, PLAIN, READ_ONLY, ROOT, SCRATCH, bind, bind_read_only, mount, scratch_overlay,
};
use crate::network::{AGENT_ADDRESS, HOSTNAME};
use crate::root_disk::{self, WRITABLE_ROOT};
use crate::tree::{Tree, make_directory};
use crate::{kept_home, setup_layer};

/// The workspace, writable if it has sealed files: `source` and `mounts/<index>`.
pub const TREE: &str = "/tree";
/// The home, where it is kept or has a set-up layer beneath it.
const LAYERED_HOME: &str = "/home";
/// The workspace disks, lowest layer first.
const LAYERS: [(&str, &str); 2] = [("/dev/vdb", "/base"), ("/dev/vdc", "/delta")];

pub struct Sandbox {
    /// The workload's `/`, as the agent reaches it.
    pub root: PathBuf,
    pub mode: Mode,
    /// Where the workload sees each mount.
    pub mounts: Vec<String>,
    /// Where the agent sees [`ORIGINAL`], if that is mounted.
    pub original: Option<PathBuf>,
}

/// Settings that are the same in every session, written before the snapshot.
pub fn write_fixed_settings() -> Result<()> {
    let root = Tree::at(ROOT);
    root.write(
        "etc/resolv.conf",
        format!("nameserver {AGENT_ADDRESS}\n").as_bytes(),
    )?;
    root.write(
        "etc/hosts",
        format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n").as_bytes(),
    )?;
    root.write("etc/hostname", format!("{HOSTNAME}\n").as_bytes())?;
    root.append(
        "etc/passwd",
        &format!("sandbox:x:{WORKLOAD_ID}:{WORKLOAD_ID}::{HOME}:/bin/sh"),
    )?;
    root.append("etc/group", &format!("sandbox:x:{WORKLOAD_ID}:"))?;
    // Over HTTP/2, libcurl 7.84 to 8.4 can ask git for more of a request that has ended, and both wait for ever.
    root.append("etc/gitconfig", "[http]\n\tversion = HTTP/1.1")?;
    root.write(LFS_FILTER, include_bytes!("lfs.sh"))?;
    root.write(
        "etc/profile.d/doberman.sh",
        format!("PATH=${{{PATH_COPY}:-$PATH}}\n").as_bytes(),
    )?;
    [SOURCE, OUTPUT, HOME, ORIGINAL]
        .iter()
        .try_for_each(|path| root.directory(path).map(drop))?;
    // A session fills these in, which is quicker than making them on an overlay.
    [BUNDLE, CERTIFICATE]
        .iter()
        .try_for_each(|path| root.write(path, b"").map(drop))?;
    // Their size is set with the session's limits.
    ["tmp", "dev/shm"]
        .iter()
        .try_for_each(|path| mount("tmpfs", "tmp", root.directory(path)?, INERT, "mode=1777"))
}

impl Sandbox {
    pub fn assemble(setup: &Setup) -> Result<Self> {
        mount(
            "ext4",
            "/dev/vdd",
            SCRATCH,
            PLAIN,
            "nobarrier,noinit_itable,no_prefetch_block_bitmaps",
        )?;
        let mut lower = Vec::new();
        for (device, directory) in LAYERS.iter().take(setup.layers) {
            mount("ext4", device, directory, READ_ONLY, "")?;
            lower.insert(0, format!("{directory}/tree"));
        }
        if setup.has_setup_layer {
            setup_layer::attach()?;
        }
        mount_tree(setup, &lower)?;

        let image = Tree::at(ROOT);
        for path in ["tmp", "dev/shm"] {
            let (flags, size) = (
                INERT | nix::mount::MsFlags::MS_REMOUNT,
                format!("size={}", setup.limits.tmp),
            );
            mount("tmpfs", "tmp", image.resolve(path)?, flags, &size)?;
        }
        let sources: Vec<_> = (0..setup.mounts.len())
            .map(|index| PathBuf::from(format!("{TREE}/mounts/{index}")))
            .collect();
        let root = mount_root(setup)?;

        let tree = Tree::at(root);
        bind(mount_home(setup)?, tree.resolve(HOME)?)?;
        bind(format!("{SCRATCH}/output"), tree.resolve(OUTPUT)?)?;
        bind(format!("{TREE}/source"), tree.resolve(SOURCE)?)?;
        for (source, target) in sources.iter().zip(&setup.mounts) {
            bind_read_only(
                source,
                if source.is_dir() {
                    tree.directory(target)?
                } else {
                    tree.write(target, b"")?
                },
            )?;
        }
        let mut original = None;
        if setup.shows_original {
            let target = original.insert(tree.resolve(ORIGINAL)?);
            show_original(&lower, target)?;
        }
        if !setup.writable {
            mounts::make_read_only(tree.resolve(SOURCE)?)?;
        }
        if setup.mode == Mode::Unprivileged {
            mounts::make_read_only(root)?;
        }
        Ok(Self {
            root: root.into(),
            mode: setup.mode,
            mounts: setup.mounts.clone(),
            original,
        })
    }

    /// The kernel's name for an open file as the workload would give it; none if it is outside the workload's tree.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        if self.mode.is_privileged() {
            // The kernel counts from the top of the opener's own mount namespace, which may be a container's.
            return Some(path.to_owned());
        }
        path.strip_prefix(&self.root)
            .ok()
            .map(|rest| Path::new("/").join(rest))
    }
}

/// Returns where the agent sees the workload's root, which has the session's files by then.
fn mount_root(setup: &Setup) -> Result<&'static str> {
    let place_files = |root| {
        let mut files = setup.files.iter();
        files.try_for_each(|file| place(file, &Tree::at(root), setup.mode))
    };
    match setup.mode {
        Mode::Unprivileged => {
            place_files(ROOT)?;
            Ok(ROOT)
        }
        Mode::ImageBuild => {
            place_files(ROOT)?;
            root_disk::for_image_build()?;
            Ok(WRITABLE_ROOT)
        }
        Mode::Privileged { .. } => {
            // They go on top, since the set-up layer has those of the session that made it.
            root_disk::for_privileged(setup)?;
            place_files(WRITABLE_ROOT)?;
            Ok(WRITABLE_ROOT)
        }
    }
}

/// `workspace` has its disks' directories, highest first.
fn mount_tree(setup: &Setup, workspace: &[String]) -> Result<()> {
    let mut lower = workspace.to_vec();
    if setup.has_setup_layer {
        lower.push(setup_layer::TREE.to_owned());
    }
    match lower.as_slice() {
        // Nothing will be written, not even a sealed file filled, and an overlay slows every lookup.
        [only] if !setup.writable && setup.sealed.is_empty() => {
            make_directory(TREE)?;
            bind(only, TREE)
        }
        _ => scratch_overlay(
            TREE,
            &lower.join(":"),
            ["upper", "work"],
            PLAIN,
            "redirect_dir=on",
        ),
    }
}

/// Returns where the agent sees it.
fn mount_home(setup: &Setup) -> Result<String> {
    let own = format!("{SCRATCH}/home");
    if setup.mode.user() != WORKLOAD_ID {
        // pip keeps no cache in a home that is another user's.
        chown(&own, Some(0), Some(0)).context("give root the home")?;
    }
    if setup.has_kept_home {
        kept_home::attach(setup, &own, LAYERED_HOME)?;
        return Ok(LAYERED_HOME.to_owned());
    }
    if !setup.has_setup_layer {
        return Ok(own);
    }
    let writable = ["home", "home-work"];
    scratch_overlay(
        LAYERED_HOME,
        setup_layer::HOME,
        writable,
        PLAIN,
        "redirect_dir=on",
    )?;
    Ok(LAYERED_HOME.to_owned())
}

fn place(file: &File, image: &Tree, mode: Mode) -> Result<()> {
    let is_present = || image.resolve(&file.path).is_ok_and(|path| path.is_file());
    let permissions = match file.placement {
        Placement::Replace if !is_present() => return Ok(()),
        Placement::MissingProgram if is_present() => return Ok(()),
        Placement::Always | Placement::Replace => {
            return image.write(&file.path, &file.content).map(drop);
        }
        Placement::Program | Placement::MissingProgram => {
            let written = image.write(&file.path, &file.content)?;
            return fs::set_permissions(written, fs::Permissions::from_mode(0o755))
                .context(format_args!("make {} a program", file.path));
        }
        Placement::Home | Placement::HomeDefault => 0o644,
        Placement::HomeProgram => 0o755,
    };
    let home = match mode {
        // There this lies below what is being built.
        Mode::ImageBuild => image.directory("root")?,
        Mode::Unprivileged | Mode::Privileged { .. } => Path::new(SCRATCH).join("home"),
    };
    let owner = mode.user();
    let written = Tree::at(&home).write(&file.path, &file.content)?;
    let failed = format!("give the workload {}", file.path);
    for path in written.ancestors().take_while(|path| *path != home) {
        chown(path, Some(owner), Some(owner)).context(&failed)?;
    }
    fs::set_permissions(written, fs::Permissions::from_mode(permissions)).context(&failed)
}

/// The workspace without the workload's changes. Its sealed files are holes that nothing fills.
fn show_original(lower: &[String], target: &Path) -> Result<()> {
    if let [only] = lower {
        return bind_read_only(format!("{only}/source"), target);
    }
    let options = format!("lowerdir={}", lower.join(":"));
    mount("overlay", "overlay", "/original", READ_ONLY, &options)?;
    bind_read_only("/original/source", target)
}
