//! Images of Debian's packages: `base`, the first layer of `dev`, and those of `image build --package`.
//!
//! The host installs the packages where it can. Elsewhere a guest does, which is the caller's part.

use std::io::Read;

use doberman_host::causes;

use super::{BASE, Image};
use crate::debian::{Variant, lacks_namespaces};
use crate::error::Error;
use crate::store::{Lock, Origin, Store};

const BASE_PACKAGES: [&str; 9] = [
    "bash",
    "coreutils",
    "git",
    "curl",
    "ca-certificates",
    "python3",
    "ripgrep",
    "make",
    "procps",
];
const BASE_ENV: [(&str, &str); 2] = [
    (
        "PATH",
        "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ),
    ("LANG", "C.UTF-8"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    IfMissing,
    /// From what Debian and the registries have now.
    Always,
}

/// An image that is to be Debian with `base`'s packages, and more.
pub(super) struct Order {
    pub pin: String,
    /// What the user calls it.
    pub known_as: String,
    pub origin: Origin,
    pub more_packages: Vec<String>,
    pub more_env: Vec<(String, String)>,
}

/// An image whose packages a guest has yet to install.
pub struct Uninstalled {
    store: Store,
    order: Order,
    /// The image that the guest starts from.
    pub from: Image,
    lock: Option<Lock>,
}

impl Store {
    /// Pins `base`, or returns what is left to do for that.
    pub fn begin_base(&self, renewal: Renewal) -> Result<Option<Uninstalled>, Error> {
        let is_done = || Ok::<_, Error>(renewal == Renewal::IfMissing && self.has_pin(BASE)?);
        if is_done()? {
            return Ok(None);
        }
        let lock = self.lock(&format!("the image {BASE}"))?;
        // Another process may have built it meanwhile.
        if is_done()? {
            return Ok(None);
        }
        let mut left = self.install(Order {
            pin: BASE.into(),
            known_as: BASE.into(),
            origin: Origin::Debian,
            more_packages: Vec::new(),
            more_env: Vec::new(),
        })?;
        if let Some(left) = &mut left {
            left.lock = Some(lock);
        }
        Ok(left)
    }

    /// Pins Debian stable with `base`'s packages and these, or returns what is left to do for that.
    pub fn begin_debian_image(
        &self,
        name: &str,
        packages: &[String],
        env: &[(String, String)],
    ) -> Result<Option<Uninstalled>, Error> {
        Image::check_name(name)?;
        Image::check_packages(packages)?;
        self.install(Order {
            pin: name.into(),
            known_as: name.into(),
            origin: Origin::Build,
            more_packages: packages.into(),
            more_env: env.into(),
        })
    }

    pub(super) fn install(&self, order: Order) -> Result<Option<Uninstalled>, Error> {
        let Err(failure) = self.install_on_host(&order, Variant::Install) else {
            return Ok(None);
        };
        let can_be_unpacked = lacks_namespaces(&failure) && order.more_packages.is_empty();
        match self.official_debian(&order.what(), failure) {
            Ok(from) => Ok(Some(Uninstalled {
                store: self.clone(),
                order,
                from,
                lock: None,
            })),
            Err(error) if can_be_unpacked => {
                self.notices().warn(causes(&error));
                self.install_on_host(&order, Variant::UnpackToRun)?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn install_on_host(&self, order: &Order, variant: Variant) -> Result<(), Error> {
        let root = self.bootstrap(&order.what(), variant, &order.packages())?;
        self.pin_root(&order.pin, order.origin, root.finish()?, &order.env())
    }
}

impl Order {
    fn what(&self) -> String {
        format!("the image {}", self.known_as)
    }

    fn packages(&self) -> Vec<&str> {
        let more = self.more_packages.iter().map(String::as_str);
        BASE_PACKAGES.into_iter().chain(more).collect()
    }

    fn env(&self) -> Vec<(String, String)> {
        let base = BASE_ENV.map(|(name, value)| (name.to_owned(), value.to_owned()));
        [&base, &self.more_env[..]].concat()
    }
}

impl Uninstalled {
    pub fn name(&self) -> &str {
        &self.order.known_as
    }

    /// Each is a plain name, and safe in a shell.
    pub fn packages(&self) -> Vec<&str> {
        self.order.packages()
    }

    /// Pins the image, with the guest's uncompressed layer on top.
    pub fn finish(self, layer: impl Read) -> Result<(), Error> {
        let Self { store, order, .. } = &self;
        let pinned = store.add_layer(&order.pin, order.origin, &self.from, layer, &order.env());
        pinned.map(drop)
    }
}
