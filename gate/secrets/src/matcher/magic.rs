//! Recognises the start of compressed data anywhere in a stream.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::vectors::{BLOCK, Sets, load, padded};
use crate::Unscannable;
use crate::compression::Format;

/// What the bytes at a signature turn out to be.
pub(super) enum Header {
    Not,
    /// The view ends before it can be told.
    Unfinished,
    /// The format's decoder takes over from the signature on.
    Stream(Format),
    /// The same, but no tool writes such a header, so it is probably chance.
    Doubtful(Format),
    /// A deflated zip member, whose data starts this many bytes after the signature.
    ZipMember(usize),
    GitPack,
    /// Refused wherever it stands.
    Closed(Unscannable),
    /// Refused where a file starts. Elsewhere the signature is probably just a constant.
    Foreign(&'static str),
}

type Reader = fn(&[u8]) -> Header;

const SIGNATURES: [(&[u8], Reader); 16] = [
    (b"\x78\x01", |_| Header::Stream(Format::Zlib)),
    (b"\x78\x5e", |_| Header::Stream(Format::Zlib)),
    (b"\x78\x9c", |_| Header::Stream(Format::Zlib)),
    (b"\x78\xda", |_| Header::Stream(Format::Zlib)),
    (b"\x1f\x8b\x08", gzip),
    (b"\x28\xb5\x2f\xfd", |_| Header::Stream(Format::Zstd)),
    (b"\xfd7zXZ\0", |_| Header::Stream(Format::Xz)),
    (b"BZh", bzip2),
    (b"\x5d\0\0", lzma),
    (b"PK\x03\x04", zip),
    (b"PACK\0\0\0\x02", |_| Header::GitPack),
    (b"7z\xbc\xaf\x27\x1c", |_| Header::Foreign("7z")),
    (b"Rar!\x1a\x07", |_| Header::Foreign("rar")),
    (b"\x04\x22\x4d\x18", |_| Header::Foreign("lz4")),
    (b"LZIP\x01", |_| Header::Foreign("lzip")),
    (b"\x1f\x9d\x90", |_| Header::Foreign("compress (.Z)")),
];
/// A signature that is cut by the end of the view has at most this many bytes in it.
pub(super) const CUT_SIGNATURE: usize = 7;

/// What a signature's first, second and third byte may be. Each set is for two neighbours in the list.
static OPENINGS: [Sets; 3] = [opening(0), opening(1), opening(2)];

const fn opening(place: usize) -> Sets {
    let (mut sets, mut number) = (Sets::EMPTY, 0u8);
    while (number as usize) < SIGNATURES.len() {
        let signature = SIGNATURES[number as usize].0;
        if place < signature.len() {
            sets.add(number / 2, signature[place]);
        } else {
            sets.add_every_byte(number / 2);
        }
        number += 1;
    }
    sets
}

/// The first signature in `bytes`, and what it starts.
pub(super) fn find(bytes: &[u8]) -> Option<(usize, Header)> {
    let (start, read) = first_signature(bytes)?;
    Some((start, read(&bytes[start..])))
}

/// Whether compressed data could be under way at the end of `bytes`.
pub(super) fn occurs_in(bytes: &[u8]) -> bool {
    first_signature(bytes).is_some()
}

fn first_signature(bytes: &[u8]) -> Option<(usize, Reader)> {
    dispatch!(Level::new(), simd => {
        let mut at = 0;
        while at < bytes.len() {
            let rest = &bytes[at..];
            let mut candidates = match rest.first_chunk() {
                Some(block) => candidates_in(simd, block),
                None => candidates_in(simd, &padded(rest)),
            };
            while candidates != 0 {
                let start = at + candidates.trailing_zeros() as usize;
                if let Some(read) = bytes.get(start..).and_then(reader_of) {
                    return Some((start, read));
                }
                candidates &= candidates - 1;
            }
            at += BLOCK;
        }
        None
    })
}

/// The places of a block where three bytes are those of some signature, and a few more.
#[expect(
    clippy::inline_always,
    reason = "vector code must land in the caller that enables the instructions"
)]
#[inline(always)]
fn candidates_in<S: Simd>(simd: S, block: &[u8; BLOCK + 2]) -> u64 {
    let first = OPENINGS[0].of(load(simd, block, 0));
    let second = OPENINGS[1].of(load(simd, block, 1));
    let third = OPENINGS[2].of(load(simd, block, 2));
    (first & second & third).simd_ne(0).to_bitmask()
}

/// For the signature that `bytes` start with.
fn reader_of(bytes: &[u8]) -> Option<Reader> {
    let is_there = |(signature, _): &&(&[u8], Reader)| bytes.starts_with(signature);
    SIGNATURES
        .iter()
        .find(is_there)
        .map(|signature| signature.1)
}

/// Three bytes turn up in every 16 MB of noise, and an optional field can then swallow 64 kB of it.
fn gzip(bytes: &[u8]) -> Header {
    match bytes.get(8..10) {
        None => Header::Unfinished,
        Some([0 | 2 | 4, 0..=13 | 255]) => Header::Stream(Format::Gzip),
        Some(_) => Header::Doubtful(Format::Gzip),
    }
}

fn bzip2(bytes: &[u8]) -> Header {
    match bytes.get(4..10) {
        None => Header::Unfinished,
        Some(b"1AY&SY") => Header::Stream(Format::Bzip2),
        Some(_) => Header::Not,
    }
}

/// The old format has no signature, only usual settings and a length that the tools leave unknown.
fn lzma(bytes: &[u8]) -> Header {
    match bytes.get(3..14) {
        None => Header::Unfinished,
        Some(&[low, high, 255, 255, 255, 255, 255, 255, 255, 255, 0])
            if u16::from_le_bytes([low, high]).is_power_of_two() =>
        {
            Header::Stream(Format::Lzma)
        }
        Some(_) => Header::Not,
    }
}

fn zip(bytes: &[u8]) -> Header {
    let Some(header) = bytes.first_chunk::<31>() else {
        return Header::Unfinished;
    };
    let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let (version, flags, method, name, extra) =
        (header[4], field(6), field(8), field(26), field(28));
    if !(10..=63).contains(&version) || !(1..=4096).contains(&name) || header[30].is_ascii_control()
    {
        return Header::Not;
    }
    match method {
        0 | 8 | 9 | 12 | 14 | 93 | 95 | 98 | 99 if flags & 1 != 0 => {
            Header::Closed(Unscannable::Encrypted("zip"))
        }
        8 => Header::ZipMember(30 + name + extra),
        9 | 14 | 98 => Header::Closed(Unscannable::Unsupported("this zip compression method")),
        // Stored data needs no decoder, and bzip2, zstd and xz bring their own signatures.
        _ => Header::Not,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{SIGNATURES, first_signature, reader_of};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn vectors_find_the_signature_that_single_bytes_do(
            parts in vec((vec(any::<u8>(), 0..90), 0..SIGNATURES.len(), 1..9usize), 0..5)
        ) {
            let mut bytes = Vec::new();
            for (noise, number, length) in parts {
                bytes.extend(noise);
                bytes.extend(SIGNATURES[number].0.iter().take(length));
            }
            for from in 0..bytes.len() {
                let bytes = &bytes[from..];
                let expected = (0..bytes.len()).find(|&at| reader_of(&bytes[at..]).is_some());
                prop_assert_eq!(first_signature(bytes).map(|found| found.0), expected);
            }
        }
    }
}
