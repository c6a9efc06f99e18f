//! One stream of bytes at one depth of decoding, and the limits that all depths share.

use super::containers::Containers;
use super::escapes::Escapes;
use super::headerless::Headerless;
use super::identifiers;
use super::ledger::Pieces;
use super::marks::{self, Mark};
use super::numbers::Numbers;
use super::radix::Radix;
use super::wide::Wide;
use crate::compression::Expansion;
use crate::index::{Sampling, Strength, Table};
use crate::memory::{Memory, Reservation};
use crate::secret::WINDOW;
use crate::words::variety;
use crate::{Refusal, Unscannable};

/// Input is worked on in slices that stay in the processor's cache.
pub(super) const SLICE: usize = 16 * 1024;
/// How far a decoder can look back once it notices its encoding.
pub(super) const HISTORY: usize = 2048;
/// Stands between unrelated runs in a decoder's output. It is in no alphabet.
pub(super) const SEPARATOR: u8 = 0xff;
/// A stream up to this size, as most requests are, is searched for the smallest pieces too.
const CLOSE_SEARCH: u64 = 4096;
const MAX_DEPTH: u8 = 10;
/// All layers together may see this many bytes for each byte received or decompressed,
const WORK_RATIO: u64 = 48;
/// and this many besides.
const FREE_WORK: u64 = 4 << 20;
const MAX_LAYERS: usize = 4096;

/// What one stream has cost so far.
pub(super) struct Limits {
    expansion: Expansion,
    earned: u64,
    work: u64,
    layers: usize,
    /// Where the slice being scanned starts and ends in the outermost stream.
    slice: std::ops::Range<u64>,
    /// For each decompressor inside an unfinished block: its layer, and where the block began at the earliest.
    blocks: Vec<(usize, u64)>,
    pub decompressors: usize,
    /// The buffers of all layers.
    buffers: Reservation,
}

impl Limits {
    pub(super) fn new(memory: &Memory) -> Self {
        Self {
            expansion: Expansion::default(),
            earned: 0,
            work: 0,
            layers: 0,
            slice: 0..0,
            blocks: Vec::new(),
            decompressors: 0,
            buffers: memory.empty_reservation(),
        }
    }

    pub(super) fn memory(&self) -> &Memory {
        self.buffers.memory()
    }

    pub(super) fn admit(&mut self, count: usize) {
        self.slice = self.slice.end..self.slice.end + count as u64;
        self.earned += count as u64;
        self.expansion.read(count);
    }

    pub(super) fn expand(&mut self, count: usize) -> Result<(), Unscannable> {
        self.earned += count as u64;
        self.expansion.wrote(count)
    }

    pub(super) fn enter_block(&mut self, layer: usize) {
        if !self.blocks.iter().any(|block| block.0 == layer) {
            self.blocks.push((layer, self.slice.start));
        }
    }

    pub(super) fn leave_block(&mut self, layer: usize) {
        self.blocks.retain(|block| block.0 != layer);
    }

    pub(super) fn oldest_block(&self) -> Option<u64> {
        self.blocks.iter().map(|block| block.1).min()
    }
}

/// What every layer needs for one call.
pub(super) struct Scan<'a> {
    pub table: &'a Table,
    pub pieces: Pieces<'a>,
    pub limits: &'a mut Limits,
}

/// Where a layer sits in the tree.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub id: usize,
    depth: u8,
    /// Behind a text decoder, whose output is often noise. Damage proves nothing there.
    pub guessed: bool,
}

/// A layer's newest bytes, with some history before them.
pub(super) struct View<'a> {
    pub bytes: &'a [u8],
    /// The position of `bytes[0]` in the layer's stream.
    pub base: u64,
    pub marks: &'a [Mark],
    pub place: Place,
}

impl View<'_> {
    /// The index of a stream position, or 0 if that has been forgotten.
    pub(super) fn index(&self, position: u64) -> usize {
        usize::try_from(position.saturating_sub(self.base)).unwrap_or(usize::MAX)
    }

    pub(super) fn position(&self, index: usize) -> u64 {
        self.base + index as u64
    }

    /// The start of the run of `member` bytes that ends at `end`, but not before `floor`.
    pub(super) fn run_start(&self, floor: usize, end: usize, member: impl Fn(u8) -> bool) -> usize {
        end - self.bytes[floor..end]
            .iter()
            .rev()
            .take_while(|&&byte| member(byte))
            .count()
    }
}

