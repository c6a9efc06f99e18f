//! Lists each source of input: the workspace or one commit of it, the mounts, and their history.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Dirs;
use doberman_profiles::{Mount, Profile};

use super::boundary::{Boundary, Surrounding};
use super::error::Error;
use super::git::{Checkout, ObjectId, Repository};
use super::listing::Listing;
use super::place::{MOUNTS, SOURCE, is_excluded, quoted, under};
use super::record::{Record, Role};
use super::walk::{Pending, Walker};

pub struct Lister<'a> {
    profile: &'a Profile,
    boundary: &'a Arc<Boundary>,
    walker: Walker<'a>,
    listing: Listing,
}

impl<'a> Lister<'a> {
    pub fn new(profile: &'a Profile, dirs: &Dirs, boundary: &'a Arc<Boundary>) -> Self {
        Self {
            profile,
            boundary,
            walker: Walker::new(profile, dirs, boundary),
            listing: Listing::default(),
        }
    }

    /// Lists the workspace, as it is or at a `commit`, and the mounts.
    pub fn add_files(&mut self, commit: Option<&str>) -> Result<(), Error> {
        let directory = self.boundary.workspace.absolute();
        tracing::debug!(?directory, ?commit, "listing the workspace");
        match commit {
            Some(revision) => self.add_commit(&directory, revision)?,
            None => self.add_work_tree(&directory)?,
        }
        let mounts = Record::directory(MOUNTS.into(), Role::Untracked);
        self.listing.records.push(mounts);
        for (number, mount) in self.profile.mounts.iter().enumerate() {
            self.add_mount(mount, Path::new(MOUNTS).join(number.to_string()))?;
        }
        if self.profile.workspace.history {
            self.warn_of_refused_objects()?;
        }
        Ok(())
    }

    /// Lists the workspace as it is, and nothing else.
    pub fn add_workspace(&mut self) -> Result<(), Error> {
        self.add_work_tree(&self.boundary.workspace.absolute())
    }

    /// Lists a `.git` for each repository. Packs that have to be made go into `scratch`.
    pub fn add_history(&mut self, scratch: &Path) -> Result<(), Error> {
        let mut records = Vec::new();
        for checkout in self.listing.with_history(self.profile) {
            tracing::debug!(top = ?checkout.repository.top, "listing git's history");
            records.append(&mut checkout.guest_directory(scratch)?);
        }
        self.add(records)
    }

    pub fn finish(self) -> Listing {
        self.listing
    }

