//! Finishes the built-in image `dev`: what Debian lacks comes from the package registries, in a guest.

use std::path::Path;

use doberman_host::Notices;
use doberman_images::{DEV, Renewal, Store};
use doberman_profiles::{Isolation, Registry};
use doberman_vm::Backend;

use crate::error::StartError;
use crate::image_build::ImageBuild;
use crate::plan::Plan;
use crate::prepare;
use crate::signals::Signals;

const SCRIPT: &str = include_str!("dev_image.sh");

/// Builds `dev` if the plan needs it and it is missing.
pub async fn provide_for(plan: &Plan, notices: &Notices) -> Result<Option<Signals>, StartError> {
    if plan.image.as_ref().unwrap_or(&plan.profile.image) != DEV {
        return Ok(None);
    }
    let store = prepare::open_store(plan, notices)?;
    let machine = (plan.backend, plan.profile.isolation);
    provide(&store, machine, Renewal::IfMissing, &plan.directory).await
}

/// Builds `dev` for a command that has no session of its own. `beside` is a directory whose programs and settings
/// are not trusted.
pub async fn provide_dev_image(
    store: &Store,
    backend: Backend,
    renewal: Renewal,
    beside: &Path,
) -> Result<(), StartError> {
    let providing = provide(store, (backend, Isolation::Any), renewal, beside);
    Box::pin(providing).await.map(drop)
}

async fn provide(
    store: &Store,
    (backend, isolation): (Backend, Isolation),
    renewal: Renewal,
    beside: &Path,
) -> Result<Option<Signals>, StartError> {
    let Some(unfinished) = store.begin_dev(renewal)? else {
        return Ok(None);
    };
    let notices = store.notices();
    notices.note("adding uv, npm and corepack to the image dev");
    let build = ImageBuild {
        name: DEV,
        from: unfinished.image.digest,
        script: SCRIPT,
        registries: &[Registry::Npm, Registry::Pip],
        backend,
        isolation,
        beside,
    };
    build
        .run(notices, None, |layer| unfinished.finish(layer))
        .await
}
