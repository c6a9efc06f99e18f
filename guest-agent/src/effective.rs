//! Reads back from the kernel what it really enforces, for the host to compare with the profile.

use doberman_protocol::{Effective, SOURCE};
use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};

use crate::cgroup;
use crate::error::{Context, Result};
use crate::mounts::SCRATCH;
use crate::procfs::field;
use crate::sandbox::Sandbox;
use crate::spawner::Spawner;
use crate::tree::Tree;

pub fn read_back(sandbox: &Sandbox, spawner: &Spawner) -> Result<Effective> {
    let status = &spawner.probed;
    let id = |name| {
        field(status, name).and_then(|ids| {
            ids.split_whitespace()
                .filter_map(|id| id.parse().ok())
                .min()
        })
    };
    let set = |name| {
        field(status, name)
            .and_then(|set| u64::from_str_radix(set, 16).ok())
            .unwrap_or(u64::MAX)
    };
    let in_cgroup = field(status, "0:") == Some(cgroup::name_for_jobs(sandbox.mode));
    let limit = |file| {
        if in_cgroup {
            cgroup::number(file)
        } else {
            Ok(u64::MAX)
        }
    };

    let tree = Tree::at(&sandbox.root);
    let mount = |path: &str| statvfs(&tree.resolve(path)?).context(format_args!("look at {path}"));
    let writable = |path: &str| Ok(!mount(path)?.flags().contains(FsFlags::ST_RDONLY));
    let size = |mount: Statvfs| mount.blocks() * mount.fragment_size();
    let tmp = mount("/tmp")?;
    let cpus = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).context("count the CPUs")?;
    Ok(Effective {
        uid: id("Uid").unwrap_or(0),
        gid: id("Gid").unwrap_or(0),
        capabilities: ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
            .into_iter()
            .fold(0, |all, name| all | set(name)),
        no_new_privileges: field(status, "NoNewPrivs") == Some("1"),
        seccomp: field(status, "Seccomp") == Some("2"),
        cpus: (0..nix::sched::CpuSet::count())
            .filter(|cpu| cpus.is_set(*cpu) == Ok(true))
            .count() as u64,
        memory: limit("memory.max")?,
        pids: limit("pids.max")?,
        disk: size(statvfs(SCRATCH).context("look at the scratch disk")?),
        tmp: size(tmp),
        tmp_noexec_nosuid: tmp
            .flags()
            .contains(FsFlags::ST_NOEXEC | FsFlags::ST_NOSUID),
        root_writable: writable("/")?,
        workspace_writable: writable(SOURCE)?,
        mounts_writable: sandbox
            .mounts
            .iter()
            .map(|path| writable(path))
            .collect::<Result<Vec<_>>>()?
            .contains(&true),
        network_cards: std::fs::read_dir("/sys/class/net")
            .context("list network cards")?
            .count() as u64
            - 1,
    })
}
