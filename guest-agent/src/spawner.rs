//! The one thread that starts workload processes.
//!
//! The thread itself carries the seccomp filter, no-new-privileges and the bounding set, so whatever
//! it starts has them. Each child then joins the cgroup, enters the tree and gives up root.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};

use doberman_protocol::{Identity, WORKLOAD_ID};
use tokio::sync::oneshot;

use crate::error::{Context, Result};
use crate::execs::{self, Rules};
use crate::reaper::{Child, Reaper};
use crate::reports::Reports;
use crate::sys::{self, Confinement, Role};

/// What package managers need: chown, the file permission overrides, fsetid, kill, setgid, setuid,
/// low ports, chroot, audit records and file capabilities.
const ROOT_CAPABILITIES: [u32; 11] = [0, 1, 3, 4, 5, 6, 7, 10, 18, 29, 31];

type Work = Box<dyn FnOnce(&Reaper) + Send>;

pub struct Spawner {
    work: mpsc::Sender<Work>,
    cgroup: Arc<File>,
    rules: Arc<OnceLock<Rules>>,
    identity: OnceLock<Identity>,
}

impl Spawner {
    pub fn start(cgroup: File, reports: Reports) -> Result<Self> {
        let reaper = Reaper::start();
        let (work, queue) = mpsc::channel::<Work>();
        let (confined, listener) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = confined.send(crate::seccomp::confine_thread());
            for work in queue {
                work(&reaper);
            }
        });
        let rules = Arc::default();
        execs::start(
            listener.recv().context("start the spawner")??,
            Arc::clone(&rules),
            reports,
        );
        Ok(Self {
            work,
            cgroup: Arc::new(cgroup),
            rules,
            identity: OnceLock::new(),
        })
    }

    /// Until this is done, nothing can be spawned.
    pub fn configure(&self, identity: Identity, rules: Rules) -> Result<()> {
        let kept: &[u32] = if identity == Identity::Root {
            &ROOT_CAPABILITIES
        } else {
            &[]
        };
        self.work
            .send(Box::new(|_| sys::bound_capabilities(kept)))
            .map_err(|_| nix::Error::ESRCH)
            .context("reach the spawner")?;
        let _ = self.rules.set(rules);
        let _ = self.identity.set(identity);
        Ok(())
    }

    pub fn user(&self) -> u32 {
        if self.identity.get() == Some(&Identity::Root) {
            0
        } else {
            WORKLOAD_ID
        }
    }

    /// `directory` is as the workload names it.
    pub async fn spawn(
        &self,
        mut command: Command,
        directory: &Path,
        role: Role,
    ) -> io::Result<Child> {
        let root = CString::new(
            self.rules
                .get()
                .ok_or(io::ErrorKind::NotConnected)?
                .root
                .as_os_str()
                .as_bytes(),
        )?;
        let directory = CString::new(directory.as_os_str().as_bytes())?;
        let group = match role {
            Role::Saving => crate::saving::GROUP,
            _ => self.user(),
        };
        sys::confine(
            &mut command,
            Confinement {
                cgroup: self.cgroup.clone(),
                root,
                directory,
                user: self.user(),
                group,
                role,
            },
        );
        let (answer, child) = oneshot::channel();
        let _ = self.work.send(Box::new(move |reaper| {
            drop(answer.send(reaper.spawn(&mut command)))
        }));
        child.await.map_err(io::Error::other)?
    }
}
