//! Walks a directory of the host, a level at a time and in parallel. It opens no file but ignore rules.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use doberman_host::one_line;
use doberman_profiles::{FilePattern, Profile};
use rayon::prelude::*;

use super::entry::{Entry, Role, read_settings};
use super::git::{Checkout, Repository};
use super::ignores::Ignores;
use super::listing::Listing;
use super::{Error, SOURCE};

/// Larger ignored files are build products, not `.env` files, and are not read to find out.
const MAX_CANDIDATE_BYTES: u64 = 1 << 20;

pub struct Walker<'a> {
    pub profile: &'a Profile,
    /// doberman's own files, which never enter.
    pub private: Vec<PathBuf>,
    pub footprint: AtomicU64,
}

/// A directory that is yet to be listed.
pub struct Pending {
    pub host: PathBuf,
    pub path: PathBuf,
    pub checkout: Option<Arc<Checkout>>,
    /// None where nothing is ignored: outside a repository, and in mounts.
    pub ignores: Option<Ignores>,
    pub is_ignored: bool,
}

impl Walker<'_> {
    /// Adds all that is in `top` and may enter.
    pub fn walk(&self, top: Pending, listing: &mut Listing) -> Result<(), Error> {
        let granted = top.host.clone();
        let mut level = vec![top];
        while !level.is_empty() {
            let listed: Result<Vec<_>, Error> = level
                .into_par_iter()
                .map(|directory| self.list(directory, &granted))
                .collect();
            level = Vec::new();
            for (found, directories) in listed? {
                listing.append(found);
                level.extend(directories);
            }
        }
        drop_fruitless_directories(&mut listing.entries);
        Ok(())
    }

    /// Counts an entry against the disk limit.
    pub fn admit(&self, entry: &Entry) -> Result<(), Error> {
        let (limit, size) = (self.profile.limits.disk, entry.footprint());
        if entry.role != Role::Candidate
            && self
                .footprint
                .fetch_add(size, Ordering::Relaxed)
                .saturating_add(size)
                > limit.bytes()
        {
            return Err(Error::TooLarge {
                limit,
                path: super::display_path(self.profile, &entry.path),
            });
        }
        Ok(())
    }

    fn list(
        &self,
        mut directory: Pending,
        granted: &Path,
    ) -> Result<(Listing, Vec<Pending>), Error> {
        let (mut found, mut directories) = (Listing::default(), Vec::new());
        let mut children = match children_of(&directory.host) {
            Ok(children) => children,
            Err(error) => {
                return found
                    .leave_out(&directory.path, &directory.host, error)
                    .map(|()| (found, directories));
            }
        };
        if let Some(position) = children.iter().position(|(name, _)| name == ".git") {
            children.remove(position);
            if !directory.is_ignored || self.is_included(&directory.path) {
                enter_repository(&mut directory, granted, &mut found)?;
            }
        }
        if let Some(ignores) = &mut directory.ignores
            && children.iter().any(|(name, _)| name == ".gitignore")
            && let Some(text) = read_settings(&directory.host.join(".gitignore"))
        {
            *ignores = ignores.with(&directory.path, &text);
        }

        for (name, status) in children {
            let (host, path) = (directory.host.join(&name), directory.path.join(&name));
            if self
                .private
                .iter()
                .any(|private| private.as_os_str() == host.as_os_str())
            {
                continue;
            }
            let Some((role, is_ignored)) = self.judge(&directory, &path, &status) else {
                continue;
            };
            let Some(entry) = Entry::from_host(path, &host, &status, role) else {
                continue;
            };
            self.admit(&entry)?;
            if entry.is_directory() {
                let (checkout, ignores) = (directory.checkout.clone(), directory.ignores.clone());
                directories.push(Pending {
                    host,
                    path: entry.path.clone(),
                    checkout,
                    ignores,
                    is_ignored,
                });
            }
            found.entries.push(entry);
        }
        Ok((found, directories))
    }

    /// The role of a child, and whether git's rules ignore it. None if it stays out.
    fn judge(&self, parent: &Pending, path: &Path, status: &Metadata) -> Option<(Role, bool)> {
        if is_excluded(self.profile, path) {
            return None;
        }
        let checkout = parent.checkout.as_deref();
        if !status.is_dir()
            && let Some(role) = checkout.and_then(|checkout| checkout.role_of(path, status))
        {
            return Some((role, false));
        }
        if !parent.is_ignored
            && !parent
                .ignores
                .as_ref()
                .is_some_and(|rules| rules.ignores(path, status.is_dir()))
        {
            return Some((Role::Untracked, false));
        }
        let inside = path.strip_prefix(SOURCE).unwrap_or(path);
        let (include, secret) = (&self.profile.workspace.include, &self.profile.secrets.paths);
        let role = if status.is_dir() && checkout.is_some_and(|checkout| checkout.tracks(path)) {
            Role::Untracked
        } else if self.is_included(path) {
            Role::Included
        } else if status.is_dir() {
            include
                .iter()
                .chain(secret)
                .any(|pattern| pattern.may_match_inside(inside))
                .then_some(Role::Candidate)?
        } else {
            let is_worth_reading = !parent.is_ignored && status.len() <= MAX_CANDIDATE_BYTES;
            (status.is_file() && (is_worth_reading || matches_any(secret, inside)))
                .then_some(Role::Candidate)?
        };
        Some((role, true))
    }

    fn is_included(&self, path: &Path) -> bool {
        path.strip_prefix(SOURCE)
            .is_ok_and(|inside| matches_any(&self.profile.workspace.include, inside))
    }
}

