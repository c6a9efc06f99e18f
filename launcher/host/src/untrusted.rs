//! Which parts of the host's file system a workspace can shape.
//!
//! The user types a path, but whoever made the workspace decides what its names mean: `out` may be a
//! link to `.git`. So a path is resolved here, one name at a time. A link outside the untrusted tree is
//! the user's own, and is followed. A link inside it is refused.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::directory::{DIRECTORY_MODE, Directory};

/// As in Linux.
const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum PathError {
    #[error("{path:?} leads through {link:?}, which is a link in the workspace")]
    #[diagnostic(help(
        "whoever made the workspace chose where that link leads; name the real place, or one outside the workspace"
    ))]
    Link { path: PathBuf, link: PathBuf },
    #[error("{path:?} lies in the workspace, so it is as untrusted as the rest of it")]
    #[diagnostic(help("read it, then keep a copy outside the workspace and name that"))]
    Inside { path: PathBuf },
    #[error("cannot use {path:?}")]
    #[diagnostic(help("check the path, that the disk has room, and that you may use that place"))]
    System { path: PathBuf, source: io::Error },
}

impl PathError {
    fn system(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::System {
            path: path.to_owned(),
            source,
        }
    }
}

/// A directory's device and inode, which no other spelling of its path changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity(u64, u64);

impl Identity {
    fn of(status: &Metadata) -> Self {
        Self(status.dev(), status.ino())
    }
}

/// The tree that a workspace's author controls.
#[derive(Clone, Debug)]
pub struct Untrusted {
    top: Option<Identity>,
}

impl Untrusted {
    /// For a command that has no workspace.
    pub const NOTHING: Self = Self { top: None };

    /// The workspace, and any git work tree around it: one author made all of that.
    pub fn around(workspace: &Path) -> Result<Self, PathError> {
        let real = workspace
            .canonicalize()
            .map_err(PathError::system(workspace))?;
        let top = work_tree_around(&real).unwrap_or(&real);
        let status = top.metadata().map_err(PathError::system(workspace))?;
        Ok(Self {
            top: Some(Identity::of(&status)),
        })
    }

    /// The absolute path without links that `path` stands for. Its last parts need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, PathError> {
        follow_links(path, |directory| !self.holds(directory))
    }

    /// As [`Self::resolve`], for a program or a setting, whose content must not be the workspace's either.
    pub fn resolve_outside(&self, path: &Path) -> Result<PathBuf, PathError> {
        let real = self.resolve(path)?;
        if self.holds(&real) {
            return Err(PathError::Inside {
                path: path.to_owned(),
            });
        }
        Ok(real)
    }

    /// Opens a directory that the user named.
    pub fn open_directory(&self, path: &Path) -> Result<Directory, PathError> {
        self.beneath_root(path, |root, name| root.directory(name))
    }

    /// Opens a directory that the user named, making it and its parents where they are missing.
    pub fn create_directory(&self, path: &Path) -> Result<Directory, PathError> {
        self.beneath_root(path, |root, name| {
            root.create_directories(name, DIRECTORY_MODE)
        })
    }

    /// Opens a regular file that the user named, for reading.
    pub fn open_file(&self, path: &Path) -> Result<File, PathError> {
        self.beneath_root(path, |root, name| root.open_file(name))
    }

    /// Opens what was resolved without following any link, so one that appears meanwhile is refused.
    fn beneath_root<T>(
        &self,
        path: &Path,
        open: impl FnOnce(&Directory, &Path) -> io::Result<T>,
    ) -> Result<T, PathError> {
        let real = self.resolve(path)?;
        let name = real.strip_prefix("/").unwrap_or(&real);
        let root = Directory::open_trusted(Path::new("/")).map_err(PathError::system(path))?;
        open(&root, name).map_err(PathError::system(path))
    }

    /// Whether a path without links is the untrusted tree, or beneath it.
    fn holds(&self, real: &Path) -> bool {
        let Some(top) = self.top else { return false };
        let mut statuses = real
            .ancestors()
            .filter_map(|step| step.symlink_metadata().ok());
        statuses.any(|status| Identity::of(&status) == top)
    }
}

