//! Gradle: its plugin portal, and the central repository or the mirror that Maven's settings give for that.
//!
//! Gradle has no setting for a registry. A build names its own, and any other than these needs a rule.

use doberman_profiles::Registry;
use doberman_protocol::Placement;

use super::host::Host;
use super::probe::Probe;
use super::source::{Seen, Source};
use super::{GuestSettings, maven};

/// The label of the plugin portal.
const PLUGINS: &str = "plugins";
const PLUGIN_SAMPLES: [&str; 2] = [
    "com/github/ben-manes/gradle-versions-plugin/0.51.0/gradle-versions-plugin-0.51.0.jar",
    "com/gradle/publish/plugin-publish-plugin/1.2.1/plugin-publish-plugin-1.2.1.jar",
];
const INIT_FILE: &str = ".gradle/init.d/doberman.gradle";
const INIT_SCRIPT: &str = include_str!("mirror.gradle");

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let mut sources = maven::configured(host)?;
    sources.retain(|source| maven::mirrors_central(&source.label));
    sources.truncate(1);
    if sources.is_empty() {
        sources = host.image.sources(Registry::Gradle, "central", "");
    }
    sources.extend(host.image.sources(Registry::Gradle, PLUGINS, PLUGINS));
    Ok(sources)
}

pub async fn sample(probe: &mut Probe<'_>) {
    if probe.source.label == PLUGINS {
        probe.download_each(&PLUGIN_SAMPLES).await;
    } else {
        maven::sample(probe).await;
    }
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let mut sources = sources.iter();
    let Some(mirror) = sources.find(|source| maven::mirrors_central(source.label)) else {
        return;
    };
    let (user, password) = mirror.basic_login().unwrap_or_default();
    guest.set("DOBERMAN_GRADLE_MIRROR", mirror.url.as_str());
    guest.set("DOBERMAN_GRADLE_USER", user);
    guest.set("DOBERMAN_GRADLE_PASSWORD", password);
    guest.add_file(Placement::Home, INIT_FILE, INIT_SCRIPT);
}
