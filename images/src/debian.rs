//! Debian stable, from which the kernel and the built-in images come.
//!
//! | Module | Job |
//! |---|---|
//! | `bootstrap` | The quick way: the host's `mmdebstrap`, which checks Debian's signatures |
//! | `mirror`, `signature` | The way that needs nothing of the host: a package, by an image's sources and keyring |
//! | `sources`, `stanza` | apt's and Debian's file formats |

mod bootstrap;
mod mirror;
mod signature;
mod sources;
mod stanza;

pub(crate) use bootstrap::{Variant, is_fault_of_host, lacks_namespaces};
pub use sources::AptSource;

/// The guest agent is tested against this release's kernel, so `stable` is not followed by name.
pub(crate) const SUITE: &str = "trixie";
/// Where Debian installs its archive's keys.
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
