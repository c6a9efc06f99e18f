//! Follows a value that is sent in order, a few bytes to a field.
//!
//! Pieces of three to six bytes occur everywhere by chance. They mean something only as a chain: fields
//! that spell the value from its start, each soon after the last. Only the short parts of a request (a
//! path, a header, a small body) are followed this way.

use std::collections::HashMap;

use crate::Secret;
use crate::index::{OPENING, Spelling, Table, percent_decoded};
use crate::words::is_wordlike;

/// Longer parts are left to the other rules.
pub(super) const LONGEST_PART: usize = 512;
/// A chain is forgotten if this many parts pass without its next piece.
const PATIENCE: u64 = 200;
const MAX_CHAINS: usize = 256;
/// A shorter chain could be chance.
const FEWEST: usize = 10;

#[derive(Debug, Default)]
pub(super) struct Chains {
    parts: u64,
    /// For each secret: how much of it has been spelt, and in which part that last grew.
    open: HashMap<usize, (usize, u64)>,
}

impl Chains {
    /// Takes one part of a request, and returns the secret that it has now spelt most of.
    pub(super) fn follow<'a>(&mut self, table: &'a Table, part: &[u8]) -> Option<&'a Secret> {
        self.parts += 1;
        self.open.retain(|_, chain| chain.1 + PATIENCE > self.parts);
        let part = percent_decoded(part);
        let is_edge = |at: Option<usize>| {
            !at.and_then(|at| part.get(at))
                .is_some_and(u8::is_ascii_alphanumeric)
        };
        for start in (0..part.len()).filter(|&start| is_edge(start.checked_sub(1))) {
            // The longest field at `start` that goes on with `text`.
            let field = |text: &[u8]| {
                let same = text
                    .iter()
                    .zip(&part[start..])
                    .take_while(|(ours, theirs)| ours == theirs)
                    .count();
                (text.len().clamp(1, OPENING)..=same).rfind(|&length| is_edge(Some(start + length)))
            };
            for (&owner, chain) in &mut self.open {
                let Some(Spelling { text, secret_start }) = table.spelling(owner) else {
                    continue;
                };
                let Some(length) = field(&text[chain.0..]) else {
                    continue;
                };
                if !table.is_sought(owner) {
                    continue;
                }
                *chain = (chain.0 + length, self.parts);
                let spelt = text.get(secret_start..chain.0).unwrap_or_default();
                if spelt.len() >= FEWEST
                    && spelt.len() * 3 >= (text.len() - secret_start) * 2
                    && !is_wordlike(spelt)
                {
                    return table.secret(owner);
                }
            }
            for (owner, offset) in table.openings(&part[start..]) {
                if self.open.len() == MAX_CHAINS {
                    break;
                }
                if let Some(spelling) = table.spelling(owner)
                    && let Some(length) = field(&spelling.text[offset..])
                    && table.is_sought(owner)
                {
                    self.open
                        .entry(owner)
                        .or_insert((offset + length, self.parts));
                }
            }
        }
        None
    }
}
