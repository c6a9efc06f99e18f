//! The one thread that starts workload processes.
//!
//! The thread itself carries the seccomp filter, the bounding set and any namespaces, so whatever it starts has them.
//! Each child then joins the cgroup, enters the tree and takes the workload's user.
//!
//! The thread for an unprivileged workload is made before the snapshot. A privileged one gets another.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};

use doberman_protocol::Mode;
use tokio::sync::oneshot;

use crate::error::{Context, Result};
use crate::execs::{self, Rules};
use crate::reaper::{Child, Reaper};
use crate::reports::Reports;
use crate::sandbox::Sandbox;
use crate::sys::{self, Confinement, Role};
use crate::{cgroup, namespaces, seccomp};

/// What package managers need: chown, the file permission overrides, fsetid, kill, setgid, setuid,
/// low ports, chroot, audit records and file capabilities.
const IMAGE_BUILD_CAPABILITIES: [u32; 11] = [0, 1, 3, 4, 5, 6, 7, 10, 18, 29, 31];

type Work = Box<dyn FnOnce(&Reaper) + Send>;

/// A spawner that awaits its session.
pub struct Idle {
    thread: Thread,
    cgroup: File,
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
}

struct Thread {
    id: nix::unistd::Pid,
    work: mpsc::Sender<Work>,
}

impl Idle {
    pub fn start(reports: Reports) -> Result<Self> {
        let reaper = Reaper::start();
        let rules = Arc::default();
        let (thread, listener) = Thread::start(reaper.clone(), || {
            seccomp::confine_thread(Mode::Unprivileged)
        })?;
        execs::start(listener, Arc::clone(&rules), reports.clone());
        Ok(Self {
            thread,
            cgroup: cgroup::create()?,
            reaper,
            rules,
            reports,
        })
    }

    /// If the workload gets a mount namespace, `sandbox.root` then leads into that.
    pub fn configure(
        mut self,
        sandbox: &mut Sandbox,
        commands: Option<Vec<String>>,
    ) -> Result<Spawner> {
        let mode = sandbox.mode;
        let mut root = sandbox.root.clone();
        match mode {
            Mode::Unprivileged => self.thread.bound_capabilities(&[])?,
            Mode::ImageBuild => self.thread.bound_capabilities(&IMAGE_BUILD_CAPABILITIES)?,
            Mode::Privileged { .. } => {
                self.make_privileged(mode)?;
                root = "/".into();
                sandbox.root = PathBuf::from(format!("/proc/1/task/{}/root", self.thread.id));
            }
        }
        let _ = self.rules.set(Rules {
            fixed_root: (!mode.is_privileged()).then(|| root.clone()),
            commands,
        });
        Ok(Spawner {
            thread: self.thread,
            cgroup: Arc::new(self.cgroup),
            root: CString::new(root.as_os_str().as_bytes()).context("name the root")?,
            mode,
        })
    }

    fn make_privileged(&mut self, mode: Mode) -> Result<()> {
        let prepare = move || {
            sys::reset_priority();
            namespaces::enter(mode)?;
            seccomp::confine_thread(mode)
        };
        let (thread, listener) = cgroup::visit(|| Thread::start(self.reaper.clone(), prepare))?;
        execs::start(listener, Arc::clone(&self.rules), self.reports.clone());
        self.thread = thread;
        self.cgroup = cgroup::create_below(mode)?;
        Ok(())
    }
}

impl Thread {
    /// `prepare` confines the thread, and returns where its execs arrive.
    fn start(
        reaper: Reaper,
        prepare: impl FnOnce() -> Result<OwnedFd> + Send + 'static,
    ) -> Result<(Self, OwnedFd)> {
        let (work, queue) = mpsc::channel::<Work>();
        let (answer, prepared) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = answer.send((nix::unistd::gettid(), prepare()));
            for work in queue {
                work(&reaper);
            }
        });
        let (id, listener) = prepared.recv().context("start the spawner")?;
        Ok((Self { id, work }, listener?))
    }

    fn bound_capabilities(&self, kept: &'static [u32]) -> Result<()> {
        let sent = self.work.send(Box::new(|_| sys::bound_capabilities(kept)));
        sent.map_err(|_| nix::Error::ESRCH)
            .context("reach the spawner")
    }
}

impl Spawner {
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
