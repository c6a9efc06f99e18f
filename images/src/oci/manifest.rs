//! Chooses a manifest from an index, names its blobs, and makes new ones.

use doberman_host::Processor;
use oci_spec::image::{
    Arch, Descriptor, ImageManifest, ImageManifestBuilder, MediaType, Os, Platform, SCHEMA_VERSION,
};

use super::document;
use super::packing::Packing;
use crate::digest::Digest;
use crate::error::Error;
use crate::store::{BLOB, Lease};

pub(super) const MAX_INDEX_DEPTH: usize = 4;
/// Each layer is held open while the disk is written. Docker stops at 127.
const MAX_LAYERS: usize = 256;

/// What a digest or tag leads to.
pub(super) enum Target {
    Manifest(Box<ImageManifest>),
    /// An index, and what it lists for this platform.
    Index {
        chosen: Digest,
    },
}

impl Target {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if document::is_index(bytes)? {
            let index = document::parse_index(bytes)?;
            let chosen = digest(choose(index.manifests())?)?;
            return Ok(Self::Index { chosen });
        }
        let manifest = document::parse_manifest(bytes)?;
        check_limits(&manifest)?;
        Ok(Self::Manifest(Box::new(manifest)))
    }
}

pub(super) fn too_deep() -> Error {
    Error::malformed("the index", "indexes are nested too deeply")
}

pub(super) fn check_limits(manifest: &ImageManifest) -> Result<(), Error> {
    if manifest.layers().len() > MAX_LAYERS {
        let why = format!("it has more than {MAX_LAYERS} layers");
        return Err(Error::malformed("the manifest", why));
    }
    document::check_size(manifest.config().size())
}

/// The manifest for this platform that asks least of the processor, or else one that names no platform.
pub(super) fn choose(manifests: &[Descriptor]) -> Result<&Descriptor, Error> {
    let mut with_platform = Vec::new();
    let mut without_platform = None;
    for manifest in manifests {
        match manifest.platform() {
            Some(platform) => with_platform.push((platform, manifest)),
            None => without_platform = without_platform.or(Some(manifest)),
        }
    }
    let best = with_platform
        .iter()
        .filter(|(platform, _)| is_supported(platform.os(), platform.architecture()))
        .min_by_key(|(platform, _)| platform.variant())
        .map(|(_, manifest)| *manifest);
    best.or(without_platform).ok_or_else(|| {
        let name = |platform: &Platform| format!("{}/{}", platform.os(), platform.architecture());
        let names: Vec<_> = with_platform.iter().map(|(it, _)| name(it)).collect();
        wrong_platform(&names.join(", "))
    })
}

pub(super) fn is_supported(os: &Os, architecture: &Arch) -> bool {
    *os == Os::Linux && *architecture == this_architecture()
}

pub(super) fn this_architecture() -> Arch {
    Processor::THIS.package_name().into()
}

pub(super) fn wrong_platform(found: &str) -> Error {
    let found = if found.is_empty() { "nothing" } else { found };
    Error::Platform {
        found: found.escape_debug().collect(),
    }
}

/// The configuration, and then the layers.
pub(crate) fn blobs(manifest: &ImageManifest) -> impl Iterator<Item = &Descriptor> {
    [manifest.config()].into_iter().chain(manifest.layers())
}

/// Only SHA-256 is taken.
pub(crate) fn digest(descriptor: &Descriptor) -> Result<Digest, Error> {
    Ok(descriptor.digest().as_ref().parse()?)
}

/// Describes a stored layer, whatever its compression.
pub(crate) fn describe_layer(blob: &Lease) -> Result<Descriptor, Error> {
    let file = blob.open(BLOB)?;
    let status = file.metadata();
    let size = status.map_err(Error::file("read", &blob.file(BLOB)))?.len();
    let media_type = Packing::of(&file).media_type();
    Ok(describe(media_type, size, blob.digest(BLOB)?))
}

pub(crate) fn new(config: &[u8], layers: Vec<Descriptor>) -> ImageManifest {
    let size = config.len() as u64;
    ImageManifestBuilder::default()
        .schema_version(SCHEMA_VERSION)
        .media_type(MediaType::ImageManifest)
        .config(describe(MediaType::ImageConfig, size, Digest::of(config)))
        .layers(layers)
        .build()
        .expect("every required field is set")
}

fn describe(media_type: MediaType, size: u64, digest: Digest) -> Descriptor {
    let digest = oci_spec::image::Digest::try_from(digest.to_string());
    Descriptor::new(media_type, size, digest.expect("a SHA-256 digest is valid"))
}
