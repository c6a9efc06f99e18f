//! OCI and Docker images: their documents, where they come from, and how their layers add up.

mod archive;
pub(crate) mod config;
pub(crate) mod document;
mod files;
mod flatten;
mod layout;
mod login;
pub(crate) mod manifest;
mod packing;
mod registry;
mod retry;
#[cfg(test)]
mod tests;

pub(crate) use flatten::flatten;
pub(crate) use layout::import;
use oci_client::Reference;
pub(crate) use registry::pull;

use crate::digest::Digest;
use crate::error::Error;
use crate::store::Lease;

/// An image whose configuration and layers are in the store, and which no pin keeps yet.
pub(crate) struct Fetched {
    /// Of the manifest, or of the index that led to it.
    pub digest: Digest,
    pub manifest: Vec<u8>,
    _blobs: Vec<Lease>,
}

pub(crate) fn reference(name: &str) -> Result<Reference, Error> {
    name.parse().map_err(|source| Error::Reference {
        name: name.into(),
        source,
    })
}
