//! Looks for known secrets in what is about to leave.

use std::io;
use std::sync::Arc;

use doberman_secrets::{Index, Matcher, Refusal};

use super::patch::Content;

/// The scan of one file or change. Its first refusal stands.
pub struct Scan {
    secrets: Arc<Index>,
    /// For what comes in pieces.
    matcher: Option<Matcher>,
    verdict: Result<(), Refusal>,
}

impl Scan {
    pub fn new(secrets: &Arc<Index>) -> Self {
        Self {
            secrets: Arc::clone(secrets),
            matcher: None,
            verdict: Ok(()),
        }
    }

    fn is_settled(&self) -> bool {
        self.secrets.is_empty() || self.verdict.is_err()
    }

    /// Checks something that stands on its own, such as a name.
    pub fn check(&mut self, bytes: &[u8]) {
        if !self.is_settled() {
            self.verdict = self.secrets.find(bytes);
        }
    }

    pub fn check_content(&mut self, content: &Content) -> io::Result<()> {
        if let Some(bytes) = content.in_memory() {
            self.check(bytes);
        } else if !self.is_settled() {
            content.read(|piece| {
                self.feed(piece);
                Ok(())
            })?;
            self.end_pieces();
        }
        Ok(())
    }

    /// Checks the next piece of a file.
    pub fn feed(&mut self, piece: &[u8]) {
        if self.is_settled() {
            return;
        }
        let new_matcher = || Matcher::new(Arc::clone(&self.secrets));
        let matcher = self.matcher.get_or_insert_with(new_matcher);
        self.verdict = matcher.feed(piece).map(drop);
    }

    fn end_pieces(&mut self) {
        if let Some(mut matcher) = self.matcher.take()
            && self.verdict.is_ok()
        {
            self.verdict = matcher.finish().map(drop);
        }
    }

    pub fn finish(&mut self) -> Result<(), Refusal> {
        self.end_pieces();
        self.verdict.clone()
    }
}
