//! Packs for repositories whose object store holds more than was granted.
//!
//! The store of a folder's repository holds the folder's siblings, and a borrowed store (`alternates`)
//! holds another repository. In both cases only the objects that are needed enter.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::checkout::tree_of;
use super::directory::GitDirectory;
use super::index::SUBMODULE;
use super::{Checkout, ObjectId};
use crate::capture::Error;
use crate::capture::entry::{Role, bytes_of};

impl Checkout {
    /// Makes a repository of one commit: the latest one, cut down to the folder.
    pub(super) fn slice_folder(
        &self,
        scratch: &Path,
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        let store = self.borrowing_store(scratch)?;
        let commit = self
            .commit()
            .map(|commit| self.narrow_commit(commit, &store))
            .transpose()?
            .flatten();
        self.pack(&store, commit, &[], directory)?;
        directory.make("HEAD", self.head_text(commit));
        if let Some((commit, branch)) = commit.zip(self.branch()) {
            directory.make(
                "packed-refs",
                [format!("{commit} ").into_bytes(), branch].concat(),
            );
        }
        // Remotes stay out, since this history is not theirs.
        let is_wanted = |key: &str| {
            ["user.", "core.", "extensions.objectformat"]
                .iter()
                .any(|start| key.starts_with(start))
                && !key.starts_with("core.sparse")
        };
        directory.make("config", self.repository.config.for_guest(is_wanted));
        Ok(())
    }

    pub(super) fn slice_reachable(
        &self,
        scratch: &Path,
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        self.pack(
            &self.borrowing_store(scratch)?,
            self.commit(),
            &["--all", "--reflog"],
            directory,
        )
    }

    /// A directory with an empty object store that reads from the repository's, which so stays untouched.
    fn borrowing_store(&self, scratch: &Path) -> Result<PathBuf, Error> {
        let create = || {
            let store = fs::canonicalize(tempfile::tempdir_in(scratch)?.keep())?;
            fs::create_dir_all(store.join("objects/info"))?;
            fs::create_dir_all(store.join("objects/pack"))?;
            fs::write(
                store.join("objects/info/alternates"),
                bytes_of(&self.repository.common.join("objects")),
            )?;
            Ok(store)
        };
        create().map_err(Error::writing(scratch))
    }

    fn git_in(&self, store: &Path, arguments: &[&str]) -> Command {
        let mut command = self.repository.git(arguments);
        command.env("GIT_OBJECT_DIRECTORY", store.join("objects"));
        command
    }

    /// None if the folder has never been committed.
    fn narrow_commit(&self, commit: ObjectId, store: &Path) -> Result<Option<ObjectId>, Error> {
        let Some(tree) = tree_of(&self.repository, commit, &self.folder) else {
            return Ok(None);
        };
        let original = self
            .repository
            .output(&["cat-file", "commit", &commit.to_string()])?;
        let mut lines = original.split_inclusive(|byte| *byte == b'\n');
        let mut narrowed = format!("tree {tree}\n").into_bytes();
        let is_kept =
            |line: &&[u8]| line.starts_with(b"author ") || line.starts_with(b"committer ");
        narrowed.extend(
            lines
                .by_ref()
                .take_while(|line| *line != b"\n")
                .filter(is_kept)
                .flatten(),
        );
        narrowed.push(b'\n');
        narrowed.extend(lines.flatten());
        let mut command = self.git_in(store, &["hash-object", "-t", "commit", "-w", "--stdin"]);
        Ok(ObjectId::from_hex(
            &self.repository.run(&mut command, &narrowed)?,
        ))
    }

    /// Packs the commit and what is staged. The same objects give the same pack, so it can be cached.
    fn pack(
        &self,
        store: &Path,
        commit: Option<ObjectId>,
        more: &[&str],
        directory: &mut GitDirectory,
    ) -> Result<(), Error> {
        let staged = self
            .index
            .items
            .iter()
            .filter(|item| item.mode != SUBMODULE)
            .map(|item| item.id);
        let mut wanted = String::new();
        // A file added with `--intent-to-add` names the empty blob, which need not be stored.
        self.repository.run(
            &mut self.git_in(store, &["hash-object", "-w", "--stdin", "--no-filters"]),
            b"",
        )?;
        for id in commit.into_iter().chain(staged) {
            let _ = writeln!(wanted, "{id}");
        }
        let options = [
            "pack-objects",
            "--quiet",
            "--revs",
            "--window=0",
            "--delta-base-offset",
            "--missing=allow-any",
        ];
        let mut command = self.git_in(store, &options);
        self.repository.run(
            command.args(more).arg(store.join("objects/pack/pack")),
            wanted.as_bytes(),
        )?;
        directory.copy(store, &["objects/pack"], Role::GitObject)
    }
}
