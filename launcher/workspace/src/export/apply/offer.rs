//! A patch on its way to a directory, with the places where the content of its files can be found.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use doberman_host::is_unsafe;

use super::current::is_taken;
use super::error::Error;
use super::view::View;
use super::{FileChange, parse};
use crate::capture::git::Repository;
use crate::export::patch::{Change, Form, Section, Side};
use crate::export::saved::{Pending, Progress, Since, Work};

pub struct Offer<'a> {
    /// The user's files. `diff` does without them if they are gone.
    files: Option<View<'a>>,
    /// None for a patch that no session is known to have written.
    pub(super) work: Option<&'a Work>,
    pub pending: Pending,
    /// Opened at first need. With the way down from its top to the directory.
    repository: OnceCell<Option<(Repository, PathBuf)>>,
}

impl<'a> Offer<'a> {
    /// A patch that is given as text.
    pub fn of_text(text: Vec<u8>, work: Option<&'a Work>, files: Option<View<'a>>) -> Self {
        let mut pending = Pending::default();
        pending.text = text;
        Self {
            files,
            work,
            pending,
            repository: OnceCell::new(),
        }
    }

    /// What a session has saved. A user who has thrown away all that `apply` gave them is offered all of it.
    pub fn of_work(
        work: &'a Work,
        mut since: Since,
        files: Option<View<'a>>,
    ) -> Result<Self, Error> {
        debug_assert_ne!(work.record.progress, Progress::PatchOnly);
        let mut offer = Self::of_text(Vec::new(), Some(work), files);
        let is_there = |path: &Path, side: Option<&Side>| match (files, side) {
            (Some(files), Some(side)) => {
                matches!(files.matching(side), Ok(Some(_)))
            }
            (Some(files), None) => matches!(is_taken(files.directory, path), Ok(false)),
            (None, _) => false,
        };
        if work.was_discarded(is_there) {
            since = Since::Start;
        }
        offer.pending = work.pending(since, &|side| offer.outside_the_session(side))?;
        Ok(offer)
    }

    pub fn text(&self) -> &[u8] {
        &self.pending.text
    }

    fn outside_the_session(&self, side: &Side) -> Option<Vec<u8>> {
        let files = self.files?;
        if let Ok(Some(current)) = files.matching(side) {
            return Some(current.content);
        }
        let open = || Repository::around(files.directory.path()).ok().flatten();
        let (repository, _) = self.repository.get_or_init(open).as_ref()?;
        repository
            .blob(side.id)
            .filter(|blob| side.has_content(blob))
    }

    /// What a section's file held before it. None if that is nowhere to be found.
    pub(super) fn before(&self, section: &Section) -> Result<Option<Vec<u8>>, Error> {
        let Some(old) = &section.old else {
            return Ok(Some(Vec::new()));
        };
        let elsewhere = |side: &Side| self.outside_the_session(side);
        match self.work {
            Some(work) => Ok(work.find(old, &elsewhere)?),
            None => Ok(elsewhere(old)),
        }
    }

    /// What it holds afterwards.
    pub(super) fn after(&self, section: &Section) -> Result<Option<Vec<u8>>, Error> {
        if let Some(whole) = section.apply(b"") {
            return Ok(Some(whole));
        }
        let Some(before) = self.before(section)? else {
            return Ok(None);
        };
        let damaged = || Error::Damaged(section.path().to_owned());
        section.apply(&before).map(Some).ok_or_else(damaged)
    }

    /// Whether a change quotes lines of a file with secrets. The host wrote them, and the guest may never have had them.
    pub fn quotes_a_secret_file(&self, change: &FileChange) -> bool {
        let has_lines = change
            .line_counts()
            .is_some_and(|it| it.added + it.removed > 0);
        has_lines && !self.is_original_scanned(&change.section)
    }

    /// Whether all that the file held before has passed the scan. A new file held nothing.
    fn is_original_scanned(&self, section: &Section) -> bool {
        let is_scanned = |old: &Side| self.work.is_some_and(|work| work.holds(old));
        section.old.as_ref().is_none_or(is_scanned)
    }

    /// The same patch with nothing in it that could drive a terminal: such a file is told in binary form.
    pub fn harmless_text(&self) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        for section in parse(self.text())? {
            let lines = String::from_utf8_lossy(section.text).replace("\r\n", "\n");
            if !lines.contains(|letter| is_unsafe(letter) && !matches!(letter, '\n' | '\t')) {
                text.extend(section.text);
                continue;
            }
            // A file with a secret goes by its lines, since the whole of it has not passed the scan.
            let may_go_whole = self.is_original_scanned(&section);
            let after = may_go_whole.then(|| self.after(&section)).transpose()?;
            let Some(after) = after.flatten() else {
                text.extend(doberman_host::paragraph(lines).as_bytes());
                continue;
            };
            let old = section.old.clone().map(|side| (side, b"\0".to_vec()));
            let new = section.new.clone().map(|side| (side, after.as_slice()));
            Change::between(old, new)
                .write(Form::Binary, &mut text)
                .map_err(Error::writing(section.path()))?;
        }
        Ok(text)
    }
}
