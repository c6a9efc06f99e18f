//! Finds a placeholder in a body, where it is never swapped.
//!
//! This protects nothing: a placeholder is no secret. It tells the sender why its login would fail.

use memchr::memmem;

use super::{Credential, PLACEHOLDER_BYTES, misplaced};
use crate::policy::Denial;

/// Searches one stream, however it is cut. The default looks for nothing.
#[derive(Default)]
pub struct PlaceholderSearch {
    wanted: Vec<Wanted>,
    /// The end of the stream so far, in which a placeholder may have begun.
    tail: Vec<u8>,
}

struct Wanted {
    placeholder: String,
    variable: String,
}

impl PlaceholderSearch {
    pub(super) fn new(credentials: &[&Credential]) -> Self {
        let wanted = |credential: &&Credential| Wanted {
            placeholder: credential.placeholder.clone(),
            variable: credential.secret.name().to_owned(),
        };
        Self {
            wanted: credentials.iter().map(wanted).collect(),
            tail: Vec::new(),
        }
    }

    pub fn feed(&mut self, piece: &[u8]) -> Result<(), Denial> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        let start = &piece[..piece.len().min(PLACEHOLDER_BYTES)];
        let seam = [&self.tail, start].concat();
        for wanted in &self.wanted {
            let holds_it = |text| memmem::find(text, wanted.placeholder.as_bytes()).is_some();
            if holds_it(&seam) || holds_it(piece) {
                return Err(misplaced(
                    &wanted.variable,
                    "the body, where it is never swapped",
                ));
            }
        }
        let end = if piece.len() > start.len() {
            piece
        } else {
            &seam
        };
        self.tail = end[end.len().saturating_sub(PLACEHOLDER_BYTES)..].to_vec();
        Ok(())
    }
}
