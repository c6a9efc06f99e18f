//! A running session, as its work and its clients see it.
//!
//! Nothing here changes the session's state or its deadline: that takes an [`Order`] to its owner.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use doberman_client::{Exec, Extended, Job, JobEnd, Modes, Output, PublishedPort, TimeLeft};
use doberman_gate::{Gate, Withheld};
use doberman_host::{Failure, Notice, Notices, Programs, Untrusted, one_line};
use doberman_log::{Access, Egress, Process, Summary};
use doberman_profiles::{Profile, User};
use doberman_protocol::{Launch, Mode, SOURCE, Task, Wiring};
use doberman_secrets::Secret;
use doberman_workspace::capture::Capture;
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::io::SyncIoBridge;

use crate::deadline::Deadline;
use crate::ending::WorkError;
use crate::folder::Folder;
use crate::guest::{self, Guest};
use crate::home::Home;
use crate::jobs::Jobs;
use crate::ports::{Listening, Ports};
use crate::save_orders::SaveOrders;

const SAVING_BEFORE_PAUSE: Duration = Duration::from_secs(5);
/// A longer line is shown in pieces.
const MAX_SHOWN_LINE: u64 = 4096;
/// Of a guest's own account of a failure, this much is shown.
const MAX_REASON: usize = 200;

pub struct Session {
    pub(crate) id: String,
    /// The plan's command.
    pub(crate) argv: Vec<OsString>,
    pub(crate) working_directory: OsString,
    /// With the registries' rules: all that is enforced.
    pub(crate) profile: Profile,
    pub(crate) mode: Mode,
    pub(crate) workspace: Capture,
    pub(crate) untrusted: Untrusted,
    pub(crate) folder: Folder,
    pub(crate) guest: Guest,
    pub(crate) gate: Gate,
    pub(crate) jobs: Jobs,
    pub(crate) ports: Ports,
    pub(crate) saving: SaveOrders,
    pub(crate) vmm: Option<Pid>,
    /// No other session gets it for as long as this is held.
    pub(crate) home: Option<Arc<Home>>,
    pub(crate) deadline: watch::Receiver<Deadline>,
    pub(crate) owner: mpsc::UnboundedSender<Order>,
}

/// What the owner can be asked to do.
pub(crate) enum Order {
    Stop,
    Suspend {
        suspended: oneshot::Sender<Pause>,
    },
    Extend {
        more: Duration,
        reply: oneshot::Sender<Result<Extended, Failure>>,
    },
}

/// The VM and the timeout stand still until this is dropped.
pub struct Pause {
    pub(crate) _resume_on_drop: oneshot::Sender<()>,
}

/// A finished command's status and output.
pub struct Captured {
    pub status: u8,
    pub stdout: Vec<u8>,
}

impl Session {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Where the results go.
    pub fn output(&self) -> &Path {
        self.folder.output.path()
    }

    pub fn vmm(&self) -> Option<Pid> {
        self.vmm
    }

    /// What the session has read and sent so far.
    pub fn summary(&self) -> Summary {
        self.gate.summary()
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The commit that the workspace had checked out.
    pub fn commit(&self) -> Option<&str> {
        self.workspace.commit.as_deref()
    }

    pub fn published(&self) -> Vec<PublishedPort> {
        self.ports.list()
    }

    pub(crate) fn publish(self: &Arc<Self>, listening: Listening) -> PublishedPort {
        let publication = listening.publication;
        // The session owns the tasks that call this, which must not keep it alive.
        let session = Arc::downgrade(self);
        let connect = move || {
            let session = session.upgrade();
            async move { session?.guest.server(publication.port).await }
        };
        let guest_port = self.gate.publish(publication, connect);
        self.ports.serve(listening, &guest_port)
    }

    /// What the session had beyond an unprivileged workload.
    pub(crate) fn modes(&self) -> Modes {
        let services = self.profile.host_services();
        Modes {
            user: if self.mode.user() == 0 {
                User::Root
            } else {
                User::Sandbox
            },
            containers: self.mode.has_containers(),
            published: self.published(),
            host_services: services.iter().map(|service| service.port).collect(),
        }
    }

    pub fn time_left(&self) -> TimeLeft {
        self.deadline.borrow().time_left(Instant::now())
    }

    /// The host's programs, without those of the workspace.
    pub fn host_programs(&self) -> Programs {
        Programs::outside(&self.untrusted)
    }

    /// Whether these bytes may hold one of the values that the session knows.
    pub fn may_hold_a_secret(&self, bytes: &[u8]) -> bool {
        self.gate.secrets().find(bytes).is_err()
    }

    /// Lets the guest be given lines of these files of the workspace, which for a sealed file counts as a read.
    /// The error is the first file that it may not read.
    pub fn admit_quoting<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<(), &'a Path> {
        let services = &self.guest.services;
        let secret_files = services.secret_files.paths();
        for path in paths {
            let in_guest = Path::new(SOURCE).join(path);
            if !secret_files.contains(&in_guest) {
                continue;
            }
            let judged = services.judge_read(&in_guest, &Process::default());
            if !matches!(judged, Ok(Access::Granted)) {
                return Err(path);
            }
        }
        Ok(())
    }

