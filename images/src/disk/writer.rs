//! Numbers a tree's nodes, gives each its blocks, and writes them.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::inode::{self, INODE, Placement, ROOT_INODE};
use super::journal::Journal;
use super::layout::{FIRST_INODE, Layout};
use super::{BLOCK, BLOCK_BYTES, Content, Error, Kind, NodeId, Tree, directory};

/// Small enough to stay in a core's cache between the read and the write.
const COPY_BYTES: usize = 256 << 10;

/// A written disk, whose [`Content::Later`] files can still be filled, from any thread.
#[derive(Debug)]
pub struct Disk {
    file: File,
    path: PathBuf,
    /// For each node, the byte offset and size of its content.
    ranges: Vec<(u64, u64)>,
}

/// A node that can be reached from the root.
struct Numbered {
    node: NodeId,
    inode: u64,
    parent_inode: u64,
    links: u64,
}

impl Tree {
    /// Writes a disk just large enough for the tree, in place of any file at `path`. The same tree
    /// always gives the same bytes. The file is not synced.
    pub fn write(&self, path: &Path) -> Result<Disk, Error> {
        self.write_with_room(path, 0)
    }

    /// Like [`Self::write`], with `free_bytes` left for a guest to fill.
    pub fn write_with_room(&self, path: &Path, free_bytes: u64) -> Result<Disk, Error> {
        self.write_disk(path, free_bytes, None)
    }

    pub(super) fn write_disk(
        &self,
        path: &Path,
        free_bytes: u64,
        journal: Option<Journal>,
    ) -> Result<Disk, Error> {
        let (numbered, inodes) = self.number();
        // Directories, long links, attributes and extent leaves come first, then file contents.
        let mut metadata = Vec::new();
        let mut placements = Vec::with_capacity(numbered.len());
        for entry in &numbered {
            placements.push(self.place(entry, &inodes, &mut metadata)?);
        }
        let mut data_blocks = (metadata.len() / BLOCK) as u64;
        for (entry, at) in numbered.iter().zip(&mut placements) {
            if let Kind::File(_) = self.kind(entry.node) {
                at.first_block = data_blocks;
                data_blocks += at.blocks;
            }
        }
        let journal_start = journal.map(|Journal| data_blocks);
        data_blocks += journal.map_or(0, |Journal| Journal::BLOCKS);
        let used_inodes = FIRST_INODE - 2 + numbered.len() as u64;
        let layout = Layout::new(used_inodes, data_blocks, free_bytes.div_ceil(BLOCK_BYTES))?;

        let mut table = vec![0; index(used_inodes) * INODE];
        let mut ranges = vec![(0, 0); self.nodes.len()];
        for (entry, mut at) in numbered.iter().zip(placements) {
            let leaves = &mut metadata[index(at.leaves) * BLOCK..]
                [..index(inode::leaf_blocks(at.blocks)) * BLOCK];
            at.first_block += layout.first_data_block;
            at.leaves += layout.first_data_block;
            at.xattr_block = at.xattr_block.map(|block| block + layout.first_data_block);
            let slot = &mut table[index(entry.inode - 1) * INODE..][..INODE];
            inode::encode(&self.nodes[entry.node.0], entry.links, &at, slot, leaves)?;
            if matches!(self.kind(entry.node), Kind::File(_)) && at.blocks > 0 {
                ranges[entry.node.0] = (at.first_block * BLOCK_BYTES, at.size);
            }
        }

        let journal_start = journal_start.map(|start| layout.first_data_block + start);
        if let Some(start) = journal_start {
            let slot = &mut table[index(Journal::INODE - 1) * INODE..][..INODE];
            Journal::encode_inode(start, slot)?;
        }

        // An overlay wants its layers to have different UUIDs.
        let uuid = Sha256::new()
            .chain_update(layout.bytes().to_le_bytes())
            .chain_update(&table)
            .finalize();
        let directories: Vec<_> = numbered
            .iter()
            .filter(|entry| self.kind(entry.node).is_directory())
            .map(|entry| entry.inode)
            .collect();
        let disk = Disk::create(path, layout.bytes(), ranges)?;
        for (offset, bytes) in layout.encode(&uuid[..16], &directories, journal) {
            disk.write_at(offset, &bytes)?;
        }
        if let Some(start) = journal_start {
            disk.write_at(start * BLOCK_BYTES, &Journal::first_block(&uuid[..16]))?;
        }
        disk.write_at(layout.inode_tables * BLOCK_BYTES, &table)?;
        disk.write_at(layout.first_data_block * BLOCK_BYTES, &metadata)?;
        self.copy_contents(&numbered, &disk)?;
        Ok(disk)
    }

    /// Lists the reachable nodes in inode order, and gives each node's inode.
    fn number(&self) -> (Vec<Numbered>, Vec<u64>) {
        let mut numbered = vec![Numbered {
            node: Self::ROOT,
            inode: ROOT_INODE,
            parent_inode: ROOT_INODE,
            links: 2,
        }];
        let mut inodes = vec![0; self.nodes.len()];
        let mut next = 0;
        while let Some(&Numbered {
            node,
            inode: parent_inode,
            ..
        }) = numbered.get(next)
        {
            for (_, child) in self.children(node) {
                if inodes[child.0] == 0 {
                    inodes[child.0] = FIRST_INODE - 1 + numbered.len() as u64;
                    numbered.push(Numbered {
                        node: child,
                        inode: inodes[child.0],
                        parent_inode,
                        links: 0,
                    });
                }
                let position = index(inodes[child.0] + 1 - FIRST_INODE);
                numbered[position].links += 1;
                if self.kind(child).is_directory() {
                    // Its `.` and `..` entries.
                    numbered[position].links += 1;
                    numbered[next].links += 1;
                }
            }
            next += 1;
        }
        (numbered, inodes)
    }

