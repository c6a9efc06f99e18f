//! A session that doberman runs for itself, on the image of the one that it is preparing.
//!
//! It has its own id, gate, log and watchdog, and ends before the user's session boots.

use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_client::{EndReason, JobEnd, Outcome};
use doberman_profiles::Profile;
use doberman_workspace::capture::Excerpt;

use crate::ending::WorkError;
use crate::error::StartError;
use crate::owner;
use crate::plan::{Plan, Results, Workspace};
use crate::prepare::{Inputs, Prepared};
use crate::registries::Registries;
use crate::session::Session;
use crate::signals::Signals;

/// Its id is dated this much before that of the user's session, which so stays the latest.
const HEAD_START: Duration = Duration::from_millis(1);

pub struct Errand<'a> {
    parent: &'a Prepared,
    pub plan: Plan,
    /// None for an empty workspace.
    pub workspace: Option<&'a Excerpt<'a>>,
    pub registries: Registries,
    pub kept_scratch: Option<PathBuf>,
}

impl<'a> Errand<'a> {
    /// `purpose` stands for its command, in its log and its receipt.
    pub fn new(parent: &'a Prepared, mut profile: Profile, purpose: &str) -> Self {
        profile.image = parent.project_image().digest.to_string();
        profile.isolation = parent.plan.profile.isolation;
        let plan = Plan {
            backend: parent.plan.backend,
            start: parent.plan.start,
            workspace: Workspace::Empty,
            results: Results::Dropped,
            argv: vec![purpose.into()],
            ..Plan::new(profile, parent.plan.directory.clone())
        };
        Self {
            parent,
            plan,
            workspace: None,
            registries: Registries::default(),
            kept_scratch: None,
        }
    }

    /// `signals` are those of the user's session. One that ends the errand ends that too.
    pub async fn run(
        self,
        signals: &mut Signals,
        work: impl AsyncFnOnce(&Session) -> Result<JobEnd, WorkError>,
    ) -> Result<Outcome, StartError> {
        let own_signals = Signals::catch()?;
        signals.unless_caught(async {}).await?;
        let began = self.parent.began - HEAD_START;
        let prepared = Prepared::new(self.plan, self.parent.store.notices(), began)?;
        let gather = async |prepared: &Prepared, run_directory: &Path| {
            let workspace = match self.workspace {
                Some(excerpt) => excerpt.write(&prepared.plan.profile, run_directory)?,
                None => prepared.capture(run_directory)?,
            };
            let inputs = Inputs {
                workspace,
                registries: self.registries,
                layer: None,
                kept_scratch: self.kept_scratch,
            };
            Ok((inputs, own_signals))
        };
        let outcome = Box::pin(owner::run(prepared, gather, work)).await?;
        if outcome.reason == EndReason::Signal {
            return Err(StartError::Interrupted(signals.next().await));
        }
        Ok(outcome)
    }
}
