//! Holds the forms of some values, and gives each byte of each form an [`Address`] of four bytes.

use std::ops::Range;

use secrecy::{ExposeSecret, SecretSlice};

use super::encodings::{self, LONGEST_ENCODED};
use super::filter::Hash;
use super::forms::{Anchor, Form, Variant, is_sought_encoded, variants};
use crate::Secret;

/// Addresses below this are places in the arena. From it on, each value has room for all its encodings.
const FIRST_ENCODED: usize = 1 << 31;
/// As many as have addresses for their encodings.
const MAX_VALUES: usize = FIRST_ENCODED / (encodings::NUMBERS * LONGEST_ENCODED);
/// A value's variants are together under 32 times its length, so all of them have addresses too.
const MAX_VALUE_BYTES: usize = FIRST_ENCODED / 32;
const BATCH: usize = 1024;

/// Where a gram is. The bytes of one form have addresses in a row.
#[derive(Clone, Copy, Default)]
pub(super) struct Address(u32);

impl Address {
    pub(super) fn is_after(self, other: Self, distance: usize) -> bool {
        self.0 as usize == other.0 as usize + distance
    }
}

/// A gram on its way into the index.
pub(super) struct Indexed {
    pub hash: Hash,
    pub anchor: Anchor,
    pub address: Address,
}

/// What stands at an address.
pub(super) struct Gram<'a> {
    pub owner: usize,
    pub secret: &'a Secret,
    pub form: Form<'a>,
    pub offset: usize,
}

/// A value's text, and where its public prefix ends.
pub(crate) struct Spelling<'a> {
    pub text: &'a [u8],
    pub secret_start: usize,
}

/// Secrets whose numbers are in a row.
pub(super) struct Values {
    first_owner: usize,
    value_bytes: usize,
    list: Vec<Value>,
    /// In the arena's order.
    stored: Vec<Stored>,
    arena: SecretSlice<u8>,
}

struct Value {
    secret: Secret,
    /// Where its plain text starts in the arena, and where the secret part is in that text.
    start: u32,
    part: Range<u32>,
    has_encodings: bool,
}

/// A form in the arena.
struct Stored {
    /// Its place in [`Values::list`].
    value: u32,
    variant: Variant,
    bytes: Range<u32>,
}

impl Values {
    /// How many of the first `secrets` fit in one, which is never none.
    pub(super) fn room_for(secrets: &[Secret]) -> usize {
        let mut bytes = 0;
        let fits = |secret: &&Secret| {
            bytes += secret.expose().len();
            bytes <= MAX_VALUE_BYTES
        };
        let count = secrets.iter().take(MAX_VALUES).take_while(fits).count();
        count.max(1)
    }

    pub(super) fn new(first_owner: usize, secrets: &[Secret]) -> Self {
        let mut values = Vec::with_capacity(secrets.len());
        let mut stored = Vec::new();
        let mut arena = Vec::new();
        for secret in secrets {
            let (text, part) = secret.core();
            let value = Value {
                secret: secret.clone(),
                start: narrow(arena.len()),
                part: narrow(part.start)..narrow(part.end),
                has_encodings: is_sought_encoded(&text[part.clone()]),
            };
            let others = variants(&text, part);
            for (variant, bytes) in std::iter::once((Variant::Plain, text)).chain(others) {
                stored.push(Stored {
                    value: narrow(values.len()),
                    variant,
                    bytes: narrow(arena.len())..narrow(arena.len() + bytes.len()),
                });
                arena.extend_from_slice(&bytes);
            }
            values.push(value);
        }
        assert!(arena.len() <= FIRST_ENCODED, "a value is too long to index");
        stored.shrink_to_fit();
        Self {
            first_owner,
            value_bytes: secrets.iter().map(|secret| secret.expose().len()).sum(),
            list: values,
            stored,
            arena: arena.into(),
        }
    }

    /// The numbers of its secrets.
    pub(super) fn owners(&self) -> Range<usize> {
        self.first_owner..self.first_owner + self.list.len()
    }

