//! How much it means that some bytes of a text equal some bytes of a value.

use std::ops::Range;

use crate::words::{is_pattern, is_wordlike, variety};

/// Part of a passphrase counts from this length. Shorter runs of words occur in any text.
pub(super) const WORDS_WINDOW: usize = 24;
/// A piece with no delimiters around it must be this unlikely, or gigabytes would hold it by chance.
const LOOSE_PIECE_BITS: usize = 48;
/// The same for a piece that is a whole field.
const FIELD_PIECE_BITS: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strength {
    /// A match by itself.
    Whole,
    /// Counts towards one.
    Piece,
    /// Could be chance, or the start of a value that is still arriving.
    Trace,
}

/// Whether `part` of `value` is something that any text could hold.
pub(super) fn is_common(part: &[u8], value: &[u8]) -> bool {
    is_pattern(part) || (part.len() < WORDS_WINDOW && (is_plain_word(part) || is_wordlike(value)))
}

/// Whether `part`, found at `place` and shorter than a window, is unlikely to be there by chance.
pub(super) fn is_piece(part: &[u8], text: &[u8], place: &Range<usize>) -> bool {
    let bits_each = if part.iter().all(u8::is_ascii_digit) {
        3
    } else if part.iter().all(u8::is_ascii_hexdigit) {
        4
    } else if memchr::memmem::find(&text[place.clone()], part).is_some() {
        6
    } else {
        5
    };
    let neighbours = [
        place
            .start
            .checked_sub(1)
            .and_then(|before| text.get(before)),
        text.get(place.end),
    ];
    let is_field = !neighbours
        .into_iter()
        .flatten()
        .any(u8::is_ascii_alphanumeric);
    // A field of eight digits counts too, or a value made of digits would have no pieces.
    let needed = if is_field {
        FIELD_PIECE_BITS.min(bits_each * 8)
    } else {
        LOOSE_PIECE_BITS
    };
    part.len() * bits_each >= needed
        && variety(part) > 3
        && !is_pattern(part)
        && !is_plain_word(part)
}

/// A short piece of a random value may look like a word, but hardly in one letter case throughout.
fn is_plain_word(part: &[u8]) -> bool {
    let rest = &part[1..];
    is_wordlike(part)
        && !(rest.iter().any(u8::is_ascii_uppercase) && rest.iter().any(u8::is_ascii_lowercase))
}
