//! Debian's official image: the start of every built-in image on a host that cannot bootstrap one.

use std::path::Path;

use doberman_host::causes;

use super::Image;
use crate::debian::{SUITE, is_fault_of_host};
use crate::error::Error;
use crate::oci::{self, Fetched};
use crate::store::{Origin, Store};

pub(super) const OFFICIAL: &str = "_debian";
const VARIABLE: &str = "DOBERMAN_DEBIAN_IMAGE";
const ARCHIVE_ENDINGS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];

impl Store {
    /// The image as its source has it now. `failure` is why the host's own tools did not build `what`.
    pub(crate) fn official_debian(&self, what: &str, failure: Error) -> Result<Image, Error> {
        if !is_fault_of_host(&failure) {
            return Err(failure);
        }
        let given = std::env::var(VARIABLE).ok().filter(|it| !it.is_empty());
        let name = given.unwrap_or_else(|| format!("debian:{SUITE}-slim"));
        if let Error::Bootstrap { .. } = failure {
            self.notices().warn(causes(&failure));
        }
        self.note(format!("taking {what} by way of the image {name}"));
        let fetched = self.fetch_named(&name).map_err(|source| Error::NoDebian {
            name,
            why: failure.to_string(),
            source: source.into(),
        })?;
        self.pin_image(OFFICIAL, Origin::Import, fetched.digest, &fetched.manifest)
    }

    fn fetch_named(&self, name: &str) -> Result<Fetched, Error> {
        if !is_path(name) {
            return oci::pull(self, &oci::reference(name)?);
        }
        // It says which keys to trust and is the root of later sessions, so no workspace may supply it.
        let untrusted = self.programs().untrusted();
        let path = untrusted.resolve_outside(Path::new(name))?;
        Ok(oci::import(self, &path, untrusted, None)?.0)
    }
}

/// Only the spelling decides. A folder named `debian` must not take the place of the image of that name.
fn is_path(name: &str) -> bool {
    name.starts_with(['/', '.']) || ARCHIVE_ENDINGS.iter().any(|it| name.ends_with(it))
}
