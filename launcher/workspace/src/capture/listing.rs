//! The list of all that is to enter: the workspace or one commit of it, the mounts, and their history.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use doberman_host::Dirs;
use doberman_profiles::Profile;

use super::entry::{Entry, Role};
use super::git::{Checkout, Repository};
use super::walk::{Pending, Walker, is_excluded};
use super::{Error, MOUNTS, SOURCE, quoted};

#[derive(Debug, Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// Every repository among them, outermost first.
    pub checkouts: Vec<Arc<Checkout>>,
    /// The host's own git settings. They never enter, but the secrets in them are known.
    pub git_configs: Vec<PathBuf>,
    /// Paths that the user may not read.
    pub unreadable: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

pub struct Lister<'a> {
    walker: Walker<'a>,
    listing: Listing,
}

impl Listing {
    pub fn append(&mut self, mut other: Self) {
        self.entries.append(&mut other.entries);
        self.checkouts.append(&mut other.checkouts);
        self.git_configs.append(&mut other.git_configs);
        self.unreadable.append(&mut other.unreadable);
        self.warnings.append(&mut other.warnings);
    }

    pub fn add_checkout(&mut self, checkout: Checkout) -> Arc<Checkout> {
        let repository = &checkout.repository;
        self.git_configs.extend([
            repository.common.join("config"),
            repository.private.join("config.worktree"),
        ]);
        let checkout = Arc::new(checkout);
        self.checkouts.push(Arc::clone(&checkout));
        checkout
    }

    /// Goes on without something that has just gone or that the user may not read; other errors stand.
    pub fn leave_out(&mut self, path: &Path, host: &Path, error: io::Error) -> Result<(), Error> {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {}
            io::ErrorKind::PermissionDenied => {
                self.warnings
                    .push(format!("{} stays out: you may not read it", quoted(host)));
                self.unreadable.push(path.to_owned());
            }
            _ => {
                return Err(Error::Read {
                    path: host.to_owned(),
                    source: error,
                });
            }
        }
        Ok(())
    }
}

/// The directory's path without links, once it is known to be readable.
pub fn open_directory(directory: &Path) -> Result<PathBuf, Error> {
    fs::read_dir(directory)
        .and_then(|_| fs::canonicalize(directory))
        .map_err(|source| Error::Directory {
            path: directory.to_owned(),
            source,
        })
}

impl<'a> Lister<'a> {
    pub fn new(profile: &'a Profile, dirs: &Dirs) -> Self {
        let private = [dirs.store(), dirs.sessions(), dirs.runs(), dirs.key()];
        let private = private.iter().flat_map(fs::canonicalize).collect();
        Self {
            walker: Walker {
                profile,
                private,
                footprint: AtomicU64::new(0),
            },
            listing: Listing::default(),
        }
    }

    /// Lists the workspace and the mounts, and with a `scratch` directory their git history too.
    pub fn list(
        mut self,
        directory: &Path,
        commit: Option<&str>,
        scratch: Option<&Path>,
    ) -> Result<Listing, Error> {
        match commit {
            Some(revision) => self.add_commit(directory, revision)?,
            None => self.add_work_tree(directory)?,
        }
        self.add_mounts()?;
        if let Some(scratch) = scratch {
            for checkout in self.listing.checkouts.clone() {
                self.add(checkout.guest_directory(scratch)?)?;
            }
        }
        Ok(self.listing)
    }

    fn add(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        entries
            .iter()
            .try_for_each(|entry| self.walker.admit(entry))?;
        self.listing.entries.extend(entries);
        Ok(())
    }

    fn add_work_tree(&mut self, directory: &Path) -> Result<(), Error> {
        let status = fs::metadata(directory).map_err(Error::reading(directory))?;
        self.listing.entries.extend(Entry::from_host(
            SOURCE.into(),
            directory,
            &status,
            Role::Untracked,
        ));
        // The walk itself finds a repository that starts at or below the directory.
        let checkout = match repository_top(directory).filter(|(top, _)| *top != directory) {
            Some((top, folder)) => match Repository::open(top, top) {
                Ok(repository) => Checkout::of_work_tree(repository, SOURCE.as_ref(), folder)?,
                Err(Error::Git { .. }) => None,
                Err(error) => return Err(error),
            },
            None => None,
        };
        let checkout = checkout.map(|checkout| self.listing.add_checkout(checkout));
        let ignores = checkout.as_ref().map(|checkout| checkout.ignores.clone());
        let top = Pending {
            host: directory.to_owned(),
            path: SOURCE.into(),
            checkout,
            ignores,
            is_ignored: false,
        };
        self.walker.walk(top, &mut self.listing)
    }