    fn warn_of_refused_objects(&mut self) -> Result<(), Error> {
        for checkout in self.listing.checkouts.clone() {
            if let Err(error) = checkout.repository.objects() {
                let directory = under(&checkout.repository.top, &checkout.folder);
                self.listing.leave_out_git(&directory, error)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mut records: Vec<Record>) -> Result<(), Error> {
        for record in &records {
            self.walker.admit(record)?;
        }
        self.listing.records.append(&mut records);
        Ok(())
    }

    fn add_work_tree(&mut self, directory: &Path) -> Result<(), Error> {
        let workspace = &self.boundary.workspace;
        let status = workspace.status().map_err(Error::reading(directory))?;
        let record = Record::from_host(SOURCE.into(), workspace.clone(), &status, Role::Untracked);
        self.listing.records.extend(record);

        let mut top = Pending::new(workspace.clone(), SOURCE.into());
        if let Some(checkout) = self.checkout_from_above(directory)? {
            top.enter(self.listing.add_checkout(checkout));
        }
        self.walker.walk(top, &mut self.listing)
    }

    /// The repository of which the workspace is a folder. The walk finds those that start within it.
    fn checkout_from_above(&mut self, directory: &Path) -> Result<Option<Checkout>, Error> {
        let Some(Surrounding { top, folder }) = self.boundary.surrounding(directory) else {
            return Ok(None);
        };
        if top == directory {
            return Ok(None);
        }
        match Repository::open(top, top, self.boundary) {
            Ok(repository) => Checkout::of_work_tree(repository, SOURCE.as_ref(), folder),
            Err(error) => {
                self.listing.leave_out_git(directory, error)?;
                Ok(None)
            }
        }
    }

    fn add_commit(&mut self, directory: &Path, revision: &str) -> Result<(), Error> {
        let Some(Surrounding { top, folder }) = self.boundary.surrounding(directory) else {
            return Err(Error::NoRepository {
                directory: directory.to_owned(),
            });
        };
        let included = self.included_from_work_tree(directory)?;
        let source = Record::directory(SOURCE.into(), Role::Untracked);
        self.listing.records.push(source);
        let repository = Repository::open(top, top, self.boundary)?;
        self.add_tree(repository, SOURCE.as_ref(), folder, revision)?;
        self.add(fitting(included, &self.listing.records))
    }

    /// What `workspace.include` names, and the directories above it.
    fn included_from_work_tree(&mut self, directory: &Path) -> Result<Vec<Record>, Error> {
        if self.profile.workspace.include.is_empty() {
            return Ok(Vec::new());
        }
        self.add_work_tree(directory)?;
        self.walker.forget_admitted();
        let mut records = std::mem::take(&mut self.listing).records;
        let wanted: HashSet<_> = records
            .iter()
            .filter(|record| record.role == Role::Included)
            .flat_map(|record| record.path.ancestors())
            .map(Path::to_owned)
            .collect();
        records.retain(|record| wanted.contains(&record.path));
        Ok(records)
    }

    /// Adds a commit, and the commits that it names in submodules which are checked out.
    fn add_tree(
        &mut self,
        repository: Repository,
        root: &Path,
        folder: &Path,
        revision: &str,
    ) -> Result<(), Error> {
        let top = repository.top.clone();
        let (checkout, mut records) = Checkout::of_commit(repository, root, folder, revision)?;
        records.retain(|record| !is_excluded(self.profile, &record.path));
        let mut submodules = Vec::new();
        for record in &records {
            if let Role::Tracked { id, .. } = record.role
                && record.is_directory()
            {
                submodules.push((record.path.clone(), id));
            }
        }
        self.add(records)?;
        self.listing.add_checkout(checkout);
        for (path, commit) in submodules {
            let inside = path.strip_prefix(root).unwrap_or(&path);
            let directory = under(top.join(folder), inside);
            self.add_submodule(&directory, &path, commit)?;
        }
        Ok(())
    }

    /// A link in the way to `directory` leaves the submodule empty, as if it had never been fetched.
    fn add_submodule(
        &mut self,
        directory: &Path,
        root: &Path,
        commit: ObjectId,
    ) -> Result<(), Error> {
        // Not the repository around the workspace, which holds its siblings too.
        let granted = self.boundary.workspace.absolute();
        let added = Repository::open(directory, &granted, self.boundary).and_then(|repository| {
            self.add_tree(repository, root, Path::new(""), &commit.to_string())
        });
        match added {
            Err(Error::Git { .. } | Error::Repository { .. } | Error::UnknownCommit { .. }) => {
                self.listing.warnings.push(format!(
                    "the submodule {} is empty: its commit {commit} is not fetched",
                    quoted(directory)
                ));
                Ok(())
            }
            result => result,
        }
    }

    fn add_mount(&mut self, mount: &Mount, path: PathBuf) -> Result<(), Error> {
        tracing::debug!(source = ?mount.source, "listing a mount");
        let unusable = |source| Error::Mount {
            path: mount.source.clone(),
            source,
        };
        let refused = |reason: &str| unusable(io::Error::other(reason));

        let real = self.boundary.untrusted.resolve(&mount.source)?;
        if self.walker.is_dobermans_own(&real) {
            return Err(refused("it is one of doberman's own files"));
        }
        let host = self.boundary.at(&real);
        let status = host.status().map_err(unusable)?;
        // What the user asked for by name is not left out with a mere warning.
        if status.is_directory() {
            host.child_types().map_err(unusable)?;
        } else if status.is_file() {
            host.open().map_err(unusable)?;
        } else {
            return Err(refused("it is neither a file nor a directory"));
        }

        let record = Record::from_host(path.clone(), host.clone(), &status, Role::Untracked);
        self.add(Vec::from_iter(record))?;
        if status.is_directory() {
            self.walker
                .walk(Pending::new(host, path), &mut self.listing)?;
        }
        Ok(())
    }
}

/// Those of `included` that have room beside a commit. What the commit has wins, and nothing goes below one
/// of its files or links.
fn fitting(included: Vec<Record>, committed: &[Record]) -> Vec<Record> {
    if included.is_empty() {
        return included;
    }
    let taken: HashSet<&Path> = committed.iter().map(|record| &*record.path).collect();
    let mut directories: HashSet<PathBuf> = committed
        .iter()
        .filter(|record| record.is_directory())
        .map(|record| record.path.clone())
        .collect();
    let mut fitting = Vec::new();
    for record in included {
        let parent = record.path.parent();
        let has_parent = parent.is_some_and(|parent| directories.contains(parent));
        if !has_parent || taken.contains(record.path.as_path()) {
            continue;
        }
        if record.is_directory() {
            directories.insert(record.path.clone());
        }
        fitting.push(record);
    }
    fitting
}
