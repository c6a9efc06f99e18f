//! The capture: a directory of the host, as disks for the guest.
//!
//! ```text
//! list ──► cached base?  ── none, or too far behind ──► build it (base)
//!                │                                          │
//!                ▼                                          ▼
//!          read what differs, and every file with secrets (fresh) ──► the session's own disk (delta)
//! ```
//!
//! The directory is untrusted and is never written to. No link in it is followed, and nothing in it makes
//! the host run a program. The bytes of a file with secrets are on neither disk.

mod base;
mod cache;
mod delta;
mod entry;
mod error;
mod fresh;
pub mod git;
mod ignores;
mod inspect;
mod layer;
mod listing;
mod manifest;
mod original;
mod survey;
#[cfg(test)]
pub mod tests;
mod walk;

use std::path::{Path, PathBuf};

use doberman_host::{Dirs, one_line};
use doberman_images::{Store, disk};
use doberman_profiles::{Mount, Profile};
use doberman_secrets::Secret;
use secrecy::SecretSlice;

pub use self::error::Error;
pub use self::ignores::Ignores;
pub use self::original::{Original, Was};
pub use self::survey::{Survey, Treatment};

/// The workspace and the mounts, under the overlay's root.
const SOURCE: &str = "source";
const MOUNTS: &str = "mounts";

pub struct Request<'a> {
    pub directory: &'a Path,
    pub profile: &'a Profile,
    /// A revision to take in place of the files as they are.
    pub commit: Option<&'a str>,
    pub dirs: &'a Dirs,
    pub store: &'a Store,
    /// The session's private directory, which gets a disk.
    pub run_directory: &'a Path,
}

/// Keep it until the results are out: it holds the cached disk in place, and is the base of the patch.
#[derive(Debug)]
pub struct Capture {
    /// The workspace on the host, without links.
    pub directory: PathBuf,
    /// One or two read-only overlay layers under `/tree`, lowest first.
    pub disks: Vec<PathBuf>,
    /// Files that are holes on the disks. None under `on_read = "mask"`.
    pub sealed: Vec<Sealed>,
    /// Where the workload sees each file that enters with fake values, under `on_read = "mask"`.
    pub masked: Vec<PathBuf>,
    /// Known values that are in no sealed file, such as those taken out of `.git/config`.
    pub secrets: Vec<Secret>,
    pub warnings: Vec<String>,
    /// SHA-256, in hex, over every name, mode and content. Files with secrets count by name and size.
    pub digest: String,
    /// The commit that was asked for, or else the one that is checked out.
    pub commit: Option<String>,
    pub original: Original,
}

#[derive(Debug)]
pub struct Sealed {
    /// Relative to `/tree`.
    pub path: PathBuf,
    /// Where the workload sees it.
    pub display: PathBuf,
    pub bytes: SecretSlice<u8>,
    pub secrets: Vec<Secret>,
}

impl Capture {
    pub fn take(request: &Request) -> Result<Self, Error> {
        match delta::take(request) {
            // Git repacks in the background, and so takes away objects that were listed.
            Err(Error::Disk(disk::Error::Source { .. } | disk::Error::Changed { .. })) => {
                delta::take(request)
            }
            result => result,
        }
    }
}

/// Where a path relative to `/tree` belongs, and the rest of it.
enum Place<'p, 'e> {
    Source(&'e Path),
    Mount(&'p Mount, &'e Path),
}

impl<'p, 'e> Place<'p, 'e> {
    fn of(profile: &'p Profile, path: &'e Path) -> Self {
        let mut names = path.iter();
        let mount = match names.next() {
            Some(top) if top == MOUNTS => names
                .next()
                .and_then(|index| profile.mounts.get(index.to_str()?.parse::<usize>().ok()?)),
            _ => None,
        };
        mount.map_or(Self::Source(names.as_path()), |mount| {
            Self::Mount(mount, names.as_path())
        })
    }
}

/// Where the workload sees a path that is relative to `/tree`.
fn guest_path(profile: &Profile, path: &Path) -> PathBuf {
    let (top, inside) = match Place::of(profile, path) {
        Place::Source(inside) => (doberman_protocol::SOURCE, inside),
        Place::Mount(mount, inside) => (mount.target.as_str(), inside),
    };
    Path::new(top).iter().chain(inside).collect()
}

/// The name that the user knows: relative to the workspace, or a mounted file's path on the host.
fn display_path(profile: &Profile, path: &Path) -> PathBuf {
    match Place::of(profile, path) {
        Place::Source(inside) => inside.to_owned(),
        Place::Mount(mount, inside) => mount.source.iter().chain(inside).collect(),
    }
}

/// A path for a message, in quotes and on one line.
pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", one_line(path.display()))
}
