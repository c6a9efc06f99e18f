//! Adds an image's layers up to one tree.
//!
//! Layers are hostile input. Their paths and links are resolved in the tree alone, where `..` stops
//! at the root, and no name from a layer ever reaches the host's filesystem.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::Arc;

use super::archive::{self, Body, Member};
use super::packing::plain_archive;
use crate::disk::{Content, Kind, Meta, NodeId, Tree};
use crate::error::{Cause, Error};
use crate::store::{BLOB, Lease, Store};

/// Bounds the tree's memory at about 2 GiB.
const MAX_NODES: usize = 4_000_000;
/// Bounds what is held in memory besides: link targets, attributes and expanded sparse files.
const MAX_HELD_BYTES: usize = 1 << 30;
const MAX_PATH_BYTES: usize = 4096;
const MAX_SYMLINKS: u32 = 40;
const IMPLIED_DIRECTORY: Meta = Meta::new(0o755, 0, 0);

/// The tree that `layers` make, lowest first. Its files refer to ranges of the archives.
pub(crate) fn flatten(store: &Store, layers: &[Lease]) -> Result<Tree, Error> {
    let mut root = Root::default();
    for layer in layers {
        let what = format!("layer {}", layer.digest(BLOB)?);
        tracing::debug!(what, "reading a layer");
        let archive = plain_archive(store, layer.open(BLOB)?, &what)?;
        root.fresh.clear();
        archive::read(&Arc::new(archive), |member| root.add(member))
            .map_err(|source| Error::malformed(what, source))?;
    }
    Ok(root.tree)
}

#[derive(Default)]
struct Root {
    tree: Tree,
    /// The names that the current layer made or passed through, which its own whiteouts spare.
    fresh: HashSet<(NodeId, OsString)>,
    nodes: usize,
    held_bytes: usize,
}

impl Root {
    fn add(
        &mut self,
        Member {
            path,
            meta,
            xattrs,
            body,
        }: Member,
    ) -> Result<(), Cause> {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            if matches!(body, Body::Node(Kind::Directory)) && !path.ends_with("..") {
                self.tree.set_meta(Tree::ROOT, meta);
            }
            return Ok(());
        };
        if let Some(hidden) = name.as_bytes().strip_prefix(b".wh.") {
            if let Some(parent) = self.resolve(directory, Missing::Stop)? {
                self.white_out(parent, hidden);
            }
            return Ok(());
        }
        let parent = self
            .resolve(directory, Missing::Create)?
            .ok_or("its parent is not a directory")?;
        self.count(
            match &body {
                Body::Node(Kind::File(Content::Bytes(bytes))) => bytes.len(),
                Body::Node(Kind::Symlink(target)) => target.as_os_str().len(),
                _ => 0,
            } + xattrs
                .iter()
                .map(|(name, value)| name.len() + value.len())
                .sum::<usize>(),
        )?;
        self.fresh.insert((parent, name.into()));
        match body {
            Body::HardLink(target) => {
                let directory = self.resolve(target.parent().unwrap_or(&target), Missing::Stop)?;
                let target = directory
                    .zip(target.file_name())
                    .and_then(|(parent, name)| self.tree.child(parent, name));
                self.tree.link(
                    parent,
                    name,
                    target.ok_or("the hard link's target is not in the image")?,
                )?;
            }
            // An overlay takes this device for a whiteout, so the guest could never see it.
            Body::Node(Kind::CharDevice { major: 0, minor: 0 }) => self.tree.remove(parent, name),
            Body::Node(kind) => {
                let node = self.tree.add(parent, name, kind, meta)?;
                self.tree.clear_xattrs(node);
                for (name, value) in xattrs {
                    self.tree.set_xattr(node, &name, &value)?;
                }
            }
        }
        Ok(())
    }

    /// The directory at `path`, following symlinks as a process in the image would.
    fn resolve(&mut self, path: &Path, missing: Missing) -> Result<Option<NodeId>, Cause> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err("the path is too long".into());
        }
        let steps = |path: &Path| {
            path.components()
                .rev()
                .map(|step| step.as_os_str().to_owned())
                .collect::<Vec<_>>()
        };
        let mut pending = steps(path);
        let mut trail = Vec::new();
        let mut links = 0;
        while let Some(step) = pending.pop() {
            let here = trail.last().copied().unwrap_or(Tree::ROOT);
            match Path::new(&step).components().next() {
                Some(Component::RootDir) => trail.clear(),
                Some(Component::ParentDir) => drop(trail.pop()),
                Some(Component::Normal(name)) => {
                    let child = match (self.tree.child(here, name), missing) {
                        (Some(child), _) => child,
                        (None, Missing::Stop) => return Ok(None),
                        (None, Missing::Create) => {
                            self.count(0)?;
                            self.tree
                                .add(here, name, Kind::Directory, IMPLIED_DIRECTORY)?
                        }
                    };
                    match self.tree.kind(child) {
                        Kind::Directory => trail.push(child),
                        Kind::Symlink(_) if links == MAX_SYMLINKS => {
                            return Err("too many symlinks".into());
                        }
                        Kind::Symlink(target) => {
                            links += 1;
                            pending.extend(steps(target));
                        }
                        _ => return Ok(None),
                    }
                    if missing == Missing::Create {
                        self.fresh.insert((here, step));
                    }
                }
                _ => {}
            }
        }
        Ok(Some(trail.last().copied().unwrap_or(Tree::ROOT)))
    }

    /// Removes what lower layers put at `hidden`, or in the whole directory for an opaque whiteout.
    fn white_out(&mut self, parent: NodeId, hidden: &[u8]) {
        let inside = |tree: &Tree, parent| {
            tree.children(parent)
                .map(|(name, _)| (parent, name.to_owned()))
                .collect()
        };
        let mut pending: Vec<_> = match hidden {
            b".wh..opq" => inside(&self.tree, parent),
            name => vec![(parent, OsStr::from_bytes(name).to_owned())],
        };
        while let Some(entry) = pending.pop() {
            match self.tree.child(entry.0, &entry.1) {
                Some(child) if self.fresh.contains(&entry) => {
                    pending.append(&mut inside(&self.tree, child))
                }
                _ => self.tree.remove(entry.0, &entry.1),
            }
        }
    }

    fn count(&mut self, held_bytes: usize) -> Result<(), Cause> {
        self.held_bytes += held_bytes;
        if self.held_bytes > MAX_HELD_BYTES {
            return Err(
                "the image has more than 1 GiB of links, attributes and sparse files".into(),
            );
        }
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(format!("the image has more than {MAX_NODES} files").into());
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Create,
    Stop,
}
