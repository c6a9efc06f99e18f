//! Removes known values from text that goes on: model calls, the log, the terminal.

mod locate;
mod masker;

use std::collections::HashSet;
use std::ops::Range;

use locate::Place;
pub use masker::Masker;

use crate::index::Table;
use crate::matcher::{Ledger, Pieces, scan_whole};
use crate::memory::{Memory, Reservation};
use crate::secret::ByValue;
use crate::{Index, Match, Refusal, Unscannable, scan};

/// How every redaction marker starts. A whole one reads `[doberman:redacted NAME]`.
pub const MARKER_PREFIX: &str = "[doberman:redacted";

/// JSON in a string of JSON is redacted as JSON down to this depth, and as text below it.
const MAX_JSON_DEPTH: usize = 8;
/// A string literal shorter than this holds no value.
const SHORTEST_LITERAL: usize = 8;
/// A text for the log is short. One that needs more than this to be scanned is left out.
const SCRUB_BYTES: usize = 16 << 20;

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
        self.redact_within(body, &Memory::default())
    }

    /// The same, working in `memory`. The caller accounts for the result.
    pub fn redact_within(&self, body: &[u8], memory: &Memory) -> Result<Option<Redacted>, Refusal> {
        let table = self.table();
        let Err(refusal) = locate::check(&table, body, memory) else {
            return Ok(None);
        };
        let mut redactor = Redactor::after_failed_check(&table, memory)?;
        let redacted = if is_json(body) {
            redactor.json(body, &[], 0)?
        } else if std::str::from_utf8(body).is_ok() {
            redactor.text(body)?
        } else {
            // Lengths and checksums in binary data would break.
            None
        };
        let clean = redacted.filter(|text| locate::check(&table, &text.bytes, memory).is_ok());
        if let Some(clean) = redactor.finish(clean)? {
            return Ok(Some(clean));
        }
        // What is left lies between strings, as a list of numbers does. A mere piece may pass.
        scan_whole(&table, Pieces::AddUp(&Ledger::default()), body, memory)?;
        match refusal {
            Refusal::Secret(_) => Ok(None),
            Refusal::Unscannable(_) => Err(Unscannable::Unredactable.into()),
        }
    }

    /// Redacts the strings of valid JSON, except those in `kept`: whole values, in the order of their
    /// starts. They are not searched, and neither is the result, so the caller must scan what leaves.
    pub fn redact_around(
        &self,
        json: &[u8],
        kept: &[Range<usize>],
        memory: &Memory,
    ) -> Result<Option<Redacted>, Unscannable> {
        let table = self.table();
        let is_clean = |gap| locate::check(&table, gap, memory).is_ok();
        if gaps(json, kept).all(is_clean) {
            return Ok(None);
        }
        let mut redactor = Redactor::after_failed_check(&table, memory)?;
        let redacted = redactor.json(json, kept, 0)?;
        redactor.finish(redacted)
    }

    /// Makes `text` fit for the log: without known values in any form, and without token shapes, URL
    /// passwords or values under secret names, which no scan may have seen.
    pub fn scrub(&self, text: &str) -> String {
        let memory = Memory::private(SCRUB_BYTES);
        let mut places = locate::places(&self.table(), text.as_bytes(), &memory);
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

/// What lies before, between and after the ranges.
fn gaps<'a>(text: &'a [u8], kept: &[Range<usize>]) -> impl Iterator<Item = &'a [u8]> {
    let mut done = 0;
    let end = std::iter::once(text.len()..text.len());
    kept.iter().cloned().chain(end).filter_map(move |range| {
        let gap = text.get(done..range.start);
        done = done.max(range.end);
        gap
    })
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
}

/// Bytes, with the memory that they take.
struct Text {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Text {
    /// Makes room for `more` bytes, and no more than that.
    fn make_room(&mut self, more: usize) -> Result<(), Unscannable> {
        self.reservation.grow_to(self.bytes.len() + more)?;
        self.bytes.reserve_exact(more);
        Ok(())
    }
}

/// Each method returns `None` for a text that it leaves as it is.
struct Redactor<'a> {
    table: &'a Table,
    memory: &'a Memory,
    /// Each secret once.
    matches: Vec<Match>,
    matched: HashSet<ByValue>,
}

