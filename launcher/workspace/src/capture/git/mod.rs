//! Reading a repository on the host, and making the `.git` directory that the guest sees.
//!
//! The repository may be hostile. Git runs only through [`Repository::git`], with commands that touch no
//! working file (so no filter runs) and with hooks, monitors and the network turned off.

mod blobs;
mod checkout;
mod config;
mod directory;
mod index;
mod object_id;
mod repository;
mod slice;

pub use checkout::Checkout;
pub use object_id::{BlobHasher, Format, ObjectId};
pub use repository::Repository;
