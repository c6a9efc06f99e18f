//! The one task that owns a session: its state, its deadline, its jobs and its end.
//!
//! ```text
//!                                ┌─► Suspended ─┐
//!                                │      ▼       ▼
//! Preparing ──► Booting ──────────► Running ──► Exporting ──► Released
//!     │            │                                             ▲
//!     └────────────┴────────────── a failed start ───────────────┘
//! ```
//!
//! Every path ends in [`Resources::release`]. Should the launcher die on the way,
//! [`recovery`](crate::recovery) has another process do that.

mod start;

use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use doberman_client::{Extended, FAILURE, JobEnd, Outcome, Saved, State};
use doberman_host::{Failure, Notices};
use doberman_log::{Event, Summary};
use doberman_vm::Vm;
use doberman_workspace::export::Tracked;
use nix::sys::signal::{Signal, kill};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::control::{Progress, Server};
use crate::deadline::Deadline;
use crate::ending::{Ending, WorkError};
use crate::error::StartError;
use crate::export::Export;
use crate::plan::Lifetime;
use crate::prepare::{Inputs, Prepared};
use crate::receipt::{self, Beginning};
use crate::resources::{HostResources, Released, Resources};
use crate::results;
use crate::saving::SavingThread;
use crate::session::{Order, Pause, Session};
use crate::signals::Signals;

/// Runs a session whose inputs `gather` brings together in its run directory. See [`crate::run`].
pub async fn run(
    prepared: Prepared,
    gather: impl AsyncFnOnce(&Prepared, &Path) -> Result<(Inputs, Signals), StartError>,
    work: impl AsyncFnOnce(&Session) -> Result<JobEnd, WorkError>,
) -> Result<Outcome, StartError> {
    let mut owner = Box::pin(start::start(prepared, gather)).await?;
    let session = Arc::clone(&owner.session);
    let ending = owner.supervise(pin!(work(&session))).await;
    Ok(Box::pin(owner.finish(&ending)).await)
}

/// A session that is running or suspended.
struct Owner {
    session: Arc<Session>,
    host: HostResources,
    vm: Vm,
    signals: Signals,
    orders: mpsc::UnboundedReceiver<Order>,
    deadline: watch::Sender<Deadline>,
    progress: watch::Sender<Progress>,
    server: Server,
    /// None if the session's results are dropped.
    saving: Option<SavingThread>,
    notices: Notices,
    lifetime: Lifetime,
    beginning: Beginning,
}

enum Activity {
    Running,
    Suspended { resumed: oneshot::Receiver<()> },
}

fn enter(progress: &watch::Sender<Progress>, state: State) {
    tracing::info!(?state, "entering");
    progress.send_replace(Progress::In(state));
}

impl Owner {
    /// Lets the work run until something ends the session.
    async fn supervise(
        &mut self,
        mut work: Pin<&mut impl Future<Output = Result<JobEnd, WorkError>>>,
    ) -> Ending {
        let mut activity = Activity::Running;
        let ending = loop {
            let deadline = *self.deadline.borrow();
            tokio::select! {
                biased;
                signal = self.signals.next() => break Ending::Signalled(signal),
                () = activity.is_over(deadline) => match activity {
                    Activity::Running => break Ending::TimedOut,
                    Activity::Suspended { .. } => activity = self.resume(),
                },
                Some(order) = self.orders.recv() => match (order, &activity) {
                    (Order::Stop, _) => break Ending::Stopped,
                    (Order::Suspend { suspended }, Activity::Running) => {
                        activity = self.suspend(suspended);
                    }
                    (Order::Suspend { .. }, Activity::Suspended { .. }) => {}
                    (Order::Extend { more, reply }, _) => drop(reply.send(self.extend(more))),
                },
                error = self.session.guest.lost() => break Ending::Failed(error.into()),
                failure = saving_fails(&mut self.saving) => {
                    break Ending::Failed(WorkError::Host(failure));
                }
                done = &mut work => return done.map_or_else(Ending::Failed, Ending::Done),
            }
        };
        if let Activity::Suspended { .. } = activity {
            self.resume();
        }
        self.session.jobs.cut_short(ending.cut_short_status());
        if let Some(foreground) = self.session.jobs.foreground() {
            foreground.interrupt(ending.signal() as i32, work).await;
        }
        ending
    }

    fn suspend(&self, suspended: oneshot::Sender<Pause>) -> Activity {
        // The workload gets no time that the clock does not count: it stops first, and goes on last.
        self.signal_vmm(Signal::SIGSTOP);
        self.deadline
            .send_modify(|deadline| deadline.pause(Instant::now()));
        enter(&self.progress, State::Suspended);
        let (resume, resumed) = oneshot::channel();
        let _ = suspended.send(Pause {
            _resume_on_drop: resume,
        });
        Activity::Suspended { resumed }
    }

    fn resume(&self) -> Activity {
        self.deadline
            .send_modify(|deadline| deadline.resume(Instant::now()));
        self.signal_vmm(Signal::SIGCONT);
        enter(&self.progress, State::Running);
        Activity::Running
    }

