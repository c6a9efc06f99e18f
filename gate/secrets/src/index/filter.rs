//! Bloom filters over grams: six bytes in a row, folded to lower case.
//!
//! Speed comes from asking seldom, and from filters small enough to stay in cache. Text is sampled in two
//! ways: every few bytes, and at each digit. Digits are rare in text and common in encoded values, so the
//! second way holds most of the grams and is asked the least.

#![expect(
    clippy::inline_always,
    reason = "these loops must land in the caller that enables the instructions"
)]

use std::sync::atomic::{AtomicU64, Ordering};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use crate::secret::WINDOW;

pub(super) const GRAM: usize = 6;
/// In long texts, every third gram is sampled.
pub(super) const STRIDE: usize = 3;
/// A form with all its grams indexed has one of every so many in each window.
const DENSE_STRIDE: usize = WINDOW + 1 - GRAM;

/// A filter of up to this many words stays in cache, so it can be roomy: few other grams pass.
const CACHED_WORDS: usize = 1 << 14;
const ROOMY_GRAMS_PER_WORD: usize = 2;
/// In a larger one, at worst one in 70 does.
const MOST_GRAMS_PER_WORD: usize = 6;
const FEWEST_WORDS: usize = 2048;
/// Text is taken in blocks of this many bytes,
const BLOCK: usize = 64;
/// and a block's last gram is read as eight bytes.
type Block = [u8; BLOCK + 8];

/// Bits are only ever set. So grams can be added while others read, and an older table that shares the
/// filter merely tries a few more places.
#[derive(Default)]
pub(super) struct Filter(Box<[AtomicU64]>);

impl Filter {
    pub(super) fn with_room_for(grams: usize) -> Self {
        Self((0..words_for(grams)).map(|_| AtomicU64::new(0)).collect())
    }

    pub(super) fn has_room_for(&self, grams: usize) -> bool {
        words_for(grams) <= self.0.len()
    }

    /// Only one thread may insert at a time. The lock that then publishes the table publishes these bits.
    pub(super) fn insert(&self, hash: Hash) {
        let word = &self.0[hash.slot(self.0.len())];
        word.store(
            word.load(Ordering::Relaxed) | hash.bits(),
            Ordering::Relaxed,
        );
    }

    /// The next sampled place that passes, or that is too near the end to tell.
    pub(super) fn next_sample(&self, text: &[u8], at: usize, stride: usize) -> usize {
        let words = &*self.0;
        // A stride that the compiler knows makes each sample's place a constant.
        dispatch!(Level::new(), _ => match stride {
            STRIDE => next_sample(words, text, at, STRIDE),
            DENSE_STRIDE => next_sample(words, text, at, DENSE_STRIDE),
            _ => next_sample(words, text, at, stride.min(BLOCK / 8)),
        })
    }

    /// The next digit that passes, or that is too near the end to tell.
    pub(super) fn next_digit(&self, text: &[u8], at: usize) -> usize {
        dispatch!(Level::new(), simd => next_digit(simd, &self.0, text, at))
    }
}

fn words_for(grams: usize) -> usize {
    let roomy = (grams / ROOMY_GRAMS_PER_WORD).clamp(FEWEST_WORDS, CACHED_WORDS);
    roomy.max(grams / MOST_GRAMS_PER_WORD).next_power_of_two()
}

#[inline(always)]
fn may_hold(words: &[AtomicU64], bytes: [u8; 8]) -> bool {
    let hash = Hash::of(bytes);
    let bits = hash.bits();
    // The test for an empty filter also spares each lookup its bounds check.
    !words.is_empty() && words[hash.slot(words.len())].load(Ordering::Relaxed) & bits == bits
}

/// Whether the gram at `at` passes, or is too near the end to tell.
#[inline(always)]
fn may_hold_at(words: &[AtomicU64], text: &[u8], at: usize) -> bool {
    let bytes = text.get(at..).and_then(<[u8]>::first_chunk);
    bytes.is_none_or(|&bytes| may_hold(words, bytes))
}

#[inline(always)]
fn block_at(text: &[u8], at: usize) -> Option<&Block> {
    text.get(at..)?.first_chunk()
}

