//! OCI and Docker images: their documents, where they come from, and how their layers add up.

mod archive;
mod files;
mod flatten;
mod layout;
mod login;
mod manifest;
mod packing;
mod registry;
#[cfg(test)]
mod tests;

pub(crate) use flatten::flatten;
pub(crate) use layout::import;
pub(crate) use manifest::{Config, Descriptor, Manifest, parse};
use oci_client::Reference;
pub(crate) use registry::pull;

use crate::{Digest, Entry, Error};

/// An image whose configuration and layers are in the store, and which no pin keeps yet.
pub(crate) struct Fetched {
    /// Of the manifest, or of the index that led to it.
    pub digest: Digest,
    pub manifest: Vec<u8>,
    _blobs: Vec<Entry>,
}

pub(crate) fn reference(name: &str) -> Result<Reference, Error> {
    name.parse().map_err(|source| Error::Reference {
        name: name.into(),
        source,
    })
}

fn too_deep() -> Error {
    Error::malformed("the index", "indexes are nested too deeply")
}
