//! The workspace as it entered, to compare the guest's with. Paths here are relative to the workspace.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use doberman_images::disk;
use doberman_profiles::Profile;
use secrecy::ExposeSecret;

use super::entry::{Entry, Kind, Role, bytes_of};
use super::git::{Checkout, Format};
use super::layer::{TREE, split};
use super::listing::Listing;
use super::{Capture, Error, Ignores, SOURCE};

#[derive(Debug)]
pub struct Original {
    entries: Vec<Entry>,
    /// Positions by parent and name. Made at first use, since most sessions change nothing.
    sorted: OnceLock<BTreeMap<Vec<u8>, Vec<usize>>>,
    checkouts: Vec<Arc<Checkout>>,
    altered: HashSet<PathBuf>,
    has_history: bool,
    /// Highest layer first. They are open from the start, so a later run may replace the cached one.
    disks: Vec<disk::Reader>,
    _lease: Option<doberman_images::Entry>,
}

/// What stood under a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Was<'a> {
    Directory,
    Symlink(&'a Path),
    /// `is_ignored` when it entered only for its secrets.
    File {
        is_executable: bool,
        size: u64,
        is_ignored: bool,
    },
    /// Anything that git ignores and `workspace.include` brought along. Changes to it stay in the guest.
    Included,
}

fn in_tree(path: &Path) -> PathBuf {
    Path::new(SOURCE).iter().chain(path).collect()
}

impl Original {
    pub(super) fn new(
        profile: &Profile,
        listing: Listing,
        altered: Vec<PathBuf>,
        disks: &[PathBuf],
        lease: Option<doberman_images::Entry>,
    ) -> Result<Self, Error> {
        Ok(Self {
            entries: listing.entries,
            sorted: OnceLock::new(),
            checkouts: listing.checkouts,
            altered: altered.into_iter().collect(),
            has_history: profile.workspace.history,
            disks: disks
                .iter()
                .rev()
                .map(|path| disk::Reader::open(path))
                .collect::<Result<_, _>>()?,
            _lease: lease,
        })
    }

    /// What a directory held, without `.git`.
    pub fn children(&self, directory: &Path) -> BTreeMap<&OsStr, Was<'_>> {
        let sorted = self.sorted.get_or_init(|| {
            let mut sorted: BTreeMap<Vec<u8>, Vec<usize>> = BTreeMap::new();
            let mut start = 0;
            for run in self.entries.chunk_by(|left, right| {
                split(bytes_of(&left.path)).0 == split(bytes_of(&right.path)).0
            }) {
                sorted
                    .entry(split(bytes_of(&run[0].path)).0.to_owned())
                    .or_default()
                    .extend(start..start + run.len());
                start += run.len();
            }
            sorted
        });
        let positions = sorted
            .get(in_tree(directory).as_os_str().as_bytes())
            .into_iter()
            .flatten();
        let described = positions
            .map(|position| &self.entries[*position])
            .map(|entry| {
                let was = match &entry.kind {
                    _ if entry.role == Role::Included => Was::Included,
                    Kind::Directory => Was::Directory,
                    Kind::Symlink(target) => Was::Symlink(target),
                    Kind::File(_) => Was::File {
                        is_executable: entry.mode & 0o100 != 0,
                        size: entry.size,
                        is_ignored: entry.role == Role::Candidate,
                    },
                };
                (split(bytes_of(&entry.path)).1, was)
            });
        described.collect()
    }

    fn checkout_at(&self, directory: &Path) -> Option<&Checkout> {
        let root = in_tree(directory);
        self.checkouts
            .iter()
            .find(|checkout| checkout.root == root)
            .map(Arc::as_ref)
    }

    /// The rules from outside the tree, if a repository starts at `directory`. They take paths as
    /// [`Self::ignore_path`] gives them.
    pub fn ignores_at(&self, directory: &Path) -> Option<Ignores> {
        self.checkout_at(directory)
            .map(|checkout| checkout.ignores.clone())
    }

    pub fn ignore_path(path: &Path) -> PathBuf {
        in_tree(path)
    }

    /// Whether the guest got other bytes than the user has: masked, or without their credentials.
    pub fn is_altered(&self, path: &Path) -> bool {
        !self.altered.is_empty() && self.altered.contains(&in_tree(path))
    }

    /// How git names content here.
    pub fn format(&self) -> Format {
        self.checkout_at(Path::new(""))
            .map_or(Format::Sha1, Checkout::format)
    }

    /// The files and links that git tracks.
    pub fn tracked(&self) -> impl Iterator<Item = &Path> {
        self.entries
            .iter()
            .filter(|entry| matches!(entry.role, Role::Tracked { .. }) && !entry.is_directory())
            .filter_map(|entry| entry.path.strip_prefix(SOURCE).ok())
    }

    /// The host's repository at the top of the workspace, whether or not its history entered.
    pub fn checkout(&self) -> Option<&Checkout> {
        self.checkout_at(Path::new(""))
    }

    /// The repository that the guest has at the top of the workspace.
    pub fn repository(&self) -> Option<&Checkout> {
        self.checkout_at(Path::new("")).filter(|_| self.has_history)
    }
}

impl Capture {
    /// The bytes that the workload would have read from a regular file of the workspace at the start.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, Error> {
        let in_tree = in_tree(path);
        if let Some(sealed) = self.sealed.iter().find(|sealed| sealed.path == in_tree) {
            return Ok(sealed.bytes.expose_secret().to_owned());
        }
        let on_disk = Path::new(TREE).join(in_tree);
        let found = self
            .original
            .disks
            .iter()
            .find_map(|disk| disk.read(&on_disk).transpose());
        Ok(found.ok_or_else(|| Error::reading(path)(std::io::ErrorKind::NotFound.into()))??)
    }
}
