//! Bytes written as a list of numbers: `73:65`, `0x73, 0x65`, `[115, 101]`, and the output of `xxd`,
//! `od` and `hexdump`, with its offsets and its column of text.
//!
//! A list does not say its base, so each number goes to every reading in which it makes sense.

use super::layer::{Outlet, Scan, View};
use super::marks;
use crate::Refusal;

const READINGS: [&str; 5] = [
    "hex list",
    "hex words",
    "decimal list",
    "octal list",
    "bit list",
];
const HEX: usize = 0;
/// Little-endian groups, as `hexdump` and `od -x` print them.
const WORDS: usize = 1;
const DECIMAL: usize = 2;
const OCTAL: usize = 3;
const BITS: usize = 4;

/// No byte or group takes more digits.
const LONGEST: usize = 8;
/// A reading that yields fewer bytes from a whole list cannot hold even a piece of a value.
const SHORTEST_READING: usize = 6;
/// A dump's text column is never wider.
const TEXT_COLUMN: usize = 80;

/// The list being read.
#[derive(Default)]
struct List {
    digits: [u8; LONGEST],
    length: usize,
    negative: bool,
    previous: u8,
    /// How many numbers this line has had.
    column: usize,
    /// What followed this line's offset, if it had one.
    after_offset: Option<u8>,
    /// How much of a dump's text column has been skipped.
    skipped: Option<usize>,
    /// How many bytes each reading has yielded.
    yielded: [usize; 5],
}

#[derive(Default)]
pub(super) struct Numbers {
    cursor: u64,
    open: Option<List>,
    outlets: [Outlet; 5],
}

impl Numbers {
    pub(super) fn buffer_bytes(&self) -> usize {
        self.outlets.iter().map(Outlet::buffer_bytes).sum()
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn advance(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        let mut at = view.index(self.cursor);
        if let Some(list) = self.open.take() {
            at = self.consume(list, at, view, scan)?;
        }
        for mark in view
            .marks
            .iter()
            .filter(|mark| mark.classes & marks::NUMBERS != 0)
        {
            if mark.end > at {
                let start = view.run_start(at, mark.end, |byte| marks::is(marks::NUMBERS, byte));
                at = self.consume(List::default(), start, view, scan)?;
            }
        }
        self.cursor = view.position(at);
        self.outlets
            .iter_mut()
            .zip(READINGS)
            .try_for_each(|(outlet, name)| outlet.drain(name, view.place, scan))
    }

    fn consume(
        &mut self,
        mut list: List,
        from: usize,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<usize, Refusal> {
        let Some(length) = view.bytes[from..]
            .iter()
            .position(|&byte| !list.accept(byte, &mut self.outlets))
        else {
            self.open = Some(list);
            return Ok(view.bytes.len());
        };
        for ((outlet, name), yielded) in self.outlets.iter_mut().zip(READINGS).zip(list.yielded) {
            if yielded < SHORTEST_READING && yielded <= outlet.pending.len() {
                outlet.pending.truncate(outlet.pending.len() - yielded);
            } else {
                outlet.end_long_run(name, view.place, scan)?;
            }
        }
        Ok(from + length)
    }
}

impl List {
    /// Takes one byte, and says whether the list goes on.
    fn accept(&mut self, byte: u8, outlets: &mut [Outlet; 5]) -> bool {
        let previous = std::mem::replace(&mut self.previous, byte);
        if let Some(skipped) = self.skipped.as_mut().filter(|_| byte != b'\n') {
            *skipped += 1;
            return *skipped <= TEXT_COLUMN && byte.is_ascii();
        }
        if byte.is_ascii_hexdigit() {
            if let Some(digit) = self.digits.get_mut(self.length) {
                *digit = (byte & 0xf) + if byte.is_ascii_digit() { 0 } else { 9 };
            }
            self.length += 1;
            return true;
        }
        if matches!(byte, b'x' | b'X') {
            self.length = 0;
            return true;
        }
        self.end_number(byte, outlets);
        // Java prints bytes with a sign. A hyphen right after a digit only separates.
        self.negative = byte == b'-' && !previous.is_ascii_hexdigit();
        match (byte, self.after_offset) {
            (b'\n', _) => (self.column, self.after_offset, self.skipped) = (0, None, None),
            (b' ', Some(b':')) if previous == b' ' && self.column > 1 => self.skipped = Some(0),
            (b'|' | b'>', Some(_)) => self.skipped = Some(0),
            // Stands for repeated lines in a dump.
            (b'*', _) if previous == b'\n' => {}
            _ => return marks::is(marks::NUMBERS, byte),
        }
        true
    }

    fn end_number(&mut self, next: u8, outlets: &mut [Outlet; 5]) {
        let length = std::mem::take(&mut self.length);
        let Some(digits) = self
            .digits
            .get(..length)
            .filter(|digits| !digits.is_empty())
        else {
            return;
        };
        let read = |base: u32| {
            digits
                .iter()
                .map(|&digit| u32::from(digit))
                .try_fold(0, |sum, digit| (digit < base).then(|| sum * base + digit))
        };
        let mut write = |reading: usize, bytes: &[u8]| {
            self.yielded[reading] += bytes.len();
            outlets[reading].pending.extend_from_slice(bytes);
        };
        self.column += 1;
        if length == 8
            && next != b':'
            && let Some(bits) = read(2)
        {
            write(BITS, &bits.to_le_bytes()[..1]);
        }
        // A dump's lines start with an offset, padded with zeros. A bare list of groups has none.
        let is_offset = next == b':'
            || (next == b' ' && length >= 7 && digits[0] == 0)
            || (length == 6 && digits[5] == 0 && digits[..2] == [0, 0]);
        if self.column == 1 && length >= 6 && is_offset {
            self.after_offset = Some(next);
            return;
        }
        let hex = read(16).unwrap_or_default();
        match length {
            1 | 2 => write(HEX, &hex.to_le_bytes()[..1]),
            4 | 8 => {
                write(HEX, &hex.to_be_bytes()[4 - length / 2..]);
                write(WORDS, &hex.to_le_bytes()[..length / 2]);
            }
            6 => write(HEX, &hex.to_be_bytes()[1..]),
            _ => {}
        }
        if length <= 3
            && let Some(Ok(byte)) = read(10).map(u8::try_from)
        {
            write(
                DECIMAL,
                &[if self.negative {
                    byte.wrapping_neg()
                } else {
                    byte
                }],
            );
        }
        if matches!(length, 3 | 6)
            && let Some(octal) = read(8)
        {
            write(OCTAL, &octal.to_le_bytes()[..length / 3]);
        }
    }
}
