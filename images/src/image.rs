//! Images: pinned manifests, and the root disks that their layers make.

mod catalog;
mod dev;
mod install;
mod make;
mod official;

use std::path::PathBuf;

pub use catalog::Listed;
pub use dev::{DEV, UnfinishedDev};
pub use install::{Renewal, Uninstalled};
use oci_spec::image::ImageManifest;

use crate::digest::Digest;
use crate::error::Error;
use crate::oci::config::Entrypoint;
use crate::oci::{self, config, document, manifest};
use crate::store::{BLOB, BLOBS, Lease, Origin, Pin, Store};

/// The default image's name.
pub const BASE: &str = "base";

/// The kind of a root disk's entry, which its manifest's digest names, and the entry's files.
const DISKS: &str = "disks";
const ROOT: &str = "root.ext4";
const CONFIG: &str = "config.json";

/// A verified image, which stays in the store for as long as this value does.
#[derive(Debug)]
pub struct Image {
    /// The name under which it is pinned.
    pub name: String,
    /// The digest of its manifest, or of the index that the manifest was chosen from.
    pub digest: Digest,
    /// An ext4 disk whose root is the image's root.
    pub disk: PathBuf,
    pub disk_digest: Digest,
    /// The image's `Env`, in order.
    pub env: Vec<(String, String)>,
    pub entrypoint: Entrypoint,
    manifest: Digest,
    _entry: Lease,
}

impl Store {
    /// The image that a profile or `--image` names. On first use it is pulled, and from then on the
    /// name stays at that digest. A built-in one must have been built.
    pub fn image(&self, name: &str) -> Result<Image, Error> {
        if let Some(image) = self.stored_image(name)? {
            return Ok(image);
        }
        let _lock = self.lock(&format!("the image {name}"))?;
        self.stored_image(name)?
            .map_or_else(|| self.fetch_image(name), Ok)
    }

    /// The image, if it is already pinned. This never uses the network.
    pub fn stored_image(&self, name: &str) -> Result<Option<Image>, Error> {
        let Some(pin) = self.find_pin(name)? else {
            return Ok(None);
        };
        if !name.contains('@') || pin.name.contains('@') {
            return self.open_image(pin).map(Some);
        }
        // A digest that a profile names gets a pin of its own, and so outlives an update of the tag.
        let mut own = pin;
        own.name = name.into();
        let image = self.open_image(own.clone())?;
        self.set_pin(&own)?;
        Ok(Some(image))
    }

    /// The image that a profile names. A profile must not follow a tag, so a name without a digest
    /// has to be a built-in one, or one that was built or imported here.
    pub fn profile_image(&self, name: &str) -> Result<Image, Error> {
        if name == BASE || name.contains("sha256:") {
            return self.image(name);
        }
        match self.find_pin(name)? {
            Some(pin) if pin.origin != Origin::Registry => self.open_image(pin),
            pin => {
                let digest = pin.map_or("sha256:...".into(), |pin| pin.digest.to_string());
                Err(Error::Unpinned {
                    name: name.into(),
                    digest,
                })
            }
        }
    }

    /// Pins what the name's source has now.
    fn fetch_image(&self, name: &str) -> Result<Image, Error> {
        // No registry has these, so asking one would only tell it the name.
        let without_digest = name.split('@').next().unwrap_or_default();
        if name.parse::<Digest>().is_ok() || [BASE, DEV].contains(&without_digest) {
            return Err(Error::UnknownImage { name: name.into() });
        }
        let reference = oci::reference(name)?;
        self.note(format!("pulling {reference}"));
        let fetched = oci::pull(self, &reference)?;
        self.pin_image(
            &reference.whole(),
            Origin::Registry,
            fetched.digest,
            &fetched.manifest,
        )
    }

    fn open_image(&self, pin: Pin) -> Result<Image, Error> {
        let manifest = pin.manifest.ok_or_else(|| Error::UnknownImage {
            name: pin.name.clone(),
        })?;
        let entry = match self.pinned(DISKS, manifest, &format!("image \"{}\"", pin.name))? {
            Some(entry) => entry,
            None => self.root_disk(&pin.name, manifest)?,
        };
        let configuration = document::parse_config(&entry.read(CONFIG)?)?;
        Ok(Image {
            name: pin.name,
            digest: pin.digest,
            disk: entry.file(ROOT),
            disk_digest: entry.digest(ROOT)?,
            env: config::env(&configuration),
            entrypoint: config::entrypoint(&configuration),
            manifest,
            _entry: entry,
        })
    }

    /// Makes the disk of a manifest whose blobs the caller holds, and only then moves the pin.
    fn pin_image(
        &self,
        name: &str,
        origin: Origin,
        digest: Digest,
        manifest_bytes: &[u8],
    ) -> Result<Image, Error> {
        // Both are held until the pin keeps them.
        let _manifest = self.put_blob(manifest_bytes)?;
        let manifest_digest = Digest::of(manifest_bytes);
        let _disk = self.root_disk(name, manifest_digest)?;

        let mut keeps = Vec::new();
        for blob in manifest::blobs(&document::parse_manifest(manifest_bytes)?) {
            keeps.push((BLOBS.into(), manifest::digest(blob)?));
        }
        keeps.push((BLOBS.into(), manifest_digest));
        keeps.push((DISKS.into(), manifest_digest));
        let mut pin = Pin::new(name, origin, digest, keeps);
        pin.manifest = Some(manifest_digest);
        self.set_pin(&pin)?;
        self.note(format!("pinned {name} at {digest}"));
        self.open_image(pin)
    }

    /// The disk of a stored manifest, made from its layers unless an intact one is there.
    fn root_disk(&self, name: &str, manifest: Digest) -> Result<Lease, Error> {
        let _lock = self.lock(&format!("the disk of {manifest}"))?;
        if let Some(entry) = self.pinned_if_intact(DISKS, manifest)? {
            return Ok(entry);
        }
        let parts = self.parts(name, manifest)?;
        config::check_platform(&document::parse_config(&parts.config)?)?;
        self.note(format!("writing the disk of {name}"));
        let draft = self.draft()?;
        draft.write(CONFIG, &parts.config)?;
        oci::flatten(self, &parts.layers)?.write(&draft.file(ROOT))?;
        draft.pin(DISKS, manifest, None)
    }

    fn parts(&self, name: &str, manifest_digest: Digest) -> Result<Parts, Error> {
        let blob = |digest| {
            let stored = self.pinned_if_intact(BLOBS, digest)?;
            stored.ok_or_else(|| Error::Incomplete { name: name.into() })
        };
        let manifest = document::parse_manifest(&blob(manifest_digest)?.read(BLOB)?)?;
        let config = blob(manifest::digest(manifest.config())?)?.read(BLOB)?;
        let mut layers = Vec::new();
        for layer in manifest.layers() {
            layers.push(blob(manifest::digest(layer)?)?);
        }
        Ok(Parts {
            manifest,
            config,
            layers,
        })
    }
}

/// A stored manifest, with its configuration and layers.
struct Parts {
    manifest: ImageManifest,
    config: Vec<u8>,
    layers: Vec<Lease>,
}
