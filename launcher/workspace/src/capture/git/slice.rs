//! Packs for repositories whose object directory holds more than was granted.
//!
//! That of a folder's repository holds the folder's siblings, and a shared one (`alternates`) holds
//! another repository. In both cases only the objects that are needed enter.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::commit::commit_like;
use super::directory::GitDirectory;
use super::index::SUBMODULE;
use super::object_id::ObjectId;
use super::program::Git;
use super::repository::Repository;
use crate::capture::error::Error;

const PACK: [&str; 6] = [
    "pack-objects",
    "--quiet",
    "--revs",
    "--window=0",
    "--delta-base-offset",
    "--missing=allow-any",
];

/// A new object directory that reads from the repository's, which so gets nothing written to it.
struct Slice<'a> {
    repository: &'a Repository,
    objects: PathBuf,
}

impl Checkout {
    /// Makes a repository of one commit: the latest one, cut down to the folder.
    pub(super) fn slice_folder(
        &self,
        scratch: &Path,
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        let slice = Slice::create(&self.repository, scratch)?;
        let commit = match self.commit() {
            Some(whole) => slice.narrow_commit(whole, &self.folder)?,
            None => None,
        };
        slice.pack(&self.wanted(commit), &[], directory)?;
        directory.make("HEAD", self.head_text(commit));
        if let Some(commit) = commit
            && let Some(branch) = self.branch()
        {
            let line = [format!("{commit} ").into_bytes(), branch].concat();
            directory.make("packed-refs", line);
        }
        directory.make("config", self.repository.config.for_guest(suits_a_folder));
        Ok(())
    }

    /// Packs what the refs and their logs reach.
    pub(super) fn slice_reachable(
        &self,
        scratch: &Path,
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        let slice = Slice::create(&self.repository, scratch)?;
        slice.pack(
            &self.wanted(self.commit()),
            &["--all", "--reflog"],
            directory,
        )
    }

    /// The ids of a commit and of what is staged, one a line.
    fn wanted(&self, commit: Option<ObjectId>) -> String {
        let staged = self
            .index
            .items
            .iter()
            .filter(|item| item.mode != SUBMODULE);
        let mut lines = String::new();
        for id in commit.into_iter().chain(staged.map(|item| item.id)) {
            let _ = writeln!(lines, "{id}");
        }
        lines
    }
}

/// Remotes stay out, since a folder's history is not theirs, and sparse patterns start at another top.
fn suits_a_folder(key: &str) -> bool {
    if key.starts_with("core.sparse") {
        return false;
    }
    key.starts_with("user.") || key.starts_with("core.") || key == "extensions.objectformat"
}

impl<'a> Slice<'a> {
    fn create(repository: &'a Repository, scratch: &Path) -> Result<Self, Error> {
        let objects = tempfile::tempdir_in(scratch).map(tempfile::TempDir::keep);
        let objects = objects.map_err(Error::writing(scratch))?;
        repository.lend_objects_to(&objects)?;
        Ok(Self {
            repository,
            objects,
        })
    }

    fn git(&self, arguments: &[&str]) -> Result<Git, Error> {
        let git = self.repository.git(arguments)?;
        Ok(git.variable("GIT_OBJECT_DIRECTORY", &self.objects))
    }

    /// A commit with the same people and message, the folder's tree, and no parent. None if the folder has
    /// never been committed.
    fn narrow_commit(&self, commit: ObjectId, folder: &Path) -> Result<Option<ObjectId>, Error> {
        let Some(tree) = self.repository.tree_of(commit, folder) else {
            return Ok(None);
        };
        let narrowed = commit_like(&self.repository.commit_text(commit)?, tree, &[]);
        let store = self.git(&["hash-object", "-t", "commit", "-w", "--stdin"])?;
        Ok(ObjectId::from_hex(&store.output(&narrowed)?))
    }

    /// The same objects give the same pack, so it can be cached.
    fn pack(
        &self,
        wanted: &str,
        options: &[&str],
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        // A file added with `--intent-to-add` names the empty blob, which need not be stored.
        let store = self.git(&["hash-object", "-w", "--stdin", "--no-filters"])?;
        store.output(b"")?;
        let pack = self.git(&[&PACK, options].concat())?;
        let pack = pack.argument(self.objects.join("pack/pack"));
        pack.output(wanted.as_bytes())?;
        directory.copy_packs(&self.repository.boundary.at(&self.objects))
    }
}
