//! One layer of the guest's overlay, and the only code here that writes a disk.
//!
//! A file starts as zeros. [`LayerDisk::fill`] is the one way to give it content.

use std::collections::HashMap;
use std::path::Path;

use doberman_images::disk::{self, Content, Disk, Meta, NodeId, Tree};

use super::inspect::Cleared;
use super::place::{bytes_of, last_name_of, parent_of, path_of};
use super::record::{DIRECTORY_MODE, Kind, Record};

/// The directory of a disk that holds the layer, away from `lost+found`.
pub const TREE: &str = "tree";
const ROOT_ID: u32 = 0;

pub struct Layer<'a> {
    tree: Tree,
    directories: HashMap<&'a [u8], NodeId>,
}

/// A layer whose names are written.
pub struct LayerDisk(Disk);

impl<'a> Layer<'a> {
    pub fn new() -> Result<Self, disk::Error> {
        let mut tree = Tree::new();
        let meta = Meta::new(DIRECTORY_MODE, ROOT_ID, ROOT_ID);
        let top = tree.add(Tree::ROOT, TREE.as_ref(), disk::Kind::Directory, meta)?;
        Ok(Self {
            tree,
            directories: HashMap::from([(&[][..], top)]),
        })
    }

    /// Adds a directory or a symlink.
    pub fn add_structure(&mut self, record: &'a Record) -> Result<(), disk::Error> {
        let path = bytes_of(&record.path);
        if let Kind::Symlink(target) = &record.kind {
            self.add(path, disk::Kind::Symlink(target.clone()), record.meta())?;
        } else {
            let node = self.add(path, disk::Kind::Directory, record.meta())?;
            self.directories.insert(path, node);
        }
        Ok(())
    }

    /// Adds a file with room for its content.
    pub fn add_file(&mut self, record: &Record) -> Result<NodeId, disk::Error> {
        let kind = disk::Kind::File(Content::Later(record.size));
        self.add(bytes_of(&record.path), kind, record.meta())
    }

    /// Adds a file that has a size and no blocks.
    pub fn add_hole(&mut self, record: &Record) -> Result<(), disk::Error> {
        let kind = disk::Kind::File(Content::Hole(record.size));
        self.add(bytes_of(&record.path), kind, record.meta())?;
        Ok(())
    }

    /// Adds another name for a file.
    pub fn link(&mut self, record: &Record, file: NodeId) -> Result<(), disk::Error> {
        let path = bytes_of(&record.path);
        self.tree.link(self.parent(path)?, last_name_of(path), file)
    }

    /// Hides what the layer below has at `path`, unless its parent is hidden or replaced already.
    pub fn hide(&mut self, path: &[u8]) -> Result<(), disk::Error> {
        if self.directories.contains_key(parent_of(path)) {
            self.add(path, disk::Kind::WHITEOUT, Meta::new(0, ROOT_ID, ROOT_ID))?;
        }
        Ok(())
    }

    pub fn write(&self, path: &Path) -> Result<LayerDisk, disk::Error> {
        self.tree.write(path).map(LayerDisk)
    }

    fn add(&mut self, path: &[u8], kind: disk::Kind, meta: Meta) -> Result<NodeId, disk::Error> {
        self.tree
            .add(self.parent(path)?, last_name_of(path), kind, meta)
    }

    fn parent(&self, path: &[u8]) -> Result<NodeId, disk::Error> {
        let parent = self.directories.get(parent_of(path)).copied();
        parent.ok_or_else(|| disk::Error::NotADirectory {
            name: path_of(path).into(),
        })
    }
}

impl LayerDisk {
    pub fn fill(&self, file: NodeId, offset: u64, content: &Cleared) -> Result<(), disk::Error> {
        self.0.fill(file, offset, content.bytes())
    }
}
