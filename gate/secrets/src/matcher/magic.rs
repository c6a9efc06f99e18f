//! Recognises the start of compressed data anywhere in a stream.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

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
    (b"\x1f\x8b\x08", gzip),
    (b"\x78\x01", |_| Header::Stream(Format::Zlib)),
    (b"\x78\x5e", |_| Header::Stream(Format::Zlib)),
    (b"\x78\x9c", |_| Header::Stream(Format::Zlib)),
    (b"\x78\xda", |_| Header::Stream(Format::Zlib)),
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

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let signatures = SIGNATURES.map(|signature| signature.0);
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(signatures)
        .expect("a few short patterns")
});

/// The first signature in `bytes`, and what it starts.
pub(super) fn find(bytes: &[u8]) -> Option<(usize, Header)> {
    let found = FINDER.find(bytes)?;
    Some((
        found.start(),
        SIGNATURES[found.pattern()].1(&bytes[found.start()..]),
    ))
}

/// Whether compressed data could be under way at the end of `bytes`.
pub(super) fn occurs_in(bytes: &[u8]) -> bool {
    FINDER.is_match(bytes)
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
