//! The declared contents of a disk.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::xattr::Attributes;
use super::{BLOCK, Error};

/// A file, directory or other node of one [`Tree`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) usize);

/// A time since the Unix epoch. ext4 holds the years 1901 to 2446; others are clamped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

/// Ownership, permissions and age of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Meta {
    /// Permission bits, with setuid, setgid and sticky. File type bits are ignored.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: Timestamp,
}

impl Meta {
    /// Metadata dated at the epoch.
    pub const fn new(mode: u32, uid: u32, gid: u32) -> Self {
        Self {
            mode,
            uid,
            gid,
            mtime: Timestamp {
                seconds: 0,
                nanoseconds: 0,
            },
        }
    }
}

/// Where a regular file's bytes come from.
#[derive(Debug, Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    /// Part of an open file.
    Range {
        file: Arc<File>,
        offset: u64,
        size: u64,
    },
    /// One hole of this size.
    Hole(u64),
    /// Room for this many bytes, which read as zeros until [`super::Disk::fill`] supplies them. A
    /// caller can so read a file once, inspect it, and only then decide whether it enters.
    Later(u64),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Range { size, .. } | Self::Hole(size) | Self::Later(size) => *size,
        }
    }
}

/// What a node is.
#[derive(Debug, Clone)]
pub enum Kind {
    Directory,
    File(Content),
    Symlink(PathBuf),
    CharDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
    Fifo,
}

impl Kind {
    /// Hides the same name in the lower layers of an overlay.
    pub const WHITEOUT: Self = Self::CharDevice { major: 0, minor: 0 };

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory)
    }
}

#[derive(Debug)]
pub(super) struct Node {
    pub kind: Kind,
    pub meta: Meta,
    pub children: BTreeMap<OsString, NodeId>,
    pub attributes: Attributes,
}

/// A directory tree. Names are bytes, and need not be UTF-8.
#[derive(Debug)]
pub struct Tree {
    pub(super) nodes: Vec<Node>,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new()
    }
}

impl Tree {
    pub const ROOT: NodeId = NodeId(0);

    /// A root-owned directory that holds only the `lost+found` which ext4 expects.
    pub fn new() -> Self {
        let mut tree = Self { nodes: Vec::new() };
        tree.push(Kind::Directory, Meta::new(0o755, 0, 0));
        let lost = tree.push(Kind::Directory, Meta::new(0o700, 0, 0));
        tree.nodes[0].children.insert("lost+found".into(), lost);
        tree
    }

    /// Adds a node in place of whatever had that name. A directory that is added over a directory
    /// only changes its metadata.
    pub fn add(
        &mut self,
        parent: NodeId,
        name: &OsStr,
        kind: Kind,
        meta: Meta,
    ) -> Result<NodeId, Error> {
        self.check_entry(parent, name)?;
        let unsupported = |why| {
            Err(Error::Unsupported {
                name: name.into(),
                why,
            })
        };
        match &kind {
            Kind::Directory => {
                if let Some(old) = self
                    .child(parent, name)
                    .filter(|old| self.kind(*old).is_directory())
                {
                    self.set_meta(old, meta);
                    return Ok(old);
                }
            }
            Kind::Symlink(target) => {
                let target = target.as_os_str().as_bytes();
                if target.is_empty() || target.len() >= BLOCK || target.contains(&0) {
                    return unsupported("a link's target has 1 to 4095 bytes and no NUL");
                }
            }
            Kind::CharDevice { major, minor } | Kind::BlockDevice { major, minor } => {
                if *major >= 1 << 12 || *minor >= 1 << 20 {
                    return unsupported("its device number is out of range");
                }
            }
            Kind::File(content) if content.size() >= 1 << 43 => {
                return unsupported("it has 8 TiB or more");
            }
            Kind::File(_) | Kind::Fifo => {}
        }
        let node = self.push(kind, meta);
        self.nodes[parent.0].children.insert(name.into(), node);
        Ok(node)
    }

