//! Asks one question of 64 bytes at once. An answer has one bit for each byte, the first byte's lowest.

#![expect(
    clippy::inline_always,
    reason = "vector code must land in the caller that enables the instructions"
)]

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64};

/// How many bytes one vector holds.
pub(super) const BLOCK: usize = 64;

/// The block of `bytes` that starts at `at`, padded if they end in it.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, bytes: &[u8], at: usize) -> u8x64<S> {
    let rest = &bytes[at..];
    match rest.first_chunk() {
        Some(block) => u8x64::load_array_ref(simd, block),
        None => u8x64::load_array(simd, padded(rest)),
    }
}

/// Fills `bytes` up with one that is not ASCII.
#[cold]
pub(super) fn padded<const LENGTH: usize>(bytes: &[u8]) -> [u8; LENGTH] {
    let mut block = [0xff; LENGTH];
    block[..bytes.len()].copy_from_slice(bytes);
    block
}

/// Which bytes are from `first` to `last`.
#[inline(always)]
pub(super) fn within<S: Simd>(bytes: u8x64<S>, first: u8, last: u8) -> u64 {
    (bytes - first).simd_le(last - first).to_bitmask()
}

/// Eight sets of bytes. A byte is in a set if each of its two halves is allowed there.
#[derive(Clone, Copy)]
pub(super) struct Sets {
    by_low_half: [u8; 16],
    by_high_half: [u8; 16],
}

impl Sets {
    pub(super) const EMPTY: Self = Self {
        by_low_half: [0; 16],
        by_high_half: [0; 16],
    };

    /// Exactly these ASCII bytes are in any set, since each high half has a set of its own.
    pub(super) const fn of_ascii(mut bytes: &[u8]) -> Self {
        let mut sets = Self::EMPTY;
        while let [byte, rest @ ..] = bytes {
            sets.add(*byte >> 4, *byte);
            bytes = rest;
        }
        sets
    }

    /// The set then also has the bytes that mix this one's halves with those of its other members.
    pub(super) const fn add(&mut self, set: u8, byte: u8) {
        self.by_low_half[(byte & 15) as usize] |= 1 << set;
        self.by_high_half[(byte >> 4) as usize] |= 1 << set;
    }

    pub(super) const fn add_every_byte(&mut self, set: u8) {
        let mut half = 0;
        while half < 16 {
            self.add(set, half << 4 | half);
            half += 1;
        }
    }

    /// For each byte, a bit for each set that it is in.
    #[inline(always)]
    pub(super) fn of<S: Simd>(&self, bytes: u8x64<S>) -> u8x64<S> {
        let low = u8x64::block_splat(u8x16::load_array_ref(bytes.simd, &self.by_low_half));
        let high = u8x64::block_splat(u8x16::load_array_ref(bytes.simd, &self.by_high_half));
        low.swizzle_dyn_within_blocks(bytes & 15) & high.swizzle_dyn_within_blocks(bytes >> 4)
    }

    /// Which bytes are in any set.
    #[inline(always)]
    pub(super) fn members<S: Simd>(&self, bytes: u8x64<S>) -> u64 {
        self.of(bytes).simd_ne(0).to_bitmask()
    }
}