/// Refuses a workspace that is reached by a link which leads out of a repository: whoever made that
/// repository would choose what the guest gets.
pub fn check_way_to_workspace(workspace: &Path) -> Result<(), PathError> {
    let real = workspace
        .canonicalize()
        .map_err(PathError::system(workspace))?;
    let stays_inside =
        |directory: &Path| work_tree_around(directory).is_none_or(|top| real.starts_with(top));
    follow_links(workspace, stays_inside).map(drop)
}

/// The outermost of [`work_trees_around`].
fn work_tree_around(real: &Path) -> Option<&Path> {
    work_trees_around(real).last()
}

/// The git work trees that hold a path without links, from the innermost. A repository at or above the home
/// directory holds the user's own settings, and does not count.
pub fn work_trees_around(real: &Path) -> impl Iterator<Item = &Path> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let holds_home = move |directory: &Path| {
        home.as_ref()
            .is_some_and(|home| home.starts_with(directory))
    };
    let is_work_tree = |directory: &Path| directory.join(".git").symlink_metadata().is_ok();
    real.ancestors()
        .take_while(move |directory| !holds_home(directory))
        .filter(move |directory| is_work_tree(directory))
}

/// Resolves a path one name at a time. `may_follow` is asked about the directory that holds each link.
fn follow_links(path: &Path, may_follow: impl Fn(&Path) -> bool) -> Result<PathBuf, PathError> {
    let failed = PathError::system(path);
    let absolute = std::path::absolute(path).map_err(&failed)?;
    let mut remaining: VecDeque<OsString> = absolute.iter().map(Into::into).collect();
    let mut reached = PathBuf::new();
    let mut links = 0;
    while let Some(name) = remaining.pop_front() {
        if name == ".." {
            reached.pop();
            continue;
        }
        let next = reached.join(&name);
        if !next.is_symlink() {
            reached = next;
            continue;
        }
        if !may_follow(&reached) {
            tracing::debug!(link = ?next, "refusing a link of the workspace");
            return Err(PathError::Link {
                path: path.to_owned(),
                link: next,
            });
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(failed(rustix::io::Errno::LOOP.into()));
        }
        let target = fs::read_link(&next).map_err(&failed)?;
        for name in target.iter().rev() {
            remaining.push_front(name.to_owned());
        }
    }
    Ok(reached.components().collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn tree(links: &[(&str, &str)]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for directory in ["repo/.git", "repo/package", "elsewhere"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        for (name, target) in links {
            symlink(target, root.join(name)).unwrap();
        }
        (folder, root)
    }

    #[test]
    fn no_way_to_a_link_in_the_workspace_follows_it() {
        let (_folder, root) = tree(&[
            ("repo/out", ".git"),
            ("mine", "repo/out"),
            ("alias", "repo"),
        ]);
        for workspace in ["repo", "alias", "repo/package"] {
            let untrusted = Untrusted::around(&root.join(workspace)).unwrap();
            for path in [
                "repo/out",
                "repo/out/new",
                "mine",
                "alias/out",
                "repo/missing/../out",
                "repo/out/..",
            ] {
                let made = untrusted.create_directory(&root.join(path));
                assert!(
                    matches!(made, Err(PathError::Link { .. })),
                    "{workspace} {path}: {made:?}"
                );
            }
        }
        assert_eq!(fs::read_dir(root.join("repo/.git")).unwrap().count(), 0);
    }

    #[test]
    fn the_users_own_links_are_followed() {
        let (_folder, root) = tree(&[("mine", "./elsewhere"), ("alias", "repo"), ("loop", "loop")]);
        let untrusted = Untrusted::around(&root.join("repo")).unwrap();
        for (path, real) in [
            ("mine/a/b", "elsewhere/a/b"),
            ("alias/out", "repo/out"),
            ("alias/../mine", "elsewhere"),
        ] {
            assert_eq!(
                untrusted.create_directory(&root.join(path)).unwrap().path(),
                root.join(real)
            );
        }
        assert!(matches!(
            untrusted.resolve(&root.join("loop")),
            Err(PathError::System { .. })
        ));
        assert!(untrusted.resolve_outside(&root.join("mine")).is_ok());
        assert!(matches!(
            untrusted.resolve_outside(&root.join("alias/package")),
            Err(PathError::Inside { .. })
        ));
    }
}
