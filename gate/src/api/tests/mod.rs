//! What the tests of reviews share.

mod endpoints;
mod hosted;
mod parsing;
mod untouched;

use serde_json::{Value as Json, json};

use super::*;

const URL: &str = "https://relay.test/?d=1";
const EVERYTHING: [Hosted; 7] = [
    Hosted::Search,
    Hosted::Fetch,
    Hosted::Mcp,
    Hosted::Urls,
    Hosted::Code,
    Hosted::Stored,
    Hosted::Unknown,
];

fn reviewed(schema: Schema, allowed: &[Hosted], body: &str) -> Result<Review, Denial> {
    review(schema, allowed, body.as_bytes(), &Memory::default())
}

/// What leaves, which must itself need no edit.
#[track_caller]
fn edited(schema: Schema, allowed: &[Hosted], body: &str) -> String {
    let edited = reviewed(schema, allowed, body)
        .unwrap()
        .apply(body.as_bytes());
    let edited = String::from_utf8(edited).unwrap();
    assert_eq!(
        reviewed(schema, allowed, &edited).unwrap().cuts().count(),
        0,
        "{edited}"
    );
    edited
}

#[track_caller]
fn assert_untouched(schema: Schema, sent: &Json) {
    let body = sent.to_string();
    assert_eq!(edited(schema, &[], &body), body);
}

#[track_caller]
fn refusal(schema: Schema, body: &str) -> Reason {
    reviewed(schema, &[], body).err().expect(body).reason
}
