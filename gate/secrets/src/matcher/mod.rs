//! Checks streams for known values, however they are encoded.
//!
//! A stream is a [`layer::Layer`]. It looks its bytes up in the table, and offers them to a few decoders.
//! Each decoder picks out what could be its encoding and writes the result to a layer of its own, so
//! decoders nest in any order. All of them decode as far as the input allows, and keep their place
//! between chunks.

mod chain;
mod containers;
mod escapes;
mod headerless;
mod identifiers;
mod layer;
mod ledger;
mod magic;
mod marks;
mod numbers;
mod radix;
mod signs;
mod vectors;
mod wide;

use std::sync::Arc;

use layer::{Layer, Limits, SLICE, Scan};
pub(crate) use ledger::{Ledger, Pieces};

use crate::index::Table;
use crate::memory::Memory;
use crate::{ContentDecoder, Index, Refusal, Secret, Unscannable};

/// Scanned bytes that still wait, so that the start of a value does not leave before it is recognised.
const HOLDBACK: u64 = 512;
/// The most that may wait for the end of a compressed block. bzip2's are the largest, at 900 kB.
const MAX_HELD: u64 = 4 << 20;

pub(crate) fn scan_whole(
    table: &Table,
    pieces: Pieces<'_>,
    bytes: &[u8],
    memory: &Memory,
) -> Result<(), Refusal> {
    if table.is_empty() {
        return Ok(());
    }
    let mut scan = Scan {
        table,
        pieces,
        limits: &mut Limits::new(memory),
    };
    let mut root = Layer::root();
    for slice in bytes.chunks(SLICE) {
        scan.limits.admit(slice.len());
        root.feed(slice, &mut scan)?;
    }
    root.finish(&mut scan)
}

impl Index {
    /// Checks `bytes` on their own, with no memory of earlier calls. `Ok` means clean.
    pub fn find(&self, bytes: &[u8]) -> Result<(), Refusal> {
        scan_whole(
            &self.table(),
            Pieces::AddUp(&Ledger::default()),
            bytes,
            &Memory::default(),
        )
    }
}

/// One session's view of what has left so far. Clones share it.
#[derive(Clone, Debug)]
pub struct Tracker {
    index: Arc<Index>,
    ledger: Arc<Ledger>,
    /// Without one, each scan has a limit of its own.
    memory: Option<Memory>,
}

impl Tracker {
    /// Starts with no piece seen.
    pub fn new(index: Arc<Index>) -> Self {
        Self {
            index,
            ledger: Arc::default(),
            memory: None,
        }
    }

    /// The same view, whose scans draw on `memory`.
    #[must_use]
    pub fn within(&self, memory: Memory) -> Self {
        Self {
            memory: Some(memory),
            ..self.clone()
        }
    }

    /// The same view of what has left, which looks only for the values that are `sought`.
    #[must_use]
    pub fn seeking(&self, is_sought: impl Fn(&Secret) -> bool + Send + Sync + 'static) -> Self {
        Self {
            index: Arc::new(self.index.seeking(is_sought)),
            ..self.clone()
        }
    }

    /// What its next scan draws on.
    pub fn memory(&self) -> Memory {
        self.memory.clone().unwrap_or_default()
    }

    /// The index behind it.
    pub fn index(&self) -> &Arc<Index> {
        &self.index
    }

    /// Checks one whole part of a request: a host, a path and query, a header, a small body.
    pub fn check(&self, part: &[u8]) -> Result<(), Refusal> {
        let table = self.index.table();
        scan_whole(&table, Pieces::AddUp(&self.ledger), part, &self.memory())?;
        self.ledger.follow(&table, part)
    }

    /// Starts to check a body, a TCP stream or a WebSocket's payloads.
    pub fn stream(&self) -> Matcher {
        Matcher {
            index: Arc::clone(&self.index),
            ledger: Arc::clone(&self.ledger),
            declared: None,
            declared_block: 0,
            root: Box::new(Layer::root()),
            limits: Limits::new(&self.memory()),
            fed: 0,
            released: 0,
            refusal: None,
        }
    }
}

