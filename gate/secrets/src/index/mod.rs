//! The known secrets, and the table that finds their bytes.

mod filter;
mod forms;
mod strength;
mod table;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

pub(crate) use forms::percent_decoded;
pub(crate) use strength::Strength;
pub(crate) use table::{OPENING, Sampling, Span, Spelling, Table};

use crate::Secret;

/// The secrets that a session knows. Share it in an `Arc`.
#[derive(Default)]
pub struct Index {
    table: RwLock<Arc<Table>>,
    /// Held while a new table is built, so that readers never wait for that.
    adding: Mutex<()>,
}

impl Index {
    /// Indexes `secrets`. Of two with the same value, matches name the first.
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let index = Self::default();
        index.add(secrets);
        index
    }

    /// Adds secrets learnt later. Every holder sees them, open streams from their next chunk.
    /// A new value rebuilds the table, so add many in one call.
    pub fn add(&self, secrets: impl IntoIterator<Item = Secret>) {
        let _adding = self.adding.lock().unwrap_or_else(PoisonError::into_inner);
        let old = self.table();
        let added: Vec<_> = secrets.into_iter().filter(Secret::is_matchable).collect();
        let mut seen = HashSet::new();
        let all = old
            .secrets()
            .iter()
            .chain(&added)
            .filter(|secret| seen.insert(secret.expose()));
        let all: Vec<_> = all.cloned().collect();
        if all.len() > old.secrets().len() {
            let table = Arc::new(Table::new(all));
            *self.table.write().unwrap_or_else(PoisonError::into_inner) = table;
        }
    }

    /// Whether there is no value to match. Then nothing is decoded, and nothing is refused.
    pub fn is_empty(&self) -> bool {
        self.table().secrets().is_empty()
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        Arc::clone(&self.table.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Index")
            .field("secrets", &self.table().secrets().len())
            .finish()
    }
}
