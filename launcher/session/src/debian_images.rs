//! The images that start from Debian's packages, as far as a guest has to finish them.
//!
//! One installs the packages where the host cannot. Another gives `dev` what Debian lacks.

use std::borrow::Borrow;
use std::io::Read;
use std::path::Path;

use doberman_host::Notices;
use doberman_images::{BASE, DEV, Digest, Renewal, Store, Uninstalled};
use doberman_profiles::{Isolation, Registry};
use doberman_vm::{Backend, Vmm};

use crate::error::StartError;
use crate::image_build::ImageBuild;
use crate::plan::Plan;
use crate::prepare;
use crate::signals::Signals;

const DEV_SCRIPT: &str = include_str!("dev_image.sh");
/// Every source must answer, or the image could lack its security updates.
const FETCH_LISTS: &str = "export DEBIAN_FRONTEND=noninteractive
    apt-get update --quiet --error-on=any -o Acquire::Languages=none";

/// Makes such images. Each call does nothing in a guest that the host can do itself.
pub struct DebianImages<'a> {
    store: &'a Store,
    backend: Backend,
    isolation: Isolation,
    beside: &'a Path,
    /// Present once a guest has run, since the process catches signals from then on.
    signals: Option<Signals>,
}

/// Builds the plan's image, if that is a built-in one and missing.
pub async fn provide_for(plan: &Plan, notices: &Notices) -> Result<Option<Signals>, StartError> {
    let name = plan.image.as_ref().unwrap_or(&plan.profile.image);
    if name != BASE && name != DEV {
        return Ok(None);
    }
    let store = prepare::open_store(plan, notices)?;
    if store.has_pin(name)? {
        return Ok(None);
    }
    // A missing VMM must not show only after minutes.
    Vmm::choose(plan.backend, plan.profile.isolation, &store)?;
    let mut images = DebianImages::new(&store, plan.backend, &plan.directory);
    images.isolation = plan.profile.isolation;
    images.provide(name, Renewal::IfMissing).await?;
    Ok(images.signals)
}

impl<'a> DebianImages<'a> {
    /// `beside` is a directory whose programs and settings are not trusted.
    pub fn new(store: &'a Store, backend: Backend, beside: &'a Path) -> Self {
        Self {
            store,
            backend,
            isolation: Isolation::Any,
            beside,
            signals: None,
        }
    }

    /// Builds `base` or `dev`. Any other name is left alone.
    pub async fn provide(&mut self, name: &str, renewal: Renewal) -> Result<(), StartError> {
        match name {
            BASE => self.install(self.store.begin_base(renewal)?).await,
            DEV => self.provide_dev(renewal).await,
            _ => Ok(()),
        }
    }

    /// Pins Debian with `base`'s packages and these, as the mirror has them now.
    pub async fn build(
        &mut self,
        name: &str,
        packages: &[String],
        env: &[(String, String)],
    ) -> Result<(), StartError> {
        let left = self.store.begin_debian_image(name, packages, env)?;
        self.install(left).await
    }

    async fn provide_dev(&mut self, renewal: Renewal) -> Result<(), StartError> {
        let Some(dev) = self.store.begin_dev(renewal)? else {
            return Ok(());
        };
        self.install(dev.begin_first_layer()?).await?;
        let first_layer = dev.first_layer()?;
        let notices = self.store.notices();
        notices.note("adding uv, npm and corepack to the image dev");
        let from = first_layer.digest;
        let registries = [Registry::Npm, Registry::Pip];
        let finish = |layer: &mut dyn Read| dev.finish(first_layer, layer);
        self.run_in_guest(DEV, from, DEV_SCRIPT, &registries, finish)
            .await
    }

    async fn install(&mut self, left: Option<Uninstalled>) -> Result<(), StartError> {
        let Some(left) = left else {
            return Ok(());
        };
        let name = left.name().to_owned();
        let notices = self.store.notices();
        notices.note(format_args!(
            "installing the packages of {name} in a guest, once; under emulation that takes minutes"
        ));
        let from = left.from.digest;
        let [install, clean] = apt_steps(&left.packages());
        let script = [FETCH_LISTS, &install, &clean].join("\n");
        let finish = |layer: &mut dyn Read| left.finish(layer);
        self.run_in_guest(&name, from, &script, &[Registry::Apt], finish)
            .await
    }

    async fn run_in_guest(
        &mut self,
        name: &str,
        from: Digest,
        script: &str,
        registries: &[Registry],
        finish: impl FnOnce(&mut dyn Read) -> Result<(), doberman_images::Error> + Send + 'static,
    ) -> Result<(), StartError> {
        let build = ImageBuild {
            name,
            from,
            script,
            registries,
            backend: self.backend,
            isolation: self.isolation,
            beside: self.beside,
        };
        let notices = self.store.notices();
        self.signals = build.run(notices, self.signals.take(), finish).await?;
        Ok(())
    }
}

/// The commands that install packages, whose names have been checked, once apt has its lists.
pub fn apt_steps(packages: &[impl Borrow<str>]) -> [String; 2] {
    // Under emulation dpkg takes minutes, so it is spared all waiting for the disk.
    let install = "apt-get install --quiet --yes --no-install-recommends \
        -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io";
    [
        format!("{install} {}", packages.join(" ")),
        "apt-get clean; rm -rf /var/lib/apt/lists/*".into(),
    ]
}
