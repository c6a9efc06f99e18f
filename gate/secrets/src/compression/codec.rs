//! One push interface over the decompression libraries, each with a memory limit.

use brotli_decompressor::{
    BrotliDecompressStream, BrotliResult, BrotliState, SliceWrapper, StandardAlloc,
};
use flate2::FlushDecompress;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer};

use crate::Unscannable;
use crate::memory::{Memory, Reservation};

/// Output is handed on in pieces of this size, however far the input expands.
const PIECE: usize = 16 * 1024;
/// 32 MiB: every zstd level up to 20. HTTP allows only 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 25;
/// liblzma does not say what a stream needs, only that it needs more than its limit. So the limit
/// rises through what `xz -0`, `-6`, `-7`, `-8` and `-9` need.
const XZ_LIMITS: [u32; 5] = [1 << 20, 9 << 20, 17 << 20, 33 << 20, 66 << 20];
/// A window of 32 KiB, and its tables.
const FLATE_BYTES: usize = 48 << 10;
/// Brotli's state, context maps and block trees, without its window and its Huffman codes.
const BROTLI_BYTES: usize = 96 << 10;
/// Four bytes for each of the 900,000 in the largest block, and the state.
const BZIP2_BYTES: usize = 3_700_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Gzip,
    Zlib,
    Deflate,
    Brotli,
    Zstd,
    Xz,
    Lzma,
    Bzip2,
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Brotli => "brotli",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Lzma => "lzma",
            Self::Bzip2 => "bzip2",
        }
    }

    /// Whether input stays unread until a whole block of it has arrived.
    fn decodes_by_block(self) -> bool {
        matches!(self, Self::Zstd | Self::Bzip2)
    }
}