    /// See [`Gate::release_tool_result`].
    pub async fn release_tool_result(
        &self,
        tool: &'static str,
        text: String,
        shorten: impl FnOnce(&str) -> String + Send + 'static,
    ) -> Result<String, Withheld> {
        self.gate.release_tool_result(tool, text, shorten).await
    }

    /// Returns once what the guest has changed so far is saved.
    pub async fn save(&self) -> Result<(), Failure> {
        self.saving.catch_up().await
    }

    /// Every `AUTH` and `BLOCK` from now on.
    pub fn refusals(&self) -> broadcast::Receiver<Egress> {
        self.gate.refusals()
    }

    /// Starts the plan's command, which gets a signal and a moment when the session must end.
    /// An empty one is the image's shell.
    pub async fn start_foreground(&self, wiring: Wiring) -> Result<Job, guest::Error> {
        let mut exec = Exec::new(self.argv.clone(), wiring);
        exec.directory.clone_from(&self.working_directory);
        let job = self.jobs.start(&self.guest, exec).await?;
        self.jobs.set_foreground(&job);
        Ok(job)
    }

    /// Starts a command whose output is never masked. Whoever passes that on must redact it.
    pub async fn start_unmasked(&self, exec: Exec) -> Result<Job, guest::Error> {
        Jobs::start_internal(&self.guest, self.jobs.launch(exec)).await
    }

    /// Starts one more command. A secret among its variables taints the session, as one at the start does.
    pub(crate) async fn exec(&self, exec: Exec) -> Result<Job, guest::Error> {
        for (name, value) in &exec.env {
            let secrets = Secret::detect(name, value.as_bytes());
            if !secrets.is_empty() {
                self.gate.learn(&secrets);
                // Unless the taint is logged, the value stays out.
                let tainted = self.gate.secret_in_env(name);
                tainted.map_err(|_| guest::Error::Closed)?;
            }
        }
        self.jobs.start(&self.guest, exec).await
    }

    /// Runs a command of doberman's own to its end, and passes each line of its output to `notices`.
    pub async fn run_shown(
        &self,
        exec: Exec,
        input: &[u8],
        notices: &Notices,
    ) -> Result<JobEnd, guest::Error> {
        let mut job = self.jobs.start(&self.guest, exec).await?;
        let feed = async {
            // A command that stops reading says why itself.
            let _ = job.stdin.write_all(input).await;
            let _ = job.stdin.shutdown().await;
        };
        tokio::join!(feed, show(job.stdout, notices), show(job.stderr, notices));
        let end = job.events.recv().await.and_then(JobEnd::of);
        end.ok_or(guest::Error::Closed)
    }

    /// The ids of the workload's processes, as the guest tells them.
    pub(crate) async fn processes(&self) -> Result<Vec<u32>, guest::Error> {
        let mut stream = self.guest.task(Task::Processes).await?;
        Ok(doberman_protocol::receive(&mut stream).await?)
    }

    /// Has the guest write its kept home out, if it has one.
    pub(crate) async fn sync_home(&self) -> Result<(), Failure> {
        if self.home.is_none() {
            return Ok(());
        }
        let stream = self.guest.task(Task::SyncHome).await;
        let mut stream = stream.map_err(|error| Failure::of(&error))?;
        let answer = doberman_protocol::receive::<Result<(), String>>(&mut stream).await;
        let answer = answer.map_err(|_| Failure::of(&guest::Error::Closed))?;
        answer.map_err(|why| {
            let why: String = self
                .gate
                .secrets()
                .scrub(&why)
                .chars()
                .take(MAX_REASON)
                .collect();
            Failure::new(
                format!("the kept home lacks its latest changes: {}", one_line(why)),
                "check that the disk which holds doberman's state directory has room",
            )
        })
    }