    /// The lengths of its values together, which the work of indexing them goes by.
    pub(super) fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.arena.expose_secret().len()
    }

    pub(super) fn secret(&self, owner: usize) -> &Secret {
        &self.list[owner - self.first_owner].secret
    }

    pub(super) fn spelling(&self, owner: usize) -> Spelling<'_> {
        let value = &self.list[owner - self.first_owner];
        Spelling {
            text: &self.plain_text(value)[..value.part.end as usize],
            secret_start: value.part.start as usize,
        }
    }

    /// Visits each gram that is to be indexed. A loop over a batch waits for memory once, not for each gram.
    pub(super) fn for_each_batch(&self, mut visit: impl FnMut(&[Indexed])) {
        let stored = self.stored.iter();
        let stored = stored.map(|stored| (self.stored_form(stored), stored.bytes.start as usize));
        let encoded = (0..self.list.len() * encodings::NUMBERS).filter_map(|encoded| {
            let start = FIRST_ENCODED + encoded * LONGEST_ENCODED;
            Some((self.encoded_form(encoded)?, start))
        });
        let mut batch = Vec::new();
        for (form, start) in stored.chain(encoded) {
            form.choose_grams(|offset, anchor| {
                batch.push(Indexed {
                    hash: Hash::at(&form.bytes, offset),
                    anchor,
                    address: Address(narrow(start + offset)),
                });
            });
            if batch.len() >= BATCH {
                visit(&batch);
                batch.clear();
            }
        }
        visit(&batch);
    }

    /// `address` came from [`Self::for_each_batch`].
    pub(super) fn gram_at(&self, Address(address): Address) -> Gram<'_> {
        let gram = |value: usize, form, offset| Gram {
            owner: self.first_owner + value,
            secret: &self.list[value].secret,
            form,
            offset,
        };
        if let Some(place) = (address as usize).checked_sub(FIRST_ENCODED) {
            let (encoded, offset) = (place / LONGEST_ENCODED, place % LONGEST_ENCODED);
            let form = self.encoded_form(encoded).expect("it was indexed");
            return gram(encoded / encodings::NUMBERS, form, offset);
        }
        let is_before = |stored: &Stored| stored.bytes.end <= address;
        let stored = &self.stored[self.stored.partition_point(is_before)];
        let offset = (address - stored.bytes.start) as usize;
        gram(stored.value as usize, self.stored_form(stored), offset)
    }

    fn stored_form(&self, stored: &Stored) -> Form<'_> {
        let bytes = &self.arena.expose_secret()[widen(&stored.bytes)];
        let value = &self.list[stored.value as usize];
        stored.variant.form(bytes, widen(&value.part))
    }

    /// `encoded` counts through the encodings of each value in turn.
    fn encoded_form(&self, encoded: usize) -> Option<Form<'_>> {
        let value = &self.list[encoded / encodings::NUMBERS];
        if !value.has_encodings {
            return None;
        }
        let part = &self.plain_text(value)[widen(&value.part)];
        encodings::form(part, encoded % encodings::NUMBERS)
    }

    /// With the rest of the arena after it.
    fn plain_text(&self, value: &Value) -> &[u8] {
        &self.arena.expose_secret()[value.start as usize..]
    }
}

pub(super) fn narrow(number: usize) -> u32 {
    u32::try_from(number).expect("`room_for` keeps it within 32 bits")
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{Hash, Values};
    use crate::Secret;

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_address_leads_back_to_its_gram(texts in vec("[!-~]{8,13}|[0-9a-f]{8,130}|[^\\s]{8,60}", 1..6)) {
            let secrets: Vec<_> = texts.iter().map(|text| Secret::new("KEY", text.as_bytes())).collect();
            let values = Values::new(7, &secrets);
            let mut owners = Vec::new();
            values.for_each_batch(|batch| {
                for indexed in batch {
                    let gram = values.gram_at(indexed.address);
                    assert!(Hash::at(&gram.form.bytes, gram.offset) == indexed.hash);
                    assert_eq!(gram.secret.expose(), secrets[gram.owner - 7].expose());
                    owners.push(gram.owner);
                }
            });
            prop_assert!(values.owners().all(|owner| owners.contains(&owner)));
        }
    }
}
