//! Encodings that replace single characters: percent, backslash, HTML and quoted-printable.
//!
//! Each kind has its own decoder, so that undoing one never damages a value that contains another's
//! sign. Only the neighbourhood of an escape is passed on; the rest was already seen as it is.

use super::layer::{HISTORY, Outlet, SEPARATOR, Scan, View};
use super::marks;
use super::signs::{NEAR, Sign};
use super::vectors::Sets;
use crate::Refusal;
use crate::words::is_text;

/// How much text on each side goes along: more than a line of any dump. Base64 goes along to its end.
const CONTEXT: usize = 96;

enum Parsed {
    Not,
    /// The view ends before it can be told.
    Unfinished,
    /// So many bytes after the sign stand for this code point, or for nothing.
    Escape(usize, Option<u32>),
}

struct Kind {
    name: &'static str,
    sign: Sign,
    parse: fn(&[u8]) -> Parsed,
}

static KINDS: [Kind; 4] = [
    Kind {
        name: "percent",
        sign: Sign::Alone(b'%'),
        parse: percent,
    },
    Kind {
        name: "escapes",
        sign: Sign::Alone(b'\\'),
        parse: backslash,
    },
    Kind {
        name: "html",
        sign: Sign::Near(b'&', Sets::of_ascii(b"#;")),
        parse: html,
    },
    Kind {
        name: "quoted-printable",
        sign: Sign::Before(b'=', Sets::of_ascii(b"\r\n0123456789ABCDEF")),
        parse: quoted_printable,
    },
];

#[derive(Default)]
pub(super) struct Escapes([Decoder; 4]);

impl Escapes {
    pub(super) fn buffer_bytes(&self) -> usize {
        self.0
            .iter()
            .map(|decoder| decoder.outlet.buffer_bytes())
            .sum()
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.iter().any(|decoder| decoder.open)
    }

    pub(super) fn advance(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        self.0
            .iter_mut()
            .zip(&KINDS)
            .try_for_each(|(decoder, kind)| decoder.advance(kind, view, scan))
    }
}

#[derive(Default)]
struct Decoder {
    /// Everything before this has been searched and, while a run is open, passed on.
    cursor: u64,
    /// The end of the last escape.
    last: u64,
    open: bool,
    outlet: Outlet,
}

impl Decoder {
    fn advance(
        &mut self,
        kind: &Kind,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        let from = view.index(self.cursor);
        let (mut copied, mut end) = (from, view.bytes.len());
        let mut searched = from;
        while let Some(sign) = kind.sign.next(view.bytes, searched.max(copied)) {
            searched = sign + 1;
            let (length, point) = match (kind.parse)(&view.bytes[sign + 1..]) {
                Parsed::Not => continue,
                Parsed::Unfinished => {
                    end = sign;
                    break;
                }
                Parsed::Escape(length, point) => (length, point),
            };
            self.follow(copied, sign, kind, view, scan)?;
            if !self.open && !self.begin(sign, view) {
                continue;
            }
            match point.map(|point| (u8::try_from(point), char::from_u32(point))) {
                Some((Ok(byte), _)) => self.outlet.pending.push(byte),
                Some((_, Some(letter))) => {
                    self.outlet
                        .pending
                        .extend(letter.encode_utf8(&mut [0; 4]).bytes());
                }
                _ => {}
            }
            copied = sign + 1 + length;
            self.last = view.position(copied);
        }
        self.follow(copied, end, kind, view, scan)?;
        self.cursor = view.position(end);
        self.outlet.drain(kind.name, view.place, scan)
    }

    /// Opens a run with the text before `sign`, unless this is binary data.
    fn begin(&mut self, sign: usize, view: &View<'_>) -> bool {
        let mut before = view.bytes[..sign]
            .iter()
            .rev()
            .take(3)
            .take_while(|&&byte| byte != SEPARATOR);
        self.open = before.all(|&byte| is_text(byte));
        if self.open {
            let floor = view.index(self.last).max(sign.saturating_sub(HISTORY));
            let near = sign.saturating_sub(CONTEXT).max(floor);
            let start = view.run_start(floor, near, |byte| marks::is(marks::BASE64, byte));
            self.outlet
                .pending
                .extend_from_slice(&view.bytes[start..sign]);
        }
        self.open
    }

    /// Passes on the plain text from `start` towards `end`, and closes the run if it ends on the way.
    fn follow(
        &mut self,
        start: usize,
        end: usize,
        kind: &Kind,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        if !self.open {
            return Ok(());
        }
        let near = view.index(self.last + CONTEXT as u64).clamp(start, end);
        let mut stop = near
            + view.bytes[near..end]
                .iter()
                .take_while(|&&byte| marks::is(marks::BASE64, byte))
                .count();
        if let Some(separator) = memchr::memchr(SEPARATOR, &view.bytes[start..stop]) {
            stop = start + separator;
        }
        self.outlet
            .pending
            .extend_from_slice(&view.bytes[start..stop]);
        if stop < end {
            self.open = false;
            self.outlet.end_long_run(kind.name, view.place, scan)?;
        }
        Ok(())
    }
}

