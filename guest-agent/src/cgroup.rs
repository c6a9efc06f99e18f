//! The cgroup that holds every workload process, and its limits.

use std::fs::{self, File, OpenOptions};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use doberman_protocol::{Limits, MAX_LISTED_PROCESSES, Mode};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use crate::error::{Context, Result};
use crate::tree::make_directory;

/// The cgroup as `/proc/<pid>/cgroup` names it.
const NAME: &str = "/workload";
/// A cgroup that shares its controllers out can hold no process itself, so a privileged workload starts in this one
/// below it, beside those of its containers.
const JOBS: &str = "/jobs";
const CONTAINERS_CONTROLLERS: &str = "+cpu +cpuset +io +memory +pids";
/// Docker gives a container ten seconds to stop.
const SHUTDOWN_TIME: Duration = Duration::from_secs(20);
const MOUNT: &str = "/sys/fs/cgroup";

/// Makes the cgroup, and returns the file through which a process joins it.
pub fn create() -> Result<File> {
    fs::write(format!("{MOUNT}/cgroup.subtree_control"), "+memory +pids")
        .context("enable cgroup controllers")?;
    make_joinable(&format!("{MOUNT}{NAME}"))
}

/// As [`create`], for a privileged workload.
pub fn create_below(mode: Mode) -> Result<File> {
    if mode.has_containers() {
        fs::write(
            format!("{MOUNT}/cgroup.subtree_control"),
            CONTAINERS_CONTROLLERS,
        )
        .context("enable the controllers for containers")?;
        write("cgroup.subtree_control", CONTAINERS_CONTROLLERS)?;
    }
    make_joinable(&format!("{MOUNT}{NAME}{JOBS}"))
}

fn make_joinable(directory: &str) -> Result<File> {
    make_directory(directory)?;
    OpenOptions::new()
        .write(true)
        .open(format!("{directory}/cgroup.procs"))
        .context("open the workload's cgroup")
}

/// The cgroup of a job, as the job itself sees it.
pub fn name_for_jobs(mode: Mode) -> &'static str {
    if mode.is_privileged() { JOBS } else { NAME }
}

/// Has the agent be in the workload's cgroup for a moment. A cgroup namespace starts where its maker is.
pub fn visit<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    write("cgroup.procs", "0")?;
    let done = work();
    fs::write(format!("{MOUNT}/cgroup.procs"), "0").context("leave the workload's cgroup")?;
    done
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
    let mut ids = Vec::new();
    let mut groups = vec![PathBuf::from(path(""))];
    while let Some(group) = groups.pop() {
        let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        ids.extend(listed.lines().filter_map(|id| id.parse::<u32>().ok()));
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        groups.extend(below.map(|entry| entry.path()));
    }
    ids.truncate(MAX_LISTED_PROCESSES);
    ids
}

/// Whether a process is known to be outside the cgroup.
pub fn lacks(pid: u32) -> bool {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup"));
    groups.is_ok_and(|groups| crate::procfs::field(&groups, "0:") == Some("/"))
}

/// Asks every workload process to end, as a machine that shuts down does, and waits a while for that.
pub async fn shut_down() {
    for id in processes() {
        let _ = signal::kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM);
    }
    let began = Instant::now();
    while is_populated().unwrap_or(false) && began.elapsed() < SHUTDOWN_TIME {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn is_populated() -> Result<bool> {
    Ok(read("cgroup.events")?.contains("populated 1"))
}

/// Kills every workload process, and waits until they are gone.
pub async fn kill() -> Result<()> {
    while is_populated()? {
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
