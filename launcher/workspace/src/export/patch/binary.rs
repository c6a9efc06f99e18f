//! The lines of a binary patch: zlib, then git's own base 85, with a letter for each line's length.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::content::Content;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BASE: u32 = 85;
/// The letter for a line of one byte comes first.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LINE_BYTES: usize = LENGTHS.len();
/// Each group of bytes is one number, which is written as a group of digits.
const GROUP_BYTES: usize = 4;
const GROUP_DIGITS: usize = 5;

pub fn encode(content: &Content, patch: &mut impl Write) -> io::Result<()> {
    let lines = LineWriter {
        patch,
        pending: Vec::new(),
    };
    let mut compressor = ZlibEncoder::new(lines, Compression::fast());
    content.read(|piece| compressor.write_all(piece))?;
    compressor.finish()?.finish()
}

/// Takes compressed bytes, and writes each line once it is full.
struct LineWriter<'a, Patch> {
    patch: &'a mut Patch,
    pending: Vec<u8>,
}

impl<Patch: Write> LineWriter<'_, Patch> {
    fn write_pending(&mut self, length: usize) -> io::Result<()> {
        let mut text = Vec::new();
        for line in self.pending[..length].chunks(LINE_BYTES) {
            encode_line(line, &mut text);
        }
        self.pending.drain(..length);
        self.patch.write_all(&text)
    }

    fn finish(mut self) -> io::Result<()> {
        self.write_pending(self.pending.len())
    }
}

impl<Patch: Write> Write for LineWriter<'_, Patch> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        let full_lines = self.pending.len() / LINE_BYTES;
        self.write_pending(full_lines * LINE_BYTES)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.patch.flush()
    }
}

fn encode_line(line: &[u8], text: &mut Vec<u8>) {
    text.push(LENGTHS[line.len() - 1]);
    for group in line.chunks(GROUP_BYTES) {
        let mut padded = [0; GROUP_BYTES];
        padded[..group.len()].copy_from_slice(group);
        let mut number = u32::from_be_bytes(padded);
        let mut digits = [0; GROUP_DIGITS];
        for digit in digits.iter_mut().rev() {
            *digit = DIGITS[(number % BASE) as usize];
            number /= BASE;
        }
        text.extend_from_slice(&digits);
    }
    text.push(b'\n');
}

/// None unless the lines of `text` hold exactly `size` bytes.
pub fn decode(text: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut values: DigitValues = [None; _];
    for (value, digit) in (0..).zip(DIGITS) {
        values[usize::from(*digit)] = Some(value);
    }
    let mut compressed = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        decode_line(line.strip_suffix(b"\n")?, &values, &mut compressed)?;
    }
    // The extra byte tells content that fits from content that was cut.
    let mut decompressor = ZlibDecoder::new(compressed.as_slice()).take(size.checked_add(1)?);
    let mut content = Vec::new();
    decompressor.read_to_end(&mut content).ok()?;
    (content.len() as u64 == size).then_some(content)
}

/// For each byte, its value as a digit.
type DigitValues = [Option<u32>; 1 << u8::BITS];

fn decode_line(line: &[u8], values: &DigitValues, compressed: &mut Vec<u8>) -> Option<()> {
    let (letter, digits) = line.split_first()?;
    let length = LENGTHS.iter().position(|known| known == letter)? + 1;
    let end = compressed.len() + length;
    for group in digits.chunks(GROUP_DIGITS) {
        let mut number = 0_u32;
        for digit in group {
            let value = values[usize::from(*digit)]?;
            number = number.checked_mul(BASE)?.checked_add(value)?;
        }
        compressed.extend(number.to_be_bytes());
    }
    // The last group was padded.
    compressed.truncate(end);
    Some(())
}
