//! Which bytes of each value have left in pieces. Its size is bounded by the values', not by traffic.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::chain::{Chains, LONGEST_PART};
use crate::index::{Span, Table};
use crate::{Match, Refusal};

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    seen: Mutex<HashMap<usize, Vec<bool>>>,
    chains: Mutex<Chains>,
}

impl Ledger {
    /// Looks in one whole part of a request for the next small piece of a value.
    pub(super) fn follow(&self, table: &Table, part: &[u8]) -> Result<(), Refusal> {
        if part.len() > LONGEST_PART || table.is_empty() {
            return Ok(());
        }
        match self
            .chains
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .follow(table, part)
        {
            Some(secret) => Err(Match {
                secret: secret.clone(),
                via: vec!["fragments"],
            }
            .into()),
            None => Ok(()),
        }
    }
}

/// What to do with a piece of a value.
#[derive(Clone, Copy)]
pub(crate) enum Pieces<'a> {
    /// Refuse it once the pieces cover two thirds of the value.
    AddUp(&'a Ledger),
    /// Report each one, so that redaction leaves none to add up later.
    EachCounts,
}

impl Pieces<'_> {
    /// Records a piece, and says whether it is one too many.
    pub(super) fn completes(self, piece: &Span<'_>) -> bool {
        let Self::AddUp(ledger) = self else {
            return true;
        };
        let mut ledger = ledger.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let seen = ledger
            .entry(piece.owner)
            .or_insert_with(|| vec![false; piece.secret_length]);
        seen[piece.covered.clone()].fill(true);
        let count = seen.iter().filter(|&&seen| seen).count();
        // Values of 8 or 9 bytes count only when whole.
        count >= 10 && count * 3 >= seen.len() * 2
    }
}