    /// Like [`Self::add`], at a path from the root. Missing parents get the owner and time of
    /// `meta` and mode 755. Symlinks are not followed.
    pub fn insert(&mut self, path: &Path, kind: Kind, meta: Meta) -> Result<NodeId, Error> {
        let mut names = names(path).peekable();
        let mut parent = Self::ROOT;
        while let Some(name) = names.next() {
            if names.peek().is_none() {
                return self.add(parent, name, kind, meta);
            }
            parent = match self.child(parent, name) {
                Some(child) => child,
                None => self.add(
                    parent,
                    name,
                    Kind::Directory,
                    Meta {
                        mode: 0o755,
                        ..meta
                    },
                )?,
            };
        }
        if !kind.is_directory() {
            return Err(Error::Name { name: path.into() });
        }
        self.set_meta(Self::ROOT, meta);
        Ok(Self::ROOT)
    }

    /// Gives `target` another name: a hard link.
    pub fn link(&mut self, parent: NodeId, name: &OsStr, target: NodeId) -> Result<(), Error> {
        self.check_entry(parent, name)?;
        if self.kind(target).is_directory() {
            return Err(Error::Unsupported {
                name: name.into(),
                why: "it is a hard link to a directory",
            });
        }
        self.nodes[parent.0].children.insert(name.into(), target);
        Ok(())
    }

    /// Removes a name, and so all that is reachable only through it.
    pub fn remove(&mut self, parent: NodeId, name: &OsStr) {
        self.nodes[parent.0].children.remove(name);
    }

    /// Sets an extended attribute in the `user`, `trusted` or `security` namespace.
    pub fn set_xattr(&mut self, node: NodeId, name: &[u8], value: &[u8]) -> Result<(), Error> {
        let attributes = &mut self.nodes[node.0].attributes;
        attributes
            .set(name, value)
            .map_err(|why| Error::Unsupported {
                name: OsStr::from_bytes(name).into(),
                why,
            })
    }

    pub fn clear_xattrs(&mut self, node: NodeId) {
        self.nodes[node.0].attributes = Attributes::default();
    }

    pub fn set_meta(&mut self, node: NodeId, meta: Meta) {
        self.nodes[node.0].meta = meta;
    }

    pub fn kind(&self, node: NodeId) -> &Kind {
        &self.nodes[node.0].kind
    }

    pub fn child(&self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        self.nodes[parent.0].children.get(name).copied()
    }

    /// A directory's entries, sorted by name.
    pub fn children(&self, parent: NodeId) -> impl DoubleEndedIterator<Item = (&OsStr, NodeId)> {
        self.nodes[parent.0]
            .children
            .iter()
            .map(|(name, node)| (name.as_os_str(), *node))
    }

    /// The node at a path from the root. Symlinks are not followed.
    pub fn find(&self, path: &Path) -> Option<NodeId> {
        names(path).try_fold(Self::ROOT, |parent, name| self.child(parent, name))
    }

    fn push(&mut self, kind: Kind, meta: Meta) -> NodeId {
        self.nodes.push(Node {
            kind,
            meta,
            children: BTreeMap::new(),
            attributes: Attributes::default(),
        });
        NodeId(self.nodes.len() - 1)
    }

    fn check_entry(&self, parent: NodeId, name: &OsStr) -> Result<(), Error> {
        let bytes = name.as_bytes();
        if matches!(bytes, b"" | b"." | b"..")
            || bytes.len() > 255
            || bytes.contains(&b'/')
            || bytes.contains(&0)
        {
            return Err(Error::Name { name: name.into() });
        }
        if !self.kind(parent).is_directory() {
            return Err(Error::NotADirectory { name: name.into() });
        }
        Ok(())
    }
}

/// The names along a path, without a leading `/` or `.`.
pub(super) fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components()
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
        .map(Component::as_os_str)
}