#[inline(always)]
fn next_sample(words: &[AtomicU64], text: &[u8], mut at: usize, stride: usize) -> usize {
    // Eight samples share one check of the text's length.
    while let Some(block) = block_at(text, at) {
        for turn in 0..8 {
            if may_hold_at(words, block, turn * stride % BLOCK) {
                return at + turn * stride;
            }
        }
        at += 8 * stride;
    }
    while !may_hold_at(words, text, at) {
        at += stride;
    }
    at
}

#[inline(always)]
fn next_digit<S: Simd>(simd: S, words: &[AtomicU64], text: &[u8], mut at: usize) -> usize {
    while let Some(block) = block_at(text, at) {
        let values = u8x64::from_slice(simd, &block[..BLOCK]) - b'0';
        let mut digits = values.simd_le(9).to_bitmask();
        while digits != 0 {
            let offset = digits.trailing_zeros() as usize;
            if may_hold_at(words, block, offset % BLOCK) {
                return at + offset;
            }
            digits &= digits - 1;
        }
        at += BLOCK;
    }
    (at..text.len())
        .find(|&at| text[at].is_ascii_digit() && may_hold_at(words, text, at))
        .unwrap_or(text.len())
}

/// A gram's hash. Each of its uses takes bytes of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Hash(u64);

#[expect(
    clippy::cast_possible_truncation,
    reason = "only the low bits are wanted"
)]
impl Hash {
    /// Of the gram at `at`, which must be whole.
    #[inline]
    pub(super) fn at(text: &[u8], at: usize) -> Self {
        let padded = || std::array::from_fn(|offset| text[at + offset.min(GRAM - 1)]);
        Self::of(text[at..].first_chunk().copied().unwrap_or_else(padded))
    }

    /// Of the first [`GRAM`] bytes.
    #[inline(always)]
    fn of(bytes: [u8; 8]) -> Self {
        /// Makes letters small, and blots out the last two bytes.
        const FOLD: u64 = 0xffff_2020_2020_2020;
        const MULTIPLIER: u128 = 0x9e37_79b9_7f4a_7c15;
        let product = u128::from(u64::from_le_bytes(bytes) | FOLD) * MULTIPLIER;
        Self(product as u64 ^ (product >> 64) as u64)
    }

    /// `length` is a power of two.
    #[inline(always)]
    pub(super) fn slot(self, length: usize) -> usize {
        self.0 as usize & length.wrapping_sub(1)
    }

    /// Tells most grams of one slot apart.
    pub(super) fn tag(self) -> u8 {
        (self.0 >> 40) as u8
    }

    /// Six bits of a word. A table is quicker than six shifts.
    #[inline(always)]
    fn bits(self) -> u64 {
        static PATTERNS: [u64; 256] = {
            let (mut patterns, mut at, mut state) = ([0u64; 256], 0, 1u64);
            while at < patterns.len() {
                state = state
                    .wrapping_mul(6_364_136_223_846_793_005)
                    .wrapping_add(1);
                patterns[at] |= 1 << (state >> 58);
                at += (patterns[at].count_ones() == 6) as usize;
            }
            patterns
        };
        PATTERNS[(self.0 >> 56) as usize].rotate_left((self.0 >> 48) as u32)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{Filter, GRAM, Hash, may_hold_at};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn blocks_stop_where_single_places_do_and_at_each_gram_in_either_case(
            text in "[ -~]{6,400}",
            places in vec(any::<prop::sample::Index>(), 0..6),
        ) {
            let text = text.as_bytes();
            let filter = Filter::with_room_for(places.len());
            let passes = |at: &usize| may_hold_at(&filter.0, text, *at);
            for place in places {
                let at = place.index(text.len() + 1 - GRAM);
                filter.insert(Hash::at(&text[at..at + GRAM].to_ascii_uppercase(), 0));
                prop_assert!(passes(&at));
            }
            for from in 0..text.len() {
                for stride in [1, 3, 7] {
                    let expected = (from..).step_by(stride).find(passes);
                    prop_assert_eq!(Some(filter.next_sample(text, from, stride)), expected);
                }
                let digit = (from..text.len()).filter(|&at| text[at].is_ascii_digit()).find(passes);
                prop_assert_eq!(filter.next_digit(text, from), digit.unwrap_or(text.len()));
            }
        }
    }
}
