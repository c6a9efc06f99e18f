//! Stars known values in a stream of output. This guards against accidents; it is not a boundary.

use std::convert::Infallible;
use std::sync::Arc;

use super::locate;
use crate::Index;
use crate::index::{Sampling, Table};
use crate::memory::Memory;

/// A word longer than this is shown without waiting for its end.
const LONGEST_HELD: usize = 4096;
/// Shown bytes that are searched again with the next, for a value that a pause cut in two.
const CONTEXT: usize = 64;

/// Stars known values in one output stream.
pub struct Masker {
    index: Arc<Index>,
    /// The last bytes that were shown, as they came, and then the held ones.
    text: Vec<u8>,
    shown: usize,
}

impl Masker {
    /// Use one for stdout and another for stderr.
    pub fn new(index: Arc<Index>) -> Self {
        Self {
            index,
            text: Vec::new(),
            shown: 0,
        }
    }

    /// Returns what may be shown now. An unfinished last word is held back.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.text.extend_from_slice(chunk);
        let table = self.index.table();
        if table.is_empty() {
            return self.show(&table, self.text.len());
        }
        let word = self
            .text
            .iter()
            .rev()
            .take(LONGEST_HELD)
            .take_while(|byte| byte.is_ascii_graphic())
            .count();
        self.show(
            &table,
            (self.text.len() - word).min(self.unfinished_value(&table)),
        )
    }

    /// Whether [`Self::flush`] has anything to do. If so, call it after some 20 ms without output.
    pub fn is_holding(&self) -> bool {
        self.unfinished_value(&self.index.table()) > self.shown
    }

    /// Returns the held word, unless it is the start of a known value.
    pub fn flush(&mut self) -> Vec<u8> {
        let table = self.index.table();
        self.show(&table, self.unfinished_value(&table))
    }

    /// Returns all that is left, at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        self.show(&self.index.table(), self.text.len())
    }

    /// Where a value starts that the text ends in the middle of, or else the end.
    fn unfinished_value(&self, table: &Table) -> usize {
        let mut start = self.text.len();
        let Ok(()) = table.probe::<Infallible>(
            &self.text,
            start.saturating_sub(Table::OVERLAP),
            Sampling::Close,
            &mut |span| {
                if span.text.end == self.text.len()
                    && span.covered.start == 0
                    && span.covered.end < span.secret_length
                {
                    start = start.min(span.text.start);
                }
                Ok(())
            },
        );
        start
    }

    fn show(&mut self, table: &Table, end: usize) -> Vec<u8> {
        if end <= self.shown {
            return Vec::new();
        }
        let mut places = locate::places(table, &self.text, &Memory::default());
        // Output that cannot be scanned is no known value, and stdout is the workload's.
        places.retain(|place| {
            place.found.is_some() && place.range.end > self.shown && place.range.start < end
        });
        for place in &mut places {
            place.range =
                place.range.start.saturating_sub(self.shown)..place.range.end.min(end) - self.shown;
        }
        let output = locate::replace(&self.text[self.shown..end], &mut places, |_| {
            "***".to_owned()
        });
        let forgotten = end.saturating_sub(CONTEXT);
        self.text.drain(..forgotten);
        self.shown = end - forgotten;
        output
    }
}
