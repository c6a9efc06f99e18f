//! Where a `.git` leads, and whether the work tree has a right to what is there.

use std::path::{Path, PathBuf};

use doberman_host::PathError;
use rustix::fs::FileType;

use super::config::Config;
use super::flaw::{Flaw, read_if_present};
use crate::capture::boundary::Boundary;
use crate::capture::place::path_of;

/// Absolute paths without links.
pub struct Location {
    /// The top of the work tree.
    pub top: PathBuf,
    /// Holds `HEAD` and the index.
    pub private: PathBuf,
    /// Holds the objects, refs and settings. It differs from `private` in a linked worktree.
    pub common: PathBuf,
}

impl Location {
    /// Follows the `.git` in `top`. It may lead anywhere: see [`Self::check_right`].
    pub fn find(top: &Path, boundary: &Boundary) -> Result<Self, Flaw> {
        let private = follow_dot_git(top, boundary)?;
        let status = boundary.at(&private).status();
        if !status.is_ok_and(|status| status.is_directory()) {
            return Err(Flaw::Nowhere);
        }
        let common = match read_if_present(&boundary.at(&private).join("commondir"))? {
            Some(text) => resolve(&private, path_of(text.trim_ascii_end()), boundary)?,
            None => private.clone(),
        };
        if common != private && !private.starts_with(common.join("worktrees")) {
            return Err(Flaw::NotAWorktree);
        }
        Ok(Self {
            top: top.to_owned(),
            private,
            common,
        })
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.private != self.common
    }

    /// A repository outside `granted` counts only if it names this work tree in return. Otherwise an
    /// unpacked archive could point at any repository on the host and have it copied in.
    pub fn check_right(
        &self,
        granted: &Path,
        config: &Config,
        boundary: &Boundary,
    ) -> Result<(), Flaw> {
        if self.common.starts_with(granted) {
            return Ok(());
        }
        // What the workspace's author could have written proves nothing.
        if self.private.starts_with(granted) {
            return Err(Flaw::Elsewhere);
        }
        if self.is_named_as_linked_worktree(boundary) {
            return Ok(());
        }
        if self.is_named_as_submodule(config, boundary) {
            return Ok(());
        }
        Err(Flaw::Elsewhere)
    }

    /// `git worktree add` leaves the path of the worktree's `.git` in the file `gitdir`.
    fn is_named_as_linked_worktree(&self, boundary: &Boundary) -> bool {
        let Some(text) = boundary.at(&self.private).join("gitdir").read_settings() else {
            return false;
        };
        let named = path_of(text.trim_ascii_end());
        let Some(work_tree) = named.parent() else {
            return false;
        };
        named.ends_with(".git") && self.is_top(work_tree, boundary)
    }

    /// `git submodule` leaves the path of the work tree in `core.worktree`.
    fn is_named_as_submodule(&self, config: &Config, boundary: &Boundary) -> bool {
        let named = config.work_tree();
        named.is_some_and(|work_tree| self.is_top(work_tree, boundary))
    }

    fn is_top(&self, named: &Path, boundary: &Boundary) -> bool {
        resolve(&self.private, named, boundary).is_ok_and(|real| real == self.top)
    }
}

fn follow_dot_git(top: &Path, boundary: &Boundary) -> Result<PathBuf, Flaw> {
    let dot_git = boundary.at(top).join(".git");
    let unreadable = |error| Flaw::of(&dot_git, &error);
    match dot_git.status().map_err(unreadable)?.file_type {
        FileType::Directory => Ok(dot_git.absolute()),
        FileType::Symlink => resolve(top, &dot_git.read_link().map_err(unreadable)?, boundary),
        _ => {
            let text = read_if_present(&dot_git)?.unwrap_or_default();
            let target = text.strip_prefix(b"gitdir: ").ok_or(Flaw::Nowhere)?;
            resolve(top, path_of(target.trim_ascii_end()), boundary)
        }
    }
}

/// Where a path that is written in the directory `from` leads. Only the user's own links are followed.
pub fn resolve(from: &Path, written: &Path, boundary: &Boundary) -> Result<PathBuf, Flaw> {
    if written.as_os_str().len() > super::index::MAX_PATH_BYTES {
        return Err(Flaw::Nowhere);
    }
    match boundary.untrusted.resolve(&from.join(written)) {
        Ok(real) => Ok(real),
        Err(PathError::Link { .. }) => Err(Flaw::ThroughLink),
        Err(_) => Err(Flaw::Nowhere),
    }
}