    fn add_commit(&mut self, directory: &Path, revision: &str) -> Result<(), Error> {
        let (top, folder) = repository_top(directory).ok_or_else(|| Error::NoRepository {
            directory: directory.to_owned(),
        })?;
        let included = self.included_from_work_tree(directory)?;
        self.listing
            .entries
            .push(Entry::directory(SOURCE.into(), Role::Untracked));
        self.add_tree(
            Repository::open(top, top)?,
            SOURCE.as_ref(),
            folder,
            revision,
        )?;

        // What the commit has wins, and nothing goes below one of its files or links.
        let entries = &self.listing.entries;
        let taken: HashSet<_> = entries.iter().map(|entry| entry.path.clone()).collect();
        let mut directories: HashSet<_> = entries
            .iter()
            .filter(|entry| entry.is_directory())
            .map(|entry| entry.path.clone())
            .collect();
        let fits = |entry: &Entry| {
            let fits = !taken.contains(&entry.path)
                && entry
                    .path
                    .parent()
                    .is_some_and(|parent| directories.contains(parent));
            directories.extend((fits && entry.is_directory()).then(|| entry.path.clone()));
            fits
        };
        self.add(included.into_iter().filter(fits).collect())
    }

    /// What `workspace.include` names, and the directories above it.
    fn included_from_work_tree(&mut self, directory: &Path) -> Result<Vec<Entry>, Error> {
        if self.walker.profile.workspace.include.is_empty() {
            return Ok(Vec::new());
        }
        self.add_work_tree(directory)?;
        *self.walker.footprint.get_mut() = 0;
        let mut entries = std::mem::take(&mut self.listing).entries;
        let included = entries.iter().filter(|entry| entry.role == Role::Included);
        let wanted: HashSet<_> = included
            .flat_map(|entry| entry.path.ancestors())
            .map(Path::to_owned)
            .collect();
        entries.retain(|entry| wanted.contains(&entry.path));
        Ok(entries)
    }

    /// Adds a commit, and the commits that it names in submodules which are checked out.
    fn add_tree(
        &mut self,
        repository: Repository,
        root: &Path,
        folder: &Path,
        revision: &str,
    ) -> Result<(), Error> {
        let (checkout, mut entries) = Checkout::of_commit(repository, root, folder, revision)?;
        entries.retain(|entry| !is_excluded(self.walker.profile, &entry.path));
        let submodules: Vec<_> = entries
            .iter()
            .filter_map(|entry| match entry.role {
                Role::Tracked { id, .. } if entry.is_directory() => Some((entry.path.clone(), id)),
                _ => None,
            })
            .collect();
        self.add(entries)?;
        let top = self.listing.add_checkout(checkout).repository.top.clone();
        for (path, id) in submodules {
            let host = top
                .join(folder)
                .join(path.strip_prefix(root).unwrap_or(&path));
            let is_in_place = fs::canonicalize(&host).is_ok_and(|real| real == host);
            let added = is_in_place.then(|| {
                self.add_tree(
                    Repository::open(&host, &top)?,
                    &path,
                    Path::new(""),
                    &id.to_string(),
                )
            });
            match added {
                None | Some(Err(Error::Git { .. } | Error::UnknownCommit { .. })) => {
                    self.listing.warnings.push(format!(
                        "the submodule {} is empty: its commit {id} is not fetched",
                        quoted(&host)
                    ));
                }
                Some(result) => result?,
            }
        }
        Ok(())
    }

    fn add_mounts(&mut self) -> Result<(), Error> {
        self.listing
            .entries
            .push(Entry::directory(MOUNTS.into(), Role::Untracked));
        for (index, mount) in self.walker.profile.mounts.iter().enumerate() {
            let path = Path::new(MOUNTS).join(index.to_string());
            let open = || {
                let host = fs::canonicalize(&mount.source)?;
                if self
                    .walker
                    .private
                    .iter()
                    .any(|private| host.starts_with(private))
                {
                    return Err(io::Error::other("it is one of doberman's own files"));
                }
                let entry =
                    Entry::from_host(path.clone(), &host, &fs::metadata(&host)?, Role::Untracked)
                        .ok_or_else(|| io::Error::other("it is neither a file nor a directory"))?;
                fs::File::open(&host).map(|_| (host, entry))
            };
            let (host, entry) = open().map_err(|source| Error::Mount {
                path: mount.source.clone(),
                source,
            })?;
            let is_directory = entry.is_directory();
            self.add(vec![entry])?;
            if is_directory {
                let top = Pending {
                    host,
                    path,
                    checkout: None,
                    ignores: None,
                    is_ignored: false,
                };
                self.walker.walk(top, &mut self.listing)?;
            }
        }
        Ok(())
    }
}

/// The nearest directory at or above this one that holds a `.git`, and the way down from it.
fn repository_top(directory: &Path) -> Option<(&Path, &Path)> {
    let top = directory
        .ancestors()
        .find(|above| above.join(".git").symlink_metadata().is_ok())?;
    Some((top, directory.strip_prefix(top).ok()?))
}