    pub(crate) async fn extend(&self, more: Duration) -> Result<Extended, Failure> {
        let (reply, answer) = oneshot::channel();
        let _ = self.owner.send(Order::Extend { more, reply });
        answer.await.unwrap_or_else(|_| {
            Err(Failure::new(
                "the session is ending",
                "`doberman diff` and `doberman apply` still find its work",
            ))
        })
    }

    /// Asks the workload's processes to end, and gives them a moment for it.
    pub(crate) async fn shut_services_down(&self) -> Result<(), guest::Error> {
        let mut stream = self.guest.task(Task::ShutDown).await?;
        Ok(doberman_protocol::receive(&mut stream).await?)
    }

    /// Has the guest write its scratch disk out, and leave it as it then is.
    pub(crate) async fn freeze_scratch(&self) -> Result<(), WorkError> {
        let mut stream = self.guest.task(Task::Freeze).await?;
        let answer = doberman_protocol::receive::<Result<(), String>>(&mut stream).await;
        answer.map_err(|_| guest::Error::Closed)?.map_err(|why| {
            let hint = "check that the disk which holds doberman's store has room";
            WorkError::Host(Failure::new(one_line(why), hint))
        })
    }

    /// Runs a command with no input, and keeps at most `limit` bytes of its stdout, unmasked.
    pub async fn capture(&self, argv: &[&str], limit: u64) -> Result<Captured, guest::Error> {
        let mut stdout = Vec::new();
        let argv = argv.iter().map(Into::into).collect();
        let launch = self.jobs.launch(Exec::new(argv, Wiring::NoInput));
        let status = self.run_into(launch, limit, &mut stdout).await?;
        Ok(Captured { status, stdout })
    }

    /// As [`Self::capture`], for output that may be too large for memory. Returns the status.
    pub(crate) async fn run_into(
        &self,
        launch: Launch,
        limit: u64,
        destination: &mut (impl AsyncWrite + Unpin),
    ) -> Result<u8, guest::Error> {
        let Job {
            control: _control,
            mut events,
            stdout,
            mut stderr,
            ..
        } = Jobs::start_internal(&self.guest, launch).await?;
        // It owns stdout, and so closes it at the limit: the command cannot wait there for ever.
        let keep_stdout =
            async move { tokio::io::copy(&mut stdout.take(limit), destination).await };
        let mut nowhere = tokio::io::sink();
        let drop_stderr = tokio::io::copy(&mut stderr, &mut nowhere);
        let (kept, _) = tokio::join!(keep_stdout, drop_stderr);
        kept.map_err(|_| guest::Error::Closed)?;
        let end = events.recv().await.and_then(JobEnd::of);
        Ok(end.ok_or(guest::Error::Closed)?.status())
    }

    /// Stops the VM and the timeout. None if the session is ending anyway.
    pub async fn suspend(&self) -> Option<Pause> {
        // Nothing is saved during the pause, and the terminal may be closed before it ends.
        let _ = tokio::time::timeout(SAVING_BEFORE_PAUSE, self.saving.catch_up()).await;
        let (suspended, pause) = oneshot::channel();
        self.owner.send(Order::Suspend { suspended }).ok()?;
        pause.await.ok()
    }

    /// Kills every process of the workload, and waits for the last reports.
    pub async fn stop_workload(&self) -> Result<(), guest::Error> {
        self.guest.stop_workload().await.map(drop)
    }

    /// Gives `read`, which may block, the changes to the guest's root file system as an OCI layer.
    pub async fn read_root_changes<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Read) -> T + Send + 'static,
    ) -> Result<T, guest::Error> {
        // Headers add to what the guest's disk can hold; an honest guest never sends twice that.
        let limit = 2 * self.profile.limits.disk.bytes();
        let mut layer = SyncIoBridge::new(self.guest.task(Task::Layer).await?.take(limit));
        let reading = tokio::task::spawn_blocking(move || read(&mut layer));
        Ok(reading.await.expect("storing a layer does not panic"))
    }
}

async fn show(output: Output, notices: &Notices) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut output)
        .take(MAX_SHOWN_LINE)
        .read_until(b'\n', &mut line)
        .await
    {
        let text = String::from_utf8_lossy(&line);
        notices.send(Notice::Output(text.trim_end().to_owned()));
        line.clear();
    }
}