impl<'a> Redactor<'a> {
    /// Fails if the check may have failed only for lack of memory.
    fn after_failed_check(table: &'a Table, memory: &'a Memory) -> Result<Self, Unscannable> {
        memory.check_never_ran_out()?;
        Ok(Self {
            table,
            memory,
            matches: Vec::new(),
            matched: HashSet::new(),
        })
    }

    /// Fails if memory ran out on the way to `text`.
    fn finish(self, text: Option<Text>) -> Result<Option<Redacted>, Unscannable> {
        self.memory.check_never_ran_out()?;
        Ok(text.map(|text| Redacted {
            body: text.bytes,
            matches: self.matches,
        }))
    }

    fn text(&mut self, text: &[u8]) -> Result<Option<Text>, Unscannable> {
        if locate::check(self.table, text, self.memory).is_ok() {
            return Ok(None);
        }
        let working = self.memory.reserve(locate::working_bytes(text.len()))?;
        let mut places = locate::places_in_failed(self.table, text, self.memory);
        self.memory.check_never_ran_out()?;
        if places.is_empty() {
            return Ok(None);
        }
        let mut bytes = locate::replace(text, &mut places, marker);
        bytes.shrink_to_fit();
        for found in places.into_iter().filter_map(|place| place.found) {
            if self.matched.insert(ByValue(found.secret.clone())) {
                self.matches.push(found);
            }
        }
        drop(working);
        let reservation = self.memory.reserve(bytes.len())?;
        Ok(Some(Text { bytes, reservation }))
    }

    /// Redacts each string of valid JSON by itself. All other bytes stay, which keeps a prompt cache warm.
    fn json(
        &mut self,
        json: &[u8],
        kept: &[Range<usize>],
        depth: usize,
    ) -> Result<Option<Text>, Unscannable> {
        let mut kept = kept.iter().peekable();
        let mut output = Text {
            bytes: Vec::new(),
            reservation: self.memory.empty_reservation(),
        };
        let mut copied = 0;
        let mut searched = 0;
        while let Some(literal) = next_string(json, searched) {
            if let Some(range) = kept.next_if(|range| range.start <= literal.start) {
                searched = searched.max(range.end);
                continue;
            }
            searched = literal.end;
            let Some(redacted) = self.literal(&json[literal.clone()], depth)? else {
                continue;
            };
            // With room for all the rest, so that the output seldom has to grow again.
            output.make_room(json.len() - copied - literal.len() + redacted.bytes.len())?;
            output.bytes.extend_from_slice(&json[copied..literal.start]);
            output.bytes.extend_from_slice(&redacted.bytes);
            copied = literal.end;
        }
        if copied == 0 {
            return Ok(None);
        }
        output.bytes.extend_from_slice(&json[copied..]);
        Ok(Some(output))
    }

    /// Redacts one string literal, quotes included.
    fn literal(&mut self, literal: &[u8], depth: usize) -> Result<Option<Text>, Unscannable> {
        if literal.len() < SHORTEST_LITERAL {
            return Ok(None);
        }
        let Some(redacted) = self.string(literal, depth)? else {
            return Ok(None);
        };
        // Escapes take no more room than they did before, and markers have none.
        let room = literal.len() + redacted.bytes.len();
        let _encoding = self.memory.reserve(room)?;
        let mut bytes = Vec::with_capacity(room);
        serde_json::to_writer(&mut bytes, &String::from_utf8_lossy(&redacted.bytes))
            .map_err(|_| Unscannable::Unredactable)?;
        bytes.shrink_to_fit();
        let mut reservation = redacted.reservation;
        reservation.grow_to(bytes.len())?;
        Ok(Some(Text { bytes, reservation }))
    }

    /// The redacted content of a string literal.
    fn string(&mut self, literal: &[u8], depth: usize) -> Result<Option<Text>, Unscannable> {
        let _text = self.memory.reserve(literal.len())?;
        let parser_copy = self.memory.reserve(literal.len())?;
        let text = decode_string(literal).ok_or(Unscannable::Unredactable)?;
        drop(parser_copy);
        // A tool's arguments and results are often JSON inside a string, and must stay valid too.
        let holds_json =
            depth < MAX_JSON_DEPTH && text.starts_with(['{', '[']) && is_json(text.as_bytes());
        let inner = if holds_json {
            self.json(text.as_bytes(), &[], depth + 1)?
        } else {
            None
        };
        let so_far = inner.as_ref().map_or(text.as_bytes(), |inner| &inner.bytes);
        Ok(self.text(so_far)?.or(inner))
    }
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
