//! WebSocket frames (RFC 6455), without extensions: the gate lets none be negotiated.

use bytes::{Buf, BufMut, Bytes, BytesMut};

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;
const OPCODE: u8 = 0x0f;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const PING: u8 = 9;
const PONG: u8 = 10;
/// In place of a length, these say that it follows in two bytes or in eight.
const LENGTH_16: u8 = 126;
const LENGTH_64: u8 = 127;
pub const MASK_BYTES: usize = 4;
const MIN_HEADER_BYTES: usize = 2;
const MAX_HEADER_BYTES: usize = MIN_HEADER_BYTES + size_of::<u64>() + MASK_BYTES;
const MAX_CONTROL_BYTES: u64 = 125;
/// A longer frame goes on as several fragments, so no frame's length decides an allocation.
const MAX_FRAGMENT_BYTES: usize = 64 << 10;

pub const CLOSE: u8 = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a WebSocket frame is malformed or uses an extension")]
pub struct Malformed;

/// A frame, with its payload unmasked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub opcode: u8,
    /// Whether it ends its message.
    pub last: bool,
    pub payload: Bytes,
}

impl Frame {
    pub fn is_control(&self) -> bool {
        self.opcode >= CLOSE
    }

    /// A client masks its frames; a server does not.
    pub fn encode(&self, mask: Option<[u8; MASK_BYTES]>) -> Vec<u8> {
        let mut wire = Vec::with_capacity(self.payload.len() + MAX_HEADER_BYTES);
        wire.put_u8(self.opcode | if self.last { FINAL } else { 0 });
        let masked = if mask.is_some() { MASKED } else { 0 };
        match (
            u8::try_from(self.payload.len()),
            u16::try_from(self.payload.len()),
        ) {
            (Ok(length @ ..LENGTH_16), _) => wire.put_u8(masked | length),
            (_, Ok(length)) => {
                wire.put_u8(masked | LENGTH_16);
                wire.put_u16(length);
            }
            _ => {
                wire.put_u8(masked | LENGTH_64);
                wire.put_u64(self.payload.len() as u64);
            }
        }
        wire.extend(mask.iter().flatten());
        let start = wire.len();
        wire.extend_from_slice(&self.payload);
        apply(mask, &mut wire[start..]);
        wire
    }
}

/// Takes frames off the front of a growing buffer.
#[derive(Default)]
pub struct Decoder {
    current: Option<Header>,
}

struct Header {
    opcode: u8,
    last: bool,
    mask: Option<[u8; MASK_BYTES]>,
    remaining: u64,
}

impl Decoder {
    /// The next frame, or none if it needs more bytes.
    pub fn decode(&mut self, wire: &mut BytesMut) -> Result<Option<Frame>, Malformed> {
        if self.current.is_none() {
            self.current = take_header(wire)?;
        }
        let Some(header) = &mut self.current else {
            return Ok(None);
        };
        // A multiple of four, so that the mask stays in step.
        let length = usize::try_from(header.remaining)
            .unwrap_or(usize::MAX)
            .min(MAX_FRAGMENT_BYTES);
        if wire.len() < length {
            return Ok(None);
        }
        let mut payload = wire.split_to(length);
        apply(header.mask, &mut payload);
        header.remaining -= length as u64;
        let opcode = std::mem::replace(&mut header.opcode, CONTINUATION);
        let last = header.last && header.remaining == 0;
        self.current.take_if(|header| header.remaining == 0);
        Ok(Some(Frame {
            opcode,
            last,
            payload: payload.freeze(),
        }))
    }
}

fn take_header(wire: &mut BytesMut) -> Result<Option<Header>, Malformed> {
    let [first, second, ..] = wire[..] else {
        return Ok(None);
    };
    let opcode = first & OPCODE;
    let last = first & FINAL != 0;
    let masked = second & MASKED != 0;
    let mask_bytes = if masked { MASK_BYTES } else { 0 };
    let length_bytes = match second & !MASKED {
        LENGTH_16 => size_of::<u16>(),
        LENGTH_64 => size_of::<u64>(),
        _ => 0,
    };
    if wire.len() < MIN_HEADER_BYTES + length_bytes + mask_bytes {
        return Ok(None);
    }
    wire.advance(MIN_HEADER_BYTES);
    let remaining = if length_bytes == 0 {
        u64::from(second & !MASKED)
    } else {
        wire.get_uint(length_bytes)
    };
    let mask = masked.then(|| wire.get_u32().to_be_bytes());
    let sound = match opcode {
        CONTINUATION | TEXT | BINARY => true,
        CLOSE | PING | PONG => last && remaining <= MAX_CONTROL_BYTES,
        _ => false,
    };
    if sound && first & RESERVED == 0 {
        Ok(Some(Header {
            opcode,
            last,
            mask,
            remaining,
        }))
    } else {
        Err(Malformed)
    }
}

fn apply(mask: Option<[u8; MASK_BYTES]>, payload: &mut [u8]) {
    let Some(mask) = mask else { return };
    for word in payload.chunks_mut(MASK_BYTES) {
        word.iter_mut()
            .zip(mask)
            .for_each(|(byte, key)| *byte ^= key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(wire: &[u8], step: usize) -> Result<Vec<Frame>, Malformed> {
        let (mut decoder, mut buffer, mut frames) =
            (Decoder::default(), BytesMut::new(), Vec::new());
        for piece in wire.chunks(step) {
            buffer.extend_from_slice(piece);
            while let Some(frame) = decoder.decode(&mut buffer)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn the_masked_example_of_the_rfc_reads_and_writes() {
        let wire = [
            0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58,
        ];
        let hello = Frame {
            opcode: 1,
            last: true,
            payload: "Hello".into(),
        };
        assert_eq!(hello.encode(Some([0x37, 0xfa, 0x21, 0x3d])), wire);
        assert_eq!(decode(&wire, 1), Ok(vec![hello]));
    }

    #[test]
    fn a_long_frame_becomes_fragments_of_one_message() {
        let payload: Bytes = (0..=250).cycle().take(MAX_FRAGMENT_BYTES + 300).collect();
        let wire = Frame {
            opcode: 2,
            last: true,
            payload: payload.clone(),
        }
        .encode(Some([1, 2, 3, 4]));
        let first = Frame {
            opcode: 2,
            last: false,
            payload: payload.slice(..MAX_FRAGMENT_BYTES),
        };
        let second = Frame {
            opcode: CONTINUATION,
            last: true,
            payload: payload.slice(MAX_FRAGMENT_BYTES..),
        };
        assert!(decode(&wire, 999) == Ok(vec![first, second]));
    }

    #[test]
    fn compressed_unknown_and_oversized_control_frames_are_malformed() {
        for wire in [
            &[0xc1, 0][..],
            &[0x83, 0],
            &[0x09, 0],
            &[0x89, 0x7e, 0, 126],
        ] {
            assert_eq!(decode(wire, 1), Err(Malformed), "{wire:x?}");
        }
    }
}
