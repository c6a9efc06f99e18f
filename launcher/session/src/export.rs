//! The last of a session's work: the workload is killed, and what is not saved yet is.
//!
//! Only the last second or two is at stake here. So a guest that does not answer is not waited for long,
//! and no signal throws anything away.

use std::time::Duration;

use doberman_client::Backlog;
use doberman_host::{Failure, Notice, Notices};
use doberman_workspace::export::MAX_DURATION;
use doberman_workspace::export::saved::Progress;
use tokio::time::sleep;

use crate::ending::{Ending, WorkError};
use crate::guest;
use crate::saving::SavingThread;
use crate::session::Session;
use crate::signals::Signals;

/// What saving still gets after the second signal. The most valuable changes go first.
const HURRIED: Duration = Duration::from_secs(3);
/// A VMM that is found stopped this many times in a row is given up.
const FROZEN_CHECKS: u32 = 8;
const FROZEN_INTERVAL: Duration = Duration::from_millis(250);

pub struct Export<'a> {
    pub session: &'a Session,
    pub signals: &'a mut Signals,
    pub notices: &'a Notices,
    pub saving: Option<&'a mut SavingThread>,
}

pub struct Exported {
    pub progress: Progress,
    pub out_of_memory_kills: u64,
    pub failure: Option<Failure>,
}

impl Export<'_> {
    /// Afterwards nothing writes to the session's folder but the owner.
    pub async fn run(mut self, ending: &Ending) -> Exported {
        let mut exported = Exported {
            progress: Progress::CutOff,
            out_of_memory_kills: 0,
            failure: None,
        };
        let is_guest_lost = matches!(ending, Ending::Failed(WorkError::Guest(_)));
        let has_saving_failed = self
            .saving
            .as_ref()
            .is_some_and(|saving| saving.has_ended());
        if !is_guest_lost && !has_saving_failed {
            match self.wait(ending, &mut exported).await {
                Ok(()) => exported.progress = Progress::Complete,
                Err(failure) => exported.failure = Some(failure),
            }
            self.notices.send(Notice::Finished);
        }
        if let Some(saving) = self.saving {
            saving.cut_short().await;
        }
        exported
    }

    async fn wait(&mut self, ending: &Ending, exported: &mut Exported) -> Result<(), Failure> {
        let session = self.session;
        let saving = &mut self.saving;
        let save_the_rest = async {
            tracing::debug!("stopping the workload");
            let stopped = session.guest.stop_workload().await;
            exported.out_of_memory_kills = stopped.map_err(|error| Failure::of(&error))?;
            tracing::debug!("exporting the results");
            session.saving.finish();
            let save_work = async {
                match saving {
                    Some(saving) => saving.ended().await,
                    None => Ok(()),
                }
            };
            let (saved, synced) = tokio::join!(save_work, session.sync_home());
            // The work may be whole all the same.
            exported.failure = synced.err();
            saved
        };
        let silent = Failure::of(&guest::Error::Silent);
        tokio::select! {
            biased;
            saved = save_the_rest => saved,
            failure = impatience(self.signals, ending, self.notices) => Err(failure),
            () = freezing(session) => Err(silent),
            () = sleep(MAX_DURATION) => Err(silent),
            never = show_progress(session, self.notices) => never,
        }
    }
}

/// Resolves a moment after the session's second signal.
async fn impatience(signals: &mut Signals, ending: &Ending, notices: &Notices) -> Failure {
    if !matches!(ending, Ending::Signalled(_)) {
        signals.next_but_hangup().await;
        notices.note("saving the session's work first; one more signal cuts that short");
    }
    let signal = signals.next_but_hangup().await;
    sleep(HURRIED).await;
    Failure::new(
        format!("{signal} cut the saving short"),
        "what was saved is kept, and the warnings name what was not",
    )
}

async fn freezing(session: &Session) {
    let Some(vmm) = session.vmm else {
        return std::future::pending().await;
    };
    let mut checks = 0;
    while checks < FROZEN_CHECKS {
        sleep(FROZEN_INTERVAL).await;
        let is_frozen = doberman_host::is_stopped(vmm.as_raw().cast_unsigned());
        checks = if is_frozen { checks + 1 } else { 0 };
    }
}

async fn show_progress<Never>(session: &Session, notices: &Notices) -> Never {
    loop {
        sleep(Backlog::INTERVAL).await;
        notices.send(Notice::Step(session.saving.backlog().to_string()));
    }
}