enum Engine {
    Flate(flate2::Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(DCtx<'static>),
    Xz(liblzma::stream::Stream),
    Bzip2(bzip2::Decompress),
}

impl Engine {
    /// What it has allocated, or may without asking again.
    fn bytes(&self) -> usize {
        match self {
            Self::Flate(_) => FLATE_BYTES,
            Self::Brotli(brotli) => {
                let groups = [
                    &brotli.literal_hgroup,
                    &brotli.insert_copy_hgroup,
                    &brotli.distance_hgroup,
                ];
                let codes: usize = groups
                    .iter()
                    .map(|group| size_of_val(group.codes.slice()))
                    .sum();
                BROTLI_BYTES + brotli.ringbuffer.slice().len() + codes
            }
            Self::Zstd(zstd) => zstd.sizeof(),
            Self::Xz(xz) => usize::try_from(xz.memlimit()).unwrap_or(usize::MAX),
            Self::Bzip2(_) => BZIP2_BYTES,
        }
    }
}

/// Where a stream stands after some input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum State {
    Open,
    Ended,
    Failed(Unscannable),
}

/// One compressed stream being decoded.
pub(crate) struct Codec {
    format: Format,
    engine: Engine,
    piece: Vec<u8>,
    inside_block: bool,
    reservation: Reservation,
}

impl Codec {
    pub(crate) fn new(format: Format, memory: &Memory) -> Result<Self, Unscannable> {
        let too_large = Unscannable::Memory(format.name());
        let engine = match format {
            Format::Gzip => Engine::Flate(flate2::Decompress::new_gzip(15)),
            Format::Zlib => Engine::Flate(flate2::Decompress::new(true)),
            Format::Deflate => Engine::Flate(flate2::Decompress::new(false)),
            Format::Brotli => {
                let heap = StandardAlloc::default;
                // The strict form has no large-window extension, which could ask for 1 GiB.
                Engine::Brotli(Box::new(BrotliState::new_strict(heap(), heap(), heap())))
            }
            Format::Zstd => {
                let mut decoder = DCtx::try_create().ok_or(too_large.clone())?;
                decoder
                    .set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG))
                    .map_err(|_| too_large)?;
                Engine::Zstd(decoder)
            }
            Format::Xz | Format::Lzma => {
                let decoder = liblzma::stream::Stream::new_auto_decoder(XZ_LIMITS[0].into(), 0);
                Engine::Xz(decoder.map_err(|_| too_large)?)
            }
            Format::Bzip2 => Engine::Bzip2(bzip2::Decompress::new(false)),
        };
        Ok(Self {
            format,
            reservation: memory.reserve(PIECE + engine.bytes())?,
            engine,
            piece: vec![0; PIECE],
            inside_block: false,
        })
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// Hands `sink` everything that `input` decodes to, also what precedes a fault. Returns how much
    /// input was used, which is all of it while the stream stays open.
    pub(crate) fn feed<E>(
        &mut self,
        input: &[u8],
        sink: &mut dyn FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(usize, State), E> {
        if !self.format.decodes_by_block() || input.is_empty() {
            return self.run(input, sink);
        }
        // A block has just ended only if the very last byte brings output.
        let (most, last) = input.split_at(input.len() - 1);
        let (used, state) = if most.is_empty() {
            (0, State::Open)
        } else {
            self.run(most, sink)?
        };
        if state != State::Open {
            return Ok((used, state));
        }
        let mut inside_block = true;
        let (more, state) = self.run(last, &mut |piece| {
            inside_block = false;
            sink(piece)
        })?;
        self.inside_block = inside_block;
        Ok((used + more, state))
    }

    /// Whether some input waits, undecoded, for the rest of its block.
    pub(crate) fn is_inside_block(&self) -> bool {
        self.inside_block
    }

    fn run<E>(
        &mut self,
        input: &[u8],
        sink: &mut dyn FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(usize, State), E> {
        let mut used = 0;
        loop {
            let (read, written, state) = self.step(&input[used..]);
            used += read;
            if let Err(why) = self.reservation.grow_to(PIECE + self.engine.bytes()) {
                return Ok((used, State::Failed(why)));
            }
            if written > 0 {
                sink(&self.piece[..written])?;
            }
            if matches!(state, State::Failed(Unscannable::Memory(_))) {
                match self.raise_xz_limit() {
                    Ok(()) => continue,
                    Err(why) => return Ok((used, State::Failed(why))),
                }
            }
            if state != State::Open || (used == input.len() && written < PIECE) {
                return Ok((used, state));
            }
            if read == 0 && written == 0 {
                return Ok((
                    used,
                    State::Failed(Unscannable::Corrupt(self.format.name())),
                ));
            }
        }
    }

    /// Lets an xz stream that has met its limit go on with the least one that is enough.
    fn raise_xz_limit(&mut self) -> Result<(), Unscannable> {
        let too_large = Unscannable::Memory(self.format.name());
        let Engine::Xz(xz) = &mut self.engine else {
            return Err(too_large);
        };
        let current = xz.memlimit();
        for limit in XZ_LIMITS {
            // liblzma refuses a limit that is too low for the stream, and allocates only in the next step.
            if u64::from(limit) > current && xz.set_memlimit(limit.into()).is_ok() {
                return self.reservation.grow_to(PIECE + limit as usize);
            }
        }
        Err(too_large)
    }

    fn step(&mut self, input: &[u8]) -> (usize, usize, State) {
        let corrupt = State::Failed(Unscannable::Corrupt(self.format.name()));
        let memory = State::Failed(Unscannable::Memory(self.format.name()));
        let output = self.piece.as_mut_slice();
        let since = |before: u64, after: u64| usize::try_from(after - before).unwrap_or_default();
        match &mut self.engine {
            Engine::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let state = match flate.decompress(input, output, FlushDecompress::None) {
                    Ok(flate2::Status::StreamEnd) => State::Ended,
                    Ok(_) => State::Open,
                    Err(_) => corrupt,
                };
                (
                    since(before.0, flate.total_in()),
                    since(before.1, flate.total_out()),
                    state,
                )
            }
            Engine::Brotli(brotli) => {
                let (mut unread, mut read, mut room, mut written) = (input.len(), 0, PIECE, 0);
                let result = BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    input,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    brotli,
                );
                let state = match result {
                    BrotliResult::ResultSuccess => State::Ended,
                    BrotliResult::ResultFailure => corrupt,
                    _ => State::Open,
                };
                (read, written, state)
            }
            Engine::Zstd(zstd) => {
                let mut input = InBuffer::around(input);
                let mut output = OutBuffer::around(output);
                match zstd.decompress_stream(&mut output, &mut input) {
                    Ok(0) => (input.pos(), output.pos(), State::Ended),
                    Ok(_) => (input.pos(), output.pos(), State::Open),
                    Err(code) if zstd_safe::get_error_name(code).contains("memory") => {
                        (0, 0, memory)
                    }
                    Err(_) => (0, 0, corrupt),
                }
            }
            Engine::Xz(xz) => {
                let before = (xz.total_in(), xz.total_out());
                let state = match xz.process(input, output, liblzma::stream::Action::Run) {
                    Ok(liblzma::stream::Status::StreamEnd) => State::Ended,
                    Ok(_) => State::Open,
                    Err(liblzma::stream::Error::MemLimit | liblzma::stream::Error::Mem) => memory,
                    Err(_) => corrupt,
                };
                (
                    since(before.0, xz.total_in()),
                    since(before.1, xz.total_out()),
                    state,
                )
            }
            Engine::Bzip2(bzip2) => {
                let before = (bzip2.total_in(), bzip2.total_out());
                let state = match bzip2.decompress(input, output) {
                    Ok(bzip2::Status::StreamEnd) => State::Ended,
                    Ok(_) => State::Open,
                    Err(_) => corrupt,
                };
                (
                    since(before.0, bzip2.total_in()),
                    since(before.1, bzip2.total_out()),
                    state,
                )
            }
        }
    }
}
