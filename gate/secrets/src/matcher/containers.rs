//! Follows compressed data wherever it starts: a whole body, a multipart field, a member of a tar or
//! zip archive, an object in a git pack.
//!
//! A signature can be chance. So a stream is on trial at first, and if it fails then, the search resumes
//! right after the signature. Damage is a refusal only where the data is surely what it claims to be.

use super::layer::{HISTORY, Outlet, SEPARATOR, Scan, View};
use super::magic::{self, CUT_SIGNATURE, Header};
use crate::compression::{Codec, Format, State};
use crate::{Refusal, Unscannable};

/// Noise does not decode for this long. Within the history, so that a failed trial can be searched again.
const TRIAL: u64 = HISTORY as u64 / 2;
/// Decompressors at work at once, in all layers of one stream.
const MAX_DECOMPRESSORS: usize = 16;
const TAR_BLOCK: u64 = 512;

struct Stream {
    codec: Codec,
    name: &'static str,
    start: u64,
    /// Its header, or its place, already shows that it is no accident.
    announced: bool,
    /// It never passes its trial.
    doubtful: bool,
}

#[derive(Default)]
pub(super) struct Containers {
    cursor: u64,
    open: Option<Box<Stream>>,
    /// The name and end of the stream that last wrote to the outlet.
    unfinished_output: Option<(&'static str, u64)>,
    file_start: u64,
    in_git_pack: bool,
    outlet: Outlet,
}

impl Containers {
    pub(super) fn is_busy(&self) -> bool {
        self.open.is_some()
    }

    /// Whether everything from `position` on is inside one stream that has passed its trial.
    pub(super) fn covers(&self, position: u64) -> bool {
        self.open
            .as_ref()
            .is_some_and(|stream| !stream.doubtful && stream.start + TRIAL <= position)
    }

    pub(super) fn expect_file(&mut self, position: u64) {
        (self.file_start, self.in_git_pack) = (position, false);
    }

    pub(super) fn advance(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        while view.index(self.cursor) < view.bytes.len() {
            if let Some(stream) = self.open.take() {
                self.decode(stream, view, scan)?;
            } else if !self.search(view, scan)? {
                break;
            }
        }
        Ok(())
    }

    /// The bytes have ended, so an open stream was cut short.
    pub(super) fn end(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        while let Some(stream) = self.open.take() {
            self.close(&stream, Some(Unscannable::Corrupt(stream.name)), view, scan)?;
            self.advance(view, scan)?;
        }
        self.cursor = view.position(view.bytes.len());
        self.finish_output(scan)
    }

    /// Moves to the next signature. Returns false when more bytes are needed.
    fn search(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<bool, Refusal> {
        let from = view.index(self.cursor);
        let Some((skipped, header)) = magic::find(&view.bytes[from..]) else {
            self.cursor = view.position(from.max(view.bytes.len().saturating_sub(CUT_SIGNATURE)));
            return Ok(false);
        };
        let start = view.position(from + skipped);
        let starts_file = self.starts_file(from + skipped, view);
        self.cursor = start + 1;
        let doubtful = matches!(header, Header::Doubtful(_));
        let (format, name, data, announced) = match header {
            Header::Unfinished => {
                self.cursor = start;
                return Ok(false);
            }
            // PNG cuts its pixels into chunks, past the first of which they would decode to endless noise.
            Header::Stream(Format::Zlib) if view.bytes[..from + skipped].ends_with(b"IDAT") => {
                return Ok(true);
            }
            Header::Stream(format) | Header::Doubtful(format) => {
                (format, format.name(), start, starts_file)
            }
            Header::ZipMember(length) => (Format::Deflate, "zip", start + length as u64, true),
            Header::Closed(why) => return Err(why.into()),
            Header::Foreign(name) if starts_file && !view.place.guessed => {
                return Err(Unscannable::Unsupported(name).into());
            }
            Header::GitPack => {
                self.in_git_pack = true;
                return Ok(true);
            }
            Header::Foreign(_) | Header::Not => return Ok(true),
        };
        // Members that follow each other directly are one file, as parallel compressors write it.
        if self.unfinished_output != Some((name, start)) {
            self.finish_output(scan)?;
        }
        if scan.limits.decompressors == MAX_DECOMPRESSORS {
            return Err(Unscannable::Memory(name).into());
        }
        scan.limits.decompressors += 1;
        self.open = Some(Box::new(Stream {
            codec: Codec::new(format, scan.limits.memory())?,
            name,
            start,
            announced,
            doubtful,
        }));
        self.cursor = data;
        Ok(true)
    }

    /// At the start of a stream or a decoded run, after a tar header, or after a multipart header.
    fn starts_file(&self, at: usize, view: &View<'_>) -> bool {
        let before = &view.bytes[..at];
        let offset = view.position(at).saturating_sub(self.file_start);
        let after_tar_header = before
            .last_chunk::<512>()
            .is_some_and(|header| header[257..].starts_with(b"ustar"));
        offset == 0
            || (offset.is_multiple_of(TAR_BLOCK) && after_tar_header)
            || before.ends_with(b"\r\n\r\n")
            || (view.place.guessed && before.ends_with(&[SEPARATOR]))
    }

    fn decode(
        &mut self,
        mut stream: Box<Stream>,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        let name = stream.name;
        let (used, state) =
            stream
                .codec
                .feed(&view.bytes[view.index(self.cursor)..], &mut |piece| {
                    scan.limits.expand(piece.len())?;
                    scan.limits.leave_block(view.place.id);
                    self.outlet.write(piece, name, view.place, scan)
                })?;
        self.cursor += used as u64;
        match state {
            State::Open => {
                if stream.codec.is_inside_block() {
                    scan.limits.enter_block(view.place.id);
                }
                self.open = Some(stream);
                Ok(())
            }
            State::Ended => self.close(&stream, None, view, scan),
            State::Failed(why) => self.close(&stream, Some(why), view, scan),
        }
    }

    fn close(
        &mut self,
        stream: &Stream,
        fault: Option<Unscannable>,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        scan.limits.decompressors -= 1;
        scan.limits.leave_block(view.place.id);
        self.unfinished_output = Some((stream.name, self.cursor));
        let Some(fault) = fault else { return Ok(()) };
        if fault.is_lack_of_memory() {
            // This says nothing of the data, so the stream cannot be dismissed as chance.
            return Err(fault.into());
        }
        let on_trial = self.cursor < stream.start + TRIAL;
        let is_sure = match stream.codec.format() {
            // Two bytes are a weak signature, and other formats cut zlib streams up.
            Format::Zlib => self.in_git_pack && !on_trial,
            _ => stream.announced || !(on_trial || stream.doubtful),
        };
        if is_sure && (!view.place.guessed || matches!(fault, Unscannable::Memory(_))) {
            // A value in what was decoded is the better reason.
            self.finish_output(scan)?;
            return Err(fault.into());
        }
        if on_trial {
            self.cursor = stream.start + 1;
        }
        Ok(())
    }

    fn finish_output(&mut self, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        self.unfinished_output
            .take()
            .map_or(Ok(()), |(name, _)| self.outlet.finish(name, scan))
    }
}
