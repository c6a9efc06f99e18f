//! One layer of the guest's overlay, as a tree for a disk.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use doberman_images::disk::{self, Content, Disk, Meta, NodeId, Tree};

use super::Error;
use super::entry::{Entry, Kind, bytes_of};

/// The directory of a disk that holds the layer, away from `lost+found`.
pub const TREE: &str = "tree";

pub struct Layer<'a> {
    tree: Tree,
    directories: HashMap<&'a [u8], NodeId>,
}

/// A path's parent and last name.
pub fn split(path: &[u8]) -> (&[u8], &OsStr) {
    let (parent, name) = memchr::memrchr(b'/', path).map_or((&[][..], path), |slash| {
        (&path[..slash], &path[slash + 1..])
    });
    (parent, OsStr::from_bytes(name))
}

impl<'a> Layer<'a> {
    pub fn new() -> Result<Self, Error> {
        let mut tree = Tree::new();
        let top = tree.add(
            Tree::ROOT,
            TREE.as_ref(),
            disk::Kind::Directory,
            Meta::new(0o755, 0, 0),
        )?;
        Ok(Self {
            tree,
            directories: HashMap::from([(&[][..], top)]),
        })
    }

    /// Adds a directory or a symlink.
    pub fn add_structure(&mut self, entry: &'a Entry) -> Result<(), Error> {
        let path = bytes_of(&entry.path);
        if let Kind::Symlink(target) = &entry.kind {
            self.add(path, disk::Kind::Symlink(target.clone()), entry.meta())?;
        } else {
            let node = self.add(path, disk::Kind::Directory, entry.meta())?;
            self.directories.insert(path, node);
        }
        Ok(())
    }

    pub fn add_file(&mut self, entry: &Entry, content: Content) -> Result<NodeId, Error> {
        self.add(
            bytes_of(&entry.path),
            disk::Kind::File(content),
            entry.meta(),
        )
    }

    pub fn link(&mut self, entry: &Entry, target: NodeId) -> Result<(), Error> {
        let (parent, name) = self.locate(bytes_of(&entry.path))?;
        Ok(self.tree.link(parent, name, target)?)
    }

    /// Hides what the layer below has at `path`, unless its parent is hidden or replaced already.
    pub fn hide(&mut self, path: &[u8]) -> Result<(), Error> {
        if self.directories.contains_key(split(path).0) {
            self.add(path, disk::Kind::WHITEOUT, Meta::new(0, 0, 0))?;
        }
        Ok(())
    }

    pub fn write(&self, path: &Path) -> Result<Disk, Error> {
        let disk = self.tree.write(path)?;
        // The VMM runs as another user. The directory around the disk is what keeps others out.
        fs::set_permissions(path, fs::Permissions::from_mode(0o644))
            .map_err(Error::writing(path))?;
        Ok(disk)
    }

    fn add(&mut self, path: &[u8], kind: disk::Kind, meta: Meta) -> Result<NodeId, Error> {
        let (parent, name) = self.locate(path)?;
        Ok(self.tree.add(parent, name, kind, meta)?)
    }

    fn locate<'p>(&self, path: &'p [u8]) -> Result<(NodeId, &'p OsStr), disk::Error> {
        let (parent, name) = split(path);
        let parent = self.directories.get(parent);
        parent
            .map(|parent| (*parent, name))
            .ok_or_else(|| disk::Error::NotADirectory {
                name: OsStr::from_bytes(path).into(),
            })
    }
}
