//! A session's saved work, as it was at one moment: as a patch, as what is still to be applied, and as a report.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use doberman_images::Digest;
use doberman_protocol::export::Area;
use doberman_secrets::{Index, StandInKey};

use super::database::{Database, Row, Table};
use super::folder::{SessionFolder, section_name};
use super::notes::{CommitNotes, LeftOut, StandIns, Taken, Undelivered};
use super::record::{Progress, Record};
use super::steps::{self, Rows, Step};
use crate::capture::RoundTrip;
use crate::export::destination::SET_ASIDE;
use crate::export::error::Error;
use crate::export::exported::{Exported, Reason, loss};
use crate::export::names::{BUNDLE, PATCH};
use crate::export::patch::{self, Change, Content, Form, Side};

/// Finds a file's content outside the session's folder: in the user's directory, or in git.
pub type Elsewhere<'a> = &'a dyn Fn(&Side) -> Option<Vec<u8>>;

pub struct Work {
    pub folder: SessionFolder,
    pub record: Record,
    database: Option<Database>,
    rows: Rows,
    applied: Rows,
    pub(in crate::export) left_out: LeftOut,
    pub(in crate::export) commits: CommitNotes,
    undelivered: Undelivered,
    stand_ins: StandIns,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Since {
    Start,
    LastApply,
}

/// A patch that takes the user's files to the guest's.
#[derive(Default)]
pub struct Pending {
    pub text: Vec<u8>,
    /// Files that it lacks: they hold a secret, so the folder does not have their content.
    pub lacking: Vec<PathBuf>,
    rows: Vec<(PathBuf, Row)>,
}

/// How much of a session's work the user has taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handover {
    /// There is nothing to take.
    Nothing,
    Unapplied,
    /// Later changes, commits or something that was set aside remain.
    Partly,
    Applied,
    Branch(String),
    /// The session with this id has it all, as work of its own.
    Continued(String),
}

/// A path that differs from the start.
pub struct ChangedFile {
    pub path: PathBuf,
    /// `add`, `modify` or `delete`.
    pub action: &'static str,
    /// Whether the host may come to run it.
    pub is_flagged: bool,
}

impl Work {
    /// None if the session never had any work.
    pub fn open(session: &Path) -> Result<Option<Self>, Error> {
        let folder = SessionFolder::open(session)?;
        let Some(record) = Record::read(&folder)? else {
            return Ok(None);
        };
        let mut work = Self {
            record,
            database: None,
            rows: Rows::new(),
            applied: Rows::new(),
            left_out: folder.read()?.unwrap_or_default(),
            commits: folder.read()?.unwrap_or_default(),
            undelivered: folder.read()?.unwrap_or_default(),
            stand_ins: StandIns::default(),
            folder,
        };
        work.read_rows().map_err(|source| work.damaged(source))?;
        // A running session writes this before the rows, so it is read after them.
        work.stand_ins = work.folder.read()?.unwrap_or_default();
        Ok(Some(work))
    }

    fn read_rows(&mut self) -> io::Result<()> {
        let Some(database) = Database::open(&self.folder)? else {
            return Ok(());
        };
        database.hold_still()?;
        self.rows = database.rows(Table::Changes)?;
        self.applied = database.rows(Table::Applied)?;
        // `sync` has given such a path a new start.
        let is_current = |path: &PathBuf, applied: &mut Row| {
            self.rows.get(path).is_none_or(|row| row.old == applied.old)
        };
        self.applied.retain(is_current);
        self.database = Some(database);
        Ok(())
    }

    fn damaged(&self, source: io::Error) -> Error {
        Error::loading(&Database::path(&self.folder))(source)
    }

    /// Waits for the disk only if there is work that depends on the record.
    pub(in crate::export) fn save_record(&self) -> Result<(), Error> {
        if self.database.is_some() || self.bundle().is_some() {
            self.folder.write(&self.record)
        } else {
            self.folder.write_lazily(&self.record)
        }
    }

    /// Whether the host's key is needed to compare it with the user's files.
    pub fn needs_key(&self) -> bool {
        !self.stand_ins.files.is_empty()
    }

    /// Whether the patch has stand-ins where the user's file has real values.
    pub fn has_stand_ins(&self, path: &Path) -> bool {
        self.needs_key() && self.stand_ins.files.contains_key(&section_name(path))
    }

    pub(in crate::export) fn round_trip(&self, path: &Path, key: &StandInKey) -> Option<RoundTrip> {
        let fingerprints = self.stand_ins.files.get(&section_name(path))?;
        Some(RoundTrip {
            key: key.clone(),
            fingerprints: fingerprints.clone(),
        })
    }

