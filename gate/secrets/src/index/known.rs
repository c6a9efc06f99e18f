//! All known values: a few segments, behind one pair of filters.
//!
//! New values get a segment of their own, which takes in only those segments that are not much larger. So
//! there are never many segments, and a value is indexed again only a logarithmic number of times. The
//! filters take new grams in place, and double when they are full.

use std::sync::Arc;

use super::filter::Filter;
use super::forms::Anchor;
use super::segment::{Counted, Filters, Segment};
use super::values::Values;
use crate::Secret;

/// A segment stays as it is if it is this many times the size of all that comes after it.
const SIZE_RATIO: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Known {
    /// The oldest first.
    segments: Vec<Arc<Segment>>,
    filters: Arc<Filters>,
}

impl Known {
    /// All of these and `added` too. Only one call may run at a time, since it may add to shared filters.
    pub(super) fn with(&self, added: Vec<Secret>) -> Self {
        let mut known = self.clone();
        let secrets = known.take_small_segments_into(added);
        let mut rest = secrets.as_slice();
        let mut counted = Vec::new();
        while !rest.is_empty() {
            let first_owner = known.len() + secrets.len() - rest.len();
            let (batch, later) = rest.split_at(Values::room_for(rest));
            counted.push(Counted::new(Values::new(first_owner, batch)));
            rest = later;
        }
        known.make_room_in_filters(&counted);
        for counted in counted {
            let segment = counted.index(&known.filters);
            known.segments.push(Arc::new(segment));
        }
        known
    }

    /// Returns the secrets of the segments that it removed, and then `secrets`.
    fn take_small_segments_into(&mut self, mut secrets: Vec<Secret>) -> Vec<Secret> {
        let length = |secret: &Secret| secret.expose().len();
        let mut bytes: usize = secrets.iter().map(length).sum();
        while let Some(last) = self.segments.last() {
            let values = last.values();
            if values.value_bytes() >= SIZE_RATIO * bytes {
                break;
            }
            bytes += values.value_bytes();
            let earlier = values.owners().map(|owner| values.secret(owner).clone());
            secrets.splice(..0, earlier);
            self.segments.pop();
        }
        secrets
    }

    fn make_room_in_filters(&mut self, coming: &[Counted]) {
        let present = self.segments.iter().map(|segment| segment.grams());
        let all = present.chain(coming.iter().map(Counted::grams));
        let total = all.fold([0, 0], |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
        if self.filters.have_room_for(total) {
            return;
        }
        let larger = Filters::with_room_for(total);
        for segment in &self.segments {
            segment
                .values()
                .for_each_batch(|batch| larger.insert(batch));
        }
        self.filters = Arc::new(larger);
    }

    /// How many secrets it has.
    pub(super) fn len(&self) -> usize {
        let last = self.segments.last();
        last.map_or(0, |segment| segment.values().owners().end)
    }

    pub(super) fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    pub(super) fn filter(&self, anchor: Anchor) -> &Filter {
        self.filters.of(anchor)
    }

    /// The values among which is the secret with this number.
    pub(super) fn values_with(&self, owner: usize) -> Option<&Values> {
        let mut all = self.segments.iter().map(|segment| segment.values());
        all.find(|values| values.owners().contains(&owner))
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::Known;
    use crate::Secret;

    #[test]
    fn secrets_that_come_one_by_one_keep_their_numbers_in_few_segments() {
        let value =
            |number: usize| data_encoding::HEXLOWER.encode(&Sha256::digest(number.to_le_bytes()));
        let mut known = Known::default();
        for number in 0..300usize {
            known = known.with(vec![Secret::new("KEY", value(number).as_bytes())]);
            assert!(known.segments().len() <= (number + 1).ilog2() as usize + 1);
        }
        for number in 0..300 {
            let secret = known.values_with(number).unwrap().secret(number);
            assert_eq!(secret.expose(), value(number).as_bytes());
        }
        assert!(known.values_with(300).is_none());
    }
}
