//! The image of a plan with an [`Addition`](crate::Addition): the project's image, and that program on top.
//!
//! Its name says all that went into it, so it is built again only when the image beneath or the script changes.

use doberman_host::{Notices, causes};
use doberman_images::{Digest, Image, Store};
use doberman_profiles::Registry;

use crate::error::StartError;
use crate::image_build::ImageBuild;
use crate::plan::Plan;
use crate::prepare;
use crate::signals::Signals;

const REGISTRIES: [Registry; 3] = [Registry::Npm, Registry::Pip, Registry::Apt];
/// Of the hashes in a name: enough to tell the user's few images apart, and enough that no two builds share one.
const FAMILY_DIGITS: usize = 4;
const BUILD_DIGITS: usize = 12;

/// Builds the image if it is missing, and makes it the plan's.
pub async fn provide_for(
    plan: &mut Plan,
    notices: &Notices,
    mut signals: Option<Signals>,
) -> Result<Option<Signals>, StartError> {
    let addition = plan.addition.as_ref();
    let Some((program, script)) = addition.and_then(|it| Some((&it.name, it.install.as_ref()?)))
    else {
        return Ok(signals);
    };
    let store = prepare::open_store(plan, notices)?;
    let beneath = prepare::choose_image(plan, &store)?;
    let from = beneath.digest;
    let of_beneath = Digest::of(beneath.name.as_bytes()).short_hex(FAMILY_DIGITS);
    let of_build = Digest::of(format!("{from} {script}").as_bytes()).short_hex(BUILD_DIGITS);
    let family = format!("agent-{program}-{of_beneath}-");
    let name = format!("{family}{of_build}");
    Image::check_name(&name)?;

    if store.stored_image(&name)?.is_none() {
        notices.note(format_args!(
            "adding {program} to the image {}, once",
            beneath.name
        ));
        let build = ImageBuild {
            name: &name,
            from,
            script,
            registries: &REGISTRIES,
            backend: plan.backend,
            isolation: plan.profile.isolation,
            beside: &plan.directory,
        };
        let (own_store, own_name) = (store.clone(), name.clone());
        let building = build.run(notices, signals, move |layer| {
            let pinned = own_store.extend_image(&own_name, &beneath, layer, &[]);
            pinned.map(drop)
        });
        signals = building.await?;
        if let Err(error) = unpin_earlier(&store, &family, &name) {
            notices.warn(causes(&error));
        }
    }
    plan.image = Some(name);
    if let Some(addition) = &mut plan.addition {
        addition.project.image = from.to_string();
    }
    Ok(signals)
}

/// Each takes gigabytes, and nothing would ask for an earlier one again.
fn unpin_earlier(store: &Store, family: &str, latest: &str) -> Result<(), doberman_images::Error> {
    for image in store.list()? {
        let build = image.name.strip_prefix(family);
        if build.is_some_and(|build| build.len() == BUILD_DIGITS) && image.name != latest {
            store.unpin(&image.name)?;
        }
    }
    Ok(())
}
