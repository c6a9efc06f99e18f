//! Removes known values from text that goes on: model calls, the log, the terminal.

mod locate;
mod masker;

use std::ops::Range;

use locate::Place;
pub use masker::Masker;

use crate::index::Table;
use crate::{Index, Match, Refusal, Unscannable, scan};

/// How every redaction marker starts. A whole one reads `[doberman:redacted NAME]`.
pub const MARKER_PREFIX: &str = "[doberman:redacted";

/// A body with its secrets replaced by markers.
#[derive(Debug)]
pub struct Redacted {
    /// The new body.
    pub body: Vec<u8>,
    /// What was removed, each secret once.
    pub matches: Vec<Match>,
}

impl Index {
    /// Replaces every known value in a decoded body with a marker. `None` means that it was clean. JSON
    /// stays valid, and the same text always gives the same result. On an error, refuse the request.
    pub fn redact(&self, body: &[u8]) -> Result<Option<Redacted>, Refusal> {
        let table = self.table();
        let Err(refusal) = locate::check(&table, body) else {
            return Ok(None);
        };
        let mut matches = Vec::new();
        let redacted = if serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok() {
            redact_json(&table, body, &mut matches)
        } else if std::str::from_utf8(body).is_ok() {
            redact_text(&table, body, &mut matches)
        } else {
            // Lengths and checksums in binary data would break.
            None
        };
        match redacted.filter(|redacted| locate::check(&table, redacted).is_ok()) {
            Some(body) => Ok(Some(Redacted { body, matches })),
            // What is left lies between strings, as a list of numbers does. A mere piece may pass.
            None => match (self.find(body), refusal) {
                (Ok(()), Refusal::Secret(_)) => Ok(None),
                (Ok(()), Refusal::Unscannable(_)) => Err(Unscannable::Unredactable.into()),
                (Err(refusal), _) => Err(refusal),
            },
        }
    }

    /// Makes `text` fit for the log: without known values in any form, and without token shapes, URL
    /// passwords or values under secret names, which no scan may have seen.
    pub fn scrub(&self, text: &str) -> String {
        let mut places = locate::places(&self.table(), text.as_bytes());
        places.extend(
            scan::suspects(text.as_bytes())
                .into_iter()
                .map(|range| Place { range, found: None }),
        );
        String::from_utf8_lossy(&locate::replace(text.as_bytes(), &mut places, marker)).into_owned()
    }
}

/// A name is workspace text, so only what is safe in any quoting goes in.
fn marker(place: &Place) -> String {
    let Some(found) = &place.found else {
        return format!("{MARKER_PREFIX}]");
    };
    let is_safe = |letter: &char| letter.is_ascii_alphanumeric() || "_-.".contains(*letter);
    format!(
        "{MARKER_PREFIX} {}]",
        found
            .secret
            .name()
            .chars()
            .filter(is_safe)
            .take(64)
            .collect::<String>()
    )
}

fn redact_text(table: &Table, text: &[u8], matches: &mut Vec<Match>) -> Option<Vec<u8>> {
    let mut places = locate::places(table, text);
    let redacted = (!places.is_empty()).then(|| locate::replace(text, &mut places, marker))?;
    for found in places.into_iter().filter_map(|place| place.found) {
        if !matches
            .iter()
            .any(|known| known.secret.expose() == found.secret.expose())
        {
            matches.push(found);
        }
    }
    Some(redacted)
}

/// Redacts each string of valid JSON by itself. All other bytes stay, which keeps a prompt cache warm.
fn redact_json(table: &Table, json: &[u8], matches: &mut Vec<Match>) -> Option<Vec<u8>> {
    let (mut output, mut done, mut at) = (Vec::with_capacity(json.len()), 0, 0);
    while let Some(literal) = next_string(json, at) {
        at = literal.end;
        if literal.len() < 8 {
            continue;
        }
        let text = decode_string(&json[literal.clone()])?;
        // A tool's arguments and results are often JSON inside a string, and must stay valid too.
        let is_json = text.starts_with(['{', '['])
            && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        let inner = is_json
            .then(|| redact_json(table, text.as_bytes(), matches))
            .flatten();
        let redacted =
            redact_text(table, inner.as_deref().unwrap_or(text.as_bytes()), matches).or(inner);
        if let Some(redacted) = redacted {
            output.extend_from_slice(&json[done..literal.start]);
            serde_json::to_writer(&mut output, &String::from_utf8_lossy(&redacted)).ok()?;
            done = literal.end;
        }
    }
    output.extend_from_slice(&json[done..]);
    (done > 0).then_some(output)
}

/// The next string literal, with its quotes.
fn next_string(json: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + memchr::memchr(b'"', &json[from..])?;
    let mut at = start + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(start..at + 1);
        }
        at += 2;
    }
}

/// Reads it as bytes, since clients that cut text short leave half a surrogate pair behind.
fn decode_string(literal: &[u8]) -> Option<String> {
    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    serde::Deserializer::deserialize_bytes(
        &mut serde_json::Deserializer::from_slice(literal),
        Lossy,
    )
    .ok()
}