#[derive(Default)]
pub(super) struct Layer {
    place: Place,
    window: Vec<u8>,
    base: u64,
    /// The same stream without anything but letters and digits.
    squeezed: Vec<u8>,
    marks: Vec<Mark>,
    containers: Containers,
    headerless: Headerless,
    radix: Radix,
    numbers: Numbers,
    wide: Wide,
    escapes: Escapes,
    /// Its share of [`Limits::buffers`].
    reserved: usize,
}

impl Layer {
    pub(super) fn root() -> Self {
        Self::default()
    }

    pub(super) fn feed(&mut self, bytes: &[u8], scan: &mut Scan<'_>) -> Result<(), Refusal> {
        if scan.table.is_empty() {
            return Ok(());
        }
        scan.limits.work += bytes.len() as u64;
        if scan.limits.work > FREE_WORK + scan.limits.earned * WORK_RATIO {
            return Err(Unscannable::TooDeep.into());
        }
        for slice in bytes.chunks(SLICE) {
            self.step(slice, scan)?;
            self.reserve_buffers(scan.limits)?;
        }
        Ok(())
    }

    /// Accounts for what the last step allocated, which is a few slices at most.
    fn reserve_buffers(&mut self, limits: &mut Limits) -> Result<(), Unscannable> {
        let bytes = size_of::<Self>()
            + self.window.capacity()
            + self.squeezed.capacity()
            + self.marks.capacity() * size_of::<Mark>()
            + self.radix.buffer_bytes()
            + self.numbers.buffer_bytes()
            + self.wide.buffer_bytes()
            + self.escapes.buffer_bytes();
        if bytes > self.reserved {
            limits.buffers.grow(bytes - self.reserved)?;
            self.reserved = bytes;
        }
        Ok(())
    }

    /// All that was fed, unless some has been forgotten.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        (self.base == 0).then_some(&self.window)
    }

    /// Ends the stream. What is fed afterwards starts a new one.
    pub(super) fn finish(&mut self, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        self.end_containers(scan)?;
        if self.radix.is_open()
            || self.numbers.is_open()
            || self.wide.is_open()
            || self.escapes.is_open()
        {
            self.step(&[SEPARATOR], scan)?;
        }
        Ok(())
    }

    fn end_containers(&mut self, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        self.containers.end(
            &View {
                bytes: &self.window,
                base: self.base,
                marks: &[],
                place: self.place,
            },
            scan,
        )
    }

    fn step(&mut self, slice: &[u8], scan: &mut Scan<'_>) -> Result<(), Refusal> {
        if self.window.len() > 2 * HISTORY {
            let forgotten = self.window.len() - HISTORY;
            self.window.drain(..forgotten);
            self.base += forgotten as u64;
        }
        let fresh = self.window.len();
        self.window.extend_from_slice(slice);
        self.look_up(fresh, scan)?;

        let view = View {
            bytes: &self.window,
            base: self.base,
            marks: &[],
            place: self.place,
        };
        self.containers.advance(&view, scan)?;
        if self.place.depth == 0 {
            self.headerless.advance(&view, fresh, scan)?;
        }
        if self.containers.covers(view.position(fresh)) {
            // Compressed bytes are not text. What they hold has just been scanned.
            return Ok(());
        }
        marks::find(&self.window, fresh, &mut self.marks);
        identifiers::unmark(&self.window, &mut self.marks);
        let view = View {
            marks: &self.marks,
            ..view
        };
        self.escapes.advance(&view, scan)?;
        self.radix.advance(&view, scan)?;
        self.numbers.advance(&view, scan)?;
        self.wide.advance(&view, scan)?;
        self.look_up_squeezed(slice, scan)
    }

    /// Whether the newest bytes are few and early enough to be searched closely.
    fn is_near_start(&self) -> bool {
        self.base + self.window.len() as u64 <= CLOSE_SEARCH
    }

    fn look_up(&self, fresh: usize, scan: &Scan<'_>) -> Result<(), Refusal> {
        let sampling = if self.is_near_start() {
            Sampling::Close
        } else {
            Sampling::Quick
        };
        scan.table.probe(
            &self.window,
            fresh.saturating_sub(Table::OVERLAP),
            sampling,
            &mut |span| {
                let via = match span.strength {
                    Strength::Whole => None,
                    Strength::Piece if span.text.end > fresh && scan.pieces.completes(&span) => {
                        Some("fragments")
                    }
                    Strength::Piece | Strength::Trace => return Ok(()),
                };
                let mut found = span.to_match();
                found.via.extend(via);
                Err(found.into())
            },
        )
    }

    /// Finds a value that was wrapped, spaced out or cut into a list, or whose punctuation changed.
    fn look_up_squeezed(&mut self, slice: &[u8], scan: &Scan<'_>) -> Result<(), Refusal> {
        self.squeezed
            .drain(..self.squeezed.len().saturating_sub(Table::OVERLAP));
        marks::squeeze(slice, &mut self.squeezed);
        let sampling = Sampling::Dense(if self.is_near_start() { 8 } else { WINDOW });
        scan.table.probe(&self.squeezed, 0, sampling, &mut |span| {
            if span.strength != Strength::Whole || !span.dense {
                return Ok(());
            }
            let mut found = span.to_match();
            found.via.push("separators");
            Err(found.into())
        })
    }
}

