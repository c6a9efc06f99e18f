//! Turns a real credential back into its placeholder when a host sends it back.

use std::fmt::Write as _;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use bytes::Bytes;
use data_encoding::{BASE64_NOPAD, HEXLOWER};
use http::{HeaderMap, HeaderValue};

/// The forms in which a host may repeat a real value, each with what the guest sees in its place.
pub struct Echoes {
    /// Each form of a real value, in the order of the finder's patterns.
    real: Vec<Vec<u8>>,
    placeholders: Vec<Vec<u8>>,
    finder: AhoCorasick,
}

impl Echoes {
    /// Takes pairs of a real value and its placeholder.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut real = Vec::new();
        let mut placeholders = Vec::new();
        for (value, placeholder) in pairs {
            for (form, replacement) in spellings(value).into_iter().zip(spellings(placeholder)) {
                if !real.contains(&form) {
                    real.push(form);
                    placeholders.push(replacement);
                }
            }
        }
        // A DFA would take hundreds of kilobytes, and a request may need an automaton of its own.
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&real)
            .expect("a few bounded values fit an automaton");
        Self {
            real,
            placeholders,
            finder,
        }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let forms: usize = self
            .real
            .iter()
            .chain(&self.placeholders)
            .map(Vec::len)
            .sum();
        forms + self.finder.memory_usage()
    }

    pub fn scrub_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if self.finder.is_match(value.as_bytes()) {
                let scrubbed = self.scrub(Bytes::copy_from_slice(value.as_bytes()));
                *value = HeaderValue::from_maybe_shared(scrubbed)
                    .unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    pub fn scrub(&self, bytes: Bytes) -> Bytes {
        if !self.finder.is_match(&bytes[..]) {
            return bytes;
        }
        self.finder
            .replace_all_bytes(&bytes, &self.placeholders)
            .into()
    }

    /// Scrubs one piece of a stream. An end that may begin a value waits in `held` for the next
    /// piece; when the stream ends, what is there goes through [`Self::scrub`].
    pub fn scrub_piece(&self, held: &mut Bytes, piece: Bytes) -> Bytes {
        let mut bytes = if held.is_empty() {
            piece
        } else {
            Bytes::from([&held[..], &piece[..]].concat())
        };
        let mut cut = bytes.len() - self.unfinished(&bytes);
        if cut < bytes.len() {
            let mut whole_values = self.finder.find_iter(&bytes[..]);
            if let Some(across) = whole_values.find(|found| found.range().contains(&cut)) {
                cut = across.start();
            }
        }
        // A copy, so that it does not keep the whole piece alive.
        *held = Bytes::copy_from_slice(&bytes[cut..]);
        bytes.truncate(cut);
        self.scrub(bytes)
    }

    /// The length of the longest end of `bytes` that is the start, but not the whole, of a form.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let longest = self.finder.max_pattern_len().min(bytes.len());
        let begins_a_form = |length: &usize| {
            let end = &bytes[bytes.len() - length..];
            // Comparing the first byte alone is much quicker, and settles most.
            let goes_on = |form: &Vec<u8>| {
                form.len() > end.len() && form[0] == end[0] && form.starts_with(end)
            };
            self.real.iter().any(goes_on)
        };
        (1..=longest).rev().find(begins_a_form).unwrap_or(0)
    }
}

fn spellings(value: &[u8]) -> [Vec<u8>; 6] {
    let json = String::from_utf8_lossy(value)
        .replace('\\', "\\\\")
        .replace('"', "\\\"");
    let json_with_escaped_slashes = json.replace('/', "\\/");
    [
        value.to_vec(),
        json.into(),
        json_with_escaped_slashes.into(),
        percent_encoded(value).into(),
        BASE64_NOPAD.encode(value).into(),
        HEXLOWER.encode(value).into(),
    ]
}

/// `value` with all but the unreserved characters of RFC 3986 escaped.
pub fn percent_encoded(value: &[u8]) -> String {
    let mut encoded = String::new();
    for &byte in value {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            encoded.push(char::from(byte));
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escaped_echoes_are_scrubbed() {
        let echoes = Echoes::new([(&b"re/al+1"[..], &b"fake"[..])]);
        assert_eq!(
            echoes.scrub("re/al+1 re\\/al+1 re%2Fal%2B1 re/al".into()),
            "fake fake fake re/al"
        );
    }

    #[test]
    fn a_piece_that_cannot_begin_a_value_is_not_delayed() {
        let (echoes, mut held) = (Echoes::new([(&b"real"[..], &b"fake"[..])]), Bytes::new());
        assert_eq!(
            echoes.scrub_piece(&mut held, "data: real\n\n".into()),
            "data: fake\n\n"
        );
        assert_eq!(echoes.scrub_piece(&mut held, "a re".into()), "a ");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_chunking_gives_the_same_bytes(pieces in prop::collection::vec("[xyz]{0,6}", 0..12)) {
            let echoes = Echoes::new([(&b"xyxy"[..], &b"1"[..]), (&b"xyxyz"[..], &b"2"[..]), (&b"zzx"[..], &b"3"[..])]);
            let (mut held, mut seen) = (Bytes::new(), Vec::new());
            for piece in &pieces {
                seen.extend(echoes.scrub_piece(&mut held, piece.clone().into()));
            }
            seen.extend(echoes.scrub(held));
            prop_assert_eq!(seen, echoes.scrub(pieces.concat().into()));
        }
    }
}
