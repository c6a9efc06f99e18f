//! Saves the commits that were made in the guest, as a git bundle. The host runs no git on it by itself.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering;

use doberman_host::Directory;
use doberman_protocol::SAVING;
use doberman_protocol::export::Area;

use super::Saving;
use crate::capture::Capture;
use crate::capture::git::{Format, ObjectId};
use crate::export::artifacts::PLAIN_FILE;
use crate::export::destination::SET_ASIDE;
use crate::export::draft::{PRIVATE_FILE, scratch_file};
use crate::export::error::Error;
use crate::export::exported::{Reason, Warnings, loss, scrub};
use crate::export::names::BUNDLE;
use crate::export::patch::{Content, MAX_COMPARED_BYTES};
use crate::export::review::{self, RAW_FORMAT};
use crate::export::saved::CommitNotes;
use crate::export::scan::Scan;

const MAX_BUNDLE_BYTES: u64 = 256 << 20;
/// As many as fit on a command line with room to spare. Leaving some out only makes the bundle larger.
const MAX_KNOWN_COMMITS: usize = 4096;
const MAX_ID_BYTES: u64 = 128;

/// One run of doberman's own git in the guest.
pub struct GitCall {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub directory: String,
    /// Its stdout goes here. Copying may stop once that has more than `limit` bytes.
    pub stdout: File,
    pub limit: u64,
}

pub struct CommitSaver<'a> {
    saving: &'a Saving<'a>,
    /// Learnt once: a branch that `apply` makes later must not make its commits pass for old ones.
    history: Option<History>,
    notes: CommitNotes,
    has_failed: bool,
}

/// Which of the guest's commits are not new.
enum History {
    /// The host has these, and all that lead to them.
    Shared(Vec<String>),
    /// A folder of a repository starts with one commit that was made for the guest.
    OfFolder,
}

impl<'a> CommitSaver<'a> {
    pub fn new(saving: &'a Saving<'a>) -> Self {
        Self {
            saving,
            history: None,
            notes: CommitNotes::default(),
            has_failed: false,
        }
    }

    /// Does nothing unless a ref has moved, or the last try failed. `run` says whether git succeeded.
    pub async fn save(&mut self, run: &impl AsyncFn(GitCall) -> bool) -> Result<(), Error> {
        let have_moved = self.saving.have_refs_moved.swap(false, Ordering::Relaxed);
        if !have_moved && !self.has_failed {
            return Ok(());
        }
        tracing::debug!("asking git in the guest for new commits");
        self.has_failed = true;
        self.saving.make_durable()?;
        let saved = self.ask_and_keep(run).await;
        let reason = saved.map_err(|source| self.saving.folder.cannot_save(source))?;
        self.has_failed = matches!(reason, Some(Reason::NoBundle));
        self.write_notes(reason)
    }

    /// Says in the folder that the latest commits are missing, if they are.
    pub fn give_up(&mut self) -> Result<(), Error> {
        let is_cut_short = self.has_failed && self.notes.withheld.count == 0;
        if is_cut_short || self.saving.have_refs_moved.load(Ordering::Relaxed) {
            return self.write_notes(Some(Reason::Unsaved));
        }
        Ok(())
    }

    fn write_notes(&mut self, reason: Option<Reason>) -> Result<(), Error> {
        self.notes.withheld = Warnings::default();
        if let Some(reason) = reason {
            let line = || {
                loss(
                    &self.saving.secrets,
                    Area::Source,
                    Path::new(".git"),
                    &reason,
                )
            };
            self.notes.withheld.add(line);
        }
        self.saving.folder.write(&self.notes)
    }

    /// Gives the reason if the latest commits do not come back. An earlier bundle then stays.
    async fn ask_and_keep(
        &mut self,
        run: &impl AsyncFn(GitCall) -> bool,
    ) -> io::Result<Option<Reason>> {
        let workspace = self.saving.workspace;
        let history = self.history.get_or_insert_with(|| History::of(workspace));
        let (list_changes, make_bundle) = (history.list_changes(), history.bundle());

        let changes = self
            .output_of(run, list_changes, MAX_COMPARED_BYTES)
            .await?;
        if changes.as_ref().is_some_and(|changes| changes.size() == 0) {
            self.notes = CommitNotes::default();
            self.saving.bundle_bytes.store(0, Ordering::Relaxed);
            remove_bundle(self.saving.folder.results())?;
        } else {
            let taken = self.saving.edit_bytes.load(Ordering::Relaxed);
            let room = self.saving.profile.output.max_size.bytes();
            let limit = room.saturating_sub(taken).min(MAX_BUNDLE_BYTES);
            let Some(bundle) = self.output_of(run, make_bundle, limit).await? else {
                return Ok(Some(Reason::NoBundle));
            };
            if let Some(reason) = self.keep(&bundle)? {
                return Ok(Some(reason));
            }
            self.notes.flagged = self.flags(changes.as_ref())?;
        }
        remove_bundle(self.saving.folder.top.directory(SET_ASIDE))?;

        let find_head = words(&["rev-parse", "--quiet", "--verify", "HEAD"]);
        let head = self.output_of(run, find_head, MAX_ID_BYTES).await?;
        let head = head.as_ref().map(Content::to_vec).transpose()?;
        let head = head.and_then(|hex| ObjectId::from_hex(&hex));
        self.notes.head = head.map(|id| id.to_string());
        Ok(None)
    }

