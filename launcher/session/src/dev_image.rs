//! Finishes the built-in image `dev`: what Debian lacks comes from the package registries, in a guest.

use std::path::Path;

use doberman_client::{Exec, JobEnd};
use doberman_host::{Dirs, Failure, Notices, Programs};
use doberman_images::{DEV, Renewal, Store, UnfinishedDev};
use doberman_profiles::{Profile, Registry};
use doberman_protocol::{Identity, Wiring};
use doberman_vm::Backend;

use crate::ending::WorkError;
use crate::error::StartError;
use crate::plan::{Plan, Results, Workspace};
use crate::session::Session;
use crate::signals::Signals;
use crate::{launch, prepare};

const SCRIPT: &str = include_str!("dev_image.sh");

/// Builds `dev` if the plan needs it and it is missing.
pub async fn provide_for(plan: &Plan, notices: &Notices) -> Result<Option<Signals>, StartError> {
    if plan.image.as_ref().unwrap_or(&plan.profile.image) != DEV {
        return Ok(None);
    }
    let dirs = Dirs::from_env()?;
    let untrusted = prepare::check_paths(plan, &dirs)?;
    let store = Store::open(&dirs.store(), notices.clone())?;
    let store = store.with_programs(Programs::outside(&untrusted));
    let Some(unfinished) = store.begin_dev(Renewal::IfMissing)? else {
        return Ok(None);
    };
    let mut build = build_plan(plan.backend, &plan.directory);
    build.profile.isolation = plan.profile.isolation;
    finish(unfinished, build, notices).await
}

/// Builds `dev` for a command that has no session of its own. `beside` is a directory whose programs and settings
/// are not trusted.
pub async fn provide_dev_image(
    store: &Store,
    backend: Backend,
    renewal: Renewal,
    beside: &Path,
) -> Result<(), StartError> {
    if let Some(unfinished) = store.begin_dev(renewal)? {
        let build = build_plan(backend, beside);
        Box::pin(finish(unfinished, build, store.notices())).await?;
    }
    Ok(())
}

fn build_plan(backend: Backend, directory: &Path) -> Plan {
    let profile = Profile {
        name: DEV.to_owned(),
        registries: vec![Registry::Npm, Registry::Pip],
        ..Profile::default()
    };
    Plan {
        backend,
        identity: Identity::Root,
        results: Results::Dropped,
        workspace: Workspace::Empty,
        argv: vec!["finish the image dev".into()],
        ..Plan::new(profile, directory.to_owned())
    }
}

/// From then on the process catches signals, so whoever goes on needs those that it has caught.
async fn finish(
    unfinished: UnfinishedDev,
    mut plan: Plan,
    notices: &Notices,
) -> Result<Option<Signals>, StartError> {
    plan.profile.image = unfinished.image.digest.to_string();
    notices.note("adding uv, npm and corepack to the image dev");
    let mut signals = None;
    let building = launch::run(plan, notices, None, async |session| {
        signals = Signals::catch().ok();
        install(session, unfinished, notices).await
    });
    let outcome = building.await?;
    if let Some(signals) = &mut signals {
        signals.unless_caught(async {}).await?;
    }
    if outcome.status != 0 {
        return Err(StartError::errand("building the image dev", outcome));
    }
    Ok(signals)
}

async fn install(
    session: &Session,
    unfinished: UnfinishedDev,
    notices: &Notices,
) -> Result<JobEnd, WorkError> {
    let argv = ["sh", "-ec", SCRIPT].map(Into::into).into();
    let exec = Exec::new(argv, Wiring::NoInput);
    let end = session.run_shown(exec, notices).await?;
    if end.status() != 0 {
        return Ok(end);
    }
    session.stop_workload().await?;
    let storing = session.read_root_changes(|layer| unfinished.finish(layer));
    let stored = storing.await?;
    stored.map_err(|error| WorkError::Host(Failure::of(&error)))?;
    Ok(end)
}
