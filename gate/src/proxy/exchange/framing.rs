//! Where a request's body ends, as the guest said it and as the gate says it again.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Version};
use hyper::body::Body;

use crate::payload::Payload;

pub enum Framing {
    Length(HeaderValue),
    Chunked,
    Unstated,
}

impl Framing {
    pub fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key(TRANSFER_ENCODING) {
            return Self::Chunked;
        }
        let length = headers.get(CONTENT_LENGTH).cloned();
        length.map_or(Self::Unstated, Self::Length)
    }

    /// Says where `payload` ends: by its own length if that is known, or else as the guest did.
    pub fn apply(self, head: &mut Parts, payload: &Payload) {
        let length = match (payload.size_hint().exact(), self) {
            (Some(0), Self::Unstated) => return,
            (Some(measured), _) => Some(measured.into()),
            (None, Self::Length(declared)) => Some(declared),
            (None, Self::Chunked | Self::Unstated) => None,
        };
        if let Some(length) = length {
            head.headers.insert(CONTENT_LENGTH, length);
        } else if head.version != Version::HTTP_2 {
            // Said outright, or a GET would lose its body.
            head.headers
                .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
}
