//! Turns the touched paths into `changes.patch`, one file at a time.
//!
//! A change that would show a secret goes, whole and unaltered, into a second patch that is set aside.
//! A file that is too large to compare passes through a scratch file, not through memory.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use doberman_profiles::Profile;
use doberman_protocol::SOURCE;
use doberman_protocol::export::Kind;
use doberman_secrets::{Index, Refusal};
use secrecy::ExposeSecret;

use super::changes::Touched;
use super::destination::Destination;
use super::draft::Draft;
use super::error::Error;
use super::exported::Reason;
use super::names::PATCH;
use super::patch::{
    Change, Content, Diff, Form, MAX_COMPARED_BYTES, MAX_FILE_BYTES, Mode, NewFile, OldFile, Side,
};
use super::scan::Scan;
use super::stream::{ExportStream, Received, violation};
use crate::capture::git::ObjectId;
use crate::capture::{Capture, Was};

/// The workspace's and the scratch disk. A guest cannot hold more, whatever sizes it reports.
const GUEST_DISKS: u64 = 2;
/// How many deleted files of the same content are searched for one of a new file's name.
const MAX_RENAME_CANDIDATES: usize = 64;

pub struct Composer<'a, 'output> {
    workspace: &'a Capture,
    secrets: &'a Arc<Index>,
    destination: &'a mut Destination<'output>,
    /// How much more new content the guest may claim to have.
    content_left: u64,
    patch: Draft,
    set_aside: Option<Draft>,
    /// Deleted files by content, any of which a new file may turn out to be a rename of.
    deleted: HashMap<ObjectId, VecDeque<&'a Touched<'a>>>,
}

impl<'a, 'output> Composer<'a, 'output> {
    pub fn new(
        profile: &Profile,
        workspace: &'a Capture,
        secrets: &'a Arc<Index>,
        destination: &'a mut Destination<'output>,
    ) -> Result<Self, Error> {
        let patch = destination.draft();
        Ok(Self {
            workspace,
            secrets,
            content_left: profile.limits.disk.bytes().saturating_mul(GUEST_DISKS),
            patch: patch.map_err(|source| destination.draft_failed(source))?,
            destination,
            set_aside: None,
            deleted: HashMap::new(),
        })
    }

