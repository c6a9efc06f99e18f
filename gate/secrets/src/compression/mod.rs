//! Compression that the sender declared in `Content-Encoding`.
//!
//! The input is hostile. Output comes in small pieces, and its total is tied to the input's.

mod codec;

pub(crate) use codec::{Codec, Format, State};

use crate::Unscannable;
use crate::memory::{Memory, Reservation};

/// Any stream may expand to this much,
const FREE_EXPANSION: u64 = 32 << 20;
/// and beyond that to this many times its size. Source code reaches about 10, a bomb 1,000 or more.
const MAX_RATIO: u64 = 100;
/// No client stacks more codings than this.
const MAX_CODINGS: usize = 3;

/// Tells a bomb from data that merely compresses well.
#[derive(Default)]
pub(crate) struct Expansion {
    input: u64,
    output: u64,
}

impl Expansion {
    pub(crate) fn read(&mut self, count: usize) {
        self.input += count as u64;
    }

    pub(crate) fn wrote(&mut self, count: usize) -> Result<(), Unscannable> {
        self.output += count as u64;
        if self.output > FREE_EXPANSION + self.input * MAX_RATIO {
            Err(Unscannable::Bomb)
        } else {
            Ok(())
        }
    }
}

/// One coding of a body. gzip and zstd may repeat, one member after another.
struct Coding {
    format: Format,
    open: Option<Codec>,
    members: u64,
    memory: Memory,
}

impl Coding {
    fn feed<E: From<Unscannable>>(
        &mut self,
        mut input: &[u8],
        sink: &mut dyn FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&first) = input.first() {
            let mut codec = match self.open.take() {
                Some(codec) => codec,
                None => self.start(first)?,
            };
            let (used, state) = codec.feed(input, sink)?;
            input = &input[used..];
            match state {
                State::Open => self.open = Some(codec),
                State::Ended => {}
                State::Failed(why) => return Err(why.into()),
            }
        }
        Ok(())
    }

    fn start(&mut self, first: u8) -> Result<Codec, Unscannable> {
        self.members += 1;
        match self.format {
            Format::Zlib | Format::Brotli if self.members > 1 => {
                Err(Unscannable::Corrupt(self.format.name()))
            }
            // Some clients send `deflate` without the zlib header that HTTP asks for.
            Format::Zlib if first & 0x8f != 0x08 => Codec::new(Format::Deflate, &self.memory),
            format => Codec::new(format, &self.memory),
        }
    }
}

/// Decodes a body as its `Content-Encoding` says, in bounded memory.
pub struct ContentDecoder {
    /// Outermost first.
    codings: Vec<Coding>,
    expansion: Expansion,
}

impl ContentDecoder {
    /// Takes the header's value, such as `gzip` or `gzip, br`. With an empty value or `identity`, bytes
    /// pass through unchanged.
    pub fn new(content_encoding: &str) -> Result<Self, Unscannable> {
        Self::within(content_encoding, &Memory::default())
    }

    /// The same, with its decoders in `memory`.
    pub fn within(content_encoding: &str, memory: &Memory) -> Result<Self, Unscannable> {
        let mut codings = Vec::new();
        for name in content_encoding.rsplit(',') {
            let format = match name.trim().to_ascii_lowercase().as_str() {
                "" | "identity" => continue,
                "gzip" | "x-gzip" => Format::Gzip,
                "deflate" => Format::Zlib,
                "br" => Format::Brotli,
                "zstd" => Format::Zstd,
                _ => return Err(Unscannable::Unsupported("this Content-Encoding")),
            };
            if codings.len() == MAX_CODINGS {
                return Err(Unscannable::TooDeep);
            }
            codings.push(Coding {
                format,
                open: None,
                members: 0,
                memory: memory.clone(),
            });
        }
        Ok(Self {
            codings,
            expansion: Expansion::default(),
        })
    }

    /// Decodes a whole body that expands to at most `limit` bytes.
    pub fn decode_all(
        content_encoding: &str,
        body: &[u8],
        limit: usize,
    ) -> Result<Vec<u8>, Unscannable> {
        let mut room = Memory::default().empty_reservation();
        Self::decode_all_within(content_encoding, body, limit, &mut room)
    }

    /// The same. `room` grows to hold the result, and the decoders draw on its pool.
    pub fn decode_all_within(
        content_encoding: &str,
        body: &[u8],
        limit: usize,
        room: &mut Reservation,
    ) -> Result<Vec<u8>, Unscannable> {
        let mut decoder = Self::within(content_encoding, room.memory())?;
        let mut whole = Vec::new();
        decoder.feed(body, |piece| {
            let length = whole.len() + piece.len();
            if length > limit {
                return Err(Unscannable::Bomb);
            }
            let capacity = length.next_power_of_two().min(limit);
            room.grow_to(capacity)?;
            whole.reserve_exact(capacity - whole.len());
            whole.extend_from_slice(piece);
            Ok(())
        })?;
        decoder.finish()?;
        Ok(whole)
    }

    /// Hands `sink` all that can be decoded so far. An error from `sink` stops the work and is returned.
    pub fn feed<E: From<Unscannable>>(
        &mut self,
        chunk: &[u8],
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expansion.read(chunk.len());
        feed_through(&mut self.codings, chunk, &mut self.expansion, &mut sink)
    }

    /// Fails if the body ended inside a compressed stream.
    pub fn finish(&self) -> Result<(), Unscannable> {
        match self.codings.iter().find(|coding| coding.open.is_some()) {
            Some(coding) => Err(Unscannable::Corrupt(coding.format.name())),
            None => Ok(()),
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.codings.iter().map(|coding| coding.format.name())
    }

    /// Whether some input may still wait, undecoded, for the rest of its block.
    pub(crate) fn is_inside_block(&self) -> bool {
        self.codings
            .iter()
            .any(|coding| coding.open.as_ref().is_some_and(Codec::is_inside_block))
    }
}

fn feed_through<E: From<Unscannable>>(
    codings: &mut [Coding],
    input: &[u8],
    expansion: &mut Expansion,
    sink: &mut dyn FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let Some((outer, inner)) = codings.split_first_mut() else {
        return sink(input);
    };
    outer.feed(input, &mut |piece| {
        expansion.wrote(piece.len())?;
        feed_through(inner, piece, expansion, sink)
    })
}
