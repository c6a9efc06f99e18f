//! Tells base64 from the names, paths and hashes that are written in the same alphabet.
//!
//! In real base64, capitals and digits are common. The table finds a value in the rare run that this
//! misjudges, unless it is encoded once more.

#![expect(
    clippy::inline_always,
    reason = "vector code must land in the caller that enables the instructions"
)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::marks::{BASE64, Mark, SURE_RUN};
use super::vectors::{BLOCK, Sets, load, within};

/// A shorter run is left to the table.
pub(super) const SHORTEST_BASE64: usize = 16;
/// A run starts at most [`SURE_RUN`] bytes before its mark, so this shows the byte before it.
const LEAD: usize = SURE_RUN + 1;

/// What a run of base64 has beside letters, digits and underscores.
static OTHERS: Sets = Sets::of_ascii(b"+/-\r\n");

/// Which bytes of a block are of each kind.
struct Kinds {
    upper: u64,
    lower: u64,
    digits: u64,
    underscores: u64,
}

impl Kinds {
    #[inline(always)]
    fn of<S: Simd>(block: u8x64<S>) -> Self {
        Self {
            upper: within(block, b'A', b'Z'),
            lower: within(block, b'a', b'z'),
            digits: within(block, b'0', b'9'),
            underscores: block.simd_eq(b'_').to_bitmask(),
        }
    }
}

/// How many bytes of each kind a run has.
#[derive(Default)]
struct Tally {
    length: usize,
    upper: usize,
    lower: usize,
    digits: usize,
    underscores: usize,
}

impl Tally {
    /// Counts those bytes of a block that are in `run`.
    #[inline(always)]
    fn add(&mut self, kinds: &Kinds, run: u64) {
        self.upper += (kinds.upper & run).count_ones() as usize;
        self.lower += (kinds.lower & run).count_ones() as usize;
        self.digits += (kinds.digits & run).count_ones() as usize;
        self.underscores += (kinds.underscores & run).count_ones() as usize;
    }

    #[inline]
    fn is_identifier(&self) -> bool {
        // A short value may follow a long path, so the share is taken of a short run only.
        let is_mostly_lower = (self.upper + 2 * self.digits) * 4 < self.length.min(40);
        let is_constant = self.underscores > 0 && self.lower == 0;
        let is_mostly_constant = self.underscores > 1 && self.lower < 6;
        self.upper == 0 || is_mostly_lower || is_constant || is_mostly_constant
    }
}

/// Whether a finished run is no base64.
pub(super) fn is_identifier(run: &[u8]) -> bool {
    let mut tally = Tally::default();
    dispatch!(Level::new(), simd => {
        for at in (0..run.len()).step_by(BLOCK) {
            tally.add(&Kinds::of(load(simd, run, at)), u64::MAX);
        }
    });
    tally.length = run.len();
    tally.is_identifier()
}

/// Takes the class of base64 from the marks of finished runs that are none. Most marks are such, and this
/// spares the decoder its search for their ends. A run that does not fit one vector keeps its mark.
pub(super) fn unmark(bytes: &[u8], marks: &mut Vec<Mark>) {
    dispatch!(Level::new(), simd => {
        for mark in marks.iter_mut() {
            let is_dismissed = is_surely_not_base64(simd, bytes, mark.end);
            mark.classes &= !(u8::from(is_dismissed) * BASE64);
        }
    });
    marks.retain(|mark| mark.classes != 0);
}

#[inline(always)]
fn is_surely_not_base64<S: Simd>(simd: S, bytes: &[u8], mark: usize) -> bool {
    let Some(from) = mark.checked_sub(LEAD) else {
        return false;
    };
    let block = load(simd, bytes, from);
    let kinds = Kinds::of(block);
    let members =
        kinds.upper | kinds.lower | kinds.digits | kinds.underscores | OTHERS.members(block);
    let before = (members << (BLOCK - LEAD)).leading_ones() as usize;
    let after = (members >> LEAD).trailing_ones() as usize;
    let is_whole = before < LEAD && LEAD + after < BLOCK && mark + after < bytes.len();
    if !is_whole {
        return false;
    }
    let mut tally = Tally::default();
    tally.add(&kinds, ((1 << (before + after)) - 1) << (LEAD - before));
    tally.length = before + after;
    tally.length < SHORTEST_BASE64 || tally.is_identifier()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::marks::{BASE64, Mark, is};
    use super::{SHORTEST_BASE64, Tally, is_identifier, unmark};

    fn tally(run: &[u8]) -> Tally {
        let count = |is_counted: fn(&u8) -> bool| run.iter().copied().filter(is_counted).count();
        Tally {
            length: run.len(),
            upper: count(u8::is_ascii_uppercase),
            lower: count(u8::is_ascii_lowercase),
            digits: count(u8::is_ascii_digit),
            underscores: count(|&byte| byte == b'_'),
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn vectors_and_single_bytes_judge_each_run_alike(
            text in "([a-z_]{0,30}|[A-Z_]{0,20}|[A-Za-z0-9+/\r\n-]{0,40}|.|[ -~]{0,3}){0,20}"
        ) {
            let text = text.as_bytes();
            let is_member = |byte: &&u8| is(BASE64, **byte);
            for end in 0..=text.len() {
                let before = text[..end].iter().rev().take_while(is_member).count();
                let after = text[end..].iter().take_while(is_member).count();
                let run = &text[end - before..end + after];
                prop_assert_eq!(is_identifier(run), tally(run).is_identifier());

                let fits = end >= 16 && before < 16 && after < 48;
                let is_finished = end + after < text.len();
                let is_dismissed = run.len() < SHORTEST_BASE64 || tally(run).is_identifier();
                let mut marks = vec![Mark { end, classes: BASE64 }];
                unmark(text, &mut marks);
                prop_assert_eq!(marks.is_empty(), fits && is_finished && is_dismissed);
            }
        }
    }
}
