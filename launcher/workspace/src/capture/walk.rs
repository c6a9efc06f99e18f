//! Walks a directory of the host, a level at a time and in parallel. It opens no file but ignore rules.
//!
//! Each directory is opened from the top anew, so one that has become a link since it was seen is empty.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use doberman_host::Dirs;
use doberman_profiles::{FilePattern, Profile};
use rayon::prelude::*;

use super::boundary::Boundary;
use super::error::Error;
use super::git::{Checkout, Repository};
use super::host_path::{HostPath, Status};
use super::ignores::Ignores;
use super::listing::Listing;
use super::place::{SOURCE, display_path, is_excluded, is_included, is_left_to_setup, matches_any};
use super::record::{Record, Role};

/// Larger ignored files are build products, not `.env` files, and are not read to find out.
const MAX_CANDIDATE_BYTES: u64 = 1 << 20;

pub struct Walker<'a> {
    profile: &'a Profile,
    boundary: &'a Arc<Boundary>,
    /// doberman's own files, which never enter.
    own_files: Vec<PathBuf>,
    /// The room that all admitted records take.
    footprint: AtomicU64,
}

/// A directory that is yet to be listed.
pub struct Pending {
    host: HostPath,
    path: PathBuf,
    checkout: Option<Arc<Checkout>>,
    /// None where nothing is ignored: outside a repository, and in mounts.
    ignores: Option<Ignores>,
    is_ignored: bool,
}

/// What one directory holds.
#[derive(Default)]
pub struct Found {
    pub listing: Listing,
    pub directories: Vec<Pending>,
}

/// How a name comes to be listed.
struct Admission {
    role: Role,
    /// Whether git's rules ignore it.
    is_ignored: bool,
}

impl Pending {
    pub fn new(host: HostPath, path: PathBuf) -> Self {
        Self {
            host,
            path,
            checkout: None,
            ignores: None,
            is_ignored: false,
        }
    }

    /// Makes a repository's rules hold from here down. A mount enters whole, so there they ignore nothing.
    pub fn enter(&mut self, checkout: Arc<Checkout>) {
        if self.path.starts_with(SOURCE) {
            self.ignores = Some(checkout.ignores.clone());
        }
        self.checkout = Some(checkout);
        self.is_ignored = false;
    }

    fn read_ignore_file(&mut self) {
        if let Some(ignores) = &mut self.ignores
            && let Some(text) = self.host.join(".gitignore").read_settings()
        {
            *ignores = ignores.with(&self.path, &text);
        }
    }

    fn ignores(&self, child: &Path, status: &Status) -> bool {
        let by_rule = |rules: &Ignores| rules.ignores(child, status.is_directory());
        self.is_ignored || self.ignores.as_ref().is_some_and(by_rule)
    }
}

impl<'a> Walker<'a> {
    pub fn new(profile: &'a Profile, dirs: &Dirs, boundary: &'a Arc<Boundary>) -> Self {
        let own_files = dirs.own_files();
        Self {
            profile,
            boundary,
            own_files: own_files.iter().flat_map(fs::canonicalize).collect(),
            footprint: AtomicU64::new(0),
        }
    }

    pub fn is_dobermans_own(&self, real: &Path) -> bool {
        self.own_files.iter().any(|own| real.starts_with(own))
    }

    /// Adds all that is in `top` and may enter.
    pub fn walk(&self, top: Pending, listing: &mut Listing) -> Result<(), Error> {
        let granted = top.host.absolute();
        let mut level = vec![top];
        while !level.is_empty() {
            let listed: Result<Vec<Found>, Error> = std::mem::take(&mut level)
                .into_par_iter()
                .map(|directory| self.list(directory, &granted))
                .collect();
            for found in listed? {
                listing.append(found.listing);
                level.extend(found.directories);
            }
        }
        drop_fruitless_directories(&mut listing.records);
        Ok(())
    }

    /// Counts a record against the disk limit.
    pub fn admit(&self, record: &Record) -> Result<(), Error> {
        if matches!(record.role, Role::Candidate) {
            return Ok(());
        }
        let limit = self.profile.limits.disk;
        let size = record.footprint();
        let before = self.footprint.fetch_add(size, Ordering::Relaxed);
        if before.saturating_add(size) > limit.bytes() {
            let path = display_path(self.profile, &record.path);
            return Err(Error::TooLarge { limit, path });
        }
        Ok(())
    }

    pub fn forget_admitted(&mut self) {
        *self.footprint.get_mut() = 0;
    }

