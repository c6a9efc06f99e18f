//! Leads from a gram to its addresses in some values. It never changes, and takes five bytes for each gram.

use super::filter::{Filter, Hash};
use super::forms::Anchor;
use super::values::{Address, Indexed, Values, narrow};

/// A piece must be this long to start a chain.
pub(crate) const OPENING: usize = 3;
/// There is about one gram for each stored byte, so a bucket holds a handful.
const BYTES_PER_BUCKET: usize = 8;

/// How many grams each [`Anchor`] has.
pub(super) type GramCounts = [usize; 2];

pub(super) struct Segment {
    values: Values,
    /// Where each bucket starts in the next two lists, and then where the last one ends.
    buckets: Vec<u32>,
    tags: Vec<u8>,
    addresses: Vec<Address>,
    grams: GramCounts,
    /// Sorted.
    openings: Vec<Opening>,
}

/// The first bytes of a value or of its secret part.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Opening {
    bytes: [u8; OPENING],
    owner: usize,
    offset: u32,
}

/// The first of a segment's two steps. With its grams counted, it never needs a list of them all.
pub(super) struct Counted {
    values: Values,
    /// How many grams each bucket has, and then zero.
    buckets: Vec<u32>,
    grams: GramCounts,
}

impl Counted {
    pub(super) fn new(values: Values) -> Self {
        let bucket_count = (values.stored_bytes() / BYTES_PER_BUCKET).next_power_of_two();
        let mut buckets = vec![0; bucket_count + 1];
        let mut grams = GramCounts::default();
        values.for_each_batch(|batch| {
            for gram in batch {
                buckets[gram.hash.slot(bucket_count)] += 1;
                grams[gram.anchor as usize] += 1;
            }
        });
        Self {
            values,
            buckets,
            grams,
        }
    }

    pub(super) fn grams(&self) -> GramCounts {
        self.grams
    }

    /// Puts each gram in its bucket, and in `filters`.
    pub(super) fn index(self, filters: &Filters) -> Segment {
        let Self {
            values,
            mut buckets,
            grams,
        } = self;
        // Each count becomes its bucket's end, and moves to the start as the bucket is filled from the back.
        let mut total = 0;
        for bucket in &mut buckets {
            total += *bucket as usize;
            *bucket = narrow(total);
        }
        let bucket_count = buckets.len() - 1;
        let mut tags = vec![0; total];
        let mut addresses = vec![Address::default(); total];
        values.for_each_batch(|batch| {
            for gram in batch {
                let start = &mut buckets[gram.hash.slot(bucket_count)];
                *start -= 1;
                tags[*start as usize] = gram.hash.tag();
                addresses[*start as usize] = gram.address;
            }
            filters.insert(batch);
        });
        Segment {
            openings: openings_of(&values),
            values,
            buckets,
            tags,
            addresses,
            grams,
        }
    }
}

/// One filter for each [`Anchor`].
#[derive(Default)]
pub(super) struct Filters([Filter; 2]);

impl Filters {
    pub(super) fn with_room_for(grams: GramCounts) -> Self {
        Self(grams.map(Filter::with_room_for))
    }

    pub(super) fn have_room_for(&self, grams: GramCounts) -> bool {
        std::iter::zip(&self.0, grams).all(|(filter, grams)| filter.has_room_for(grams))
    }

    pub(super) fn of(&self, anchor: Anchor) -> &Filter {
        &self.0[anchor as usize]
    }

    pub(super) fn insert(&self, grams: &[Indexed]) {
        for gram in grams {
            self.of(gram.anchor).insert(gram.hash);
        }
    }
}

impl Segment {
    pub(super) fn values(&self) -> &Values {
        &self.values
    }

    pub(super) fn grams(&self) -> GramCounts {
        self.grams
    }

    /// Where a gram with this hash may be.
    pub(super) fn addresses(&self, hash: Hash) -> impl Iterator<Item = Address> {
        let bucket = hash.slot(self.buckets.len() - 1);
        let slots = self.buckets[bucket] as usize..self.buckets[bucket + 1] as usize;
        let tagged = slots.filter(move |&slot| self.tags[slot] == hash.tag());
        tagged.map(|slot| self.addresses[slot])
    }

    /// The secrets that `text` could be the start of, and from which offset.
    pub(super) fn openings(&self, text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
        let wanted = text.first_chunk();
        let is_before = |opening: &Opening| Some(&opening.bytes) < wanted;
        let rest = &self.openings[self.openings.partition_point(is_before)..];
        rest.iter()
            .take_while(move |opening| Some(&opening.bytes) == wanted)
            .map(|opening| (opening.owner, opening.offset as usize))
    }
}

fn openings_of(values: &Values) -> Vec<Opening> {
    let mut openings = Vec::new();
    for owner in values.owners() {
        let spelling = values.spelling(owner);
        let opening_at = |offset: usize| Opening {
            bytes: std::array::from_fn(|at| spelling.text[offset + at]),
            owner,
            offset: narrow(offset),
        };
        openings.push(opening_at(0));
        if spelling.secret_start > 0 {
            openings.push(opening_at(spelling.secret_start));
        }
    }
    openings.sort_unstable();
    openings
}
