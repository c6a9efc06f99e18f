//! A node's extended attributes, which take one block.

use std::collections::BTreeMap;

use super::{BLOCK, Fields};

const HEADER: usize = 32;
const ENTRY: usize = 16;
const TERMINATOR: usize = 4;
const NAMESPACES: [(&[u8], u8); 3] = [(b"user.", 1), (b"trusted.", 4), (b"security.", 6)];

/// Keyed by namespace, name length and name: the order in which the kernel searches the block.
#[derive(Debug, Default)]
pub(super) struct Attributes(BTreeMap<(u8, u8, Vec<u8>), Vec<u8>>);

impl Attributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, name: &[u8], value: &[u8]) -> Result<(), &'static str> {
        let (suffix, namespace) = NAMESPACES
            .iter()
            .find_map(|(prefix, index)| Some((name.strip_prefix(*prefix)?, *index)))
            .ok_or("only user, trusted and security attributes are kept")?;
        let length = u8::try_from(suffix.len())
            .ok()
            .filter(|length| *length > 0 && !suffix.contains(&0))
            .ok_or("an attribute's name has 1 to 255 bytes and no NUL")?;
        let key = (namespace, length, suffix.to_vec());
        let room = |name: &[u8], value: &[u8]| {
            ENTRY + name.len().next_multiple_of(4) + value.len().next_multiple_of(4)
        };
        let others: usize = self
            .0
            .iter()
            .filter(|(other, _)| **other != key)
            .map(|(k, v)| room(&k.2, v))
            .sum();
        if HEADER + others + room(suffix, value) + TERMINATOR > BLOCK {
            return Err("a file's attributes must fit in 4 KiB");
        }
        self.0.insert(key, value.to_vec());
        Ok(())
    }

    /// Entries grow from the header, and their values from the block's end.
    pub fn encode(&self) -> Vec<u8> {
        let mut block = vec![0; BLOCK];
        block.put32(0, 0xEA02_0000); // h_magic
        block.put32(4, 1); // h_refcount
        block.put32(8, 1); // h_blocks
        let (mut entry, mut values, mut block_hash) = (HEADER, BLOCK, 0_u32);
        for ((namespace, length, name), value) in &self.0 {
            let padded = value.len().next_multiple_of(4);
            values -= padded;
            block.put(values, value);
            let hash = name
                .iter()
                .fold(0_u32, |hash, byte| hash.rotate_left(5) ^ u32::from(*byte));
            let words = block[values..values + padded].as_chunks::<4>().0;
            let hash = words.iter().fold(hash, |hash, word| {
                hash.rotate_left(16) ^ u32::from_le_bytes(*word)
            });
            block.put(entry, &[*length, *namespace]);
            block.put16(entry + 2, if value.is_empty() { 0 } else { values as u64 });
            block.put32(entry + 8, value.len() as u64);
            block.put32(entry + 12, hash.into());
            block.put(entry + ENTRY, name);
            entry += ENTRY + name.len().next_multiple_of(4);
            block_hash = block_hash.rotate_left(16) ^ hash;
        }
        block.put32(12, block_hash.into());
        block
    }
}
