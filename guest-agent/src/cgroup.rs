//! The cgroup that holds every workload process, and its limits.

use std::fs::{self, File, OpenOptions};
use std::time::Duration;

use doberman_protocol::{Limits, MAX_LISTED_PROCESSES};

use crate::error::{Context, Result};
use crate::tree::make_directory;

/// The cgroup as `/proc/<pid>/cgroup` names it.
pub const NAME: &str = "/workload";
const MOUNT: &str = "/sys/fs/cgroup";

/// Makes the cgroup, and returns the file through which a process joins it.
pub fn create() -> Result<File> {
    fs::write(format!("{MOUNT}/cgroup.subtree_control"), "+memory +pids")
        .context("enable cgroup controllers")?;
    make_directory(format!("{MOUNT}{NAME}"))?;
    OpenOptions::new()
        .write(true)
        .open(path("cgroup.procs"))
        .context("open the workload's cgroup")
}

pub fn limit(limits: Limits) -> Result<()> {
    write("memory.max", &limits.memory.to_string())?;
    write("pids.max", &limits.pids.to_string())
}

/// A limit as the kernel holds it; "max" is none.
pub fn number(file: &str) -> Result<u64> {
    Ok(read(file)?.trim().parse().unwrap_or(u64::MAX))
}

pub fn out_of_memory_kills() -> Result<u64> {
    let events = read("memory.events")?;
    Ok(events
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        .unwrap_or(0))
}

pub fn processes() -> Vec<u32> {
    let listed = read("cgroup.procs").unwrap_or_default();
    let ids = listed.lines().filter_map(|id| id.parse().ok());
    ids.take(MAX_LISTED_PROCESSES).collect()
}

/// Whether a process is known to be outside the cgroup.
pub fn lacks(pid: u32) -> bool {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup"));
    groups.is_ok_and(|groups| crate::procfs::field(&groups, "0:") == Some("/"))
}

/// Kills every workload process, and waits until they are gone.
pub async fn kill() -> Result<()> {
    while read("cgroup.events")?.contains("populated 1") {
        write("cgroup.kill", "1")?;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

fn path(file: &str) -> String {
    format!("{MOUNT}{NAME}/{file}")
}

fn read(file: &str) -> Result<String> {
    fs::read_to_string(path(file)).context(format_args!("read {file}"))
}

fn write(file: &str, value: &str) -> Result<()> {
    fs::write(path(file), value).context(format_args!("set {file}"))
}
