//! One push interface over the decompression libraries, each with a memory limit.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::FlushDecompress;
use zstd::stream::raw::{DParameter, Operation};

use crate::Unscannable;

/// Output is handed on in pieces of this size, however far the input expands.
const PIECE: usize = 16 * 1024;
/// 32 MiB: every zstd level up to 20. HTTP allows only 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 25;
/// Enough for `xz -9`. The dictionary's pages are touched only as output fills them.
const XZ_MEMORY: u64 = 66 << 20;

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
    Zstd(zstd::stream::raw::Decoder<'static>),
    Xz(liblzma::stream::Stream),
    Bzip2(bzip2::Decompress),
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
}

impl Codec {
    pub(crate) fn new(format: Format) -> Result<Self, Unscannable> {
        let memory = Unscannable::Memory(format.name());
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
                let mut decoder = zstd::stream::raw::Decoder::new().map_err(|_| memory.clone())?;
                decoder
                    .set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG))
                    .map_err(|_| memory)?;
                Engine::Zstd(decoder)
            }
            Format::Xz | Format::Lzma => Engine::Xz(
                liblzma::stream::Stream::new_auto_decoder(XZ_MEMORY, 0).map_err(|_| memory)?,
            ),
            Format::Bzip2 => Engine::Bzip2(bzip2::Decompress::new(false)),
        };
        Ok(Self {
            format,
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
            if written > 0 {
                sink(&self.piece[..written])?;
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
            Engine::Zstd(zstd) => match zstd.run_on_buffers(input, output) {
                Ok(status) => {
                    let state = if status.remaining == 0 {
                        State::Ended
                    } else {
                        State::Open
                    };
                    (status.bytes_read, status.bytes_written, state)
                }
                Err(error) if error.to_string().contains("memory") => (0, 0, memory),
                Err(_) => (0, 0, corrupt),
            },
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