    /// Appends the node's metadata blocks. Block numbers count from the start of `metadata`.
    fn place(
        &self,
        entry: &Numbered,
        inodes: &[u64],
        metadata: &mut Vec<u8>,
    ) -> Result<Placement, Error> {
        let mut append = |bytes: &[u8]| {
            let first = (metadata.len() / BLOCK) as u64;
            metadata.extend(bytes);
            metadata.resize(metadata.len().next_multiple_of(BLOCK), 0);
            first
        };
        let node = &self.nodes[entry.node.0];
        let (size, stored, first_block) = match &node.kind {
            Kind::Directory => {
                let entries = self
                    .children(entry.node)
                    .map(|(name, child)| directory::Dirent {
                        name: name.as_bytes(),
                        inode: inodes[child.0],
                        file_type: inode::file_type(self.kind(child)).0,
                    });
                let blocks = directory::encode(
                    entry.inode,
                    entry.parent_inode,
                    &entries.collect::<Vec<_>>(),
                )?;
                (blocks.len() as u64, blocks.len() as u64, append(&blocks))
            }
            Kind::Symlink(target) => match target.as_os_str().as_bytes() {
                target if inode::fits_inline(target) => (target.len() as u64, 0, 0),
                target => (target.len() as u64, target.len() as u64, append(target)),
            },
            Kind::File(Content::Hole(size)) => (*size, 0, 0),
            Kind::File(content) => (content.size(), content.size(), 0),
            Kind::CharDevice { .. } | Kind::BlockDevice { .. } | Kind::Fifo => (0, 0, 0),
        };
        let blocks = stored.div_ceil(BLOCK_BYTES);
        let leaves = append(&vec![0; index(inode::leaf_blocks(blocks)) * BLOCK]);
        let xattr_block = (!node.attributes.is_empty()).then(|| append(&node.attributes.encode()));
        Ok(Placement {
            size,
            first_block,
            blocks,
            leaves,
            xattr_block,
        })
    }

    fn copy_contents(&self, numbered: &[Numbered], disk: &Disk) -> Result<(), Error> {
        let mut copies = Vec::new();
        for entry in numbered {
            match self.kind(entry.node) {
                Kind::File(Content::Bytes(bytes)) => disk.fill(entry.node, 0, bytes)?,
                Kind::File(content @ Content::Range { .. }) => {
                    copies.push((entry.node, content));
                }
                _ => {}
            }
        }
        // Not starting the thread pool matters to a disk that takes a millisecond in all.
        if copies.is_empty() {
            return Ok(());
        }
        copies.par_iter().try_for_each_init(
            || vec![0; COPY_BYTES],
            |buffer, (node, content)| match content {
                Content::Range { file, offset, .. } => {
                    disk.copy(*node, file, *offset, Path::new("an archive"), buffer)
                }
                _ => Ok(()),
            },
        )
    }
}

impl Disk {
    fn create(path: &Path, size: u64, ranges: Vec<(u64, u64)>) -> Result<Self, Error> {
        // A jailed VMM may run as another user, so the directory is what keeps a disk private.
        let file = File::create(path).and_then(|file| {
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.set_len(size).map(|()| file)
        });
        Ok(Self {
            file: file.map_err(|source| Error::Write {
                path: path.into(),
                source,
            })?,
            path: path.into(),
            ranges,
        })
    }

    /// Stores `bytes` at `offset` in a regular file, within its declared size.
    pub fn fill(&self, node: NodeId, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let (start, size) = self.ranges[node.0];
        if offset.saturating_add(bytes.len() as u64) > size {
            let source = io::Error::new(
                io::ErrorKind::InvalidInput,
                "more bytes than the file has room for",
            );
            return Err(Error::Write {
                path: self.path.clone(),
                source,
            });
        }
        self.write_at(start + offset, bytes)
    }

    fn copy(
        &self,
        node: NodeId,
        from: &File,
        start: u64,
        name: &Path,
        buffer: &mut [u8],
    ) -> Result<(), Error> {
        let size = self.ranges[node.0].1;
        for offset in (0..size).step_by(COPY_BYTES) {
            let chunk = &mut buffer[..index(size - offset).min(COPY_BYTES)];
            from.read_exact_at(chunk, start + offset)
                .map_err(|source| match source.kind() {
                    io::ErrorKind::UnexpectedEof => Error::Changed { path: name.into() },
                    _ => Error::Source {
                        path: name.into(),
                        source,
                    },
                })?;
            if !is_zero(chunk) {
                self.fill(node, offset, chunk)?;
            }
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file
            .write_all_at(bytes, offset)
            .map_err(|source| Error::Write {
                path: self.path.clone(),
                source,
            })
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes
        .chunks(BLOCK)
        .all(|chunk| *chunk == [0; BLOCK][..chunk.len()])
}

fn index(number: u64) -> usize {
    usize::try_from(number).expect("hosts have 64-bit addresses")
}
