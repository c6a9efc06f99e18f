//! `dev`, the built-in image with the common toolchains.
//!
//! Its first layer is Debian's packages. Its second has what Debian lacks, and is made in a guest, which is the
//! caller's part. The first release had no such image, so one that the user has named `dev` stands in for it.

use std::io::Read;

use super::Image;
use crate::error::Error;
use crate::store::{Lock, Origin, Store};

pub const DEV: &str = "dev";
/// Keeps the first layer until the second is there, so that a build that failed goes on from it.
pub(super) const FIRST_LAYER: &str = "doberman/unfinished-dev";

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    IfMissing,
    /// From what Debian and the registries have now.
    Always,
}

/// `dev`'s first layer, and the sole right to finish it.
pub struct UnfinishedDev {
    store: Store,
    pub image: Image,
    _lock: Lock,
}

impl Store {
    /// Installs `dev`'s packages. None if there is nothing to do.
    pub fn begin_dev(&self, renewal: Renewal) -> Result<Option<UnfinishedDev>, Error> {
        if !self.needs_dev(renewal)? {
            return Ok(None);
        }
        let lock = self.lock(&format!("the image {DEV}"))?;
        // Another process may have built it meanwhile.
        if !self.needs_dev(renewal)? {
            return Ok(None);
        }
        let image = match (renewal, self.stored_image(FIRST_LAYER)?) {
            (Renewal::IfMissing, Some(image)) => image,
            _ => self.install(FIRST_LAYER, Origin::Build, &PACKAGES.map(String::from), &[])?,
        };
        Ok(Some(UnfinishedDev {
            store: self.clone(),
            image,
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
    /// Pins `dev` with this uncompressed layer on top.
    pub fn finish(self, layer: impl Read) -> Result<(), Error> {
        let Self {
            store,
            image,
            _lock,
        } = self;
        // Native addons are built against the image's headers, which node-gyp would otherwise download.
        let env = [("npm_config_nodedir".to_owned(), "/usr".to_owned())];
        store.add_layer(DEV, Origin::Debian, &image, layer, &env)?;
        drop(image);
        store.unpin(FIRST_LAYER).map(drop)
    }
}
