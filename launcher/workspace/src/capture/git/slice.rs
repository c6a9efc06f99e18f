//! Packs for repositories whose object directory holds more than was granted.
//!
//! That of a folder's repository holds the folder's siblings, and a shared one (`alternates`) holds
//! another repository. In both cases only the objects that are needed enter.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::directory::GitDirectory;
use super::index::SUBMODULE;
use super::object_id::ObjectId;
use super::program::Git;
use super::repository::Repository;
use crate::capture::error::Error;
use crate::capture::place::bytes_of;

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
        let create = || {
            let objects = tempfile::tempdir_in(scratch)?.keep();
            fs::create_dir(objects.join("info"))?;
            fs::create_dir(objects.join("pack"))?;
            let lender = repository.objects_in_view();
            fs::write(objects.join("info/alternates"), bytes_of(&lender))?;
            Ok(objects)
        };
        let objects = create().map_err(Error::writing(scratch))?;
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
        let original = self.repository.commit_text(commit)?;
        let mut narrowed = format!("tree {tree}\n").into_bytes();
        let mut lines = original.split_inclusive(|byte| *byte == b'\n');
        for header in lines.by_ref().take_while(|line| *line != b"\n") {
            if header.starts_with(b"author ") || header.starts_with(b"committer ") {
                narrowed.extend_from_slice(header);
            }
        }
        narrowed.push(b'\n');
        narrowed.extend(lines.flatten());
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
