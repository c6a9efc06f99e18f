//! Directory blocks: one plain block where that is enough, and a hash tree otherwise.

use super::{BLOCK, Error, Fields};

const DIRECTORY_TYPE: u8 = 2;
/// Where the index starts in the tree's root block, and in an inner block.
const ROOT_INDEX: usize = 0x20;
const INNER_INDEX: usize = 8;
const ROOT_FANOUT: usize = (BLOCK - ROOT_INDEX) / 8;
const INNER_FANOUT: usize = (BLOCK - INNER_INDEX) / 8;

#[derive(Clone, Copy)]
pub(super) struct Dirent<'a> {
    pub name: &'a [u8],
    pub inode: u64,
    pub file_type: u8,
}

impl Dirent<'_> {
    fn length(&self) -> usize {
        8 + self.name.len().next_multiple_of(4)
    }
}

/// The blocks of a directory. More than one block means that they form a hash tree.
pub(super) fn encode(inode: u64, parent: u64, entries: &[Dirent]) -> Result<Vec<u8>, Error> {
    let dots = [
        Dirent {
            name: b".",
            inode,
            file_type: DIRECTORY_TYPE,
        },
        Dirent {
            name: b"..",
            inode: parent,
            file_type: DIRECTORY_TYPE,
        },
    ];
    if dots
        .iter()
        .chain(entries)
        .map(Dirent::length)
        .sum::<usize>()
        <= BLOCK
    {
        return Ok(pack(dots.iter().chain(entries)));
    }

    let mut hashed: Vec<_> = entries
        .iter()
        .map(|entry| (hash(entry.name), entry))
        .collect();
    hashed.sort_by_key(|(hash, _)| *hash);
    let mut blocks = pack(dots.iter());
    let mut index = Vec::new();
    let (mut rest, mut previous) = (hashed.as_slice(), None);
    while let Some((first, _)) = rest.first() {
        let mut used = 0;
        let fits = rest.iter().take_while(|(_, entry)| {
            used += entry.length();
            used <= BLOCK
        });
        let (leaf, later) = rest.split_at(fits.count());
        // The low bit tells a search that names with this hash began in the block before.
        index.push((
            first | u32::from(previous == Some(*first)),
            blocks.len() / BLOCK,
        ));
        blocks.extend(pack(leaf.iter().map(|(_, entry)| *entry)));
        (rest, previous) = (later, leaf.last().map(|(hash, _)| *hash));
    }

    let levels = u8::from(index.len() > ROOT_FANOUT);
    if levels == 1 {
        let leaves = std::mem::take(&mut index);
        for leaves in leaves.chunks(INNER_FANOUT) {
            let mut inner = vec![0; BLOCK];
            inner.put16(4, BLOCK as u64);
            put_index(&mut inner[INNER_INDEX..], leaves);
            index.push((leaves[0].0, blocks.len() / BLOCK));
            blocks.extend(inner);
        }
    }
    if index.len() > ROOT_FANOUT {
        return Err(Error::TooLarge {
            why: "one directory has too many entries",
        });
    }
    blocks.put(0x1C, &[0, 8, levels]); // the legacy hash, this header's length, the depth
    put_index(&mut blocks[ROOT_INDEX..BLOCK], &index);
    Ok(blocks)
}

/// One block of entries. The last one's record stretches to the block's end.
fn pack<'a>(entries: impl Iterator<Item = &'a Dirent<'a>>) -> Vec<u8> {
    let mut block = vec![0; BLOCK];
    let (mut offset, mut last) = (0, 0);
    for entry in entries {
        block.put32(offset, entry.inode);
        block.put16(offset + 4, entry.length() as u64);
        block.put16(
            offset + 6,
            entry.name.len() as u64 | u64::from(entry.file_type) << 8,
        );
        block.put(offset + 8, entry.name);
        last = offset;
        offset += entry.length();
    }
    block.put16(last + 4, (BLOCK - last) as u64);
    block
}

fn put_index(area: &mut [u8], index: &[(u32, usize)]) {
    for (slot, (hash, block)) in index.iter().enumerate() {
        area.put32(slot * 8, (*hash).into());
        area.put32(slot * 8 + 4, *block as u64);
    }
    // The capacity and the count take the place of the first hash.
    area.put16(0, (area.len() / 8) as u64);
    area.put16(2, index.len() as u64);
}

/// ext4's "legacy" name hash over unsigned bytes. Each directory names its own hash function.
fn hash(name: &[u8]) -> u32 {
    const END_OF_DIRECTORY: u32 = 0xFFFF_FFFE;
    let (mut current, mut previous) = (0x12A3_FE2D_u32, 0x37AB_E8F9_u32);
    for byte in name {
        let mixed = previous.wrapping_add(current ^ u32::from(*byte).wrapping_mul(7_152_373));
        (current, previous) = (
            if mixed >> 31 == 1 {
                mixed - 0x7FFF_FFFF
            } else {
                mixed
            },
            current,
        );
    }
    (current << 1).min(END_OF_DIRECTORY - 2)
}
