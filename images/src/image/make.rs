//! Images that are made here: imported, of one archive, or extended by a layer.

use std::io::Read;
use std::path::Path;

use doberman_host::Untrusted;
use oci_spec::image::{Descriptor, ImageConfiguration};

use super::{BASE, Image};
use crate::digest::Digest;
use crate::error::Error;
use crate::kernel::KERNEL;
use crate::oci::{self, config, document, manifest};
use crate::store::{BLOB, Lease, Origin, Store};

/// A user may have stored an image under any other reference. So doberman's further pins start with `_`, as no
/// reference does.
const RESERVED: [&str; 3] = [BASE, KERNEL, "firecracker"];

/// Layers that are in the store and held there, but that no pin keeps yet.
struct Layers {
    config: ImageConfiguration,
    described: Vec<Descriptor>,
    held: Vec<Lease>,
}

impl Store {
    /// Pins the image in an OCI layout or archive. Without a `name`, it is called by its own full
    /// tag, or else after the file.
    pub fn import_image(
        &self,
        path: &Path,
        untrusted: &Untrusted,
        tag: Option<&str>,
        name: Option<&str>,
    ) -> Result<Image, Error> {
        name.map(Image::check_name).transpose()?;
        let (fetched, tag) = oci::import(self, path, untrusted, tag)?;
        let file_name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let stem = file_name.split('.').next().unwrap_or_default();
        let name = name
            .or(tag.as_deref().filter(|tag| tag.contains(':')))
            .unwrap_or(stem);
        Image::check_name(name)?;
        self.pin_image(name, Origin::Import, fetched.digest, &fetched.manifest)
    }

    /// Pins `from` with one more uncompressed `layer`, which may be hostile, and more `env`.
    pub fn extend_image(
        &self,
        name: &str,
        from: &Image,
        layer: impl Read,
        env: &[(String, String)],
    ) -> Result<Image, Error> {
        Image::check_name(name)?;
        self.add_layer(name, Origin::Build, from, layer, env)
    }

    pub(super) fn add_layer(
        &self,
        name: &str,
        origin: Origin,
        from: &Image,
        layer: impl Read,
        env: &[(String, String)],
    ) -> Result<Image, Error> {
        let parts = self.parts(&from.name, from.manifest)?;
        let mut config = document::parse_config(&parts.config)?;
        config::set_env(&mut config, env);
        let mut writer = self.blob_writer()?;
        writer.copy(layer, |source| Error::malformed("the new layer", source))?;
        self.assemble(
            name,
            origin,
            Layers {
                config,
                described: parts.manifest.layers().clone(),
                held: parts.layers,
            },
            writer.finish()?,
        )
    }

    /// Pins an image whose one layer is `root`.
    pub(super) fn pin_root(
        &self,
        name: &str,
        origin: Origin,
        root: Lease,
        env: &[(String, String)],
    ) -> Result<(), Error> {
        let mut config = config::new();
        config::set_env(&mut config, env);
        let layers = Layers {
            config,
            described: Vec::new(),
            held: Vec::new(),
        };
        self.assemble(name, origin, layers, root).map(drop)
    }

    fn assemble(
        &self,
        name: &str,
        origin: Origin,
        mut layers: Layers,
        top: Lease,
    ) -> Result<Image, Error> {
        layers.described.push(manifest::describe_layer(&top)?);
        config::add_layer(&mut layers.config, top.digest(BLOB)?);
        let config = document::encode(&layers.config);
        layers.held.extend([top, self.put_blob(&config)?]);
        let manifest = document::encode(&manifest::new(&config, layers.described));
        self.pin_image(name, origin, Digest::of(&manifest), &manifest)
    }
}

impl Image {
    /// Refuses what would be a pattern, an option or a file to apt.
    pub fn check_packages(packages: &[String]) -> Result<(), Error> {
        let is_name = |name: &str| {
            let allowed = |byte: u8| {
                byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"+-.".contains(&byte)
            };
            name.starts_with(char::is_alphanumeric) && name.bytes().all(allowed)
        };
        match packages.iter().find(|package| !is_name(package)) {
            Some(package) => Err(Error::Package {
                name: package.clone(),
            }),
            None => Ok(()),
        }
    }

    /// Whether a new image may have this name.
    pub fn check_name(name: &str) -> Result<(), Error> {
        if RESERVED.contains(&name)
            || name.parse::<Digest>().is_ok()
            || oci::reference(name)?.digest().is_some()
        {
            return Err(Error::ReservedName { name: name.into() });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::dev::FIRST_LAYER;
    use crate::image::official::OFFICIAL;
    use crate::kernel::CONTAINER_KERNEL;

    #[test]
    fn no_pin_of_dobermans_own_has_a_name_that_a_user_could_give_or_pull() {
        for name in [OFFICIAL, FIRST_LAYER, CONTAINER_KERNEL] {
            assert!(oci::reference(name).is_err(), "{name}");
            assert!(Image::check_name(name).is_err(), "{name}");
        }
    }
}