    fn extend(&self, more: Duration) -> Result<Extended, Failure> {
        let mut deadline = *self.deadline.borrow();
        let added = deadline.extend(more);
        if added.is_zero() {
            return Err(Failure::new(
                "the session's profile allows it no more time",
                "`max_timeout` under [limits] says how far a new session may be extended",
            ));
        }
        self.host.log.record(Event::Extended {
            seconds: added.as_secs(),
        });
        self.deadline.send_replace(deadline);
        let time = deadline.time_left(Instant::now());
        Ok(Extended { added, time })
    }

    fn signal_vmm(&self, signal: Signal) {
        if let Some(vmm) = self.vm.pid() {
            // A VMM that has died shows as a lost guest.
            let _ = kill(vmm, signal);
        }
    }

    /// Ends the workload, brings its results out, releases everything and writes the receipt.
    async fn finish(mut self, ending: &Ending) -> Outcome {
        enter(&self.progress, State::Exporting);
        // Whoever waits for an answer to an order learns that there will be none.
        self.orders.close();
        while self.orders.try_recv().is_ok() {}
        let mut outcome = self.outcome_of(ending);
        self.host.log.record(Event::Exit {
            status: outcome.status,
            reason: outcome.reason.code().to_owned(),
        });
        self.session.jobs.cut_short(ending.cut_short_status());
        // The network and the credentials go first, however long the results take.
        self.session.gate.close();
        self.host.credentials.start_revoking();
        self.session.ports.close().await;

        let is_guest_lost = matches!(ending, Ending::Failed(WorkError::Guest(_)));
        let export = Export {
            session: &self.session,
            signals: &mut self.signals,
            notices: &self.notices,
            saving: self.saving.as_mut(),
        };
        let exported = export.run(ending).await;
        outcome.out_of_memory_kills = exported.out_of_memory_kills;
        if let Some(failure) = exported.failure {
            fail(&mut outcome, failure);
        }

        let Self {
            session,
            host,
            vm,
            progress,
            server,
            beginning,
            ..
        } = self;
        let tracked = Tracked::in_output(&session.workspace, &session.folder.output);
        let finish_results = || {
            if let Err(error) = results::finish(&session, exported.progress, &tracked, &mut outcome)
            {
                fail(&mut outcome, Failure::of(&error));
            }
        };
        let resources = Resources::Running(host, Box::new(vm));
        let released = resources.release(finish_results).await;
        if is_guest_lost {
            add_console(&mut outcome, &released, &session);
        }
        outcome.summary = session.gate.summary();
        add_leftovers(&mut outcome, &released);
        if let Err(error) =
            receipt::write(&session, &beginning, &outcome, released.chain.as_deref())
        {
            fail(&mut outcome, Failure::of(&error));
        }
        tracing::info!(state = ?State::Released, "entering");
        progress.send_replace(Progress::Ended(Box::new(outcome.clone())));
        server.close().await;
        outcome
    }

    fn outcome_of(&self, ending: &Ending) -> Outcome {
        let command = self.beginning.command.clone();
        let failure = ending.failure(command.first().map(String::as_str));
        Outcome {
            session: self.session.id.clone(),
            command,
            status: ending.status(self.lifetime),
            reason: ending.reason(),
            seconds: self
                .beginning
                .time
                .elapsed()
                .unwrap_or_default()
                .as_secs_f64(),
            summary: Summary::default(),
            out_of_memory_kills: 0,
            log: self.session.folder.log.path.to_string_lossy().into_owned(),
            output: self.session.output().to_string_lossy().into_owned(),
            files: std::collections::BTreeMap::new(),
            warnings: Vec::new(),
            flagged: Vec::new(),
            ignored: Vec::new(),
            saved: Saved::default(),
            setup: self.beginning.layer.as_ref().map(|it| it.account.clone()),
            modes: self.session.modes(),
            errors: failure.into_iter().collect(),
            cleanup_errors: Vec::new(),
        }
    }
}

impl Activity {
    /// Resolves at the deadline, or at the end of the pause.
    async fn is_over(&mut self, deadline: Deadline) {
        match (self, deadline.end()) {
            (Self::Suspended { resumed }, _) => drop(resumed.await),
            (Self::Running, Some(end)) => tokio::time::sleep_until(end).await,
            (Self::Running, None) => {}
        }
    }
}

/// Resolves only if saving cannot go on. Nor may the session, whose work would be lost.
async fn saving_fails(saving: &mut Option<SavingThread>) -> Failure {
    match saving {
        Some(saving) => saving.failure().await,
        None => std::future::pending().await,
    }
}

/// Records a failure of doberman's own, which outranks the workload's status.
fn fail(outcome: &mut Outcome, failure: Failure) {
    outcome.status = FAILURE;
    outcome.errors.push(failure);
}

fn add_console(outcome: &mut Outcome, released: &Released, session: &Session) {
    // Root in the guest may have printed anything there.
    let console = session.gate.secrets().scrub(&released.console);
    if let Some(failure) = outcome.errors.first_mut() {
        failure.message = format!("{}\nits console ended with:\n{console}", failure.message);
    }
}

fn add_leftovers(outcome: &mut Outcome, released: &Released) {
    if released.errors.is_empty() {
        return;
    }
    outcome.cleanup_errors.clone_from(&released.errors);
    let message = format!("cleanup failed: {}", released.errors.join("; "));
    fail(
        outcome,
        Failure::new(
            message,
            "remove the cause, then run `doberman gc` to try again",
        ),
    );
}
