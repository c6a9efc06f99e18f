//! What a cached disk holds: names, file times and hashes of clean files. Never content.
//!
//! After a header, each row is one byte for its outcome and four fields with their lengths.

use std::collections::{HashMap, VecDeque};

use super::git::ObjectId;
use super::place::bytes_of;
use super::record::{Outcome, Record, Summary};

const HEADER: &[u8] = b"doberman workspace manifest 2\n";
const CACHED: u8 = b'c';
const LEFT_OUT: u8 = b'l';
const WITHHELD: u8 = b'w';
const UNREAD: u8 = b'u';
const TYPICAL_ROW_BYTES: usize = 100;

/// What is kept of one [`Record`].
pub struct Row<'a> {
    path: &'a [u8],
    pub outcome: Outcome,
    /// The outcome holds for as long as this stays the same.
    pub identity: &'a [u8],
    pub summary: Option<Summary>,
}

/// Hands each row out once. Listings come in a fixed order, so the one that is asked for is nearly always
/// the next, and only those that were passed over are looked up by name.
pub struct Manifest<'a> {
    ahead: VecDeque<Row<'a>>,
    passed: HashMap<&'a [u8], Row<'a>>,
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = HEADER.to_vec();
    let mut identity = Vec::new();
    for record in records {
        bytes.push(match record.outcome {
            Outcome::Cached => CACHED,
            Outcome::LeftOut => LEFT_OUT,
            Outcome::Withheld => WITHHELD,
            _ => UNREAD,
        });
        identity.clear();
        record.write_identity(&mut identity);
        let sha256 = record.summary.and_then(|summary| summary.sha256);
        let blob = record.summary.and_then(|summary| summary.blob);
        write_field(&mut bytes, bytes_of(&record.path));
        write_field(&mut bytes, &identity);
        write_field(&mut bytes, sha256.as_ref().map_or(&[], |hash| hash));
        write_field(&mut bytes, blob.as_ref().map_or(&[], ObjectId::as_bytes));
    }
    bytes
}

fn write_field(bytes: &mut Vec<u8>, field: &[u8]) {
    let length = u32::try_from(field.len()).unwrap_or(u32::MAX);
    bytes.extend_from_slice(&length.to_le_bytes());
    bytes.extend_from_slice(field);
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (field, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *rest = after;
    Some(field)
}

fn take_row<'a>(rest: &mut &'a [u8]) -> Option<Row<'a>> {
    let outcome = match *rest.split_off_first()? {
        CACHED => Outcome::Cached,
        LEFT_OUT => Outcome::LeftOut,
        WITHHELD => Outcome::Withheld,
        UNREAD => Outcome::Unread,
        _ => return None,
    };
    let path = take_field(rest)?;
    let identity = take_field(rest)?;
    let sha256 = take_field(rest)?.try_into().ok();
    let blob = take_field(rest)?;
    let summary = sha256.map(|sha256| Summary {
        sha256: Some(sha256),
        blob: ObjectId::from_bytes(blob),
    });
    Some(Row {
        path,
        outcome,
        identity,
        summary,
    })
}

impl<'a> Manifest<'a> {
    /// None if it is of another version. The store has checked it for damage.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(HEADER)?;
        let mut ahead = VecDeque::with_capacity(rest.len() / TYPICAL_ROW_BYTES);
        while !rest.is_empty() {
            ahead.push_back(take_row(&mut rest)?);
        }
        Some(Self {
            ahead,
            passed: HashMap::new(),
        })
    }

    pub fn take(&mut self, path: &[u8]) -> Option<Row<'a>> {
        if let Some(row) = self.passed.remove(path) {
            return Some(row);
        }
        while let Some(row) = self.ahead.pop_front() {
            if row.path == path {
                return Some(row);
            }
            self.passed.insert(row.path, row);
        }
        None
    }

    /// The names that nobody asked for.
    pub fn into_rest(self) -> impl Iterator<Item = &'a [u8]> {
        let rows = self.passed.into_values().chain(self.ahead);
        rows.map(|row| row.path)
    }
}