    /// None if git fails, or prints more than `limit` bytes.
    async fn output_of(
        &self,
        run: &impl AsyncFn(GitCall) -> bool,
        arguments: Vec<String>,
        limit: u64,
    ) -> io::Result<Option<Content<'static>>> {
        let format = match self.saving.workspace.original.format() {
            Format::Sha1 => "sha1",
            Format::Sha256 => "sha256",
        };
        let directory = format!("{SAVING}/{format}");
        let env = [
            ("GIT_DIR", format!("{SAVING}/source/.git")),
            ("GIT_COMMON_DIR", directory.clone()),
            ("GIT_CONFIG_NOSYSTEM", "1".to_owned()),
            ("GIT_NO_REPLACE_OBJECTS", "1".to_owned()),
        ];
        let file = scratch_file(&self.saving.folder.top)?;
        let call = GitCall {
            argv: [words(&["git"]), arguments].concat(),
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
            directory,
            stdout: file.try_clone()?,
            limit,
        };
        if !run(call).await {
            return Ok(None);
        }
        let output = Content::of_file(file)?;
        Ok((output.size() <= limit).then_some(output))
    }

    fn keep(&mut self, bundle: &Content) -> io::Result<Option<Reason>> {
        let folder = &self.saving.folder;
        let mut draft = folder.draft()?;
        let mut scan = Scan::new(&self.saving.secrets);
        bundle.read(|piece| {
            scan.feed(piece);
            draft.write_all(piece)
        })?;
        draft.sync()?;
        if let Err(refusal) = scan.finish() {
            draft.place(&folder.part(SET_ASIDE)?, BUNDLE.as_ref(), PRIVATE_FILE)?;
            return Ok(Some(Reason::Secret(refusal)));
        }
        self.notes.bundle_sha256 = Some(draft.digest()?.hex());
        let results = folder.results()?;
        draft.place(&results, BUNDLE.as_ref(), PLAIN_FILE)?;
        results.sync()?;
        let bytes = &self.saving.bundle_bytes;
        bytes.store(bundle.size(), Ordering::Relaxed);
        Ok(None)
    }

    /// These are the guest's word. `apply --branch` reviews the commits themselves.
    fn flags(&self, changes: Option<&Content>) -> io::Result<Warnings> {
        let mut flagged = Warnings::default();
        let Some(changes) = changes else {
            flagged.add(|| "the commits change too many files to list them here".to_owned());
            return Ok(flagged);
        };
        let raw = changes.to_vec()?;
        for (path, why) in review::flags(&review::changes(&raw), |_| None) {
            let path = scrub(&self.saving.secrets, &path);
            flagged.add(|| format!("a commit changes {path}: {why}"));
        }
        Ok(flagged)
    }
}

fn remove_bundle(directory: io::Result<Directory>) -> io::Result<()> {
    match directory.and_then(|directory| directory.remove_file(BUNDLE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().copied().map(str::to_owned).collect()
}

impl History {
    fn of(workspace: &Capture) -> Self {
        let Some(checkout) = workspace.original.repository() else {
            return Self::Shared(Vec::new());
        };
        if !checkout.folder.as_os_str().is_empty() {
            return Self::OfFolder;
        }
        let list_refs = ["for-each-ref", "--format=%(objectname)"];
        let refs = checkout.repository.output(&list_refs).unwrap_or_default();
        let refs = String::from_utf8_lossy(&refs);
        let known = workspace.commit.as_deref().into_iter().chain(refs.lines());
        Self::Shared(known.take(MAX_KNOWN_COMMITS).map(str::to_owned).collect())
    }

    /// The command that prints each new commit with its changes, or nothing.
    fn list_changes(&self) -> Vec<String> {
        let parents = match self {
            Self::Shared(_) => "--min-parents=0",
            Self::OfFolder => "--min-parents=1",
        };
        self.of_new(&[&["log", "--format=%H", parents], &RAW_FORMAT[..]].concat())
    }

    fn bundle(&self) -> Vec<String> {
        self.of_new(&["bundle", "create", "--quiet", "-"])
    }

    fn of_new(&self, arguments: &[&str]) -> Vec<String> {
        let mut command = words(&[arguments, &["--ignore-missing", "--all"]].concat());
        if let Self::Shared(known) = self {
            command.extend(known.iter().map(|id| format!("^{id}")));
        }
        command
    }
}
