//! An empty journal: a hidden file whose first block describes it. Only the guest's kernel ever fills or replays it.

use super::inode::{self, Placement};
use super::tree::Node;
use super::xattr::Attributes;
use super::{BLOCK, BLOCK_BYTES, Content, Error, Fields, Kind, Meta};

const HAS_JOURNAL: u64 = 0x4;
const MAGIC: u32 = 0xC03B_3998;
const SUPERBLOCK_V2: u32 = 4;
/// 32 MiB, which takes room on the host only as it is used.
const BLOCKS: u32 = 8192;
const BLOCK_SIZE: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) struct Journal;

impl Journal {
    /// The one that ext4 reserves for it.
    pub const INODE: u64 = 8;
    pub const BLOCKS: u64 = BLOCKS as u64;
    /// Its bit among the superblock's compatible features.
    pub const FEATURE: u64 = HAS_JOURNAL;

    pub fn encode_inode(first_block: u64, slot: &mut [u8]) -> Result<(), Error> {
        let size = Self::BLOCKS * BLOCK_BYTES;
        let node = Node {
            kind: Kind::File(Content::Hole(size)),
            meta: Meta::new(0o600, 0, 0),
            children: std::collections::BTreeMap::new(),
            attributes: Attributes::default(),
        };
        let at = Placement {
            size,
            first_block,
            blocks: Self::BLOCKS,
            ..Placement::default()
        };
        inode::encode(&node, 1, &at, slot, &mut [])
    }

    /// Unlike the rest of the disk, it is big-endian.
    pub fn first_block(uuid: &[u8]) -> Vec<u8> {
        let mut block = vec![0; BLOCK];
        let mut put = |offset, value: u32| block.put(offset, &value.to_be_bytes());
        put(0x00, MAGIC);
        put(0x04, SUPERBLOCK_V2);
        put(0x0C, BLOCK_SIZE);
        put(0x10, BLOCKS); // s_maxlen
        put(0x14, 1); // s_first: the log starts after this block
        put(0x18, 1); // s_sequence
        put(0x40, 1); // s_nr_users
        block.put(0x30, uuid);
        block
    }
}
