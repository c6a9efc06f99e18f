//! The lines of a binary patch: zlib, then git's own base 85, with a letter for each line's length.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub fn encode(content: &[u8], text: &mut Vec<u8>) {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder
        .write_all(content)
        .and_then(|()| encoder.finish())
        .expect("writing to memory cannot fail");
    for line in compressed.chunks(LENGTHS.len()) {
        text.push(LENGTHS[line.len() - 1]);
        for group in line.chunks(4) {
            let number = u32::from_be_bytes(std::array::from_fn(|place| {
                group.get(place).copied().unwrap_or(0)
            }));
            text.extend(
                [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85_u32.pow(power) % 85) as usize]),
            );
        }
        text.push(b'\n');
    }
}

/// None unless the lines hold exactly `size` bytes.
pub fn decode(lines: &[&[u8]], size: u64) -> Option<Vec<u8>> {
    let mut values = [None; 256];
    (0..)
        .zip(DIGITS)
        .for_each(|(value, digit)| values[usize::from(*digit)] = Some(value));
    let mut compressed = Vec::new();
    for line in lines {
        let (length, digits) = line.split_first()?;
        let end = compressed.len() + LENGTHS.iter().position(|letter| letter == length)? + 1;
        for group in digits.chunks(5) {
            let add = |number: u32, digit: &u8| {
                number
                    .checked_mul(85)?
                    .checked_add(values[usize::from(*digit)]?)
            };
            compressed.extend(group.iter().try_fold(0, add)?.to_be_bytes());
        }
        compressed.truncate(end);
    }
    let mut content = Vec::new();
    ZlibDecoder::new(compressed.as_slice())
        .take(size.checked_add(1)?)
        .read_to_end(&mut content)
        .ok()?;
    (content.len() as u64 == size).then_some(content)
}
