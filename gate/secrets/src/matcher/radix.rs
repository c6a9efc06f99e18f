//! Base64, base32, hex and binary digits: a fixed number of bits for each character.
//!
//! Nothing says where in a run the encoding starts (`/upload/c2Vj...`), so each run is decoded from
//! every phase.

use super::identifiers::{self, SHORTEST_BASE64};
use super::layer::{Outlet, Scan, View};
use super::marks;
use crate::Refusal;

const NOT_A_DIGIT: u8 = 0xff;
/// After a line this long, indentation, a space or a host name's dot does not end the run.
const WRAPPED_LINE: usize = 32;
/// No compressed stream that holds a value is shorter.
const LONG_RUN_BITS: usize = 20 * 8;

struct Alphabet {
    name: &'static str,
    class: u8,
    bits: usize,
    phases: usize,
    shortest_run: usize,
    values: [u8; 256],
}

const fn alphabet(
    name: &'static str,
    class: u8,
    bits: usize,
    shortest_run: usize,
    spellings: &[&[u8]],
) -> Alphabet {
    let mut values = [NOT_A_DIGIT; 256];
    let mut spelling = 0;
    while spelling < spellings.len() {
        let mut value = 0u8;
        while (value as usize) < spellings[spelling].len() {
            values[spellings[spelling][value as usize] as usize] = value;
            value += 1;
        }
        spelling += 1;
    }
    Alphabet {
        name,
        class,
        bits,
        phases: 8 >> bits.trailing_zeros(),
        shortest_run,
        values,
    }
}

