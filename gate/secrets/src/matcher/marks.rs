//! One pass that tells the decoders where their encodings could be.
//!
//! Bytes are classed in groups of four. Three groups in a row of one class make a mark, so every run of
//! fifteen bytes has one.

#![expect(
    clippy::inline_always,
    reason = "vector code must land in the caller that enables the instructions"
)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u32x16};

use super::vectors::{BLOCK, load};
use crate::words::is_text;

pub(super) const BASE64: u8 = 1;
pub(super) const BASE32_UPPER: u8 = 2;
pub(super) const BASE32_LOWER: u8 = 4;
pub(super) const HEX: u8 = 8;
/// Digits, and what stands between the numbers of a list.
pub(super) const NUMBERS: u8 = 16;
/// UTF-16 with its text in the even bytes of a group, or in the odd.
pub(super) const WIDE_EVEN: u8 = 32;
pub(super) const WIDE_ODD: u8 = 64;
const NO_DIGIT: u8 = 128;

/// A run this long always has a mark.
pub(super) const SURE_RUN: usize = 15;

/// The first place where some classes hold for twelve bytes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub end: usize,
    pub classes: u8,
}

/// The classes of each byte at an even place. At an odd place the two wide ones trade bits.
static CLASSES: [u8; 256] = classes();

const fn classes() -> [u8; 256] {
    const fn when(condition: bool, class: u8) -> u8 {
        if condition { class } else { 0 }
    }
    let mut table = [NO_DIGIT; 256];
    let mut byte = 0u8;
    while byte < 128 {
        let wraps = matches!(byte, b'\r' | b'\n');
        let separates = matches!(
            byte,
            b' ' | b'\t' | b',' | b':' | b';' | b'-' | b'+' | b'x' | b'X' | b'"' | b'\''
        );
        table[byte as usize] = when(wraps || byte.is_ascii_alphanumeric(), BASE64)
            | when(matches!(byte, b'+' | b'/' | b'-' | b'_'), BASE64)
            | when(
                wraps || matches!(byte, b'A'..=b'Z' | b'2'..=b'7'),
                BASE32_UPPER,
            )
            | when(
                wraps || matches!(byte, b'a'..=b'z' | b'2'..=b'7'),
                BASE32_LOWER,
            )
            | when(wraps || byte.is_ascii_hexdigit(), HEX | NUMBERS)
            | when(separates, NUMBERS)
            | when(is_text(byte), WIDE_EVEN)
            | when(byte == 0, WIDE_ODD)
            | when(!byte.is_ascii_digit(), NO_DIGIT);
        byte += 1;
    }
    table
}

pub(super) fn is(class: u8, byte: u8) -> bool {
    CLASSES[usize::from(byte)] & class != 0
}

/// Marks the runs that reach `fresh` or beyond.
pub(super) fn find(window: &[u8], fresh: usize, marks: &mut Vec<Mark>) {
    marks.clear();
    dispatch!(Level::new(), simd => find_from(simd, window, fresh.saturating_sub(SURE_RUN + 1), marks));
}

#[inline(always)]
fn find_from<S: Simd>(simd: S, window: &[u8], from: usize, marks: &mut Vec<Mark>) {
    const GROUPS: usize = BLOCK / 4;
    const BLOCKS: usize = 4;
    let mut earlier_groups = u32x16::splat(simd, 0);
    let mut earlier_classes = u32x16::splat(simd, 0);
    let mut begun = [[0; GROUPS]; BLOCKS];
    // Marks are gathered after several blocks, since the branches for that are hard to predict.
    for stretch in (from..window.len()).step_by(BLOCKS * BLOCK) {
        let mut groups = 0;
        for (index, begun) in begun.iter_mut().enumerate() {
            let at = stretch + index * BLOCK;
            if at >= window.len() {
                break;
            }
            let third = classes_of_groups(load(simd, window, at));
            let first = earlier_groups.slide::<{ GROUPS - 2 }>(third);
            let second = earlier_groups.slide::<{ GROUPS - 1 }>(third);
            // Indentation is not a list of numbers: two of the three groups must have a digit.
            let lacks_digits = (first & second | third & (first | second)) & u32::from(NO_DIGIT);
            let classes = first & second & third & u32::from(!NO_DIGIT) & !(lacks_digits >> 3);
            let new = classes & !earlier_classes.slide::<{ GROUPS - 1 }>(classes);
            new.store_array(begun);
            groups |= new.simd_ne(0).to_bitmask() << (GROUPS * index);
            (earlier_groups, earlier_classes) = (third, classes);
        }
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            marks.push(Mark {
                end: stretch + group * 4 + 4,
                classes: begun.as_flattened()[group].to_le_bytes()[0],
            });
            groups &= groups - 1;
        }
    }
}

