//! `dev`, the built-in image with the common toolchains.
//!
//! Its first layer is Debian's packages. Its second has what Debian lacks, and is made in a guest, which is the
//! caller's part. The first release had no such image, so one that the user has named `dev` stands in for it.

use std::io::Read;

use super::Image;
use super::install::{Order, Renewal, Uninstalled};
use crate::error::Error;
use crate::store::{Lock, Origin, Store};

pub const DEV: &str = "dev";
/// Keeps the first layer until the second is there, so that a build that failed goes on from it.
pub(super) const FIRST_LAYER: &str = "_unfinished-dev";

const PACKAGES: [&str; 24] = [
    "python3-pip",
    "python3-venv",
    "python3-dev",
    "python-is-python3",
    "nodejs",
    "libnode-dev",
    // Debian keeps these up to date for its browsers; its plain `rustc` is too old for many crates.
    "rustc-web",
    "cargo-web",
    "rustfmt-web",
    "rust-web-clippy",
    "gcc",
    "g++",
    "libc6-dev",
    "libssl-dev",
    "pkgconf",
    "git-lfs",
    "jq",
    "less",
    "nano",
    "vim-tiny",
    "patch",
    "unzip",
    "xz-utils",
    "netbase",
];

/// The sole right to build `dev`.
pub struct UnfinishedDev {
    store: Store,
    renewal: Renewal,
    _lock: Lock,
}

impl Store {
    /// None if there is nothing to do.
    pub fn begin_dev(&self, renewal: Renewal) -> Result<Option<UnfinishedDev>, Error> {
        if !self.needs_dev(renewal)? {
            return Ok(None);
        }
        let lock = self.lock(&format!("the image {DEV}"))?;
        // Another process may have built it meanwhile.
        if !self.needs_dev(renewal)? {
            return Ok(None);
        }
        Ok(Some(UnfinishedDev {
            store: self.clone(),
            renewal,
            _lock: lock,
        }))
    }

    fn needs_dev(&self, renewal: Renewal) -> Result<bool, Error> {
        match (self.pin(DEV)?, renewal) {
            (None, _) => Ok(true),
            (Some(_), Renewal::IfMissing) => Ok(false),
            (Some(pin), Renewal::Always) if pin.origin == Origin::Debian => Ok(true),
            (Some(pin), Renewal::Always) => Err(Error::NotUpdatable { name: pin.name }),
        }
    }
}

impl UnfinishedDev {
    /// Installs `dev`'s packages, or returns what is left to do for that.
    pub fn begin_first_layer(&self) -> Result<Option<Uninstalled>, Error> {
        if self.renewal == Renewal::IfMissing && self.store.has_pin(FIRST_LAYER)? {
            return Ok(None);
        }
        self.store.install(Order {
            pin: FIRST_LAYER.into(),
            known_as: DEV.into(),
            origin: Origin::Build,
            more_packages: PACKAGES.map(String::from).into(),
            more_env: Vec::new(),
        })
    }

    pub fn first_layer(&self) -> Result<Image, Error> {
        let stored = self.store.stored_image(FIRST_LAYER)?;
        stored.ok_or_else(|| Error::Incomplete { name: DEV.into() })
    }

    /// Pins `dev` with this uncompressed layer on top of the first.
    pub fn finish(self, first_layer: Image, layer: impl Read) -> Result<(), Error> {
        // Native addons are built against the image's headers, which node-gyp would otherwise download.
        let env = [("npm_config_nodedir".to_owned(), "/usr".to_owned())];
        let store = &self.store;
        store.add_layer(DEV, Origin::Debian, &first_layer, layer, &env)?;
        drop(first_layer);
        store.unpin(FIRST_LAYER).map(drop)
    }
}