/// Reads `fewest` to `most` digits that start `skip` bytes into `text`.
fn number(text: &[u8], skip: usize, base: u32, fewest: usize, most: usize) -> Parsed {
    let digits = text[skip..]
        .iter()
        .take(most)
        .map_while(|&digit| char::from(digit).to_digit(base));
    let (count, value) = digits.fold((0, 0), |(count, value), digit| {
        (count + 1, value * base + digit)
    });
    if count < most && skip + count == text.len() {
        Parsed::Unfinished
    } else if count < fewest {
        Parsed::Not
    } else {
        Parsed::Escape(skip + count, Some(value))
    }
}

/// Takes `closer` too, if it follows the number.
fn closed(text: &[u8], number: Parsed, closer: u8) -> Parsed {
    match number {
        Parsed::Escape(length, _) if length == text.len() => Parsed::Unfinished,
        Parsed::Escape(length, point) if text[length] == closer => {
            Parsed::Escape(length + 1, point)
        }
        other => other,
    }
}

fn percent(text: &[u8]) -> Parsed {
    if text.first() == Some(&b'u') {
        number(text, 1, 16, 4, 4)
    } else {
        number(text, 0, 16, 2, 2)
    }
}

fn backslash(text: &[u8]) -> Parsed {
    let byte = match text {
        [] | [b'\r'] => return Parsed::Unfinished,
        [b'u' | b'x', b'{', ..] => return closed(text, number(text, 2, 16, 1, 6), b'}'),
        [b'u', ..] => return number(text, 1, 16, 4, 4),
        [b'U', ..] => return number(text, 1, 16, 8, 8),
        [b'x', ..] => return number(text, 1, 16, 2, 2),
        [b'0'..=b'7', ..] => return number(text, 0, 8, 1, 3),
        [b'\r', b'\n', ..] => return Parsed::Escape(2, None),
        [b'\n', ..] => return Parsed::Escape(1, None),
        [b'n', ..] => b'\n',
        [b'r', ..] => b'\r',
        [b't', ..] => b'\t',
        [b'a', ..] => 7,
        [b'b', ..] => 8,
        [b'v', ..] => 11,
        [b'f', ..] => 12,
        [other, ..] if other.is_ascii_punctuation() || *other == b' ' => *other,
        _ => return Parsed::Not,
    };
    Parsed::Escape(1, Some(byte.into()))
}

/// The names that HTML gives to ASCII punctuation.
#[rustfmt::skip]
const ENTITIES: [(&str, u8); 32] = [
    ("amp", b'&'), ("lt", b'<'), ("gt", b'>'), ("quot", b'"'), ("apos", b'\''), ("sol", b'/'), ("bsol", b'\\'),
    ("plus", b'+'), ("equals", b'='), ("excl", b'!'), ("num", b'#'), ("dollar", b'$'), ("percnt", b'%'),
    ("lpar", b'('), ("rpar", b')'), ("ast", b'*'), ("comma", b','), ("period", b'.'), ("colon", b':'),
    ("semi", b';'), ("quest", b'?'), ("commat", b'@'), ("lbrack", b'['), ("rsqb", b']'), ("Hat", b'^'),
    ("lowbar", b'_'), ("grave", b'`'), ("lbrace", b'{'), ("vert", b'|'), ("rcub", b'}'), ("nbsp", b' '),
    ("NewLine", b'\n'),
];

fn html(text: &[u8]) -> Parsed {
    match text {
        [b'#', b'x' | b'X', ..] => closed(text, number(text, 2, 16, 1, 6), b';'),
        [b'#', ..] => closed(text, number(text, 1, 10, 1, 7), b';'),
        _ => {
            let length = text
                .iter()
                .take(NEAR)
                .take_while(|byte| byte.is_ascii_alphabetic())
                .count();
            match text.get(length) {
                None => Parsed::Unfinished,
                Some(b';') => match ENTITIES
                    .iter()
                    .find(|entity| entity.0.as_bytes() == &text[..length])
                {
                    Some(entity) => Parsed::Escape(length + 1, Some(entity.1.into())),
                    None => Parsed::Not,
                },
                Some(_) => Parsed::Not,
            }
        }
    }
}

fn quoted_printable(text: &[u8]) -> Parsed {
    match text {
        [] | [b'\r' | b'0'..=b'9' | b'A'..=b'F'] => Parsed::Unfinished,
        [b'\r', b'\n', ..] => Parsed::Escape(2, None),
        [b'\n', ..] => Parsed::Escape(1, None),
        [b'0'..=b'9' | b'A'..=b'F', b'0'..=b'9' | b'A'..=b'F', ..] => number(text, 0, 16, 2, 2),
        _ => Parsed::Not,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{ENTITIES, KINDS, NEAR, Parsed};

    #[test]
    fn no_entity_is_longer_than_the_search_for_signs_expects() {
        assert!(ENTITIES.iter().all(|entity| entity.0.len() < NEAR));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_search_for_signs_steps_over_no_escape(
            text in r"([%\\&=][0-9a-gA-GuUx#{\r\n]{0,9}|&(lt|quot|equals|NewLine);?|[g-z ]{0,70}|.){0,60}"
        ) {
            let text = text.as_bytes();
            for kind in &KINDS {
                let is_escape = |&at: &usize| {
                    text[at] == kind.sign.byte() && !matches!((kind.parse)(&text[at + 1..]), Parsed::Not)
                };
                let next = |at| kind.sign.next(text, at);
                let signs = std::iter::successors(next(0), |sign| next(sign + 1));
                prop_assert!(signs.filter(is_escape).eq((0..text.len()).filter(is_escape)));
            }
        }
    }
}
