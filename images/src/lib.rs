//! Kernels, images and disks in a content-addressed store.
//!
//! Every call blocks. Those that may download run their own runtime on another thread, so they can
//! be made from anywhere.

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

pub use digest::{BadDigest, Digest};
pub use error::Error;
pub use firecracker::Firecracker;
pub use image::{BASE, Image, Listed};
pub use kernel::Kernel;
pub use store::{Cache, Draft, Entry, Origin, Store, Trim, Trimmed};
