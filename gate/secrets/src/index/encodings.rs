//! The forms of a value that encode its first bytes.
//!
//! They are thirty to a value, and together some forty times its size. So none is stored: each is written
//! once to index its grams, and again whenever a text has one of those.

use std::borrow::Cow;

use data_encoding::{BASE32_NOPAD, BASE32HEX_NOPAD, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER};

use super::forms::{Form, Role, SHORTEST_FORM, rot13};
use crate::secret::WINDOW;
use crate::words::sextet;

/// They cover this much of a long value, which is enough to catch the whole.
const ENCODED_BYTES: usize = 96;
/// Hex is the longest.
pub(super) const LONGEST_ENCODED: usize = 2 * ENCODED_BYTES;

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const Z85: &[u8; 85] =
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";

#[derive(Clone, Copy)]
enum Encoding {
    ReversedBase64,
    Rot13Base64,
    Uuencode,
    Base64,
    ReversedHex,
    Base32Hex,
    Base64Url,
    Base32,
    Base85,
    Z85,
    Ascii85,
}

const ENCODINGS: [Encoding; 11] = [
    Encoding::ReversedBase64,
    Encoding::Rot13Base64,
    Encoding::Uuencode,
    Encoding::Base64,
    Encoding::ReversedHex,
    Encoding::Base32Hex,
    Encoding::Base64Url,
    Encoding::Base32,
    Encoding::Base85,
    Encoding::Z85,
    Encoding::Ascii85,
];
/// No encoding takes more bytes to a group.
const LARGEST_GROUP: usize = 5;
/// Each encoding has a number for each place that a value can have in its group of bytes.
pub(super) const NUMBERS: usize = ENCODINGS.len() * LARGEST_GROUP;

/// The form with this number of a value's secret `part`, if it has one.
pub(super) fn form(part: &[u8], number: usize) -> Option<Form<'static>> {
    let encoding = ENCODINGS[number / LARGEST_GROUP];
    let shift = number % LARGEST_GROUP;
    if shift >= encoding.group() || !encoding.is_needed_for(part) {
        return None;
    }
    let bytes = encoding.write(&part[..part.len().min(ENCODED_BYTES)], shift);
    let (via, role, window) = encoding.sought_as();
    (bytes.len() >= SHORTEST_FORM).then(|| Form::new(via, role, Cow::Owned(bytes), window))
}

impl Encoding {
    /// How many bytes it takes at a time.
    fn group(self) -> usize {
        match self {
            Self::ReversedHex => 1,
            Self::ReversedBase64
            | Self::Rot13Base64
            | Self::Uuencode
            | Self::Base64
            | Self::Base64Url => 3,
            Self::Base85 | Self::Z85 | Self::Ascii85 => 4,
            Self::Base32Hex | Self::Base32 => 5,
        }
    }

    /// Two are left to the decoders, unless the value is too short for those to take as a candidate.
    fn is_needed_for(self, part: &[u8]) -> bool {
        part.len() < WINDOW || !matches!(self, Self::Base64Url | Self::Base32)
    }

    /// Its name in a match, how closely it is indexed, and how many of its digits in a row are a match.
    fn sought_as(self) -> (&'static [&'static str], Role, usize) {
        match self {
            Self::ReversedBase64 => (&["reversed", "base64"], Role::Rare, 16),
            Self::Rot13Base64 => (&["rot13", "base64"], Role::Rare, 16),
            Self::Uuencode => (&["uuencode"], Role::Rare, 16),
            Self::Base64 | Self::Base64Url => (&["base64"], Role::Other, 16),
            Self::ReversedHex => (&["reversed", "hex"], Role::Rare, 24),
            Self::Base32Hex => (&["base32hex"], Role::Rare, 20),
            Self::Base32 => (&["base32"], Role::Other, 20),
            Self::Base85 => (&["base85"], Role::Rare, 15),
            Self::Z85 => (&["z85"], Role::Rare, 15),
            Self::Ascii85 => (&["ascii85"], Role::Rare, 15),
        }
    }

    fn write(self, part: &[u8], shift: usize) -> Vec<u8> {
        let base64 = || aligned(part, shift, &BASE64_NOPAD);
        match self {
            Self::ReversedBase64 => reversed(base64()),
            Self::Rot13Base64 => base64().into_iter().map(rot13).collect(),
            Self::Uuencode => base64().into_iter().filter_map(uuencoded).collect(),
            Self::Base64 => base64(),
            Self::ReversedHex => reversed(aligned(part, shift, &HEXLOWER)),
            Self::Base32Hex => aligned(part, shift, &BASE32HEX_NOPAD),
            Self::Base64Url => aligned(part, shift, &BASE64URL_NOPAD),
            Self::Base32 => aligned(part, shift, &BASE32_NOPAD),
            Self::Base85 => base85(&part[shift..], |digit| BASE85[usize::from(digit)]),
            Self::Z85 => base85(&part[shift..], |digit| Z85[usize::from(digit)]),
            Self::Ascii85 => base85(&part[shift..], |digit| digit + b'!'),
        }
    }
}

/// The digits that depend on `part` alone, when `lead` other bytes come before it in its group.
fn aligned(part: &[u8], lead: usize, encoding: &data_encoding::Encoding) -> Vec<u8> {
    let length = lead + part.len();
    let mut bytes = [0; LARGEST_GROUP + ENCODED_BYTES];
    bytes[lead..length].copy_from_slice(part);
    let mut digits = [0; LONGEST_ENCODED];
    encoding.encode_mut(&bytes[..length], &mut digits[..encoding.encode_len(length)]);
    let bits = encoding.bit_width();
    digits[(lead * 8).div_ceil(bits)..length * 8 / bits].to_vec()
}

/// The digits of each whole group of four bytes.
fn base85(bytes: &[u8], spell: impl Fn(u8) -> u8) -> Vec<u8> {
    let groups = bytes.as_chunks().0;
    let mut digits = Vec::with_capacity(5 * groups.len());
    for &group in groups {
        let word = u32::from_be_bytes(group);
        let digit = |power| spell((word / 85u32.pow(power) % 85) as u8);
        digits.extend([digit(4), digit(3), digit(2), digit(1), digit(0)]);
    }
    digits
}

fn uuencoded(base64_digit: u8) -> Option<u8> {
    sextet(base64_digit).map(|value| if value == 0 { b'`' } else { value + b' ' })
}

fn reversed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.reverse();
    bytes
}
