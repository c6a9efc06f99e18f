//! Copies of a file that are safe for the guest to read.

use std::collections::HashSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use memchr::memmem;

use super::file::Backticks;
use super::read::assignments;
use super::{Hit, looks, shapes};
use crate::repeats::Repeats;

/// The text with each secret written as a row of `x`. Prefixes, quotes and lines stay.
pub(super) fn masked(text: &[u8], hits: &[Hit]) -> Vec<u8> {
    let mut copy = text.to_vec();
    let mut blank = |start: usize, end: usize| {
        for at in start..end {
            let is_line_escape = text[at..end].starts_with(b"\\n")
                || (at > start && text[at - 1..end].starts_with(b"\\n"));
            if !text[at].is_ascii_whitespace() && !is_line_escape {
                copy[at] = b'x';
            }
        }
    };
    for hit in hits {
        blank(hit.place.start, hit.place.end);
    }
    // A value may stand a second time where no rule would find it, as in a comment.
    let repeated = hits
        .iter()
        .filter(|hit| hit.secret.is_matchable())
        .map(|hit| &text[hit.place.clone()]);
    // Building the automaton is quadratic in the number of equal patterns.
    let mut repeated: HashSet<_> = repeated.collect();
    let repeats = Repeats::count(text, repeated.iter().copied());
    repeated.retain(|value| repeats.may_include(value));
    // A DFA for one private key takes longer to build than most files take to scan.
    if let Ok(finder) = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::NoncontiguousNFA))
        .build(repeated)
    {
        finder
            .find_iter(text)
            .for_each(|found| blank(found.start(), found.end()));
    }
    copy
}

/// For a file that the profile calls secret: nothing but the names of its assignments.
pub(super) fn names_only(text: &[u8]) -> Vec<u8> {
    let pairs = assignments::on_each_line(text, Backticks::Quote);
    let assigned = pairs
        .iter()
        .filter(|pair| pair.value.len() > 1 && !looks::is_random(pair.name.as_bytes()));
    assigned
        .flat_map(|pair| format!("{}=xxxxxxxx\n", pair.name).into_bytes())
        .collect()
}

/// Tool configuration with the credentials cut from its URLs, and without the lines that held others.
pub(super) fn without_credentials(text: &[u8], hits: &[Hit]) -> Vec<u8> {
    let logins: Vec<_> = memmem::find_iter(text, b"://")
        .filter_map(|at| shapes::userinfo(text, at + 3))
        .collect();
    let mut kept = vec![true; text.len()];
    for Hit { place, .. } in hits {
        if kept.get(place.start) != Some(&true)
            && kept.get(place.end.saturating_sub(1)) != Some(&true)
        {
            continue;
        }
        let next = logins.partition_point(|login| login.end < place.end);
        if let Some(login) = logins.get(next).filter(|login| login.start <= place.start) {
            kept[login.start..=login.end].fill(false);
        } else {
            let start = memchr::memrchr(b'\n', &text[..place.start]).map_or(0, |end| end + 1);
            let last = place.end.saturating_sub(1).max(place.start);
            let end = memchr::memchr(b'\n', &text[last..]).map_or(text.len(), |end| last + end + 1);
            kept[start..end].fill(false);
        }
    }
    text.iter()
        .zip(kept)
        .filter_map(|(&byte, kept)| kept.then_some(byte))
        .collect()
}