    /// Lists one directory of the tree at `granted`.
    pub fn list(&self, mut directory: Pending, granted: &Path) -> Result<Found, Error> {
        let mut found = Found::default();
        let absolute = directory.host.absolute();
        let mut children = match directory.host.children() {
            Ok(children) => children,
            Err(error) => {
                found.listing.leave_out(&directory.path, &absolute, error)?;
                return Ok(found);
            }
        };
        for own in &self.own_files {
            if own.parent() == Some(&absolute) {
                children.retain(|(name, _)| Some(name.as_os_str()) != own.file_name());
            }
        }
        if let Some(position) = position_of(".git", &children) {
            children.remove(position);
            if !directory.is_ignored || is_included(self.profile, &directory.path) {
                self.enter_repository(&mut directory, granted, &mut found.listing)?;
            }
        }
        if position_of(".gitignore", &children).is_some() {
            directory.read_ignore_file();
        }

        for (name, status) in children {
            let path = directory.path.join(&name);
            let Some(Admission { role, is_ignored }) = self.judge(&directory, &path, &status)
            else {
                continue;
            };
            let host = directory.host.join(&name);
            if status.is_directory() {
                found.directories.push(Pending {
                    host: host.clone(),
                    path: path.clone(),
                    checkout: directory.checkout.clone(),
                    ignores: directory.ignores.clone(),
                    is_ignored,
                });
            }
            if let Some(record) = Record::from_host(path, host, &status, role) {
                self.admit(&record)?;
                found.listing.records.push(record);
            }
        }
        Ok(found)
    }

    /// Lets a directory that holds a `.git` go by its own repository. A refused one leaves plain files.
    fn enter_repository(
        &self,
        directory: &mut Pending,
        granted: &Path,
        listing: &mut Listing,
    ) -> Result<(), Error> {
        let top = directory.host.absolute();
        let repository = match Repository::open(&top, granted, self.boundary) {
            Ok(repository) => repository,
            Err(error) => {
                listing.git_configs.push(directory.host.join(".git/config"));
                return listing.leave_out_git(&top, error);
            }
        };
        if let Some(checkout) = Checkout::of_work_tree(repository, &directory.path, Path::new(""))?
        {
            directory.enter(listing.add_checkout(checkout));
        }
        Ok(())
    }

    /// None if the child stays out.
    fn judge(&self, parent: &Pending, path: &Path, status: &Status) -> Option<Admission> {
        if is_excluded(self.profile, path) {
            return None;
        }
        let not_ignored = |role| Admission {
            role,
            is_ignored: false,
        };
        if !status.is_directory()
            && let Some(checkout) = &parent.checkout
            && let Some(role) = checkout.role_of(path, status)
        {
            return Some(not_ignored(role));
        }
        let holds_dependencies = status.is_directory()
            && is_left_to_setup(self.profile, path)
            && path.starts_with(SOURCE);
        if !holds_dependencies && !parent.ignores(path, status) {
            return Some(not_ignored(Role::Untracked));
        }
        Some(Admission {
            role: self.role_of_ignored(parent, path, status)?,
            is_ignored: true,
        })
    }

    /// None if it stays out, as most of what git ignores does.
    fn role_of_ignored(&self, parent: &Pending, path: &Path, status: &Status) -> Option<Role> {
        let holds_tracked = |checkout: &Arc<Checkout>| checkout.tracks(path);
        if status.is_directory() && parent.checkout.as_ref().is_some_and(holds_tracked) {
            return Some(Role::Untracked);
        }
        if is_included(self.profile, path) {
            return Some(Role::Included);
        }

        let inside = path.strip_prefix(SOURCE).unwrap_or(path);
        let declared_secret = &self.profile.secrets.paths;
        if status.is_directory() {
            let mut patterns = self.profile.workspace.include.iter().chain(declared_secret);
            if patterns.any(|pattern: &FilePattern| pattern.may_match_inside(inside)) {
                return Some(Role::Candidate);
            }
        } else if status.is_file() {
            let may_be_settings = !parent.is_ignored && status.size <= MAX_CANDIDATE_BYTES;
            if may_be_settings || matches_any(declared_secret, inside) {
                return Some(Role::Candidate);
            }
        }
        None
    }
}

fn position_of(wanted: &str, sorted: &[(OsString, Status)]) -> Option<usize> {
    let found = sorted.binary_search_by(|(name, _)| name.as_os_str().cmp(wanted.as_ref()));
    found.ok()
}

/// Takes out the ignored directories that were searched in vain, and lets the others in.
fn drop_fruitless_directories(records: &mut Vec<Record>) {
    let is_searched = |record: &Record| record.is_directory() && record.role == Role::Candidate;
    if !records.iter().any(is_searched) {
        return;
    }
    let mut fruitful = HashSet::new();
    // Backwards, so that all in a directory comes before it.
    for record in records.iter().rev() {
        if !is_searched(record) || fruitful.contains(record.path.as_path()) {
            fruitful.extend(record.path.parent().map(Path::to_owned));
        }
    }
    records.retain(|record| !is_searched(record) || fruitful.contains(&record.path));
    for record in records {
        if is_searched(record) {
            record.role = Role::Included;
        }
    }
}
