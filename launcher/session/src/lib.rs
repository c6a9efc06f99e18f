//! A session: one VM, one gate and one log, with one owner and one way to end.
//!
//! ```text
//! Plan ──start──► Session ──finish──► Outcome
//!          │                  │
//!          └─ on failure ─► release: VM, credentials, files, log
//! ```
//!
//! Should the launcher die anywhere on the way, [`journal`] has another process do the release.

pub mod control;
mod credentials;
pub(crate) mod effective;
mod environment;
pub mod guest;
pub mod journal;
mod outcome;
pub mod pump;
mod receipt;
mod registries;
mod results;
pub mod signals;
mod start;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use doberman_gate::Gate;
use doberman_host::causes;
use doberman_log::{Event, Log};
use doberman_profiles::Profile;
use doberman_protocol::{Effective, Identity, JobEvent, Wiring};
use doberman_secrets::Index;
use doberman_vm::{Backend, Machine, Vm};
use doberman_workspace::capture as workspace;
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use self::journal::RunDirectory;
pub use self::outcome::{Ending, FAILURE, Outcome};
pub use self::receipt::NAME as RECEIPT;
use crate::guest::{Guest, Job};
use crate::signals::Signals;

/// What the user asked for.
pub struct Plan {
    pub profile: Profile,
    /// An image that the user typed. Unlike a profile's own, it may be a tag.
    pub image: Option<String>,
    pub directory: PathBuf,
    pub commit: Option<String>,
    pub backend: Backend,
    pub start: Start,
    pub identity: Identity,
    /// Variables on top of the profile's.
    pub env: Vec<(String, String)>,
    pub output: Option<PathBuf>,
    pub log: Option<PathBuf>,
    /// For the log and the receipt; the caller starts it.
    pub argv: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Cold,
    Snapshot,
}