    /// The session's commits, if it made any.
    pub fn bundle(&self) -> Option<PathBuf> {
        let path = match self.record.progress {
            Progress::PatchOnly => self.record.output.join(BUNDLE),
            _ => self.folder.results_path().join(BUNDLE),
        };
        let status = path.symlink_metadata().ok()?;
        status.is_file().then_some(path)
    }

    /// Each path whose change comes back, with both its sides. They are equal if the guest undid the change.
    pub(in crate::export) fn kept(&self) -> BTreeMap<&Path, &Row> {
        let kept = steps::sort(&self.rows).kept;
        kept.iter().map(|step| (step.path, step.row)).collect()
    }

    pub(in crate::export) fn knows(&self, path: &Path) -> bool {
        self.rows.contains_key(path)
    }

    fn steps(&self, since: Since) -> Vec<Step<'_>> {
        let mut steps = steps::sort(&self.rows).kept;
        if since == Since::LastApply {
            for step in &mut steps {
                step.from = self.applied.get(step.path).map_or(step.from, |row| row.new);
            }
        }
        steps.retain(|step| step.from != step.row.new);
        steps
    }

    /// How many files differ from the start.
    pub fn changed_files(&self) -> usize {
        let steps = self.steps(Since::Start);
        steps.len() - steps::renames(&steps).len()
    }

    /// A rename is a deletion and an addition here.
    pub fn changes(&self) -> Vec<ChangedFile> {
        let describe = |step: &Step| ChangedFile {
            path: step.path.to_owned(),
            action: match (step.from, step.row.new) {
                (None, _) => "add",
                (_, None) => "delete",
                _ => "modify",
            },
            is_flagged: step.row.flag.is_some(),
        };
        self.steps(Since::Start).iter().map(describe).collect()
    }

    /// The commit that the guest had checked out.
    pub fn head(&self) -> Option<&str> {
        self.commits.head.as_deref()
    }

    /// Whether `apply` took something, and `is_there` finds each of those files as it was before.
    pub fn was_discarded(&self, is_there: impl Fn(&Path, Option<&Side>) -> bool) -> bool {
        let mut taken = self.applied.iter().filter(|(_, row)| row.old != row.new);
        taken.all(|(path, row)| is_there(path, row.old.map(|old| old.at(path)).as_ref()))
    }

    pub fn pending(&self, since: Since, elsewhere: Elsewhere) -> Result<Pending, Error> {
        let steps = self.steps(since);
        let mut text = Vec::new();
        let lacking = self.write_steps(&steps, elsewhere, &mut text);
        let lacking = lacking.map_err(|source| self.damaged(source))?;
        let rows = steps
            .iter()
            .filter(|step| !lacking.iter().any(|path| path == step.path))
            .map(|step| (step.path.to_owned(), step.row.clone()));
        Ok(Pending {
            text,
            rows: rows.collect(),
            lacking,
        })
    }

    /// Every change since the start.
    pub(in crate::export) fn write_patch(&self, patch: &mut impl Write) -> io::Result<()> {
        let steps = self.steps(Since::Start);
        self.write_steps(&steps, &|_| None, patch).map(drop)
    }

    /// Gives the paths whose content was not to be found. Deletions come last, as in git's patches of a tree.
    fn write_steps(
        &self,
        steps: &[Step],
        elsewhere: Elsewhere,
        patch: &mut impl Write,
    ) -> io::Result<Vec<PathBuf>> {
        let renames = steps::renames(steps);
        let renamed: HashSet<_> = renames.values().map(|old| old.path).collect();
        let (present, deleted): (Vec<&Step>, _) =
            steps.iter().partition(|step| step.row.new.is_some());
        let mut lacking = Vec::new();
        for step in present.into_iter().chain(deleted) {
            if renamed.contains(step.path) {
                continue;
            }
            let rename = renames.get(step.path).and_then(|old| {
                Some(Change::moving(
                    old.from?.at(old.path),
                    step.row.new?.at(step.path),
                ))
            });
            if let Some(rename) = rename {
                rename.write(Form::Readable, patch)?;
            } else if step.from == step.row.old && step.row.has_section {
                self.write_section(Table::Changes, step.path, patch)?;
            } else if !self.write_anew(step, elsewhere, patch)? {
                lacking.push(step.path.to_owned());
            }
        }
        Ok(lacking)
    }

    /// Works out a step that does not start where its row does. False if its content is not to be found.
    fn write_anew(
        &self,
        step: &Step,
        elsewhere: Elsewhere,
        patch: &mut impl Write,
    ) -> io::Result<bool> {
        let old = step.from.map(|old| old.at(step.path));
        let new = step.row.new.map(|new| new.at(step.path));
        let mut after = Vec::new();
        if let Some(new) = &new {
            let Some(content) = self.content(new, elsewhere)? else {
                return Ok(false);
            };
            after = content;
        }
        let mut change = Change::between(None, new.map(|side| (side, after.as_slice())));
        if let Some(side) = old {
            // Only what the folder holds has been scanned, and a deletion would show every line.
            let source: Elsewhere = if change.new.is_some() {
                elsewhere
            } else {
                &|_| None
            };
            let content = self.content(&side, source)?;
            change.old = Some(patch::OldFile { side, content });
        }
        change.write(Form::Readable, patch)?;
        Ok(true)
    }

    /// The content of a version that the path has had.
    pub(in crate::export) fn find(
        &self,
        side: &Side,
        elsewhere: Elsewhere,
    ) -> Result<Option<Vec<u8>>, Error> {
        let content = self.content(side, elsewhere);
        content.map_err(|source| self.damaged(source))
    }

    /// Whether the folder has the whole of it, which it does only if that holds no secret.
    pub(in crate::export) fn holds(&self, side: &Side) -> bool {
        matches!(self.content(side, &|_| None), Ok(Some(_)))
    }

    fn content(&self, side: &Side, elsewhere: Elsewhere) -> io::Result<Option<Vec<u8>>> {
        let Some(database) = &self.database else {
            return Ok(elsewhere(side));
        };
        if let Some(content) = database.original(side.id)? {
            return Ok(Some(content));
        }
        let was_applied = self.applied.contains_key(&side.path);
        for table in iter::once(Table::Changes).chain(was_applied.then_some(Table::Applied)) {
            let text = self.section(table, &side.path)?;
            let sections = patch::parse(&text).unwrap_or_default();
            let Some(section) = sections.last() else {
                continue;
            };
            let is_side = |other: &Option<Side>| other.as_ref().is_some_and(|it| it.id == side.id);
            let content = if is_side(&section.new) {
                let before = match &section.old {
                    Some(old) if old.id == side.id => None,
                    Some(old) => self.content(old, elsewhere)?,
                    None => None,
                };
                section.apply(&before.unwrap_or_default())
            } else if is_side(&section.old) {
                let after = section.new.as_ref().and_then(elsewhere);
                after.and_then(|after| section.undo(&after))
            } else {
                None
            };
            if content.is_some() {
                return Ok(content);
            }
        }
        Ok(elsewhere(side))
    }

    fn section(&self, table: Table, path: &Path) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        self.write_section(table, path, &mut text)?;
        Ok(text)
    }

    fn write_section(&self, table: Table, path: &Path, patch: &mut impl Write) -> io::Result<()> {
        match &self.database {
            Some(database) => database.write_section(table, path, patch),
            None => Ok(()),
        }
    }

    /// Joins what was set aside into one patch, which applies after the other.
    pub(in crate::export) fn write_set_aside(
        &self,
        sections: &Directory,
        patch: &mut impl Write,
    ) -> io::Result<()> {
        for Step { path, row, .. } in steps::sort(&self.rows).withheld {
            let target = row.moved_to.as_ref().and_then(|to| self.rows.get(to));
            if row.objection.is_none() && target.is_some_and(|target| target.objection.is_some()) {
                self.write_section(Table::Changes, path, patch)?;
                continue;
            }
            match sections.open_file(section_name(path)) {
                Ok(mut section) => drop(io::copy(&mut section, patch)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// What did not come back, and what the host may come to run.
    pub fn report(&self) -> Exported {
        let mut report = Exported::default();
        let sorted = steps::sort(&self.rows);
        // No row's path holds a secret.
        let secrets = Index::default();
        report.withheld.append(&self.commits.withheld);
        report.withheld.append(&self.left_out.withheld);
        report.withheld.append(&self.undelivered.withheld);
        for Step { path, row, .. } in &sorted.withheld {
            let reason = match &row.moved_to {
                Some(to) => Reason::MovedAway(to.display().to_string()),
                None => Reason::Unsaved,
            };
            let line = || loss(&secrets, Area::Source, path, &reason);
            report
                .withheld
                .add(|| row.objection.clone().unwrap_or_else(line));
        }
        for Step { path, row, .. } in &sorted.kept {
            if let Some(why) = &row.flag {
                let line = || format!("the patch changes {}: {why}", path.display());
                report.flagged.add(line);
            }
        }
        report.flagged.append(&self.commits.flagged);
        report.ignored.clone_from(&self.left_out.ignored);
        report.set_aside = self
            .has_set_aside()
            .then(|| self.folder.path().join(SET_ASIDE));
        report
    }

    fn has_set_aside(&self) -> bool {
        let names = self.folder.top.directory(SET_ASIDE);
        let names = names.and_then(|directory| directory.names());
        let has_files = names.is_ok_and(|names| names.iter().any(|name| name != super::SECTIONS));
        let is_set_aside = |step: &Step| step.row.objection.is_some();
        has_files || steps::sort(&self.rows).withheld.iter().any(is_set_aside)
    }

    /// The warnings on the session's commits.
    pub fn commit_flags(&self) -> Vec<String> {
        let flagged = Exported {
            flagged: self.commits.flagged.clone(),
            ..Exported::default()
        };
        flagged.warnings()
    }

    /// Notes that the user's files now have these changes, but for those that were `skipped`.
    pub fn mark_applied(&self, pending: &Pending, skipped: &[PathBuf]) -> Result<(), Error> {
        if self.record.progress == Progress::PatchOnly {
            return self.update_taken(|taken| taken.patch = skipped.is_empty());
        }
        // The first connection still shows the sections as they were when the patch was made.
        let mark = || {
            let Some(writer) = Database::open(&self.folder)? else {
                return Ok(());
            };
            for (path, row) in pending.rows.iter().filter(|row| !skipped.contains(&row.0)) {
                let section = Content::Memory(self.section(Table::Changes, path)?.into());
                writer.put(Table::Applied, path, row, &section)?;
            }
            writer.commit()
        };
        mark().map_err(|source| self.folder.cannot_save(source))
    }

    pub fn mark_branch(&self, name: &str) -> Result<(), Error> {
        self.update_taken(|taken| taken.branch = Some((name.to_owned(), self.fingerprint())))
    }

    pub fn mark_continued(&self, session: &str) -> Result<(), Error> {
        self.update_taken(|taken| taken.continued_in = Some(session.to_owned()))
    }

    fn update_taken(&self, update: impl FnOnce(&mut Taken)) -> Result<(), Error> {
        let mut taken = self.folder.read()?.unwrap_or_default();
        update(&mut taken);
        self.folder.write(&taken)
    }

    /// Differs when the files or the commits do.
    fn fingerprint(&self) -> String {
        let mut text = format!("{:?}", self.commits.bundle_sha256).into_bytes();
        for step in self.steps(Since::Start) {
            text.extend(step.path.as_os_str().as_bytes());
            let new = step
                .row
                .new
                .map(|new| (new.mode.octal(), new.id.to_string()));
            text.extend(format!("\0{new:?}\0").as_bytes());
        }
        Digest::of(&text).hex()
    }

    pub fn handover(&self) -> Result<Handover, Error> {
        let taken: Taken = self.folder.read()?.unwrap_or_default();
        let has_set_aside = self.has_set_aside();
        if let Some((name, fingerprint)) = &taken.branch
            && *fingerprint == self.fingerprint()
            && !has_set_aside
        {
            return Ok(Handover::Branch(name.clone()));
        }
        if let Some(session) = taken.continued_in.filter(|_| !has_set_aside) {
            return Ok(Handover::Continued(session));
        }
        let has_files = match self.record.progress {
            Progress::PatchOnly => {
                let is_empty = self.record.patch_sha256 == Digest::of(b"").hex();
                !is_empty && !taken.patch
            }
            _ => !self.steps(Since::LastApply).is_empty(),
        };
        let has_rest = has_files || has_set_aside || self.bundle().is_some();
        let has_taken = taken.patch || taken.branch.is_some() || !self.applied.is_empty();
        Ok(match (has_rest, has_taken) {
            (false, false) => Handover::Nothing,
            (false, true) => Handover::Applied,
            (true, false) => Handover::Unapplied,
            (true, true) => Handover::Partly,
        })
    }

    /// Whether a patch at this path, which has no link in it, is one that this session wrote.
    pub fn wrote(record: &Record, folder: &SessionFolder, patch: &Path, sha256: &str) -> bool {
        let own = folder.results_path().canonicalize();
        let is_in = |directory: &Path| directory.join(PATCH) == patch;
        record.patch_sha256 == sha256 && (is_in(&record.output) || own.is_ok_and(|own| is_in(&own)))
    }
}
