//! Bloom filters over grams: six bytes in a row, folded to lower case.
//!
//! Speed comes from asking seldom, and from filters small enough to stay in cache. Text is sampled in two
//! ways: every few bytes, and at each digit. Digits are rare in text and common in encoded values, so the
//! second way holds most of the grams and is asked the least.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

pub(super) const GRAM: usize = 6;
/// In long texts, every third gram is sampled.
pub(super) const STRIDE: usize = 3;

#[derive(Default)]
pub(super) struct Filter(Vec<u64>);

impl Filter {
    pub(super) fn new(hashes: impl Iterator<Item = u64> + Clone) -> Self {
        let mut words = vec![0; (hashes.clone().count() / 4).next_power_of_two().max(2048)];
        for hash in hashes {
            let word = slot(hash, words.len());
            words[word] |= bits(hash);
        }
        Self(words)
    }

    #[inline]
    fn may_hold(&self, bytes: [u8; 8]) -> bool {
        let hash = hash(bytes);
        // The test for an empty filter also spares each lookup its bounds check.
        self.0.is_empty() || !self.0[slot(hash, self.0.len())] & bits(hash) == 0
    }

    #[inline]
    fn may_hold_at(&self, block: &[u8; 72], offset: usize) -> bool {
        block[offset % 64..]
            .first_chunk()
            .is_none_or(|&bytes| self.may_hold(bytes))
    }

    /// The next sampled place that passes, or that is too near the end to tell.
    #[inline(never)]
    pub(super) fn next_sample(&self, text: &[u8], mut at: usize, stride: usize) -> usize {
        // Eight samples share one check of the text's length.
        let stride = stride.min(8);
        while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk::<72>) {
            for offset in (0..8).map(|turn| turn * stride) {
                if self.may_hold_at(block, offset) {
                    return at + offset;
                }
            }
            at += 8 * stride;
        }
        while text
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .is_some_and(|&bytes| !self.may_hold(bytes))
        {
            at += stride;
        }
        at
    }

    /// The next digit that passes, or that is too near the end to tell.
    #[inline(never)]
    pub(super) fn next_digit(&self, text: &[u8], at: usize) -> usize {
        dispatch!(Level::new(), simd => self.next_digit_with(simd, text, at))
    }

    #[expect(
        clippy::inline_always,
        reason = "it must land in the caller that enables the instructions"
    )]
    #[inline(always)]
    fn next_digit_with<S: Simd>(&self, simd: S, text: &[u8], mut at: usize) -> usize {
        while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk::<72>) {
            let mut digits = (u8x64::from_slice(simd, &block[..64]) - b'0')
                .simd_le(9)
                .to_bitmask();
            while digits != 0 {
                let offset = digits.trailing_zeros() as usize;
                if self.may_hold_at(block, offset) {
                    return at + offset;
                }
                digits &= digits - 1;
            }
            at += 64;
        }
        let passes = |at: usize| {
            text[at..]
                .first_chunk()
                .is_none_or(|&bytes| self.may_hold(bytes))
        };
        (at..text.len())
            .find(|&at| text[at].is_ascii_digit() && passes(at))
            .unwrap_or(text.len())
    }
}

/// Eight bytes from `at`, of which only the first [`GRAM`] need to exist.
#[inline]
pub(super) fn padded(bytes: &[u8], at: usize) -> [u8; 8] {
    bytes[at..]
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|offset| bytes[at + offset.min(GRAM - 1)]))
}

/// The shifted multiplier drops the last two bytes.
#[inline]
pub(super) fn hash(bytes: [u8; 8]) -> u64 {
    (u64::from_le_bytes(bytes) | 0x2020_2020_2020).wrapping_mul(0x9e37_79b9_7f4b << 16)
}

/// `length` is a power of two.
pub(super) fn slot(hash: u64, length: usize) -> usize {
    (hash >> 40) as usize & length.wrapping_sub(1)
}

/// Four bits of a word. A table is quicker than four shifts.
#[expect(
    clippy::cast_possible_truncation,
    reason = "only the low bits are wanted"
)]
fn bits(hash: u64) -> u64 {
    static PATTERNS: [u64; 256] = {
        let (mut patterns, mut at, mut state) = ([0u64; 256], 0, 1u64);
        while at < patterns.len() {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            patterns[at] |= 1 << (state >> 58);
            at += (patterns[at].count_ones() == 4) as usize;
        }
        patterns
    };
    PATTERNS[((hash >> 32) ^ (hash >> 50)) as usize % PATTERNS.len()]
        .rotate_left((hash >> 58) as u32)
}