static ALPHABETS: [Alphabet; 5] = [
    alphabet(
        "base64",
        marks::BASE64,
        6,
        SHORTEST_BASE64,
        &[
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ],
    ),
    alphabet(
        "hex",
        marks::HEX,
        4,
        marks::SURE_RUN,
        &[b"0123456789abcdef", b"0123456789ABCDEF"],
    ),
    alphabet(
        "base32",
        marks::BASE32_UPPER,
        5,
        20,
        &[b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"],
    ),
    alphabet(
        "base32",
        marks::BASE32_LOWER,
        5,
        20,
        &[b"abcdefghijklmnopqrstuvwxyz234567"],
    ),
    alphabet("bits", marks::HEX, 1, 64, &[b"01"]),
];

impl Alphabet {
    fn continues(&self, byte: u8) -> bool {
        self.values[usize::from(byte)] != NOT_A_DIGIT || matches!(byte, b'\r' | b'\n')
    }

    /// Whether a finished run is a name, a path or a hash.
    fn dismisses(&self, run: &[u8]) -> bool {
        self.class == marks::BASE64 && identifiers::is_identifier(run)
    }
}

#[derive(Default)]
pub(super) struct Radix([Decoder; 5]);

impl Radix {
    pub(super) fn buffer_bytes(&self) -> usize {
        let of_phase = |phase: &Phase| size_of::<Phase>() + phase.outlet.buffer_bytes();
        let of_decoder = |decoder: &Decoder| {
            decoder.values.capacity() + decoder.phases.iter().map(of_phase).sum::<usize>()
        };
        self.0.iter().map(of_decoder).sum()
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.iter().any(|decoder| decoder.run.is_some())
    }

    pub(super) fn advance(&mut self, view: &View<'_>, scan: &mut Scan<'_>) -> Result<(), Refusal> {
        self.0
            .iter_mut()
            .zip(&ALPHABETS)
            .try_for_each(|(decoder, alphabet)| decoder.advance(alphabet, view, scan))
    }
}

#[derive(Default)]
struct Run {
    digits: usize,
    line: usize,
    in_gap: bool,
}

#[derive(Default)]
struct Phase {
    bits: u32,
    count: usize,
    outlet: Outlet,
}

#[derive(Default)]
struct Decoder {
    cursor: u64,
    run: Option<Run>,
    values: Vec<u8>,
    phases: Vec<Phase>,
}

impl Decoder {
    fn advance(
        &mut self,
        alphabet: &Alphabet,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        let mut at = view.index(self.cursor);
        let mut examined = 0;
        if let Some(run) = self.run.take() {
            at = self.consume(run, at, alphabet, view, scan)?;
        }
        for mark in view
            .marks
            .iter()
            .filter(|mark| mark.classes & alphabet.class != 0)
        {
            if mark.end <= at.max(examined) {
                continue;
            }
            let start = view.run_start(at, mark.end, |byte| alphabet.continues(byte));
            let end = mark.end
                + view.bytes[mark.end..]
                    .iter()
                    .take_while(|&&byte| alphabet.continues(byte))
                    .count();
            let run = &view.bytes[start..end];
            examined = end;
            if run.len() >= alphabet.shortest_run
                && (end == view.bytes.len() || !alphabet.dismisses(run))
            {
                at = self.consume(Run::default(), start, alphabet, view, scan)?;
            }
        }
        self.cursor = view.position(at);
        self.phases
            .iter_mut()
            .try_for_each(|phase| phase.outlet.drain(alphabet.name, view.place, scan))
    }

    /// Decodes from `at` to the end of the run or of the view, and returns where it stopped.
    fn consume(
        &mut self,
        mut run: Run,
        mut at: usize,
        alphabet: &Alphabet,
        view: &View<'_>,
        scan: &mut Scan<'_>,
    ) -> Result<usize, Refusal> {
        self.values.clear();
        loop {
            let before = self.values.len();
            let values = view.bytes[at..]
                .iter()
                .map(|&byte| alphabet.values[usize::from(byte)]);
            let count = values
                .clone()
                .take_while(|&value| value != NOT_A_DIGIT)
                .count();
            self.values.extend(values.take(count));
            at += count;
            if self.values.len() > before {
                run.line = count + if run.in_gap { 0 } else { run.line };
                run.in_gap = false;
            }
            match view.bytes.get(at) {
                Some(b'\r' | b'\n') => {}
                Some(b' ' | b'\t' | b'.') if run.line >= WRAPPED_LINE => {}
                _ => break,
            }
            run.in_gap = true;
            at += 1;
        }
        self.phases.resize_with(alphabet.phases, Phase::default);
        for (skipped, phase) in self.phases.iter_mut().enumerate() {
            let values = self
                .values
                .get(skipped.saturating_sub(run.digits)..)
                .unwrap_or_default();
            match alphabet.bits {
                6 => phase.push::<6, 4, 3>(values),
                5 => phase.push::<5, 8, 5>(values),
                4 => phase.push::<4, 8, 4>(values),
                _ => phase.push::<1, 8, 1>(values),
            }
        }
        run.digits += self.values.len();
        if at == view.bytes.len() {
            self.run = Some(run);
            return Ok(at);
        }
        for phase in &mut self.phases {
            phase.count = 0;
            if run.digits * alphabet.bits >= LONG_RUN_BITS {
                phase.outlet.end_long_run(alphabet.name, view.place, scan)?;
            } else {
                phase.outlet.end_run();
            }
        }
        Ok(at)
    }
}

impl Phase {
    /// `DIGITS` digits of `BITS` bits make exactly `BYTES` bytes.
    fn push<const BITS: usize, const DIGITS: usize, const BYTES: usize>(
        &mut self,
        mut values: &[u8],
    ) {
        while let Some((&value, rest)) = values.split_first().filter(|_| self.count != 0) {
            self.push_one(value, BITS);
            values = rest;
        }
        let (groups, rest) = values.as_chunks::<DIGITS>();
        let output = &mut self.outlet.pending;
        let start = output.len();
        output.resize(start + groups.len() * BYTES, 0);
        for (bytes, group) in output[start..]
            .as_chunks_mut::<BYTES>()
            .0
            .iter_mut()
            .zip(groups)
        {
            let joined = group
                .iter()
                .fold(0u64, |joined, &value| joined << BITS | u64::from(value));
            bytes.copy_from_slice(&joined.to_be_bytes()[8 - BYTES..]);
        }
        for &value in rest {
            self.push_one(value, BITS);
        }
    }

    fn push_one(&mut self, value: u8, bits: usize) {
        self.bits = self.bits << bits | u32::from(value);
        self.count += bits;
        if self.count >= 8 {
            self.count -= 8;
            self.outlet
                .pending
                .push((self.bits >> self.count).to_le_bytes()[0]);
        }
    }
}
