//! The one thread that starts workload processes.
//!
//! The thread itself carries the seccomp filter, the bounding set and any namespaces, so whatever it starts has them.
//! Each child then joins the cgroup, enters the tree and takes the workload's user.
//!
//! The thread for an unprivileged workload is made, and probed, before the snapshot. Any other mode gets a new one.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};

use doberman_protocol::{Mode, SOURCE};
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;

use crate::error::{Context, Result};
use crate::execs::{self, Rules};
use crate::mounts::ROOT;
use crate::reaper::{Child, Reaper};
use crate::reports::Reports;
use crate::sandbox::Sandbox;
use crate::stdio::Descriptor;
use crate::sys::{self, Confinement, Role};
use crate::{cgroup, namespaces, seccomp};

/// What package managers need: chown, the file permission overrides, fsetid, kill, setgid, setuid,
/// low ports, chroot, audit records and file capabilities.
const IMAGE_BUILD_CAPABILITIES: [u32; 11] = [0, 1, 3, 4, 5, 6, 7, 10, 18, 29, 31];

type Work = Box<dyn FnOnce(&Reaper) + Send>;

/// A spawner that awaits its session.
pub struct Idle {
    unprivileged: Spawner,
    reaper: Reaper,
    rules: Arc<OnceLock<Rules>>,
    reports: Reports,
}

pub struct Spawner {
    thread: Thread,
    cgroup: Arc<File>,
    /// The workload's `/`, as the thread reaches it.
    root: CString,
    mode: Mode,
    /// The status and cgroup of a process that it has started as it starts any job.
    pub probed: String,
}

struct Thread {
    id: nix::unistd::Pid,
    work: mpsc::Sender<Work>,
}

impl Idle {
    pub async fn start(reports: Reports) -> Result<Self> {
        let reaper = Reaper::start();
        let rules = Arc::default();
        let mode = Mode::Unprivileged;
        let thread = Thread::start(mode, &reaper, &rules, &reports)?;
        let cgroup = Arc::new(cgroup::create()?);
        Ok(Self {
            unprivileged: Spawner::new(thread, cgroup, ROOT.as_ref(), mode).await?,
            reaper,
            rules,
            reports,
        })
    }

    /// If the workload gets a mount namespace, `sandbox.root` then leads into that.
    pub async fn configure(
        self,
        sandbox: &mut Sandbox,
        commands: Option<Vec<String>>,
    ) -> Result<Spawner> {
        let mode = sandbox.mode;
        let _ = self.rules.set(Rules {
            fixed_root: (!mode.is_privileged()).then(|| sandbox.root.clone()),
            commands,
        });
        match mode {
            Mode::Unprivileged => Ok(self.unprivileged),
            Mode::ImageBuild => {
                let thread = self.start_thread(mode)?;
                Spawner::new(thread, self.unprivileged.cgroup, &sandbox.root, mode).await
            }
            Mode::Privileged { .. } => {
                let thread = cgroup::visit(|| self.start_thread(mode))?;
                sandbox.root = PathBuf::from(format!("/proc/1/task/{}/root", thread.id));
                let cgroup = Arc::new(cgroup::create_below(mode)?);
                Spawner::new(thread, cgroup, "/".as_ref(), mode).await
            }
        }
    }

    fn start_thread(&self, mode: Mode) -> Result<Thread> {
        Thread::start(mode, &self.reaper, &self.rules, &self.reports)
    }
}

impl Thread {
    /// It is confined for `mode`, and its execs are judged by `rules` and reported.
    fn start(
        mode: Mode,
        reaper: &Reaper,
        rules: &Arc<OnceLock<Rules>>,
        reports: &Reports,
    ) -> Result<Self> {
        let reaper = reaper.clone();
        let (work, queue) = mpsc::channel::<Work>();
        let (answer, prepared) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = answer.send((nix::unistd::gettid(), confine_thread(mode)));
            for work in queue {
                work(&reaper);
            }
        });
        let (id, listener) = prepared.recv().context("start the spawner")?;
        execs::start(listener?, Arc::clone(rules), reports.clone());
        Ok(Self { id, work })
    }
}

fn confine_thread(mode: Mode) -> Result<OwnedFd> {
    sys::reset_priority();
    match mode {
        Mode::Unprivileged => sys::bound_capabilities(&[]),
        Mode::ImageBuild => sys::bound_capabilities(&IMAGE_BUILD_CAPABILITIES),
        Mode::Privileged { .. } => namespaces::enter(mode)?,
    }
    seccomp::confine_thread(mode)
}

impl Spawner {
    async fn new(thread: Thread, cgroup: Arc<File>, root: &Path, mode: Mode) -> Result<Self> {
        let mut spawner = Self {
            thread,
            cgroup,
            root: CString::new(root.as_os_str().as_bytes()).context("name the root")?,
            mode,
            probed: String::new(),
        };
        let probed = spawner.probe().await;
        spawner.probed = probed.context("probe the workload's confinement")?;
        Ok(spawner)
    }

    async fn probe(&self) -> io::Result<String> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new("/");
        command.stdout(writer);
        let mut child = self.spawn(command, SOURCE.as_ref(), Role::Probe).await?;
        let mut status = String::new();
        let mut output = Descriptor::new(reader.into())?;
        output.read_to_string(&mut status).await?;
        child.events.recv().await;
        Ok(status)
    }

    pub fn user(&self) -> u32 {
        self.mode.user()
    }

    /// `directory` is as the workload names it.
    pub async fn spawn(
        &self,
        mut command: Command,
        directory: &Path,
        role: Role,
    ) -> io::Result<Child> {
        let (user, group) = match role {
            Role::Saving => (self.user(), crate::saving::GROUP),
            Role::Engine => (0, 0),
            Role::Piped | Role::Terminal | Role::Probe => (self.user(), self.user()),
        };
        sys::confine(
            &mut command,
            Confinement {
                cgroup: self.cgroup.clone(),
                root: self.root.clone(),
                directory: CString::new(directory.as_os_str().as_bytes())?,
                user,
                group,
                role,
            },
        );
        let (answer, child) = oneshot::channel();
        let _ = self.thread.work.send(Box::new(move |reaper| {
            drop(answer.send(reaper.spawn(&mut command)))
        }));
        child.await.map_err(io::Error::other)?
    }
}
