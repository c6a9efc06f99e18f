//! Writes stand-ins in the place of a file's secrets.
//!
//! This replaces what it can, and says what it could not. Whether the copy is then free of real values is for
//! the matcher to say.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use memchr::memmem;
use secrecy::{ExposeSecret, SecretSlice};

use super::StandInKey;
use super::derive::as_sent;
use crate::Secret;
use crate::repeats::Repeats;
use crate::scan::{Located, locate};

/// A longer value is no token, and would fit in no header.
const LONGEST_VALUE: usize = 4096;

/// Why a value stays real.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    PrivateKey,
    NotOneLine,
    Encoded,
    /// The caller did not want it replaced.
    Unwanted,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::PrivateKey => "a private key",
            Self::NotOneLine => "not one short line of text",
            Self::Encoded => "written in an encoded form",
            Self::Unwanted => "kept by the profile",
        })
    }
}

/// A file with stand-ins, and what they replaced.
pub struct Substitution {
    pub(super) path: PathBuf,
    /// It may still hold real values.
    pub(super) text: SecretSlice<u8>,
    /// In order.
    pub(super) replaced: Vec<Replaced>,
    left: Vec<(Secret, Obstacle)>,
}

pub(super) struct Replaced {
    pub stand_in: Secret,
    /// The real value as the file had it, with any escapes.
    pub written: SecretSlice<u8>,
    /// Where the stand-in is in the copy.
    pub place: Range<usize>,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    UnderItsName,
    /// Where no rule would find it, as in a comment.
    Repeated,
}

/// The places of a file that get a stand-in, by their start. None overlaps another.
#[derive(Default)]
struct Places(BTreeMap<usize, (usize, Secret, Standing)>);

impl Places {
    fn add_if_free(&mut self, place: Range<usize>, stand_in: Secret, standing: Standing) {
        let before = self.0.range(..place.end).next_back();
        if before.is_none_or(|(_, (end, ..))| *end <= place.start) {
            self.0.insert(place.start, (place.end, stand_in, standing));
        }
    }
}

impl StandInKey {
    /// Replaces the secrets that are `wanted` in the untracked file at `path`. None if it is not plain text.
    pub fn substitute(
        &self,
        path: &Path,
        bytes: &[u8],
        is_wanted: impl Fn(&Secret) -> bool,
    ) -> Option<Substitution> {
        let mut candidates = Vec::new();
        let mut left = Vec::new();
        // A value that is written in an encoded form shares its place with that form.
        let mut closed_places = HashSet::new();
        for located in locate(path, bytes)? {
            let real = located.secret.clone();
            let wanted = is_wanted(&real).then_some(()).ok_or(Obstacle::Unwanted);
            match place_of(bytes, &located).and_then(|place| wanted.map(|()| place)) {
                Ok(place) => candidates.push((located, place, real)),
                Err(obstacle) => {
                    closed_places.insert(located.place);
                    left.push((real, obstacle));
                }
            }
        }

        let mut places = Places::default();
        for (located, place, real) in candidates {
            if closed_places.contains(&located.place) {
                left.push((real, Obstacle::Encoded));
            } else {
                places.add_if_free(place, self.stand_in(&real), Standing::UnderItsName);
            }
        }
        add_repeats(bytes, &mut places);
        Some(write(path, bytes, places, left))
    }
}

/// The bytes that spell exactly this value.
fn place_of(bytes: &[u8], located: &Located) -> Result<Range<usize>, Obstacle> {
    let Located { place, secret } = located;
    let value = secret.expose();
    if secret.kind() == "private-key" {
        return Err(Obstacle::PrivateKey);
    }
    let has_control = as_sent(secret).expose().iter().any(u8::is_ascii_control);
    if value.is_empty() || value.len() > LONGEST_VALUE || has_control {
        return Err(Obstacle::NotOneLine);
    }
    let start = place.start.saturating_sub(secret.public_prefix());
    if let Some(offset) = memmem::rfind(&bytes[start..place.end], value) {
        return Ok(start + offset..start + offset + value.len());
    }
    let is_no_backslash = |byte: &&u8| **byte != b'\\';
    let written = bytes[place.clone()].iter().filter(is_no_backslash);
    if written.eq(value.iter().filter(is_no_backslash)) {
        return Ok(place.clone());
    }
    Err(Obstacle::Encoded)
}

/// Adds each further place of a value that the matcher would know. A weak one may be an ordinary word elsewhere.
fn add_repeats(bytes: &[u8], places: &mut Places) {
    let mut strong: HashMap<&[u8], &Secret> = HashMap::new();
    for (start, (end, stand_in, _)) in &places.0 {
        if stand_in.stands_for().is_some_and(Secret::is_matchable) {
            strong.entry(&bytes[*start..*end]).or_insert(stand_in);
        }
    }
    let repeats = Repeats::count(bytes, strong.keys().copied());
    strong.retain(|value, _| repeats.may_include(value));
    let (texts, stand_ins): (Vec<_>, Vec<_>) = strong
        .into_iter()
        .map(|(text, stand_in)| (text, stand_in.clone()))
        .unzip();
    for found in finder_of(&texts).find_iter(bytes) {
        let stand_in = stand_ins[found.pattern()].clone();
        places.add_if_free(found.range(), stand_in, Standing::Repeated);
    }
}

pub(super) fn finder_of(texts: &[&[u8]]) -> AhoCorasick {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::NoncontiguousNFA))
        .build(texts)
        .expect("the values of one small file fit an automaton")
}

fn write(path: &Path, bytes: &[u8], places: Places, left: Vec<(Secret, Obstacle)>) -> Substitution {
    let mut text = Vec::with_capacity(bytes.len());
    let mut replaced = Vec::new();
    let mut copied = 0;
    for (start, (end, stand_in, standing)) in places.0 {
        text.extend_from_slice(&bytes[copied..start]);
        let place = text.len()..text.len() + stand_in.expose().len();
        text.extend_from_slice(stand_in.expose());
        replaced.push(Replaced {
            stand_in,
            written: bytes[start..end].to_vec().into(),
            place,
            standing,
        });
        copied = end;
    }
    text.extend_from_slice(&bytes[copied..]);
    Substitution {
        path: path.to_owned(),
        text: text.into(),
        replaced,
        left,
    }
}

impl Substitution {
    /// The copy. It holds the values that were [`left`](Self::left), and any that the scan could not place.
    pub fn text(&self) -> &[u8] {
        self.text.expose_secret()
    }

    /// One for each name and value.
    pub fn stand_ins(&self) -> Vec<Secret> {
        let mut seen = HashSet::new();
        let all = self.replaced.iter().map(|replaced| &replaced.stand_in);
        all.filter(|stand_in| seen.insert((stand_in.name(), stand_in.expose())))
            .cloned()
            .collect()
    }

    /// The values that are still real.
    pub fn left(&self) -> &[(Secret, Obstacle)] {
        &self.left
    }
}
