//! Finds where in a text the known values are, in whatever form.
//!
//! The table gives the places of its own forms. For the rest, the matcher can only say whether a stretch
//! holds a value, so the stretch is narrowed by bisection. That needs no knowledge of any decoder.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use memchr::memmem;

use crate::index::{Sampling, Strength, Table};
use crate::matcher::{Pieces, scan_whole};
use crate::memory::Memory;
use crate::words::sextet;
use crate::{Match, Refusal};

/// After this many searches in one text, all the rest of it goes.
const MAX_SEARCHES: usize = 1000;
/// After this many plain values in one text, all the rest of it goes.
const MAX_PLACES: usize = 1 << 16;
/// A [`Place`] with its [`Match`], in a list that doubles as it grows, and its marker.
const PLACE_BYTES: usize = 256;
/// Base64 in lines this long continues on the next.
const WRAPPED_LINE: usize = 60;

/// A stretch to remove. Without a match, it could not be scanned.
pub(super) struct Place {
    pub range: Range<usize>,
    pub found: Option<Match>,
}

/// Fails on any value, and on any piece of one.
pub(super) fn check(table: &Table, text: &[u8], memory: &Memory) -> Result<(), Refusal> {
    scan_whole(table, Pieces::EachCounts, text, memory)
}

/// The most that [`places`] and then [`replace`] hold for a text that fails [`check`], beside scans.
pub(super) fn working_bytes(length: usize) -> usize {
    length + length.min(MAX_PLACES + MAX_SEARCHES) * PLACE_BYTES
}

/// What must go from `text`, in no order.
pub(super) fn places(table: &Table, text: &[u8], memory: &Memory) -> Vec<Place> {
    if check(table, text, memory).is_ok() {
        return Vec::new();
    }
    places_in_failed(table, text, memory)
}

/// The same, for a text that has failed [`check`].
pub(super) fn places_in_failed(table: &Table, text: &[u8], memory: &Memory) -> Vec<Place> {
    let mut places = direct(table, text);
    let mut rest = text.to_vec();
    for place in &places {
        // Not a separator, so that the text on both sides stays apart.
        rest[place.range.clone()].fill(b'z');
    }
    let (mut from, mut searches) = (0, 0);
    while let Some(Place { range, found }) = first_encoded(table, &rest[from..], memory) {
        searches += 1;
        let range = if searches < MAX_SEARCHES {
            widen(text, from + range.start..from + range.end)
        } else {
            from..text.len()
        };
        from = range.end;
        places.push(Place { range, found });
    }
    places
}

fn direct(table: &Table, text: &[u8]) -> Vec<Place> {
    let mut places = Vec::new();
    let mut keys = BTreeMap::new();
    let Ok(()) = table.probe::<Infallible>(text, 0, Sampling::Close, &mut |span| {
        if span.strength != Strength::Trace {
            let found = span.to_match();
            let is_lines = found.secret.expose().contains(&b'\n');
            if is_lines {
                keys.insert(span.owner, found.secret.clone());
            }
            let range = if found.via.contains(&"base64") {
                widen(text, span.text)
            } else {
                span.text
            };
            add(&mut places, range, found, text.len());
        }
        Ok(())
    });
    // Once a key is there, the lines that it shares with its public key go too.
    for secret in keys.values() {
        for line in secret
            .expose()
            .split(|&byte| byte == b'\n')
            .filter(|line| line.len() >= 8 && line[0] != b'-')
        {
            for at in memmem::find_iter(text, line) {
                let found = Match {
                    secret: secret.clone(),
                    via: Vec::new(),
                };
                add(&mut places, at..at + line.len(), found, text.len());
            }
        }
    }
    places
}

/// Once the list is full, its last place grows to the end of the text instead.
fn add(places: &mut Vec<Place>, range: Range<usize>, found: Match, text_end: usize) {
    if let Some(last) = places.get_mut(MAX_PLACES - 1) {
        last.range = last.range.start.min(range.start)..text_end;
        return;
    }
    let found = Some(found);
    places.push(Place { range, found });
}

/// The shortest stretch that ends first and still holds a value.
fn first_encoded(table: &Table, text: &[u8], memory: &Memory) -> Option<Place> {
    let mut found = None;
    let mut holds = |range: Range<usize>| match check(table, &text[range], memory) {
        Err(Refusal::Secret(secret)) => {
            found = Some(secret);
            true
        }
        _ => false,
    };
    let Some(end) = shortest(text.len(), |length| holds(0..length)) else {
        return check(table, text, memory).is_err().then_some(Place {
            range: 0..text.len(),
            found: None,
        });
    };
    let length = shortest(end, |length| holds(end - length..end)).unwrap_or(end);
    Some(Place {
        range: end - length..end,
        found,
    })
}

/// The least length up to `limit` that `holds`, at a cost that grows with that length and not the limit.
fn shortest(limit: usize, mut holds: impl FnMut(usize) -> bool) -> Option<usize> {
    let (mut low, mut high) = (0, limit.min(64));
    while !holds(high) {
        if high == limit {
            return None;
        }
        (low, high) = (high, limit.min(high * 4));
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        if holds(middle) {
            high = middle
        } else {
            low = middle
        }
    }
    Some(high)
}

/// Grows a stretch to the whole encoded word, whose remainder may hold the remainder of the value.
fn widen(text: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    let in_word = |byte: &&u8| sextet(**byte).is_some() || **byte == b'%';
    let word_before = |at: usize| text[..at].iter().rev().take_while(in_word).count();
    let word_after = |at: usize| text[at..].iter().take_while(in_word).count();
    start = end - text[start..end].trim_ascii_start().len().max(1);
    start -= word_before(start);
    // The letter of an escape such as `\n` is not part of the word.
    start += usize::from(
        start + 1 < end && text[..start].ends_with(b"\\") && b"nrt".contains(&text[start]),
    );
    while text[..start].ends_with(b"\n") && word_before(start - 1) >= WRAPPED_LINE {
        start -= 1 + word_before(start - 1);
    }
    end += word_after(end);
    while text[end..].starts_with(b"\n") && word_before(end) >= WRAPPED_LINE {
        let next = end + 1 + word_after(end + 1);
        let after = text[next..].iter().find(|&&byte| byte != b'=');
        if next == end + 1 || after.is_some_and(|&byte| byte != b'\n') {
            break;
        }
        end = next;
    }
    start..end + text[end..].iter().take_while(|&&byte| byte == b'=').count()
}

/// Writes `text` with a replacement for each place. Places that touch become one, and UTF-8 stays whole.
pub(super) fn replace(
    text: &[u8],
    places: &mut [Place],
    replacement: impl Fn(&Place) -> String,
) -> Vec<u8> {
    let is_inside_letter = |at: usize| text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    places.sort_by_key(|place| place.range.start);
    let (mut output, mut done) = (Vec::with_capacity(text.len()), None);
    for place in &*places {
        let Range { start, end } = place.range;
        let start = (start.saturating_sub(3)..=start)
            .rfind(|&at| !is_inside_letter(at))
            .unwrap_or(start);
        let end = (end..end + 4)
            .find(|&at| !is_inside_letter(at))
            .unwrap_or(end);
        if done.is_none_or(|done| start > done) {
            output.extend_from_slice(&text[done.unwrap_or(0)..start]);
            output.extend(replacement(place).bytes());
        }
        done = done.max(Some(end));
    }
    output.extend_from_slice(&text[done.unwrap_or(0)..]);
    output
}