    pub async fn write_patch(
        mut self,
        touched: &'a [Touched<'a>],
        stream: &mut ExportStream,
    ) -> Result<(), Error> {
        tracing::debug!(touched = touched.len(), "composing the patch");
        // Deletions come first, so that every new file can find the one that it was renamed from.
        let mut present = Vec::new();
        for file in touched {
            if self.is_untouched_sealed_file(file) {
                continue;
            }
            if let Err(reason) = self.reserve_content(file) {
                self.destination.withhold(SOURCE, &file.path, &reason);
            } else if file.now.is_none() {
                self.note_deletion(file)?;
            } else {
                present.push(file);
            }
        }
        let mut in_guest = Vec::new();
        for file in present {
            match self.known_content(file)? {
                Some(content) => self.add_present(file, content)?,
                None => in_guest.push(file),
            }
        }
        self.pull(&in_guest, stream).await?;
        self.add_remaining_deletions()?;

        if let Some(draft) = self.set_aside {
            self.destination.set_aside_own(draft, PATCH)?;
        }
        self.destination.publish_own(self.patch, PATCH)
    }

    /// Whether this is a sealed file that was neither opened, moved, resized nor given another mode.
    fn is_untouched_sealed_file(&self, file: &Touched) -> bool {
        let sealed = sealed_position(file).and_then(|position| self.workspace.sealed.get(position));
        let Some(sealed) = sealed else { return false };
        sealed.display == Path::new(SOURCE).join(&file.path)
            && old_mode(file) == Some(new_mode(file))
            && old_size(file) == new_size(file)
    }

    fn reserve_content(&mut self, file: &Touched) -> Result<(), Reason> {
        let size = new_size(file);
        if old_size(file).max(size) > MAX_FILE_BYTES || size > self.content_left {
            return Err(Reason::TooLargeForPatch);
        }
        self.content_left -= size;
        Ok(())
    }

    /// The content that need not be read from the guest: a link's target, or what an unopened sealed file
    /// stands for, which is the host's original at the size that the file has now.
    fn known_content(&self, file: &'a Touched) -> Result<Option<Content<'a>>, Error> {
        if let Some(Kind::Symlink(target)) = &file.now {
            return Ok(Some(Content::Memory(target.as_bytes().into())));
        }
        let Some(position) = sealed_position(file) else {
            return Ok(None);
        };
        let Some(sealed) = self.workspace.sealed.get(position) else {
            return Err(violation("an unknown sealed file"));
        };
        let content = self.resized(sealed.bytes.expose_secret(), new_size(file));
        content.map(Some).map_err(|source| self.failed(source))
    }

    fn resized(&self, original: &'a [u8], size: u64) -> io::Result<Content<'a>> {
        let length = usize::try_from(size).unwrap_or(usize::MAX);
        if let Some(start) = original.get(..length) {
            return Ok(Content::Memory(start.into()));
        }
        let mut spool = Spool::new(size, self.destination)?;
        io::copy(&mut original.chain(io::repeat(0)).take(size), &mut spool)?;
        spool.finish()
    }

    async fn pull(
        &mut self,
        files: &[&Touched<'_>],
        stream: &mut ExportStream,
    ) -> Result<(), Error> {
        let wanted: Vec<_> = files
            .iter()
            .map(|file| (file.path.as_path(), new_size(file)))
            .collect();
        let mut arriving = None;
        let take = |position: usize, received: Received| {
            self.receive(files[position], received, &mut arriving)
        };
        stream.read(&wanted, take).await
    }

    fn receive(
        &mut self,
        file: &Touched,
        received: Received,
        arriving: &mut Option<Spool>,
    ) -> Result<(), Error> {
        let spool = match arriving.take() {
            Some(spool) => Ok(spool),
            None => Spool::new(new_size(file), self.destination),
        };
        let mut spool = spool.map_err(|source| self.failed(source))?;
        match received {
            Received::Chunk(chunk) => {
                spool
                    .write_all(chunk)
                    .map_err(|source| self.failed(source))?;
                *arriving = Some(spool);
            }
            Received::End => {
                let content = spool.finish().map_err(|source| self.failed(source))?;
                self.add_present(file, content)?;
            }
            Received::Unavailable => {
                self.destination
                    .withhold(SOURCE, &file.path, &Reason::Unreadable);
            }
        }
        Ok(())
    }

    fn failed(&self, source: io::Error) -> Error {
        self.destination.draft_failed(source)
    }

    fn old_file(&self, file: &Touched) -> Result<Option<OldFile>, Error> {
        let Some(mode) = old_mode(file) else {
            return Ok(None);
        };
        let content = match file.was {
            Some(Was::Symlink(target)) => Some(target.as_os_str().as_bytes().to_owned()),
            _ if old_size(file) > MAX_COMPARED_BYTES => None,
            _ => Some(self.workspace.read(&file.path)?),
        };
        let format = self.workspace.original.format();
        let id = match &content {
            Some(content) => format.blob_id(content),
            None => format.blob_id(&self.workspace.read(&file.path)?),
        };
        let path = file.path.clone();
        let side = Side { path, mode, id };
        Ok(Some(OldFile { side, content }))
    }

    /// Why no change to this file may be in the patch, whatever it is.
    fn objection(&self, file: &Touched) -> Option<Reason> {
        if self.workspace.original.is_altered(&file.path) {
            return Some(Reason::Altered);
        }
        match file.was {
            Some(Was::File { is_ignored, .. }) if is_ignored => Some(Reason::Sealed),
            _ => None,
        }
    }

    fn note_deletion(&mut self, file: &'a Touched<'a>) -> Result<(), Error> {
        // Links and empty files have no size here, and are never taken for renamed.
        let may_be_renamed = old_size(file) > 0 && self.objection(file).is_none();
        if may_be_renamed && let Some(old) = self.old_file(file)? {
            self.deleted.entry(old.side.id).or_default().push_back(file);
            return Ok(());
        }
        self.add_deletion(file)
    }

    fn add_remaining_deletions(&mut self) -> Result<(), Error> {
        let mut files: Vec<_> = self.deleted.drain().flat_map(|(_, files)| files).collect();
        files.sort_unstable_by_key(|file| &file.path);
        for file in files {
            self.add_deletion(file)?;
        }
        Ok(())
    }

    fn add_deletion(&mut self, file: &Touched) -> Result<(), Error> {
        let old = self.old_file(file)?;
        self.add(&file.path, &Change { old, new: None }, self.objection(file))
            .map_err(|source| self.failed(source))
    }

    fn add_present(&mut self, file: &Touched, content: Content) -> Result<(), Error> {
        let id = content.blob_id(self.workspace.original.format());
        let side = Side {
            path: file.path.clone(),
            mode: new_mode(file),
            id: id.map_err(|source| self.failed(source))?,
        };
        let old = match self.old_file(file)? {
            Some(old) if old.side == side => return Ok(()),
            Some(old) => Some(old),
            None => self.take_renamed(&side),
        };
        let new = Some(NewFile { side, content });
        let change = Change { old, new };

        let mut objection = self.objection(file);
        let shows_sealed_content = sealed_position(file).is_some() && !change.keeps_content();
        if objection.is_none() && shows_sealed_content {
            objection = Some(Reason::Sealed);
        }
        self.add(&file.path, &change, objection)
            .map_err(|source| self.failed(source))
    }

    /// A deleted file with the same content, by preference one of the same name.
    fn take_renamed(&mut self, new: &Side) -> Option<OldFile> {
        if new.mode.is_symlink() {
            return None;
        }
        let files = self.deleted.get_mut(&new.id)?;
        let mut candidates = files.iter().take(MAX_RENAME_CANDIDATES);
        let namesake = candidates.position(|file| file.path.file_name() == new.path.file_name());
        let file = files.remove(namesake.unwrap_or(0))?;
        let side = Side {
            path: file.path.clone(),
            mode: old_mode(file)?,
            id: new.id,
        };
        Some(OldFile {
            side,
            content: None,
        })
    }

    /// Writes a change to the patch, or to the one that is set aside, if there is room for it.
    fn add(&mut self, path: &Path, change: &Change, objection: Option<Reason>) -> io::Result<()> {
        let mut diffs = change.diffs(Form::Readable);
        let mut refusal = self.scan(change, &diffs)?;
        if refusal.is_some() && change.new.is_none() {
            // A deletion can be told without the deleted lines.
            diffs = change.diffs(Form::Binary);
            refusal = self.scan(change, &diffs)?;
        }
        let objection = refusal.map(Reason::Secret).or(objection);

        let draft = match (&objection, &mut self.set_aside) {
            (None, _) => &mut self.patch,
            (Some(_), Some(set_aside)) => set_aside,
            (Some(_), unused) => unused.insert(self.destination.draft()?),
        };
        let start = draft.position();
        for diff in &diffs {
            diff.write(draft)?;
        }
        if let Err(reason) = self.destination.reserve(draft.bytes_since(&start)) {
            self.destination.withhold(SOURCE, path, &reason);
            return draft.truncate(start);
        }

        if let Some(reason) = objection {
            self.destination.withhold(SOURCE, path, &reason);
        } else if let Some(why) = change.hazard() {
            self.destination.flag(path, why);
        }
        Ok(())
    }

    /// Why the names or the content that a change shows must not be seen.
    fn scan(&self, change: &Change, diffs: &[Diff]) -> io::Result<Option<Refusal>> {
        if self.secrets.is_empty() {
            return Ok(None);
        }
        let mut scan = Scan::new(self.secrets);
        for side in change.new_side().into_iter().chain(change.old_side()) {
            scan.check(side.path.as_os_str().as_bytes());
        }
        for diff in diffs {
            diff.reveal(|content| scan.check_content(content))?;
        }
        Ok(scan.finish().err())
    }
}

/// A file's place among the sealed ones, if the guest says that it is one and was never opened.
fn sealed_position(file: &Touched) -> Option<usize> {
    match file.now {
        Some(Kind::File { sealed, .. }) => sealed,
        _ => None,
    }
}

fn old_mode(file: &Touched) -> Option<Mode> {
    match file.was? {
        Was::File { is_executable, .. } => Some(Mode::of_file(is_executable)),
        Was::Symlink(_) => Some(Mode::Symlink),
        Was::Directory | Was::Included => None,
    }
}

/// For a path that is there now.
fn new_mode(file: &Touched) -> Mode {
    match file.now {
        Some(Kind::File { mode, .. }) => Mode::of_permissions(mode),
        _ => Mode::Symlink,
    }
}

fn old_size(file: &Touched) -> u64 {
    match file.was {
        Some(Was::File { size, .. }) => size,
        _ => 0,
    }
}

fn new_size(file: &Touched) -> u64 {
    match file.now {
        Some(Kind::File { size, .. }) => size,
        _ => 0,
    }
}

/// Takes a file's content as it arrives.
enum Spool {
    Memory(Vec<u8>),
    Disk(File),
}

impl Spool {
    /// For at most `size` bytes.
    fn new(size: u64, destination: &Destination) -> io::Result<Self> {
        match usize::try_from(size) {
            Ok(length) if size <= MAX_COMPARED_BYTES => {
                Ok(Self::Memory(Vec::with_capacity(length)))
            }
            _ => destination.scratch_file().map(Self::Disk),
        }
    }

    fn finish(self) -> io::Result<Content<'static>> {
        match self {
            Self::Memory(bytes) => Ok(Content::Memory(bytes.into())),
            Self::Disk(file) => Content::of_file(file),
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Memory(held) => held.write(bytes),
            Self::Disk(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
