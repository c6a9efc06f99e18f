//! Finds stretches of text that equal part of any form of any secret, whatever the letter case.
//!
//! Filters pick the places to try, so the cost per byte hardly depends on the number of secrets. Each
//! place is confirmed and grown against the form itself.

use std::ops::Range;
use std::sync::Arc;

use super::filter::{GRAM, Hash, STRIDE};
use super::forms::{Anchor, Role};
use super::known::Known;
use super::strength::{Strength, WORDS_WINDOW, is_common, is_piece};
use super::values::{Address, Gram, Spelling};
use crate::{Match, Secret};

/// Says which of the known values to look for.
pub(super) type IsSought = Arc<dyn Fn(&Secret) -> bool + Send + Sync>;

/// How closely to look.
#[derive(Clone, Copy)]
pub(crate) enum Sampling {
    /// Finds every form, and pieces from six bytes.
    Close,
    /// Finds every form, and pieces from eight bytes.
    Quick,
    /// Finds only the plain and squeezed forms, from this many bytes in a row.
    Dense(usize),
}

/// A stretch of text that equals part of a form.
pub(crate) struct Span<'a> {
    /// With any public prefix that also matched.
    pub text: Range<usize>,
    /// Which bytes of the secret part it covers, and how many that part has.
    pub covered: Range<usize>,
    pub secret_length: usize,
    pub strength: Strength,
    /// The secret's number, which stays the same when more are added.
    pub owner: usize,
    pub secret: &'a Secret,
    /// Whether it is in a form with a slot for every gram.
    pub dense: bool,
    via: &'static [&'static str],
}

impl Span<'_> {
    pub(crate) fn to_match(&self) -> Match {
        Match {
            secret: self.secret.clone(),
            via: self.via.to_vec(),
        }
    }
}

/// The values that were known at one moment, and which of them to look for.
pub(crate) struct Table {
    known: Arc<Known>,
    is_sought: IsSought,
}

/// The span that was last reported. Its later grams would only lead to it again.
struct Reported {
    segment: usize,
    /// The gram that led to it, in the form and in the text.
    address: Address,
    at: usize,
    end: usize,
}

impl Reported {
    fn covers(&self, segment: usize, address: Address, at: usize) -> bool {
        segment == self.segment && at < self.end && address.is_after(self.address, at - self.at)
    }
}

impl Table {
    /// How far before new bytes a probe must start to see every window that ends in them.
    pub(crate) const OVERLAP: usize = WORDS_WINDOW;

    pub(super) fn new(known: Arc<Known>, is_sought: IsSought) -> Self {
        Self { known, is_sought }
    }

    /// Whether no value is known, sought or not.
    pub(crate) fn is_empty(&self) -> bool {
        self.known.segments().is_empty()
    }

    pub(crate) fn is_sought(&self, owner: usize) -> bool {
        self.secret(owner).is_some_and(&*self.is_sought)
    }

    /// None for a secret that was added after this table was taken.
    pub(crate) fn secret(&self, owner: usize) -> Option<&Secret> {
        Some(self.known.values_with(owner)?.secret(owner))
    }

    pub(crate) fn spelling(&self, owner: usize) -> Option<Spelling<'_>> {
        Some(self.known.values_with(owner)?.spelling(owner))
    }

    /// The secrets that `text` could be the start of, and from which offset.
    pub(crate) fn openings(&self, text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
        let segments = self.known.segments().iter();
        segments.flat_map(|segment| segment.openings(text))
    }

    /// Reports the spans that reach at least a window beyond `from`, some of them more than once.
    pub(crate) fn probe<E>(
        &self,
        text: &[u8],
        from: usize,
        sampling: Sampling,
        report: &mut dyn FnMut(Span<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.is_empty() {
            return Ok(());
        }
        let stride = match sampling {
            Sampling::Close => 1,
            Sampling::Quick => STRIDE,
            Sampling::Dense(length) => length + 1 - GRAM,
        };
        let sampled = self.known.filter(Anchor::Sampled);
        let mut last = None;
        let mut at = sampled.next_sample(text, from, stride);
        while at + GRAM <= text.len() {
            self.confirm(text, at, &mut last, report)?;
            at = sampled.next_sample(text, at + stride, stride);
        }
        if !matches!(sampling, Sampling::Dense(_)) {
            let at_digits = self.known.filter(Anchor::Digit);
            last = None;
            at = at_digits.next_digit(text, from);
            while at + GRAM <= text.len() {
                self.confirm(text, at, &mut last, report)?;
                at = at_digits.next_digit(text, at + 1);
            }
        }
        Ok(())
    }

    fn confirm<E>(
        &self,
        text: &[u8],
        at: usize,
        last: &mut Option<Reported>,
        report: &mut dyn FnMut(Span<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let hash = Hash::at(text, at);
        for (number, segment) in self.known.segments().iter().enumerate().rev() {
            for address in segment.addresses(hash) {
                let covers = |last: &Reported| last.covers(number, address, at);
                if last.as_ref().is_some_and(covers) {
                    continue;
                }
                let Some(span) = grow(text, at, &segment.values().gram_at(address)) else {
                    continue;
                };
                if !(self.is_sought)(span.secret) {
                    continue;
                }
                *last = Some(Reported {
                    segment: number,
                    address,
                    at,
                    end: span.text.end,
                });
                report(span)?;
            }
        }
        Ok(())
    }
}

/// The span around `at`, if the text has `gram` there.
fn grow<'a>(text: &[u8], at: usize, gram: &Gram<'a>) -> Option<Span<'a>> {
    let (form, offset) = (&gram.form, gram.offset);
    let bytes = &*form.bytes;
    let same = |(ours, theirs): &(&u8, &u8)| ours.eq_ignore_ascii_case(theirs);
    let after = bytes[offset..]
        .iter()
        .zip(&text[at..])
        .take_while(same)
        .count();
    if after < GRAM {
        return None;
    }
    let before = bytes[..offset]
        .iter()
        .rev()
        .zip(text[..at].iter().rev())
        .take_while(same)
        .count();
    let counted = (offset - before).max(form.secret.start)..(offset + after).min(form.secret.end);
    let (part, place) = (&bytes[counted.clone()], at - before..at + after);
    let strength = if part.len() >= form.window {
        if counted != form.secret && is_common(part, &bytes[form.secret.clone()]) {
            Strength::Trace
        } else {
            Strength::Whole
        }
    } else if form.role == Role::Plain && is_piece(part, text, &place) {
        Strength::Piece
    } else {
        Strength::Trace
    };
    Some(Span {
        text: place,
        covered: counted.start - form.secret.start..counted.end - form.secret.start,
        secret_length: form.secret.len(),
        strength,
        owner: gram.owner,
        secret: gram.secret,
        dense: matches!(form.role, Role::Plain | Role::Squeezed),
        via: form.via,
    })
}
