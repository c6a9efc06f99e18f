//! What a cached disk holds: names, file times and hashes of clean files. Never content.

use std::collections::{HashMap, VecDeque};

use super::entry::{Entry, Summary, bytes_of};
use super::git::ObjectId;

const HEADER: &[u8] = b"doberman workspace manifest 1\n";

/// What became of an entry when the disk was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is on the disk, and good for as long as its identity stays the same.
    Stored,
    /// It is ignored and clean, so it stays out for as long as its identity stays the same.
    Irrelevant,
    /// It holds secrets, so its bytes are not on the disk and it is read on every run.
    Secret,
    /// It was changing, so it is read on every run.
    Unsettled,
}

impl Fate {
    const ALL: [Self; 4] = [
        Self::Stored,
        Self::Irrelevant,
        Self::Secret,
        Self::Unsettled,
    ];
}

pub struct Record<'a> {
    pub fate: Fate,
    pub identity: &'a [u8],
    pub summary: Option<Summary>,
}

/// Hands each record out once. Listings come in a fixed order, so the one that is asked for is nearly always
/// the next, and only those that were passed over are looked up by name.
pub struct Manifest<'a> {
    ahead: VecDeque<(&'a [u8], Record<'a>)>,
    passed: HashMap<&'a [u8], Record<'a>>,
}

pub fn encode(entries: &[Entry], fates: &[(Fate, Option<Summary>)]) -> Vec<u8> {
    let mut bytes = HEADER.to_vec();
    let mut identity = Vec::new();
    for (entry, (fate, summary)) in entries.iter().zip(fates) {
        identity.clear();
        entry.write_identity(&mut identity);
        let summary = summary.as_ref().filter(|_| *fate == Fate::Stored);
        let sha256 = summary.map_or(&[][..], |summary| &summary.sha256);
        let blob = summary
            .and_then(|summary| summary.blob.as_ref())
            .map_or(&[][..], ObjectId::as_bytes);
        bytes.push(*fate as u8);
        for field in [bytes_of(&entry.path), &identity, sha256, blob] {
            bytes.extend_from_slice(&u32::try_from(field.len()).unwrap_or(u32::MAX).to_le_bytes());
            bytes.extend_from_slice(field);
        }
    }
    bytes
}

impl<'a> Manifest<'a> {
    /// None if it is of another version. The store has checked it for damage.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        const TYPICAL_RECORD_BYTES: usize = 100;
        let mut rest = bytes.strip_prefix(HEADER)?;
        let mut ahead = VecDeque::with_capacity(rest.len() / TYPICAL_RECORD_BYTES);
        while let Some(fate) = rest.split_off_first() {
            let mut field = || {
                let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
                rest.split_off(..length as usize)
            };
            let (path, identity, sha256, blob) = (field()?, field()?, field()?, field()?);
            let summary = sha256.try_into().ok().map(|sha256| Summary {
                sha256,
                blob: ObjectId::from_bytes(blob),
            });
            ahead.push_back((
                path,
                Record {
                    fate: *Fate::ALL.get(usize::from(*fate))?,
                    identity,
                    summary,
                },
            ));
        }
        Some(Self {
            ahead,
            passed: HashMap::new(),
        })
    }

    pub fn take(&mut self, path: &[u8]) -> Option<Record<'a>> {
        if let Some(record) = self.passed.remove(path) {
            return Some(record);
        }
        while let Some((name, record)) = self.ahead.pop_front() {
            if name == path {
                return Some(record);
            }
            self.passed.insert(name, record);
        }
        None
    }

    /// The names that nobody asked for.
    pub fn into_rest(self) -> impl Iterator<Item = &'a [u8]> {
        self.passed
            .into_keys()
            .chain(self.ahead.into_iter().map(|(name, _)| name))
    }
}