/// For each four bytes, the classes that they share.
#[inline(always)]
fn classes_of_groups<S: Simd>(bytes: u8x64<S>) -> u32x16<S> {
    let simd = bytes.simd;
    let (lower_half, upper_half) = (load(simd, &CLASSES, 0), load(simd, &CLASSES, BLOCK));
    // A byte beyond ASCII has the classes of the last one in it, which is a control character.
    let ascii = bytes.min(u8x64::splat(simd, 0x7f));
    let classes: u32x16<S> = lower_half.concat_swizzle_dyn(upper_half, ascii).bitcast();
    let even = classes & (classes >> 16);
    let (odd, [text, zero]) = (even >> 8, [WIDE_EVEN, WIDE_ODD].map(u32::from));
    even & (odd & (0xff ^ text ^ zero) | (odd & text) << 1 | (odd & zero) >> 1)
}

/// Appends the letters and digits of `bytes`.
pub(super) fn squeeze(bytes: &[u8], output: &mut Vec<u8>) {
    dispatch!(Level::new(), simd => squeeze_with(simd, bytes, output));
}

#[inline(always)]
fn squeeze_with<S: Simd>(simd: S, bytes: &[u8], output: &mut Vec<u8>) {
    let mut end = output.len();
    output.resize(end + bytes.len() + BLOCK, 0);
    for at in (0..bytes.len()).step_by(BLOCK) {
        let block = load(simd, bytes, at);
        let kept = ((block | 0x20) - b'a').simd_le(25) | (block - b'0').simd_le(9);
        block
            .compress(kept)
            .store_slice(&mut output[end..end + BLOCK]);
        end += kept.to_bitmask().count_ones() as usize;
    }
    output.truncate(end);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{CLASSES, Mark, NO_DIGIT, NUMBERS, WIDE_EVEN, WIDE_ODD, find, squeeze};

    /// The classes that hold for the twelve bytes before `end`, worked out a byte at a time.
    fn classes_before(text: &[u8], end: usize) -> u8 {
        let Some(run) = end.checked_sub(12).map(|start| &text[start..end]) else {
            return 0;
        };
        let shared = run
            .iter()
            .enumerate()
            .fold(!NO_DIGIT, |shared, (at, &byte)| {
                let (classes, wide) = (CLASSES[usize::from(byte)], WIDE_EVEN | WIDE_ODD);
                shared
                    & if at % 2 == 1 && classes & wide != 0 {
                        classes ^ wide
                    } else {
                        classes
                    }
            });
        let with_digits = run
            .chunks(4)
            .filter(|group| group.iter().any(u8::is_ascii_digit))
            .count();
        if with_digits < 2 {
            shared & !NUMBERS
        } else {
            shared
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn vectors_and_single_bytes_agree(
            text in "([a-z2-7]{0,20}|[A-Z0-9+/]{0,20}|[0-9a-f, ]{0,20}|([ -~]\0){0,10}|.{0,3}){0,60}"
        ) {
            let (text, mut marks, mut squeezed) = (text.as_bytes(), Vec::new(), vec![b'!']);
            find(text, 0, &mut marks);
            let begun = |end| Mark { end, classes: classes_before(text, end) & !classes_before(text, end - 4) };
            let expected: Vec<_> = (4..=text.len()).step_by(4).map(begun).filter(|mark| mark.classes != 0).collect();
            prop_assert_eq!(marks, expected);
            squeeze(text, &mut squeezed);
            prop_assert!(squeezed.iter().eq(b"!".iter().chain(text.iter().filter(|byte| byte.is_ascii_alphanumeric()))));
        }
    }
}
