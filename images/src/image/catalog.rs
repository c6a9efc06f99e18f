//! Finding, listing, updating and removing what is pinned.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::BASE;
use crate::digest::Digest;
use crate::error::Error;
use crate::kernel::{CONTAINER_KERNEL, Flavour, KERNEL};
use crate::oci;
use crate::store::{Origin, Pin, Store, Trim};

/// A pinned image, kernel or VMM.
#[derive(Debug, Clone)]
pub struct Listed {
    pub name: String,
    pub digest: Digest,
    pub origin: Origin,
    pub pinned: SystemTime,
    /// The space that it takes, counting layers that others share.
    pub bytes: u64,
}

impl Listed {
    /// What a profile's `image` says to get exactly these bytes.
    pub fn reference(&self) -> String {
        format!(
            "{}@{}",
            self.name.split('@').next().unwrap_or_default(),
            self.digest
        )
    }
}

impl Store {
    /// Everything that is pinned, by name.
    pub fn list(&self) -> Result<Vec<Listed>, Error> {
        let mut listed: Vec<_> = self
            .pins()?
            .into_iter()
            .map(|pin| self.listed_pin(pin))
            .collect();
        listed.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(listed)
    }

    pub fn listed(&self, name: &str) -> Result<Listed, Error> {
        Ok(self.listed_pin(self.known_pin(name)?))
    }

    /// Whether exactly this name is pinned.
    pub fn has_pin(&self, name: &str) -> Result<bool, Error> {
        Ok(self.pin(name)?.is_some())
    }

    /// Moves the pin of a kernel or a pulled image to what its source has now. On any failure it stays where it was.
    pub fn update(&self, name: &str) -> Result<Listed, Error> {
        if name == KERNEL || name == CONTAINER_KERNEL {
            let _lock = self.lock("the kernel")?;
            if name == KERNEL {
                self.build_kernel(Flavour::Plain)?;
            }
            if self.has_pin(CONTAINER_KERNEL)? {
                self.build_kernel(Flavour::Containers)?;
            }
            return self.listed(name);
        }
        let Pin { name, origin, .. } = self.known_pin(name)?;
        if origin != Origin::Registry {
            return Err(Error::NotUpdatable { name });
        }
        let _lock = self.lock(&format!("the image {name}"))?;
        self.listed(&self.fetch_image(&name)?.name)
    }

    /// Unpins a name, and its digest where a profile had named that. Sessions that use it go on.
    pub fn unpin(&self, name: &str) -> Result<Listed, Error> {
        let removed = self.listed(name)?;
        let by_digest = digest_in(name).is_some();
        for pin in self.pins()? {
            let is_alias = pin.digest == removed.digest && pin.name.contains('@');
            let is_tag = pin.name == removed.name || by_digest && pin.digest == removed.digest;
            if is_alias || is_tag {
                self.remove_pin(&pin.name)?;
            }
        }
        self.trim(Trim::NONE)?;
        Ok(removed)
    }

    /// The pin with this name as typed or in full, or else any image's with its digest.
    pub(super) fn find_pin(&self, name: &str) -> Result<Option<Pin>, Error> {
        if let Some(pin) = self.pin(name)? {
            return Ok(Some(pin));
        }
        if let Some(digest) = digest_in(name) {
            let matching = self
                .pins()?
                .into_iter()
                .filter(|pin| pin.manifest.is_some() && pin.digest == digest);
            return Ok(matching.max_by_key(|pin| pin.name.contains('@')));
        }
        // Parsing compiles a large expression, which `base` need not wait for.
        if name == BASE {
            Ok(None)
        } else {
            self.pin(&oci::reference(name)?.whole())
        }
    }

    fn known_pin(&self, name: &str) -> Result<Pin, Error> {
        self.find_pin(name)?
            .ok_or_else(|| Error::UnknownImage { name: name.into() })
    }

    fn listed_pin(&self, pin: Pin) -> Listed {
        let keeps: BTreeSet<_> = pin.keeps.into_iter().collect();
        Listed {
            name: pin.name,
            digest: pin.digest,
            origin: pin.origin,
            pinned: UNIX_EPOCH + Duration::from_secs(pin.pinned.min(u32::MAX.into())),
            bytes: keeps
                .iter()
                .map(|(kind, digest)| self.pinned_size(kind, *digest))
                .sum(),
        }
    }
}

fn digest_in(name: &str) -> Option<Digest> {
    name.rsplit('@').next()?.parse().ok()
}
