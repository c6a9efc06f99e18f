//! Where things are on the disk, and the structures that say so.
//!
//! ```text
//! superblock | descriptors | block bitmaps | inode bitmaps | inode tables | used blocks | free
//! ```
//!
//! `flex_bg` lets all groups keep their bitmaps and tables side by side, and `sparse_super2` lets
//! them do without backups. So each is one flat array, of which only a prefix is in use.

use super::inode::{EXTRA_FIELDS, INODE};
use super::journal::Journal;
use super::{BLOCK, BLOCK_BYTES, Error, Fields};

/// Blocks in a group, and also inodes: as many as one bitmap block has bits.
pub(super) const GROUP: u64 = BLOCK_BYTES * 8;
pub(super) const FIRST_INODE: u64 = 11;
const TABLE_BLOCKS: u64 = GROUP * INODE as u64 / BLOCK_BYTES;
const DESCRIPTOR: usize = 32;
/// Keeps block and inode numbers within 32 bits: 8 TiB.
const MAX_GROUPS: u64 = 1 << 16;

const COMPAT: u64 = 0x8 | 0x20 | 0x200; // ext_attr, dir_index, sparse_super2
const INCOMPAT: u64 = 0x2 | 0x40 | 0x200; // filetype, extent, flex_bg
const RO_COMPAT: u64 = 0x1 | 0x2 | 0x8 | 0x20 | 0x40; // sparse_super, large_file, huge_file, dir_nlink, extra_isize

#[derive(Debug)]
pub(super) struct Layout {
    groups: u64,
    blocks: u64,
    used_blocks: u64,
    used_inodes: u64,
    block_bitmaps: u64,
    inode_bitmaps: u64,
    pub inode_tables: u64,
    pub first_data_block: u64,
}

impl Layout {
    pub fn new(used_inodes: u64, data_blocks: u64, free_blocks: u64) -> Result<Self, Error> {
        let wanted = data_blocks.saturating_add(free_blocks);
        let fewest = used_inodes.div_ceil(GROUP).max(wanted / GROUP);
        for groups in fewest..=MAX_GROUPS {
            let block_bitmaps = 1 + (groups * DESCRIPTOR as u64).div_ceil(BLOCK_BYTES);
            let (inode_bitmaps, inode_tables) =
                (block_bitmaps + groups, block_bitmaps + 2 * groups);
            let first_data_block = inode_tables + groups * TABLE_BLOCKS;
            let blocks = (first_data_block + wanted)
                .max((groups - 1) * GROUP + 1)
                .next_multiple_of(8);
            if blocks <= groups * GROUP {
                let used_blocks = first_data_block + data_blocks;
                return Ok(Self {
                    groups,
                    blocks,
                    used_blocks,
                    used_inodes,
                    block_bitmaps,
                    inode_bitmaps,
                    inode_tables,
                    first_data_block,
                });
            }
        }
        Err(Error::TooLarge {
            why: "it would have more than 8 TiB",
        })
    }

    pub fn bytes(&self) -> u64 {
        self.blocks * BLOCK_BYTES
    }

    /// The superblock, descriptors and bitmaps, each piece with its byte offset.
    pub fn encode(
        &self,
        uuid: &[u8],
        directory_inodes: &[u64],
        journal: Option<Journal>,
    ) -> [(u64, Vec<u8>); 4] {
        let mut head = vec![0; BLOCK];
        self.superblock(uuid, journal, &mut head[1024..2048]);
        for group in 0..self.groups {
            let share = |total: u64| total.saturating_sub(group * GROUP).min(GROUP);
            let before =
                |group: u64| directory_inodes.partition_point(|inode| *inode <= group * GROUP);
            let mut descriptor = [0; DESCRIPTOR];
            descriptor.put32(0x00, self.block_bitmaps + group);
            descriptor.put32(0x04, self.inode_bitmaps + group);
            descriptor.put32(0x08, self.inode_tables + group * TABLE_BLOCKS);
            descriptor.put16(0x0C, share(self.blocks) - share(self.used_blocks));
            descriptor.put16(0x0E, GROUP - share(self.used_inodes));
            descriptor.put16(0x10, (before(group + 1) - before(group)) as u64);
            head.extend(descriptor);
        }
        let block_bitmaps = self.block_bitmaps * BLOCK_BYTES;
        [
            (0, head),
            (block_bitmaps, ones(self.used_blocks)),
            // The last group's bits past the disk's end count as used.
            (
                block_bitmaps + self.blocks / 8,
                ones(self.groups * GROUP - self.blocks),
            ),
            (self.inode_bitmaps * BLOCK_BYTES, ones(self.used_inodes)),
        ]
    }

    fn superblock(&self, uuid: &[u8], journal: Option<Journal>, block: &mut [u8]) {
        block.put32(0x00, self.groups * GROUP); // s_inodes_count
        block.put32(0x04, self.blocks);
        block.put32(0x0C, self.blocks - self.used_blocks);
        block.put32(0x10, self.groups * GROUP - self.used_inodes);
        block.put32(0x18, 2); // s_log_block_size
        block.put32(0x1C, 2); // s_log_cluster_size
        block.put32(0x20, GROUP); // s_blocks_per_group
        block.put32(0x24, GROUP); // s_clusters_per_group
        block.put32(0x28, GROUP); // s_inodes_per_group
        block.put16(0x36, 0xFFFF); // s_max_mnt_count: no limit
        block.put16(0x38, 0xEF53); // s_magic
        block.put16(0x3A, 1); // s_state: clean
        block.put16(0x3C, 2); // s_errors: remount read-only
        block.put32(0x4C, 1); // s_rev_level
        block.put32(0x54, FIRST_INODE);
        block.put16(0x58, INODE as u64);
        block.put32(0x5C, COMPAT);
        block.put32(0x60, INCOMPAT);
        block.put32(0x64, RO_COMPAT);
        block.put(0x68, uuid);
        block.put(0xEC, uuid); // s_hash_seed
        block.put(0xFC, &[1]); // s_def_hash_version: half MD4
        block.put32(0x100, 0xC); // s_default_mount_opts: user_xattr, acl
        block.put16(0x15C, EXTRA_FIELDS); // s_min_extra_isize
        block.put16(0x15E, EXTRA_FIELDS); // s_want_extra_isize
        block.put32(0x160, 2); // s_flags: names hash as unsigned bytes
        block.put(0x174, &[4]); // s_log_groups_per_flex
        if journal.is_some() {
            block.put32(0x5C, COMPAT | Journal::FEATURE);
            block.put32(0xE0, Journal::INODE);
        }
    }
}

fn ones(bits: u64) -> Vec<u8> {
    (0..bits.div_ceil(8))
        .map(|byte| 0xFF >> (8 - (bits - byte * 8).min(8)))
        .collect()
}
