//! Any bytes, cut anywhere, give the same WebSocket frames, and those survive being written again.

#![no_main]

#[expect(dead_code, reason = "the relay uses the rest")]
#[path = "../../src/proxy/frames.rs"]
mod frames;

use frames::{Decoder, Frame};

fn decode(wire: &[u8], step: usize) -> Vec<Frame> {
    let (mut decoder, mut buffer, mut frames) =
        (Decoder::default(), bytes::BytesMut::new(), Vec::new());
    for piece in wire.chunks(step) {
        buffer.extend_from_slice(piece);
        loop {
            match decoder.decode(&mut buffer) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(_) => return frames,
            }
        }
    }
    frames
}

libfuzzer_sys::fuzz_target!(|input: (u8, Option<[u8; 4]>, &[u8])| {
    let (step, mask, wire) = input;
    let frames = decode(wire, usize::MAX);
    assert_eq!(decode(wire, usize::from(step) + 1), frames);
    let again: Vec<u8> = frames.iter().flat_map(|frame| frame.encode(mask)).collect();
    assert_eq!(decode(&again, usize::MAX), frames);
});
