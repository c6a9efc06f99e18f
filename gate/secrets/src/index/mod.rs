//! The known secrets, and the table that finds their bytes.
//!
//! | File | Job |
//! |---|---|
//! | [`forms`], [`encodings`] | The spellings of one value, and which of their grams are indexed |
//! | [`values`] | Holds the spellings of some values, and gives each of their bytes an address |
//! | [`segment`] | Leads from a gram to its addresses |
//! | [`filter`] | Says quickly that a gram has none |
//! | [`known`] | All segments with their filters, and how more are added |
//! | [`table`], [`strength`] | Searches a text, and weighs what it finds |

mod encodings;
mod filter;
mod forms;
mod known;
mod segment;
mod strength;
mod table;
mod values;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

pub(crate) use forms::percent_decoded;
use known::Known;
pub(crate) use segment::OPENING;
pub(crate) use strength::Strength;
use table::IsSought;
pub(crate) use table::{Sampling, Span, Table};
pub(crate) use values::Spelling;

use crate::Secret;
use crate::secret::ByValue;

/// The secrets that a session knows. Share it in an `Arc`.
///
/// It looks for real values. A stand-in that it knows is sought only by [`Tracker::seeking`](crate::Tracker::seeking).
pub struct Index {
    shared: Arc<Shared>,
    is_sought: IsSought,
}

/// What an index has in common with its views.
#[derive(Default)]
struct Shared {
    known: RwLock<Arc<Known>>,
    /// Each known value. Held while more are added, so that readers never wait for that.
    distinct: Mutex<HashSet<ByValue>>,
}

impl Shared {
    fn known(&self) -> Arc<Known> {
        Arc::clone(&self.known.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Default for Index {
    fn default() -> Self {
        Self {
            shared: Arc::default(),
            is_sought: Arc::new(|secret| secret.stands_for().is_none()),
        }
    }
}

impl Index {
    /// Indexes `secrets`. Of two with the same value, matches name the first.
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let index = Self::default();
        index.add(secrets);
        index
    }

    /// Adds secrets learnt later. Every holder sees them, open streams from their next chunk.
    pub fn add(&self, secrets: impl IntoIterator<Item = Secret>) {
        let Shared { known, distinct } = &*self.shared;
        let mut distinct = distinct.lock().unwrap_or_else(PoisonError::into_inner);
        let mut added: Vec<_> = secrets.into_iter().filter(Secret::is_matchable).collect();
        // A stand-in that has found its way into a file or into history is still no secret.
        added.sort_by_key(|secret| secret.stands_for().is_none());
        let mut new = HashSet::new();
        added.retain(|secret| {
            let value = ByValue(secret.clone());
            !distinct.contains(&value) && new.insert(value)
        });
        if added.is_empty() {
            return;
        }
        let more = Arc::new(self.shared.known().with(added));
        *known.write().unwrap_or_else(PoisonError::into_inner) = more;
        // Last, so that no value counts as known before it is matched.
        distinct.extend(new);
    }

    /// Whether there is no value to match. Then nothing is decoded, and nothing is refused.
    pub fn is_empty(&self) -> bool {
        self.table().is_empty()
    }

    pub(crate) fn seeking(
        &self,
        is_sought: impl Fn(&Secret) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            is_sought: Arc::new(is_sought),
        }
    }

    pub(crate) fn table(&self) -> Table {
        Table::new(self.shared.known(), Arc::clone(&self.is_sought))
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Index")
            .field("secrets", &self.shared.known().len())
            .finish_non_exhaustive()
    }
}
