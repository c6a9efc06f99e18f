//! Inodes and their extent trees. Every file is one run of blocks.

use std::os::unix::ffi::OsStrExt;

use super::tree::Node;
use super::{BLOCK, BLOCK_BYTES, Error, Fields, Kind, Timestamp};

pub(super) const INODE: usize = 256;
pub(super) const ROOT_INODE: u64 = 2;
pub(super) const EXTRA_FIELDS: u64 = 32;
/// The inode's own room for an extent tree's root, a short link target or a device number.
pub(super) const INLINE: std::ops::Range<usize> = 0x28..0x64;
const EXTENT_BLOCKS: u64 = 32768;
const ROOT_EXTENTS: u64 = 4;
const LEAF_EXTENTS: u64 = (BLOCK as u64 - 12) / 12;
const MAX_LINKS: u64 = 65000;
const FLAG_INDEX: u64 = 0x1000;
const FLAG_EXTENTS: u64 = 0x8_0000;

/// Where a node's blocks are.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Placement {
    pub size: u64,
    pub first_block: u64,
    pub blocks: u64,
    /// The first of [`leaf_blocks`] blocks.
    pub leaves: u64,
    pub xattr_block: Option<u64>,
}

/// The type as a directory entry gives it, and as a mode does.
pub(super) fn file_type(kind: &Kind) -> (u8, u64) {
    match kind {
        Kind::File(_) => (1, 0o100_000),
        Kind::Directory => (2, 0o040_000),
        Kind::CharDevice { .. } => (3, 0o020_000),
        Kind::BlockDevice { .. } => (4, 0o060_000),
        Kind::Fifo => (5, 0o010_000),
        Kind::Symlink(_) => (7, 0o120_000),
    }
}

pub(super) fn fits_inline(target: &[u8]) -> bool {
    target.len() < INLINE.len()
}

/// How many blocks of extents a run of `blocks` needs beyond the inode's own room.
pub(super) fn leaf_blocks(blocks: u64) -> u64 {
    let extents = blocks.div_ceil(EXTENT_BLOCKS);
    if extents <= ROOT_EXTENTS {
        0
    } else {
        extents.div_ceil(LEAF_EXTENTS)
    }
}

/// Fills `inode`, and `leaves` with the file's [`leaf_blocks`].
pub(super) fn encode(
    node: &Node,
    links: u64,
    at: &Placement,
    inode: &mut [u8],
    leaves: &mut [u8],
) -> Result<(), Error> {
    let links = match links {
        ..=MAX_LINKS => links,
        // One link means "too many to count".
        _ if node.kind.is_directory() => 1,
        _ => {
            return Err(Error::TooLarge {
                why: "one file has more than 65,000 hard links",
            });
        }
    };
    let sectors = (at.blocks + leaf_blocks(at.blocks) + u64::from(at.xattr_block.is_some()))
        * (BLOCK_BYTES / 512);
    let (uid, gid) = (u64::from(node.meta.uid), u64::from(node.meta.gid));
    inode.put16(
        0x00,
        file_type(&node.kind).1 | u64::from(node.meta.mode & 0o7777),
    );
    inode.put16(0x02, uid);
    inode.put32(0x04, at.size);
    inode.put16(0x18, gid);
    inode.put16(0x1A, links);
    inode.put32(0x1C, sectors);
    inode.put32(0x68, at.xattr_block.unwrap_or(0));
    inode.put32(0x6C, at.size >> 32);
    inode.put16(0x78, uid >> 16);
    inode.put16(0x7A, gid >> 16);
    inode.put16(0x80, EXTRA_FIELDS);
    let (seconds, extra) = timestamp(node.meta.mtime);
    // Access, change, modification and creation time.
    for (seconds_field, extra_field) in [(0x08, 0x8C), (0x0C, 0x84), (0x10, 0x88), (0x90, 0x94)] {
        inode.put32(seconds_field, seconds);
        inode.put32(extra_field, extra);
    }

    match &node.kind {
        Kind::Fifo => {}
        Kind::CharDevice { major, minor } | Kind::BlockDevice { major, minor } => {
            inode.put32(
                INLINE.start + 4,
                u64::from((minor & 0xFF) | major << 8 | (minor >> 8) << 20),
            );
        }
        Kind::Symlink(target) if at.blocks == 0 => {
            inode.put(INLINE.start, target.as_os_str().as_bytes())
        }
        kind => {
            let index = if kind.is_directory() && at.blocks > 1 {
                FLAG_INDEX
            } else {
                0
            };
            inode.put32(0x20, FLAG_EXTENTS | index);
            extent_tree(at, &mut inode[INLINE], leaves)?;
        }
    }
    Ok(())
}

/// 32 signed bits of seconds, then two more bits of them below the nanoseconds.
fn timestamp(time: Timestamp) -> (u64, u64) {
    const EARLIEST: i64 = -(1 << 31);
    let seconds = time.seconds.clamp(EARLIEST, EARLIEST + (1 << 34) - 1);
    let epoch = (seconds - EARLIEST).cast_unsigned() >> 32;
    (
        seconds.cast_unsigned(),
        u64::from(time.nanoseconds.min(999_999_999)) << 2 | epoch,
    )
}

fn extent_tree(at: &Placement, root: &mut [u8], leaves: &mut [u8]) -> Result<(), Error> {
    let leaf_count = leaf_blocks(at.blocks);
    if leaf_count == 0 {
        extent_leaf(at, 0, root);
        return Ok(());
    }
    if leaf_count > ROOT_EXTENTS {
        return Err(Error::TooLarge {
            why: "one file has more than 170 GiB",
        });
    }
    extent_header(root, leaf_count, 1);
    for ((number, slot), leaf) in (0..)
        .zip(root[12..].chunks_mut(12))
        .zip(leaves.chunks_mut(BLOCK))
    {
        let start = number * LEAF_EXTENTS * EXTENT_BLOCKS;
        slot.put32(0, start);
        slot.put32(4, at.leaves + number);
        extent_leaf(at, start, leaf);
    }
    Ok(())
}

/// Maps the file from its block `start` on, as far as `area` has room.
fn extent_leaf(at: &Placement, mut start: u64, area: &mut [u8]) {
    let mut count = 0;
    for slot in area[12..].chunks_exact_mut(12) {
        let length = (at.blocks - start).min(EXTENT_BLOCKS);
        if length == 0 {
            break;
        }
        slot.put32(0, start);
        slot.put16(4, length);
        slot.put32(8, at.first_block + start);
        start += length;
        count += 1;
    }
    extent_header(area, count, 0);
}

fn extent_header(area: &mut [u8], count: u64, depth: u64) {
    area.put16(0, 0xF30A);
    area.put16(2, count);
    area.put16(4, (area.len() as u64 - 12) / 12);
    area.put16(6, depth);
}
