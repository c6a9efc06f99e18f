//! Finds the signs that may start an escape. Code is full of `=` and `&` that start none.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::vectors::{BLOCK, Sets, load};

/// No escape takes more to tell. Nearer to the end of a view, any sign may be an unfinished one.
const LOOKAHEAD: usize = 10;
/// How far after its sign the follower of [`Sign::Near`] may be.
pub(super) const NEAR: usize = 8;

/// The byte that starts all escapes of one kind.
pub(super) enum Sign {
    /// It is rare, so each one is tried.
    Alone(u8),
    /// One of these comes right after it.
    Before(u8, Sets),
    /// One of these comes soon after it.
    Near(u8, Sets),
}

impl Sign {
    pub(super) fn byte(&self) -> u8 {
        let (Self::Alone(byte) | Self::Before(byte, _) | Self::Near(byte, _)) = *self;
        byte
    }

    /// The next place from `at` where an escape may start, finished or not.
    pub(super) fn next(&self, bytes: &[u8], at: usize) -> Option<usize> {
        // In encoded text, one escape follows another.
        if *bytes.get(at)? == self.byte() {
            return Some(at);
        }
        let at = match *self {
            Self::Alone(_) => at,
            Self::Before(sign, followers) => skip::<1>(bytes, at, sign, followers),
            Self::Near(sign, followers) => skip::<NEAR>(bytes, at, sign, followers),
        };
        Some(at + memchr::memchr(self.byte(), &bytes[at..])?)
    }
}

/// Steps over signs with no follower in the next `REACH` bytes, until it is too near the end to tell.
fn skip<const REACH: usize>(bytes: &[u8], from: usize, sign: u8, followers: Sets) -> usize {
    dispatch!(Level::new(), simd => {
        let mut rest = &bytes[from..];
        while rest.len() >= BLOCK + LOOKAHEAD {
            let block = load(simd, rest, 0);
            let signs = block.simd_eq(sign).to_bitmask();
            let mut followed = followers.members(block) >> 1;
            for doubling in 0..REACH.ilog2() {
                followed |= followed >> (1 << doubling);
            }
            if signs & followed != 0 {
                rest = &rest[(signs & followed).trailing_zeros() as usize..];
                break;
            }
            // The followers of a block's last signs lie beyond it, so blocks overlap.
            rest = &rest[BLOCK - REACH..];
        }
        bytes.len() - rest.len()
    })
}
