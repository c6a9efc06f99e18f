//! Kernels, images and disks in a content-addressed store.
//!
//! Every call blocks. Those that may download run their own runtime on another thread, so they can
//! be made from anywhere. Read [`Store`] first; each module below the first row adds its calls to it.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | Entries that appear whole, the pins that name them, and caches |
//! | `image`, `oci` | Pulls, imports and builds images, and adds their layers up to a root disk |
//! | `kernel`, `debian` | The guest's kernel, `base` and `dev`, from Debian's packages |
//! | `firecracker` | The pinned release |
//!
//! [`disk`] writes ext4, and knows nothing of the store.

mod debian;
mod digest;
pub mod disk;
mod error;
mod firecracker;
mod image;
mod kernel;
mod network;
mod oci;
mod progress;
mod store;

pub use debian::AptSource;
pub use digest::{BadDigest, Digest};
pub use error::Error;
pub use firecracker::Firecracker;
pub use image::{BASE, DEV, Image, Listed, Renewal, UnfinishedDev, Uninstalled};
pub use kernel::{Flavour, Kernel};
pub use oci::config::Entrypoint;
pub use store::{Cache, Draft, Lease, Origin, Slot, Store, Trim, Trimmed};
