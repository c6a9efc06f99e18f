//! Tells which values of a text may stand in it a second time.
//!
//! An automaton that finds them takes some fifty bytes for each byte of a value. Most values stand only
//! once, and need no place in it.

use std::collections::HashMap;

/// A value is recognised by its last bytes, since many may share their first.
const ENDING: usize = 8;

pub(crate) struct Repeats {
    /// How often each value's ending stands in the text.
    counts: HashMap<[u8; ENDING], usize>,
}

impl Repeats {
    /// `values` are parts of `text`.
    pub(crate) fn count<'a>(text: &[u8], values: impl Iterator<Item = &'a [u8]>) -> Self {
        let endings = values.filter_map(<[u8]>::last_chunk);
        let mut counts: HashMap<[u8; ENDING], usize> = endings.map(|ending| (*ending, 0)).collect();
        // With few values, most places are ruled out by one byte.
        let mut is_last_byte = [false; 256];
        for [.., last] in counts.keys() {
            is_last_byte[usize::from(*last)] = true;
        }
        for window @ [.., last] in text.array_windows::<ENDING>() {
            if is_last_byte[usize::from(*last)]
                && let Some(count) = counts.get_mut(window)
            {
                *count += 1;
            }
        }
        Self { counts }
    }

    /// False only if `value` stands in the text just once.
    pub(crate) fn may_include(&self, value: &[u8]) -> bool {
        let count = value
            .last_chunk()
            .and_then(|ending| self.counts.get(ending));
        count != Some(&1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::Repeats;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_value_is_left_out_only_if_it_stands_once(text in "([ab]{1,11} ){1,80}") {
            let text = text.as_bytes();
            let values = text.trim_ascii().split(|&byte| byte == b' ');
            let repeats = Repeats::count(text, values.clone());
            for value in values {
                let count = text.windows(value.len()).filter(|window| *window == value).count();
                prop_assert!(repeats.may_include(value) || count == 1);
                prop_assert!(value.len() != 8 || repeats.may_include(value) == (count > 1));
            }
        }
    }
}
