//! The spellings of a secret that are looked up directly.
//!
//! An encoding belongs here if it leaves no trace that a decoder could notice (reversal, rot13), or if
//! nearly all text would be a candidate for it (base85). Decoders can be stacked on top of any form.

use std::ops::Range;

use data_encoding::{
    BASE32_NOPAD, BASE32HEX_NOPAD, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXLOWER_PERMISSIVE,
};

use super::filter::{GRAM, STRIDE};
use crate::Secret;
use crate::secret::WINDOW;
use crate::words::is_wordlike;

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const Z85: &[u8; 85] =
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
/// Rare encodings cover this much of a long value, which is enough to catch the whole.
const RARE_LIMIT: usize = 96;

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

pub(super) struct Form {
    pub via: &'static [&'static str],
    pub role: Role,
    pub bytes: Vec<u8>,
    /// The part that is not public.
    pub secret: Range<usize>,
    /// This many bytes in a row are a match.
    pub window: usize,
}

impl Form {
    fn other(via: &'static [&'static str], bytes: Vec<u8>, window: usize) -> Self {
        Self {
            via,
            role: Role::Other,
            secret: 0..bytes.len(),
            window: window.min(bytes.len()),
            bytes,
        }
    }

    fn rare(via: &'static [&'static str], bytes: Vec<u8>, window: usize) -> Self {
        Self {
            role: Role::Rare,
            ..Self::other(via, bytes, window)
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

pub(super) fn forms(secret: &Secret) -> Vec<Form> {
    let (text, range) = secret.core();
    let part = &text[range.clone()];
    let window = WINDOW.min(part.len());
    let mut forms = vec![Form {
        via: &[],
        role: Role::Plain,
        bytes: text.clone(),
        secret: range,
        window,
    }];

    let squeezed: Vec<u8> = part
        .iter()
        .copied()
        .filter(u8::is_ascii_alphanumeric)
        .collect();
    let mut respelt = |via, bytes: Vec<u8>| {
        if bytes != part {
            forms.push(Form::other(via, bytes, WINDOW));
        }
    };
    respelt(&["reversed"], reversed(part));
    respelt(&["rot13"], rot13(part));
    respelt(&["percent"], percent_decoded(part));
    if let Ok(text) = std::str::from_utf8(part) {
        let once = json_escaped(text);
        respelt(&["escapes", "escapes"], json_escaped(&once).into_bytes());
        respelt(&["escapes"], once.into_bytes());
        // The decoders of escapes and UTF-16 write code points below 256 as single bytes.
        let narrow = text.chars().flat_map(|letter| match u8::try_from(letter) {
            Ok(byte) => vec![byte],
            Err(_) => letter.to_string().into_bytes(),
        });
        respelt(&["latin-1"], narrow.collect());
    }
    if is_wordlike(part) {
        // Encoded, a few common words would pass for randomness. The decoders still see the value.
        return forms;
    }
    if squeezed != part {
        forms.push(Form {
            role: Role::Squeezed,
            ..Form::other(&[], squeezed, WINDOW)
        });
    }
    if let Some(raw) = raw_bytes(&text, forms[0].secret.clone()) {
        forms.push(Form::rare(&["binary"], raw, WINDOW));
    }
    encoded_forms(&part[..part.len().min(RARE_LIMIT)], &mut forms);
    forms.retain(|form| form.bytes.len() >= 8);
    forms
}

fn encoded_forms(part: &[u8], forms: &mut Vec<Form>) {
    for base64 in alignments(part, 6, 3, |bytes| BASE64_NOPAD.encode(bytes)) {
        forms.push(Form::rare(&["reversed", "base64"], reversed(&base64), 16));
        forms.push(Form::rare(&["rot13", "base64"], rot13(&base64), 16));
        let sextets = base64
            .iter()
            .filter_map(|&digit| crate::words::sextet(digit));
        let uuencoded = sextets.map(|value| if value == 0 { b'`' } else { value + b' ' });
        forms.push(Form::rare(&["uuencode"], uuencoded.collect(), 16));
        forms.push(Form::other(&["base64"], base64, 16));
    }
    forms.push(Form::rare(
        &["reversed", "hex"],
        reversed(HEXLOWER.encode(part).as_bytes()),
        24,
    ));
    for base32 in alignments(part, 5, 5, |bytes| BASE32HEX_NOPAD.encode(bytes)) {
        forms.push(Form::rare(&["base32hex"], base32, 20));
    }
    if part.len() < WINDOW {
        // Too short for the decoders to take as a candidate.
        for base64 in alignments(part, 6, 3, |bytes| BASE64URL_NOPAD.encode(bytes)) {
            forms.push(Form::other(&["base64"], base64, 16));
        }
        for base32 in alignments(part, 5, 5, |bytes| BASE32_NOPAD.encode(bytes)) {
            forms.push(Form::other(&["base32"], base32, 20));
        }
    }
    for skip in 0..4 {
        let words = part[skip..]
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_be_bytes(word));
        let digits: Vec<u8> = words
            .flat_map(|word| [4, 3, 2, 1, 0].map(|power| (word / 85u32.pow(power) % 85) as u8))
            .collect();
        let spell = |alphabet: &[u8; 85]| {
            digits
                .iter()
                .map(|&digit| alphabet[usize::from(digit)])
                .collect()
        };
        forms.push(Form::rare(&["base85"], spell(BASE85), 15));
        forms.push(Form::rare(&["z85"], spell(Z85), 15));
        forms.push(Form::rare(
            &["ascii85"],
            digits.iter().map(|digit| digit + b'!').collect(),
            15,
        ));
    }
}

/// For each place that `part` can have in a group of bytes, the digits that depend on it alone.
fn alignments(
    part: &[u8],
    bits: usize,
    group: usize,
    encode: impl Fn(&[u8]) -> String,
) -> impl Iterator<Item = Vec<u8>> {
    (0..group).map(move |lead| {
        let digits = encode(&[&[0; 4][..lead], part].concat());
        digits.as_bytes()[(lead * 8).div_ceil(bits)..(lead + part.len()) * 8 / bits].to_vec()
    })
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

fn reversed(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().rev().copied().collect()
}

fn rot13(bytes: &[u8]) -> Vec<u8> {
    let turn = |&byte: &u8| match byte.to_ascii_lowercase() {
        b'a'..=b'm' => byte + 13,
        b'n'..=b'z' => byte - 13,
        _ => byte,
    };
    bytes.iter().map(turn).collect()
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