/// Checks one stream. The caller queues what it feeds, and forwards only as much as each call releases.
/// After a refusal, every call refuses and nothing more is released.
pub struct Matcher {
    index: Arc<Index>,
    ledger: Arc<Ledger>,
    declared: Option<ContentDecoder>,
    /// Where the declared encoding's unfinished block starts, at the earliest.
    declared_block: u64,
    root: Box<Layer>,
    limits: Limits,
    fed: u64,
    released: u64,
    refusal: Option<Refusal>,
}

impl Matcher {
    /// A matcher that knows no other stream, as for an exported file. See also [`Tracker::stream`].
    pub fn new(index: Arc<Index>) -> Self {
        Tracker::new(index).stream()
    }

    /// Declares the stream's `Content-Encoding`. Feed and forward the encoded bytes.
    pub fn with_encoding(mut self, content_encoding: &str) -> Result<Self, Unscannable> {
        let decoder = ContentDecoder::within(content_encoding, self.limits.memory())?;
        let encoded = decoder.names().next().is_some();
        self.declared = encoded.then_some(decoder);
        Ok(self)
    }

    /// Scans `chunk`. Returns how many more bytes, from the front of the caller's queue, may leave.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<usize, Refusal> {
        self.guarded(|matcher, table| {
            chunk
                .chunks(SLICE)
                .try_for_each(|slice| matcher.scan(table, slice))
        })?;
        Ok(self.release(self.decoded().saturating_sub(HOLDBACK)))
    }

    /// Call when the sender pauses. Releases every scanned byte; matching carries on across the pause.
    /// Only an unfinished zstd or bzip2 block stays behind.
    pub fn flush(&mut self) -> usize {
        if self.refusal.is_some() {
            0
        } else {
            self.release(self.decoded())
        }
    }

    /// How many bytes were fed and not yet released.
    pub fn held(&self) -> usize {
        usize::try_from(self.fed - self.released).unwrap_or(usize::MAX)
    }

    /// Ends the stream and releases the rest.
    pub fn finish(&mut self) -> Result<usize, Refusal> {
        self.guarded(|matcher, table| {
            let pieces = Pieces::AddUp(&matcher.ledger);
            if let Some(whole) = matcher.root.whole() {
                matcher.ledger.follow(table, whole)?;
            }
            matcher.root.finish(&mut Scan {
                table,
                pieces,
                limits: &mut matcher.limits,
            })?;
            Ok(matcher
                .declared
                .as_ref()
                .map_or(Ok(()), ContentDecoder::finish)?)
        })?;
        Ok(self.release(self.fed))
    }

    fn guarded(
        &mut self,
        work: impl FnOnce(&mut Self, &Table) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if self.refusal.is_none() {
            let table = self.index.table();
            self.refusal = work(self, &table).err();
            if let (Some(Refusal::Secret(found)), Some(declared)) =
                (&mut self.refusal, &self.declared)
            {
                found.via.splice(..0, declared.names());
            }
        }
        self.refusal.clone().map_or(Ok(()), Err)
    }

    fn scan(&mut self, table: &Table, slice: &[u8]) -> Result<(), Refusal> {
        let start = self.fed;
        self.fed += slice.len() as u64;
        self.limits.admit(slice.len());
        let mut scan = Scan {
            table,
            pieces: Pieces::AddUp(&self.ledger),
            limits: &mut self.limits,
        };
        match &mut self.declared {
            Some(decoder) => {
                if !decoder.is_inside_block() {
                    self.declared_block = start;
                }
                decoder.feed(slice, |piece| {
                    self.declared_block = start;
                    scan.limits.expand(piece.len())?;
                    self.root.feed(piece, &mut scan)
                })?;
            }
            None => self.root.feed(slice, &mut scan)?,
        }
        if self.fed - self.decoded() > MAX_HELD {
            Err(Unscannable::Memory("compressed").into())
        } else {
            Ok(())
        }
    }

    /// How far the stream has been decoded and scanned.
    fn decoded(&self) -> u64 {
        let declared = self
            .declared
            .as_ref()
            .is_some_and(ContentDecoder::is_inside_block);
        let waiting = declared
            .then_some(self.declared_block)
            .into_iter()
            .chain(self.limits.oldest_block());
        waiting.min().unwrap_or(self.fed)
    }

    fn release(&mut self, until: u64) -> usize {
        let count = until.saturating_sub(self.released);
        self.released += count;
        usize::try_from(count).unwrap_or(usize::MAX)
    }
}
