//! UTF-16 in either byte order: drops the zero that stands beside each character.

use super::layer::{Outlet, Scan, View};
use super::marks;
use crate::Refusal;

#[derive(Default)]
pub(super) struct Wide {
    /// Inside a run, the position of the next character.
    cursor: u64,
    open: bool,
    outlet: Outlet,
}

impl Wide {
    pub(super) fn buffer_bytes(&self) -> usize {
        self.outlet.buffer_bytes()
    }

    pub(super) fn is_open(&self) -> bool {
        self.open
    }

    pub(super) fn advance(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        let mut at = view.index(self.cursor);
        if self.open {
            at = self.consume(at, view, scan)?;
        }
        for mark in view
            .marks
            .iter()
            .filter(|mark| mark.classes & (marks::WIDE_EVEN | marks::WIDE_ODD) != 0)
        {
            let mut start = mark.end
                - if mark.classes & marks::WIDE_EVEN == 0 {
                    1
                } else {
                    2
                };
            if start < at {
                continue;
            }
            while start >= at + 2 && view.bytes[start - 1] == 0 && view.bytes[start - 2] != 0 {
                start -= 2;
            }
            self.outlet.pending.push(view.bytes[start]);
            at = self.consume(start + 2, view, scan)?;
        }
        self.cursor = view.position(at);
        self.outlet.drain("utf-16", view.place, scan)
    }

    fn consume(
        &mut self,
        mut at: usize,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<usize, Refusal> {
        self.open = true;
        while let Some(&character) = view.bytes.get(at) {
            if character == 0 || at == 0 || view.bytes[at - 1] != 0 {
                self.open = false;
                self.outlet.end_long_run("utf-16", view.place, scan)?;
                break;
            }
            self.outlet.pending.push(character);
            at += 2;
        }
        Ok(at)
    }
}
