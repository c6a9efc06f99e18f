//! Counts HTTP/2 frames by their headers (RFC 9113, sections 3.4, 4.1 and 6). It judges nothing:
//! h2 does, and ends a connection whose frames are malformed.

const CLIENT_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
/// The first bit of a stream's number is reserved, and ignored.
const STREAM_BITS: u32 = u32::MAX >> 1;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// DATA frames that are not empty.
    pub data: usize,
    /// HEADERS frames with which a client opens a stream.
    pub requests: usize,
    /// A client's further HEADERS frames.
    pub trailers: usize,
}

pub struct FrameCounter {
    position: Position,
    /// The highest stream that a client has opened; none if the peer is a server.
    last_stream: Option<u32>,
    is_inside_field_block: bool,
}

enum Position {
    /// This much of the client's preface is still to come.
    Preface(&'static [u8]),
    Header {
        bytes: [u8; FRAME_HEADER_BYTES],
        filled: usize,
    },
    /// This much of a frame is still to come.
    Payload(usize),
    NotHttp2,
}

impl FrameCounter {
    /// For a client, which may turn out to speak HTTP/1.1.
    pub fn of_client() -> Self {
        Self {
            position: Position::Preface(CLIENT_PREFACE),
            last_stream: Some(0),
            is_inside_field_block: false,
        }
    }

    pub fn of_server() -> Self {
        Self {
            position: Position::Payload(0),
            last_stream: None,
            is_inside_field_block: false,
        }
    }

    pub fn may_be_http2(&self) -> bool {
        !matches!(self.position, Position::NotHttp2)
    }

    /// Whether h2 may hold headers or trailers that it has begun to decode.
    pub fn is_inside_field_block(&self) -> bool {
        self.is_inside_field_block
    }

    /// Counts the frames whose header ends in `input`.
    pub fn count(&mut self, mut input: &[u8]) -> Counts {
        let mut counts = Counts::default();
        while let [byte, rest @ ..] = input {
            match &mut self.position {
                Position::NotHttp2 => break,
                Position::Preface([]) | Position::Payload(0) => {
                    self.position = Position::Header {
                        bytes: [0; FRAME_HEADER_BYTES],
                        filled: 0,
                    };
                }
                Position::Preface([expected, preface @ ..]) if expected == byte => {
                    self.position = Position::Preface(preface);
                    input = rest;
                }
                Position::Preface(_) => self.position = Position::NotHttp2,
                Position::Payload(left) => {
                    let skipped = input.len().min(*left);
                    *left -= skipped;
                    input = &input[skipped..];
                }
                Position::Header { bytes, filled } => {
                    bytes[*filled] = *byte;
                    *filled += 1;
                    input = rest;
                    if *filled == FRAME_HEADER_BYTES {
                        let header = *bytes;
                        self.start_frame(header, &mut counts);
                    }
                }
            }
        }
        counts
    }

    fn start_frame(&mut self, header: [u8; FRAME_HEADER_BYTES], counts: &mut Counts) {
        let [high, middle, low, kind, flags, stream @ ..] = header;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let stream = u32::from_be_bytes(stream) & STREAM_BITS;
        self.position = Position::Payload(length);
        // The last frame of a block may itself stay unfinished, so only the next frame ends the block.
        self.is_inside_field_block =
            kind == CONTINUATION || (kind == HEADERS && flags & END_HEADERS == 0);
        match (kind, &mut self.last_stream) {
            (DATA, _) if length > 0 => counts.data += 1,
            (HEADERS, Some(last)) if stream > *last => {
                *last = stream;
                counts.requests += 1;
            }
            (HEADERS, Some(_)) => counts.trailers += 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: u8) -> Vec<u8> {
        [
            &[0, 0, length, kind, flags, 0, 0, 0, 1][..],
            &vec![1; length.into()],
        ]
        .concat()
    }

    fn counted(wire: &[u8], step: usize) -> Counts {
        let mut counter = FrameCounter::of_client();
        let mut total = Counts::default();
        for counts in wire.chunks(step).map(|piece| counter.count(piece)) {
            total.data += counts.data;
            total.requests += counts.requests;
            total.trailers += counts.trailers;
        }
        total
    }

    #[test]
    fn frames_are_counted_however_they_are_cut_and_only_after_the_preface() {
        let head = frame(HEADERS, END_HEADERS, 3);
        let frames = [
            head.clone(),
            frame(DATA, 0, 0),
            frame(DATA, 0, 40),
            frame(0xfa, 0, 20),
            frame(DATA, 0, 1),
            head,
        ]
        .concat();
        let expected = Counts {
            data: 2,
            requests: 1,
            trailers: 1,
        };
        for step in 1..100 {
            assert_eq!(counted(&[CLIENT_PREFACE, &frames].concat(), step), expected);
            assert_eq!(
                counted(&[b"POST", &frames[..]].concat(), step),
                Counts::default()
            );
        }
    }

    #[test]
    fn a_field_block_in_several_frames_is_open_until_another_frame_starts() {
        let mut counter = FrameCounter::of_server();
        for (wire, is_open) in [
            (frame(HEADERS, END_HEADERS, 3), false),
            (frame(HEADERS, 0, 3), true),
            (frame(CONTINUATION, END_HEADERS, 3), true),
            (frame(DATA, 0, 3), false),
        ] {
            counter.count(&wire);
            assert_eq!(counter.is_inside_field_block(), is_open);
        }
    }
}