/// Where a decoder writes. The layer behind it is made on first use.
#[derive(Default)]
pub(super) struct Outlet {
    /// Short runs gather here, since each call into a layer has a fixed cost.
    pub pending: Vec<u8>,
    /// Where the current run starts in `pending`.
    run_start: usize,
    layer: Option<Box<Layer>>,
}

impl Outlet {
    /// Without the layer behind it, which accounts for itself.
    pub(super) fn buffer_bytes(&self) -> usize {
        self.pending.capacity()
    }

    /// Ends a run of a text decoder's output.
    pub(super) fn end_run(&mut self) {
        self.pending.push(SEPARATOR);
        self.run_start = self.pending.len();
    }

    /// Scans what a text decoder has written.
    pub(super) fn drain(
        &mut self,
        name: &'static str,
        parent: Place,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut pending = std::mem::take(&mut self.pending);
        self.write(
            &pending,
            name,
            Place {
                guessed: true,
                ..parent
            },
            scan,
        )?;
        pending.clear();
        (self.pending, self.run_start) = (pending, 0);
        Ok(())
    }

    /// Ends a run that is long enough to have held compressed data, which must not run on into the next.
    pub(super) fn end_long_run(
        &mut self,
        name: &'static str,
        parent: Place,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        let run = self.pending.get(self.run_start..).unwrap_or_default();
        if super::magic::occurs_in(run)
            || self
                .layer
                .as_ref()
                .is_some_and(|layer| layer.containers.is_busy())
        {
            self.drain(name, parent, scan)?;
            if let Some(layer) = &mut self.layer {
                layer
                    .end_containers(scan)
                    .map_err(|refusal| through(name, refusal))?;
            }
        }
        self.end_run();
        Ok(())
    }

    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        name: &'static str,
        parent: Place,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        if parent.depth == MAX_DEPTH {
            // A row of one character decodes to another such row for ever, and hides nothing.
            let is_filler = parent.guessed && variety(bytes) < 8;
            return if is_filler {
                Ok(())
            } else {
                Err(Unscannable::TooDeep.into())
            };
        }
        if self.layer.is_none() && scan.limits.layers == MAX_LAYERS {
            return Err(Unscannable::TooDeep.into());
        }
        let layer = self.layer.get_or_insert_with(|| {
            scan.limits.layers += 1;
            let place = Place {
                id: scan.limits.layers,
                depth: parent.depth + 1,
                guessed: parent.guessed,
            };
            Box::new(Layer {
                place,
                ..Layer::default()
            })
        });
        layer
            .feed(bytes, scan)
            .map_err(|refusal| through(name, refusal))
    }

    /// Ends a decompressor's output.
    pub(super) fn finish(
        &mut self,
        name: &'static str,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        let Some(layer) = &mut self.layer else {
            return Ok(());
        };
        layer
            .finish(scan)
            .map_err(|refusal| through(name, refusal))?;
        layer
            .containers
            .expect_file(layer.base + layer.window.len() as u64);
        Ok(())
    }
}

fn through(name: &'static str, mut refusal: Refusal) -> Refusal {
    if let Refusal::Secret(found) = &mut refusal {
        found.via.insert(0, name);
    }
    refusal
}
