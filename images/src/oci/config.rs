//! What doberman uses of an image's configuration: its platform, its `Env`, its command and its layers.

use oci_spec::image::{ImageConfiguration, Os};

use super::manifest::{is_supported, this_architecture, wrong_platform};
use crate::digest::Digest;
use crate::error::Error;

/// The configuration of an image with no layers yet.
pub(crate) fn new() -> ImageConfiguration {
    let mut config = ImageConfiguration::default();
    config.set_os(Os::Linux);
    config.set_architecture(this_architecture());
    config.set_history(None);
    config
}

pub(crate) fn check_platform(config: &ImageConfiguration) -> Result<(), Error> {
    let os = config.os();
    let architecture = config.architecture();
    if !is_supported(os, architecture) {
        return Err(wrong_platform(&format!("{os}/{architecture}")));
    }
    Ok(())
}

/// In order, without those that no process could be given.
pub(crate) fn env(config: &ImageConfiguration) -> Vec<(String, String)> {
    let variables = config.config().as_ref().and_then(|it| it.env().as_ref());
    let mut pairs = Vec::new();
    for variable in variables.into_iter().flatten() {
        if let Some((name, value)) = variable.split_once('=')
            && !name.is_empty()
            && !variable.contains('\0')
        {
            pairs.push((name.to_owned(), value.to_owned()));
        }
    }
    pairs
}

/// What a container engine would start.
#[derive(Clone, Debug, Default)]
pub struct Entrypoint {
    /// The image's `Entrypoint`.
    pub program: Vec<String>,
    /// Its `Cmd`, which the user's arguments replace.
    pub default_arguments: Vec<String>,
    /// Its `WorkingDir`, or empty.
    pub directory: String,
}

pub(crate) fn entrypoint(config: &ImageConfiguration) -> Entrypoint {
    let process = config.config().clone().unwrap_or_default();
    Entrypoint {
        program: process.entrypoint().clone().unwrap_or_default(),
        default_arguments: process.cmd().clone().unwrap_or_default(),
        directory: process.working_dir().clone().unwrap_or_default(),
    }
}

pub(crate) fn set_env(config: &mut ImageConfiguration, changes: &[(String, String)]) {
    let mut pairs = env(config);
    for (changed, value) in changes {
        pairs.retain(|(name, _)| name != changed);
        pairs.push((changed.clone(), value.clone()));
    }
    let variables = pairs.iter().map(|(name, value)| format!("{name}={value}"));
    let mut process = config.config().clone().unwrap_or_default();
    process.set_env(Some(variables.collect()));
    config.set_config(Some(process));
}

/// Records one more layer, by the digest of its uncompressed archive.
pub(crate) fn add_layer(config: &mut ImageConfiguration, digest: Digest) {
    config.rootfs_mut().diff_ids_mut().push(digest.to_string());
}