impl Plan {
    pub fn new(profile: Profile, directory: PathBuf) -> Self {
        Self {
            profile,
            directory,
            image: None,
            commit: None,
            backend: Backend::Auto,
            start: Start::Snapshot,
            identity: Identity::Unprivileged,
            env: Vec::new(),
            output: None,
            log: None,
            argv: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot set the session up")]
    #[diagnostic(help(
        "check that the disk has room and that you may write to doberman's state directory"
    ))]
    Files(#[from] io::Error),
    #[error("cannot use {} as the workspace", path.display())]
    #[diagnostic(help("name a directory that exists, and put the command after `--`"))]
    Workspace { path: PathBuf, source: io::Error },
    #[error("cannot use {} for the results", path.display())]
    #[diagnostic(help("give `--output` a directory that you may write to"))]
    Output { path: PathBuf, source: io::Error },
    #[error("the guest does not enforce what the profile says: {}", .0.join(", "))]
    #[diagnostic(help("nothing was run; if `doberman doctor` finds no fault, please report this"))]
    Mismatch(Vec<&'static str>),
    #[error("session {0} was stopped or timed out before its work was done")]
    #[diagnostic(help("`doberman log {0}` shows how far it came"))]
    CutShort(String),
    #[error("stopped by {0}")]
    Interrupted(Signal),
}

/// The parts of a session that several tasks use at once.
pub struct Live {
    pub id: String,
    pub profile: Profile,
    pub workspace: workspace::Capture,
    pub guest: Guest,
    pub gate: Gate,
    /// Where results go.
    pub output: doberman_host::Directory,
    untrusted: doberman_host::Untrusted,
    env: BTreeMap<String, String>,
    /// The status for commands that were still running when the session timed out or was signalled.
    cut_short: std::sync::OnceLock<u8>,
}

/// Must be ended with [`Session::finish`].
pub struct Session {
    pub live: Arc<Live>,
    pub signals: Signals,
    resources: Resources,
    control: control::Server,
    facts: Facts,
    deadline: Instant,
}

/// What the receipt says of how the session began.
struct Facts {
    machine: Machine,
    start: Start,
    effective: Effective,
    jail: doberman_vm::jail::Effective,
    argv: Vec<String>,
    began: SystemTime,
    log: PathBuf,
    /// Keeps the snapshot in the store.
    _snapshot: Option<doberman_images::Entry>,
}

/// What must not outlive the session. The later ones are missing if the start failed early.
struct Resources {
    run: RunDirectory,
    log: Option<Log>,
    gate: Option<Gate>,
    credentials: credentials::Credentials,
    vm: Option<Vm>,
}

#[derive(Default)]
struct Released {
    errors: Vec<String>,
    /// The log's final chain value.
    chain: Option<String>,
    console: String,
}

/// A finished command's status and output.
pub struct Captured {
    /// 127 if it could not be started.
    pub status: u8,
    pub stdout: Vec<u8>,
}

impl Live {
    /// Starts a command as the workload; an empty `argv` is the image's shell.
    pub async fn job(&self, argv: Vec<OsString>, wiring: Wiring) -> Result<Job, guest::Error> {
        let mut env = self.env.clone();
        if wiring.is_terminal() {
            // Images know few terminals by name, and nearly every terminal can act as this one.
            env.entry("TERM".to_owned())
                .or_insert_with(|| "xterm-256color".to_owned());
        }
        self.guest
            .job(argv, env.into_iter().collect(), wiring)
            .await
    }

    /// Runs a command with no input, and keeps at most `limit` bytes of its stdout. The caller sets
    /// the deadline.
    pub async fn capture(&self, argv: &[&str], limit: u64) -> Result<Captured, guest::Error> {
        let Job {
            mut control,
            stdout,
            mut stderr,
            ..
        } = self
            .job(argv.iter().map(Into::into).collect(), Wiring::NoInput)
            .await?;
        let read = async {
            let mut bytes = Vec::new();
            stdout
                .take(limit)
                .read_to_end(&mut bytes)
                .await
                .map(|_| bytes)
        };
        let mut nowhere = tokio::io::sink();
        let (stdout, _) = tokio::join!(read, tokio::io::copy(&mut stderr, &mut nowhere));
        let status =
            if let JobEvent::Exited(status) = doberman_protocol::receive(&mut control).await? {
                status
            } else {
                127
            };
        Ok(Captured {
            status,
            stdout: stdout.map_err(|_| guest::Error::Closed)?,
        })
    }

    /// The values to star in the workload's output, if the profile asks for that.
    pub fn mask(&self) -> Option<Arc<Index>> {
        self.profile.output.mask.then(|| self.gate.secrets())
    }
}

impl Session {
    pub fn vmm(&self) -> Option<nix::unistd::Pid> {
        self.resources.vm.as_ref().and_then(Vm::pid)
    }

    /// Resolves when the session must end, whatever its workload is doing.
    pub async fn interruption(&mut self) -> Ending {
        tokio::select! {
            signal = self.signals.next() => Ending::Signalled(signal),
            () = tokio::time::sleep_until(self.deadline) => Ending::TimedOut,
            () = self.control.stop_requested() => Ending::Stopped,
            error = self.live.guest.lost() => Ending::Lost(error),
        }
    }

    /// Ends the workload, brings its results out, releases everything and writes the receipt.
    pub async fn finish(mut self, ending: Ending) -> Outcome {
        let mut outcome = Outcome::new(&self.live, &self.facts, &ending);
        if let Some(log) = &self.resources.log {
            log.record(Event::Exit {
                status: outcome.status,
                reason: outcome.reason.clone(),
            });
        }
        if matches!(ending, Ending::TimedOut | Ending::Signalled(_)) {
            let _ = self.live.cut_short.set(ending.status());
        }
        // Credentials go first, however long the results take.
        let live = self.live.clone();
        let collect = async {
            if matches!(ending, Ending::Lost(_)) {
                return Ok(Default::default());
            }
            let kills = live.guest.stop_workload().await?;
            Ok((kills, results::collect(&live).await?))
        };
        let abandon = async {
            miette::miette!(
                help = "run it again",
                "{} stopped the export",
                self.signals.next().await
            )
        };
        let collect = async {
            tokio::select! { collected = collect => collected, report = abandon => Err(report) }
        };
        live.gate.close();
        self.resources.credentials.start_revoking();
        let collected = collect.await;
        match collected {
            Ok((kills, results)) => outcome.add_results(kills, results),
            Err(report) => outcome.fail(report.as_ref()),
        }

        let released = self.resources.release().await;
        if let (Ending::Lost(_), Some(failure)) = (&ending, outcome.errors.first_mut()) {
            // A workload cannot write to the console, but a broken guest may have printed anything.
            let console = self.live.gate.secrets().scrub(&released.console);
            failure.message = format!("{}\nits console ended with:\n{console}", failure.message);
        }
        outcome.add_release(self.live.gate.summary(), &released);
        if let Err(error) =
            receipt::write(&self.live, &self.facts, &outcome, released.chain.as_deref())
        {
            outcome.fail(&error);
        }
        self.control.close(&outcome).await;
        outcome
    }

    /// [`Self::finish`], for a session that doberman runs for itself: any end but a good one is an error.
    pub async fn finish_or_fail(self, ending: Ending) -> miette::Result<Outcome> {
        let signal = if let Ending::Signalled(signal) = ending {
            Some(signal)
        } else {
            None
        };
        let mut outcome = self.finish(ending).await;
        match (signal, outcome.errors.pop()) {
            (_, Some(failure)) => Err(failure.into()),
            (Some(signal), None) => Err(Error::Interrupted(signal).into()),
            (None, None) if outcome.reason == "exited" => Ok(outcome),
            (None, None) => Err(Error::CutShort(outcome.session).into()),
        }
    }
}

impl Resources {
    /// The one teardown path.
    async fn release(self) -> Released {
        let mut released = Released::default();
        self.gate.iter().for_each(Gate::close);
        let destroy = async { self.vm?.destroy().await.into() };
        // What the gate could not revoke stays in the journal, and clearing tries it once more.
        let (destroyed, _): (Option<io::Result<String>>, _) =
            tokio::join!(destroy, self.credentials.revoke());
        match destroyed {
            Some(Ok(console)) => released.console = console,
            Some(Err(error)) => released.errors.push(format!("cannot end the VMM: {error}")),
            None => {}
        }
        released.errors.extend(self.run.clear());
        if let Some(log) = self.log {
            log.record(Event::Cleanup {
                errors: released.errors.clone(),
            });
            match log.close() {
                Ok(chain) => released.chain = Some(chain),
                Err(error) => released.errors.push(causes(&error)),
            }
        }
        released
    }
}

/// Runs sessions. The future is polled on the calling thread, whose life the VMM's is tied to.
pub fn block_on<T>(future: impl Future<Output = miette::Result<T>>) -> miette::Result<T> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    // Each of a guest's connections takes a descriptor here.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(Error::Files)?;
    let result = runtime.block_on(future);
    // A write to a stdout that nobody reads would never end.
    runtime.shutdown_background();
    result
}
