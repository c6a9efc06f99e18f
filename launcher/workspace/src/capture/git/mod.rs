//! Reading a repository on the host, and making the `.git` directory that the guest sees.
//!
//! The repository may be hostile, and git follows whatever a repository tells it to. So it is opened in
//! steps, each in its own module; [`Repository::open`] takes them in this order.
//!
//! | Step | What it ensures |
//! |---|---|
//! | `location` | `.git` and `commondir` lead to a place that was granted, or that names this work tree |
//! | `config` | The settings are read as plain text. Their includes are not followed |
//! | `checks` | All that git will read is a regular file or a directory, and no alternate leads out |
//! | `view` | Git works in a directory of ours, with only those files: no settings, hooks or work tree |
//! | `program` | The git that runs is the host's own, and reaches no network |
//!
//! Git opens the checked files itself, a moment later. A process of the host that swaps a link into `.git`
//! in between is not stopped. No guest can do that, since none can write to the workspace.

mod batch;
mod blobs;
mod checkout;
mod checks;
mod commit;
mod config;
mod directory;
mod flaw;
mod index;
pub mod lfs;
mod location;
mod object;
mod object_id;
mod object_reader;
mod program;
mod quarantine;
mod repository;
mod slice;
mod view;

pub use checkout::Checkout;
pub use commit::commit_like;
pub use flaw::Flaw;
pub(super) use index::MAX_PATH_BYTES;
pub(super) use object::{Commit, ObjectHeader, ObjectKind, TreeItems, ids_in_pack_index};
pub use object_id::{BlobHasher, Format, ObjectId};
pub(super) use object_reader::ObjectReader;
pub use program::{Git, file_in_memory};
pub use quarantine::Quarantine;
pub use repository::Repository;
