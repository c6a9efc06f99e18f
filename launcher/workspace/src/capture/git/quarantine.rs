//! A place where git can read a guest's commits, and make more, while the repository stays as it is.
//!
//! It has an object directory, an index and a work tree of its own. No settings of the user's or the
//! repository's apply, so nothing in a commit can name a filter or a driver that git would run.

use std::fs;
use std::path::PathBuf;

use doberman_host::{DIRECTORY_MODE, Directory, FILE_MODE};
use tempfile::TempDir;

use super::lfs::Pointer;
use super::object_id::ObjectId;
use super::program::Git;
use super::repository::Repository;
use crate::capture::error::Error;

const OBJECTS: &str = "objects";
const WORK_TREE: &str = "tree";

pub struct Quarantine<'a> {
    repository: &'a Repository,
    folder: TempDir,
}

impl<'a> Quarantine<'a> {
    pub fn new(repository: &'a Repository) -> Result<Self, Error> {
        repository.objects()?;
        let scratch = &repository.boundary.scratch;
        let create = || {
            let folder = super::view::private_folder(scratch)?;
            fs::create_dir(folder.path().join(OBJECTS))?;
            fs::create_dir(folder.path().join(WORK_TREE))?;
            Ok(folder)
        };
        let folder = create().map_err(Error::writing(scratch))?;
        repository.lend_objects_to(&folder.path().join(OBJECTS))?;
        Ok(Self { repository, folder })
    }

    pub fn work_tree(&self) -> PathBuf {
        self.folder.path().join(WORK_TREE)
    }

    pub fn git(&self, arguments: &[&str]) -> Result<Git, Error> {
        let git = self.in_repository(arguments)?;
        Ok(git
            .variable("GIT_OBJECT_DIRECTORY", self.folder.path().join(OBJECTS))
            .variable("GIT_INDEX_FILE", self.folder.path().join("index"))
            .variable("GIT_LITERAL_PATHSPECS", "1")
            .in_work_tree(&self.work_tree()))
    }

    fn in_repository(&self, arguments: &[&str]) -> Result<Git, Error> {
        let git = self.repository.git(arguments)?.without_user_settings();
        Ok(git.settings(self.repository.config.about_commits()))
    }

    /// Gives the repository the objects that `revisions` select, one a line as `git rev-list` takes them.
    pub fn release_objects(&self, revisions: &str) -> Result<(), Error> {
        let pack = self.git(&["pack-objects", "--quiet", "--revs", "--stdout"])?;
        let pack = pack.output(revisions.as_bytes())?;
        self.in_repository(&["index-pack", "--stdin"])?
            .output(&pack)?;
        Ok(())
    }

    /// Gives the repository the content of a Git LFS file.
    pub fn release_lfs_object(&self, content: &[u8]) -> Result<(), Error> {
        let common = &self.repository.common;
        let path = Pointer::to(content).object_path();
        let write = || {
            let common = Directory::open_resolved(common)?;
            common.create_directories(path.parent().unwrap_or(&path), DIRECTORY_MODE)?;
            common.replace_file(&path, content, FILE_MODE)
        };
        write().map_err(Error::writing(&common.join(&path)))
    }

    /// Makes all of these branches, or none. Git refuses a name that is taken.
    pub fn create_branches(&self, branches: &[(String, ObjectId)]) -> Result<(), Error> {
        let create = |(name, tip): &(String, ObjectId)| format!("create refs/heads/{name} {tip}\n");
        let commands: String = branches.iter().map(create).collect();
        self.in_repository(&["update-ref", "-m", "doberman apply", "--stdin"])?
            .output(commands.as_bytes())?;
        Ok(())
    }
}