pub fn is_excluded(profile: &Profile, path: &Path) -> bool {
    let exclude = &profile.workspace.exclude;
    !exclude.is_empty()
        && path
            .strip_prefix(SOURCE)
            .is_ok_and(|inside| matches_any(exclude, inside))
}

pub fn matches_any(patterns: &[FilePattern], path: &Path) -> bool {
    patterns.iter().any(|pattern| pattern.matches(path))
}

fn children_of(directory: &Path) -> io::Result<Vec<(std::ffi::OsString, Metadata)>> {
    let mut children = Vec::new();
    for child in fs::read_dir(directory)? {
        let child = child?;
        match child.metadata() {
            Ok(status) => children.push((child.file_name(), status)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    Ok(children)
}

/// Lets a directory that holds a `.git` go by its own repository. A broken one leaves plain files.
fn enter_repository(
    directory: &mut Pending,
    granted: &Path,
    found: &mut Listing,
) -> Result<(), Error> {
    let repository = match Repository::open(&directory.host, granted) {
        Err(Error::Git { message, .. }) => {
            found.warnings.push(format!(
                "{} enters without git: {}",
                super::quoted(&directory.host),
                one_line(message)
            ));
            found.git_configs.push(directory.host.join(".git/config"));
            return Ok(());
        }
        repository => repository?,
    };
    if let Some(checkout) = Checkout::of_work_tree(repository, &directory.path, Path::new(""))? {
        let checkout = found.add_checkout(checkout);
        directory.ignores = directory
            .path
            .starts_with(SOURCE)
            .then(|| checkout.ignores.clone());
        directory.checkout = Some(checkout);
        directory.is_ignored = false;
    }
    Ok(())
}

/// Takes out the ignored directories that were searched in vain.
fn drop_fruitless_directories(entries: &mut Vec<Entry>) {
    let is_searched = |entry: &Entry| entry.role == Role::Candidate && entry.is_directory();
    if !entries.iter().any(is_searched) {
        return;
    }
    let mut fruitful = HashSet::new();
    for entry in entries.iter().rev() {
        if !is_searched(entry) || fruitful.contains(entry.path.as_path()) {
            fruitful.extend(entry.path.parent().map(Path::to_owned));
        }
    }
    entries.retain(|entry| !is_searched(entry) || fruitful.contains(&entry.path));
    entries
        .iter_mut()
        .filter(|entry| is_searched(entry))
        .for_each(|entry| entry.role = Role::Included);
}
