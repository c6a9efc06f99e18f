//! The place of doberman's own git, which reads the workload's commits while the workload runs.
//!
//! That git is the image's. It has the workload's user, so it can read the repository, and a group of its own,
//! so the workload cannot trace it. It is outside the workload's cgroup, and so still starts when the workload
//! has used up its memory or its processes. It takes its settings from a directory of ours, and therefore runs
//! no program that the workspace names.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use doberman_protocol::SAVING;

use crate::error::{Context, Result};
use crate::mounts::{ROOT, bind_read_only};
use crate::sandbox::TREE;
use crate::tree::Tree;
use crate::{cgroup, procfs};

pub const GROUP: u32 = 10002;
const ONLY_THE_GROUP: u32 = 0o750;
const OBJECT_FORMATS: [&str; 2] = ["sha1", "sha256"];
/// What git finds of the workspace's repository. `HEAD` it reads in place.
const SHOWN: [&str; 4] = ["objects", "refs", "packed-refs", "shallow"];
/// These keep git within the memory that the guest has beside the workload's.
const SETTINGS: &str = "\
[core]
\trepositoryformatversion = 1
\tbigFileThreshold = 4m
\tpackedGitLimit = 32m
\tpackedGitWindowSize = 8m
\tdeltaBaseCacheLimit = 16m
\tcompression = 1
\tcommitGraph = false
[pack]
\tthreads = 1
\twindowMemory = 16m
\tdeltaCacheSize = 8m
";

/// Makes [`SAVING`], which is the same in every session.
pub fn prepare() -> Result<()> {
    let root = Tree::at(ROOT);
    root.directory(format!("{SAVING}/source"))?;
    for format in OBJECT_FORMATS {
        let settings = format!("{SETTINGS}[extensions]\n\tobjectformat = {format}\n");
        let config = root.write(&format!("{SAVING}/{format}/config"), settings.as_bytes())?;
        for name in SHOWN {
            symlink(
                format!("../source/.git/{name}"),
                config.with_file_name(name),
            )
            .context(format_args!("link {name}"))?;
        }
    }
    let top = root.resolve(SAVING)?;
    chown(&top, None, Some(GROUP))
        .and_then(|()| fs::set_permissions(&top, Permissions::from_mode(ONLY_THE_GROUP)))
        .context(format_args!("close {SAVING}"))
}

/// Mounts the workspace in [`SAVING`], once. Reads by that way are known not to be the workload's.
pub fn show_workspace(root: &Path) -> Result<()> {
    static IS_SHOWN: AtomicBool = AtomicBool::new(false);
    if IS_SHOWN.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let target = Tree::at(root).resolve(format!("{SAVING}/source"))?;
    bind_read_only(format!("{TREE}/source"), target)
}

/// Whether a process with this `/proc/PID/status` is doberman's git. The workload cannot leave its cgroup;
/// the group is looked at first only because it is at hand.
pub fn is_own_process(pid: u32, status: &str) -> bool {
    let groups = procfs::field(status, "Gid").unwrap_or_default();
    let has_group = groups.split_whitespace().any(|id| id.parse() == Ok(GROUP));
    has_group && cgroup::lacks(pid)
}
