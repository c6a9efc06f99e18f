//! The spellings of a secret that are looked up directly.
//!
//! An encoding belongs here if it leaves no trace that a decoder could notice (reversal, rot13), or if
//! nearly all text would be a candidate for it (base85). Decoders can be stacked on top of any form.
//!
//! This file has the forms that are stored. [`encodings`](super::encodings) has the others.

use std::borrow::Cow;
use std::ops::Range;

use data_encoding::{BASE64_NOPAD, HEXLOWER_PERMISSIVE};

use super::filter::{GRAM, STRIDE};
use crate::secret::WINDOW;
use crate::words::is_wordlike;

/// A shorter form would match by chance.
pub(super) const SHORTEST_FORM: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The value itself. Its pieces count towards the whole.
    Plain,
    /// Its letters and digits alone.
    Squeezed,
    /// Any window of it is found.
    Other,
    /// It is found when whole, and mostly when not.
    Rare,
}

/// Which filter holds a gram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Anchor {
    Sampled,
    Digit,
}

pub(super) struct Form<'a> {
    pub via: &'static [&'static str],
    pub role: Role,
    pub bytes: Cow<'a, [u8]>,
    /// The part that is not public.
    pub secret: Range<usize>,
    /// This many bytes in a row are a match.
    pub window: usize,
}

impl<'a> Form<'a> {
    /// A form with no public part.
    pub(super) fn new(
        via: &'static [&'static str],
        role: Role,
        bytes: Cow<'a, [u8]>,
        window: usize,
    ) -> Self {
        Self {
            via,
            role,
            secret: 0..bytes.len(),
            window: window.min(bytes.len()),
            bytes,
        }
    }

    /// Picks the offsets to index: in each window, one gram that starts with a digit, or else enough in a
    /// row that sampling cannot step over them.
    pub(super) fn choose_grams(&self, mut choose: impl FnMut(usize, Anchor)) {
        let offsets = self.secret.start..self.secret.end + 1 - GRAM;
        let per_window = match self.role {
            Role::Plain | Role::Squeezed => {
                return offsets.for_each(|offset| choose(offset, Anchor::Sampled));
            }
            Role::Other => self.window + 1 - GRAM,
            Role::Rare => offsets.len().min(32),
        };
        let mut start = offsets.start;
        while start + per_window <= offsets.end {
            let end = start + per_window;
            if let Some(digit) = (start..end).rfind(|&offset| self.bytes[offset].is_ascii_digit()) {
                choose(digit, Anchor::Digit);
                start = digit + 1;
            } else {
                (end - STRIDE..end).for_each(|offset| choose(offset, Anchor::Sampled));
                start = end - STRIDE + 1;
            }
        }
    }
}

/// A form that covers the whole of a value, and is about as long.
#[derive(Clone, Copy)]
pub(super) enum Variant {
    Plain,
    Reversed,
    Rot13,
    PercentDecoded,
    EscapedTwice,
    Escaped,
    Latin1,
    Squeezed,
    Binary,
}

impl Variant {
    /// `bytes` are this variant of a value whose plain text has its secret part at `secret`.
    pub(super) fn form(self, bytes: &[u8], secret: Range<usize>) -> Form<'_> {
        let form = |via, role| Form::new(via, role, Cow::Borrowed(bytes), WINDOW);
        match self {
            Self::Plain => Form {
                window: WINDOW.min(secret.len()),
                secret,
                ..form(&[], Role::Plain)
            },
            Self::Reversed => form(&["reversed"], Role::Other),
            Self::Rot13 => form(&["rot13"], Role::Other),
            Self::PercentDecoded => form(&["percent"], Role::Other),
            Self::EscapedTwice => form(&["escapes", "escapes"], Role::Other),
            Self::Escaped => form(&["escapes"], Role::Other),
            Self::Latin1 => form(&["latin-1"], Role::Other),
            Self::Squeezed => form(&[], Role::Squeezed),
            Self::Binary => form(&["binary"], Role::Rare),
        }
    }
}

/// Encoded, a few common words would pass for randomness. The decoders still see such a value.
pub(super) fn is_sought_encoded(part: &[u8]) -> bool {
    !is_wordlike(part)
}

/// The variants of `text` that differ from its `secret` part.
pub(super) fn variants(text: &[u8], secret: Range<usize>) -> Vec<(Variant, Vec<u8>)> {
    let part = &text[secret.clone()];
    let bytes = || part.iter().copied();
    let mut variants = vec![
        (Variant::Reversed, bytes().rev().collect()),
        (Variant::Rot13, bytes().map(rot13).collect()),
        (Variant::PercentDecoded, percent_decoded(part)),
    ];
    if let Ok(part) = std::str::from_utf8(part) {
        let once = json_escaped(part);
        variants.push((Variant::EscapedTwice, json_escaped(&once).into_bytes()));
        variants.push((Variant::Escaped, once.into_bytes()));
        variants.push((Variant::Latin1, latin1(part)));
    }
    if is_sought_encoded(part) {
        let squeezed = bytes().filter(u8::is_ascii_alphanumeric);
        variants.push((Variant::Squeezed, squeezed.collect()));
        variants.extend(raw_bytes(text, secret).map(|raw| (Variant::Binary, raw)));
    }
    variants.retain(|(_, bytes)| bytes != part && bytes.len() >= SHORTEST_FORM);
    variants
}

/// The decoders of escapes and UTF-16 write code points below 256 as single bytes.
fn latin1(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match u8::try_from(letter) {
            Ok(byte) => bytes.push(byte),
            Err(_) => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// The bytes that a hex or base64 value stands for, as `xxd -r -p` or `base64 -d` would give them.
fn raw_bytes(text: &[u8], secret: Range<usize>) -> Option<Vec<u8>> {
    let part = &text[secret.clone()];
    let raw = HEXLOWER_PERMISSIVE.decode(part).ok().or_else(|| {
        let aligned = text.get(secret.start.next_multiple_of(4)..secret.end / 4 * 4)?;
        BASE64_NOPAD
            .decode(
                aligned
                    .split(|&byte| byte == b'=')
                    .next()?
                    .as_chunks::<4>()
                    .0
                    .as_flattened(),
            )
            .ok()
    })?;
    // Encoded text, such as `user:password`, has public parts. Its password is indexed by itself.
    (raw.len() >= WINDOW && !raw.is_ascii()).then_some(raw)
}

pub(super) fn rot13(byte: u8) -> u8 {
    match byte.to_ascii_lowercase() {
        b'a'..=b'm' => byte + 13,
        b'n'..=b'z' => byte - 13,
        _ => byte,
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// A password inside a URL is stored escaped, and sent without the escapes.
pub(crate) fn percent_decoded(mut rest: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(rest.len());
    while let Some((&first, after)) = rest.split_first() {
        let digits = after.get(..2).filter(|_| first == b'%');
        let escaped = digits.and_then(|digits| HEXLOWER_PERMISSIVE.decode(digits).ok());
        rest = if escaped.is_some() {
            &after[2..]
        } else {
            after
        };
        decoded.extend(escaped.as_deref().unwrap_or(&[first]));
    }
    decoded
}
