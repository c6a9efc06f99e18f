//! Paths inside an image, whose symlinks mean what they will mean to the workload.
//!
//! This is for set-up only: nothing else may be changing the tree.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use crate::error::{Context, Result};

/// The kernel's own limit on symlinks in one path.
const MAX_LINKS: usize = 40;

pub struct Tree(PathBuf);

impl Tree {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    /// Where `path` leads, as the agent sees it. The end of it need not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let mut resolved = self.0.clone();
        let mut rest = path.as_ref().to_owned();
        let mut links = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else {
                return Ok(resolved);
            };
            let mut next = components.as_path().to_owned();
            match component {
                Component::RootDir => resolved.clone_from(&self.0),
                Component::ParentDir if resolved != self.0 => drop(resolved.pop()),
                Component::Normal(name) => match fs::read_link(resolved.join(name)) {
                    Ok(target) => (next, links) = (target.join(next), links + 1),
                    Err(_) => resolved.push(name),
                },
                _ => {}
            }
            if links > MAX_LINKS {
                return Err(nix::Error::ELOOP)
                    .context(format_args!("resolve {}", path.as_ref().display()));
            }
            rest = next;
        }
    }

    /// The directory at `path`, made if it is missing.
    pub fn directory(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let resolved = self.resolve(path)?;
        make_directory(&resolved)?;
        Ok(resolved)
    }

    /// Writes a file that everyone may read, and returns where it is.
    pub fn write(&self, path: &str, content: &[u8]) -> Result<PathBuf> {
        let resolved = self.resolve(path)?;
        if let Some(parent) = resolved.parent() {
            make_directory(parent)?;
        }
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o644)
            .open(&resolved);
        file.and_then(|mut file| file.write_all(content))
            .context(format_args!("write {path}"))?;
        Ok(resolved)
    }

    /// Adds a line to a text file, which need not exist.
    pub fn append(&self, path: &str, line: &str) -> Result<()> {
        let old = fs::read(self.resolve(path)?).unwrap_or_default();
        let separator: &[u8] = if old.last().is_some_and(|last| *last != b'\n') {
            b"\n"
        } else {
            b""
        };
        self.write(path, &[&old, separator, line.as_bytes(), b"\n"].concat())
            .map(drop)
    }
}

/// Makes a directory that everyone may enter, and its parents, at a path as the agent sees it.
pub fn make_directory(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(path)
        .context(format_args!("make {}", path.display()))
}

/// Makes a directory such as `/tmp`, in which everyone may keep files of their own.
pub fn make_shared_directory(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    make_directory(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o1777))
        .context(format_args!("share {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_never_lead_out_of_the_tree() {
        let root = tempfile::tempdir().unwrap();
        let tree = Tree::at(root.path());
        symlink("/usr/etc", root.path().join("absolute")).unwrap();
        symlink("../../var", root.path().join("relative")).unwrap();
        symlink("circle", root.path().join("circle")).unwrap();
        assert_eq!(
            tree.resolve("/absolute/hosts").unwrap(),
            root.path().join("usr/etc/hosts")
        );
        assert_eq!(
            tree.resolve("relative/log").unwrap(),
            root.path().join("var/log")
        );
        assert!(tree.resolve("circle").is_err());
    }
}
