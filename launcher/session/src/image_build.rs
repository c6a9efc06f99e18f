//! Runs a script of doberman's own as root in a guest, and stores what it changed as a layer of an image.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use doberman_client::{Exec, JobEnd};
use doberman_host::{Failure, Notices};
use doberman_images::Digest;
use doberman_profiles::{Isolation, Profile, Registry, Size, TimeLimit};
use doberman_protocol::Wiring;
use doberman_vm::Backend;

use crate::ending::WorkError;
use crate::error::StartError;
use crate::launch;
use crate::plan::{Plan, Purpose, Results, Workspace};
use crate::session::Session;
use crate::signals::Signals;

/// Enough for all of `dev`'s packages, under emulation.
const TIMEOUT: TimeLimit = TimeLimit::new(Duration::from_hours(4));
const DISK: Size = Size::from_mebibytes(16 << 10);

/// Its guest sees no workspace and no secret, and reaches only the registries.
pub struct ImageBuild<'a> {
    /// The new image's.
    pub name: &'a str,
    pub from: Digest,
    pub script: &'a str,
    pub registries: &'a [Registry],
    pub backend: Backend,
    pub isolation: Isolation,
    /// A directory whose programs and settings are not trusted.
    pub beside: &'a Path,
}

impl ImageBuild<'_> {
    /// From then on the process catches signals, so whoever goes on needs those that it has caught.
    pub async fn run(
        &self,
        notices: &Notices,
        earlier: Option<Signals>,
        store: impl FnOnce(&mut dyn Read) -> Result<(), doberman_images::Error> + Send + 'static,
    ) -> Result<Option<Signals>, StartError> {
        let mut signals = None;
        let building = launch::run(self.plan(), notices, earlier, async |session| {
            signals = Signals::catch().ok();
            self.install(session, notices, store).await
        });
        let outcome = Box::pin(building).await?;
        if let Some(signals) = &mut signals {
            signals.unless_caught(async {}).await?;
        }
        if outcome.status != 0 {
            let what = format!("building the image {}", self.name);
            return Err(StartError::errand(&what, outcome));
        }
        Ok(signals)
    }

    fn plan(&self) -> Plan {
        let mut profile = Profile {
            name: self.name.to_owned(),
            image: self.from.to_string(),
            isolation: self.isolation,
            registries: self.registries.to_vec(),
            ..Profile::default()
        };
        profile.limits.timeout = TIMEOUT;
        profile.limits.disk = DISK;
        Plan {
            backend: self.backend,
            purpose: Purpose::ImageBuild,
            results: Results::Dropped,
            workspace: Workspace::Empty,
            argv: vec![format!("build the image {}", self.name).into()],
            ..Plan::new(profile, self.beside.to_owned())
        }
    }

    async fn install(
        &self,
        session: &Session,
        notices: &Notices,
        store: impl FnOnce(&mut dyn Read) -> Result<(), doberman_images::Error> + Send + 'static,
    ) -> Result<JobEnd, WorkError> {
        let argv = ["sh", "-ec", self.script].map(Into::into).into();
        let exec = Exec::new(argv, Wiring::NoInput);
        let end = session.run_shown(exec, &[], notices).await?;
        if end.status() != 0 {
            return Ok(end);
        }
        session.stop_workload().await?;
        let stored = session.read_root_changes(store).await?;
        stored.map_err(|error| WorkError::Host(Failure::of(&error)))?;
        Ok(end)
    }
}
