//! What an `apply` is about to do, written down first, so that the next command can undo or finish it.
//!
//! The journal is in doberman's own state directory, where no workspace can plant one. Its first line is the
//! plan, and each later line a phase. Which moves were made is read from the stage, so undoing can itself be
//! cut short and begun again.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use doberman_host::{Directory, dirs};
use serde::{Deserialize, Serialize};

use super::current::Current;
use super::error::Error;
use crate::capture::git::ObjectId;
use crate::export::draft::{PRIVATE_FILE, create_parent, unused_name};
use crate::export::patch::{Mode, Section, Side};

const VERSION: u32 = 1;
/// In the stage.
pub const ORIGINALS: &str = "old";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// None of the user's files has been touched.
    Staging,
    Moving,
    /// Every new file is in place.
    Done,
    /// Every old file is back.
    Undone,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    version: u32,
    directory: OsString,
    stage: String,
    /// Both sides of each section.
    files: Vec<(Option<Named>, Option<Named>)>,
    /// The directories that the new files need, and that were not there.
    missing: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
struct Named {
    path: OsString,
    mode: String,
    id: String,
}

/// Its lock says that its process is alive.
pub struct Journal {
    file: File,
    path: PathBuf,
    plan: Plan,
    phase: Phase,
}

/// An `apply` that was killed.
pub struct Recovered {
    pub directory: PathBuf,
    /// Whether it was finished. If not, it was undone.
    pub is_applied: bool,
}

/// Undoes or finishes each `apply` whose process has died.
pub fn recover(journals: &Path) -> Vec<Result<Recovered, Error>> {
    let paths = dirs::names_in(journals).into_iter();
    let journals = paths.filter_map(|name| Journal::take_over(&journals.join(name)));
    let settle = |journal: Journal| {
        let path = PathBuf::from(&journal.plan.directory);
        let is_applied = journal.phase == Phase::Done;
        match Directory::open_resolved(&path) {
            Ok(directory) => journal.settle(&directory)?,
            Err(source) => {
                let _ = fs::remove_file(&journal.path);
                let kept = path.join(&journal.plan.stage).join(ORIGINALS);
                return Err(Error::Stuck { path, kept, source });
            }
        }
        Ok(Recovered {
            directory: path,
            is_applied,
        })
    };
    journals.map(settle).collect()
}

impl Journal {
    pub fn begin(
        journals: &Path,
        directory: &Directory,
        sections: &[&Section],
    ) -> Result<Self, Error> {
        let begin = || {
            let plan = Plan::of(directory, sections)?;
            dirs::create_private(journals).map_err(io::Error::other)?;
            let folder = Directory::open_trusted(journals)?;
            // Under a hidden name, nobody takes it for a dead one before it is locked.
            let mut file = folder.create_file(&plan.stage, PRIVATE_FILE)?;
            file.lock()?;
            write_line(&mut file, &plan)?;
            let name = plan.stage.trim_start_matches('.');
            folder.rename(&plan.stage, &folder, name)?;
            folder.sync()?;
            Ok(Self {
                file,
                path: journals.join(name),
                plan,
                phase: Phase::Staging,
            })
        };
        begin().map_err(Error::writing(journals))
    }

    /// None if its process is alive, or a later doberman wrote it.
    fn take_over(path: &Path) -> Option<Self> {
        let file = File::options().read(true).append(true).open(path).ok()?;
        file.try_lock().ok()?;
        // Its process may have finished between the opening and the lock.
        path.symlink_metadata().ok()?;
        let mut lines = BufReader::new(&file).lines().map_while(Result::ok);
        let plan: Plan = serde_json::from_str(&lines.next()?).ok()?;
        let phases = lines.filter_map(|line| serde_json::from_str(&line).ok());
        let phase = phases.last().unwrap_or(Phase::Staging);
        (plan.version == VERSION).then(|| Self {
            file,
            path: path.to_owned(),
            plan,
            phase,
        })
    }

    /// The name of the stage, in the user's directory.
    pub fn stage(&self) -> &str {
        &self.plan.stage
    }

    pub fn enter(&mut self, phase: Phase) -> Result<(), Error> {
        write_line(&mut self.file, &phase).map_err(Error::writing(&self.path))?;
        self.phase = phase;
        Ok(())
    }

    /// Leaves the user's files all old or all new, and removes the stage and the journal. After an error the
    /// stage stays, for the originals in it.
    pub fn settle(mut self, directory: &Directory) -> Result<(), Error> {
        let settled = self.settle_files(directory);
        if settled.is_ok()
            && let Err(error) = directory.remove_tree(&self.plan.stage)
        {
            tracing::debug!(%error, "cannot remove the stage");
        }
        let _ = fs::remove_file(&self.path);
        settled
    }

    fn settle_files(&mut self, directory: &Directory) -> Result<(), Error> {
        match self.phase {
            Phase::Staging | Phase::Undone => {}
            Phase::Moving => {
                self.plan.undo(directory)?;
                self.enter(Phase::Undone)?;
            }
            // Git knows no empty directories, and removes those that a patch empties.
            Phase::Done => {
                for old in self.plan.files.iter().filter_map(|(old, _)| old.as_ref()) {
                    let mut above = directories_above(old.path.as_ref());
                    above.find(|above| directory.remove_directory(above).is_err());
                }
            }
        }
        Ok(())
    }
}

fn write_line(file: &mut File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)?;
    file.sync_data()
}

impl Plan {
    fn of(directory: &Directory, sections: &[&Section]) -> io::Result<Self> {
        let new_files = sections.iter().filter_map(|section| section.new.as_ref());
        let above: BTreeSet<&Path> = new_files
            .flat_map(|new| directories_above(&new.path))
            .collect();
        let missing = above
            .into_iter()
            .filter(|path| directory.directory(path).is_err());
        let named = |side: &Option<Side>| side.as_ref().map(Named::of);
        let both = |section: &&Section| (named(&section.old), named(&section.new));
        Ok(Self {
            version: VERSION,
            directory: directory.path().into(),
            stage: unused_name(".doberman-apply")?,
            files: sections.iter().map(both).collect(),
            missing: missing.map(Into::into).collect(),
        })
    }

    /// Undoes every move that it can, and overwrites nothing that the user has written since.
    fn undo(&self, directory: &Directory) -> Result<(), Error> {
        let stuck = |path: &Path, source| Error::Stuck {
            path: path.to_owned(),
            kept: directory.path().join(&self.stage).join(ORIGINALS),
            source,
        };
        let stage = directory.directory(&self.stage);
        let stage = stage.map_err(|source| stuck(directory.path(), source))?;
        let mut result = Ok(());
        for (number, (_, new)) in self.files.iter().enumerate() {
            if let Some(new) = new.as_ref().and_then(Named::side)
                && let Err(source) = take_back(directory, &stage, &number.to_string(), &new)
            {
                result = Err(stuck(&new.path, source));
            }
        }
        for made in self.missing.iter().rev() {
            let _ = directory.remove_directory(made);
        }
        for old in self
            .files
            .iter()
            .filter_map(|(old, _)| old.as_ref()?.side())
        {
            if let Err(source) = put_back(directory, &stage, &old) {
                result = Err(stuck(&old.path, source));
            }
        }
        result
    }
}

/// Moves a new file back to the stage, if it has left it and is still as it was.
fn take_back(directory: &Directory, stage: &Directory, staged: &str, new: &Side) -> io::Result<()> {
    if stage.status(staged).is_err() && holds(directory, new) {
        directory.rename(&new.path, stage, staged)?;
    }
    let empty_tree = empty_tree_name(staged);
    if stage.status(&empty_tree).is_ok() {
        stage.rename(empty_tree, directory, &new.path)?;
    }
    Ok(())
}

fn put_back(directory: &Directory, stage: &Directory, old: &Side) -> io::Result<()> {
    let aside = Path::new(ORIGINALS).join(&old.path);
    if stage.status(&aside).is_err() || holds(directory, old) {
        return Ok(());
    }
    if directory.status(&old.path).is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    create_parent(directory, &old.path)?;
    stage.rename(aside, directory, &old.path)
}

fn holds(directory: &Directory, side: &Side) -> bool {
    matches!(Current::matching(directory, side), Ok(Some(_)))
}

/// The name in the stage of a tree of empty directories that was in a new file's way.
pub fn empty_tree_name(staged: &str) -> String {
    format!("empty-{staged}")
}

/// Nearest first, without the top.
fn directories_above(path: &Path) -> impl Iterator<Item = &Path> {
    let above = path.ancestors().skip(1);
    above.filter(|directory| !directory.as_os_str().is_empty())
}

impl Named {
    fn of(side: &Side) -> Self {
        Self {
            path: side.path.clone().into(),
            mode: side.mode.octal().to_owned(),
            id: side.id.to_string(),
        }
    }

    fn side(&self) -> Option<Side> {
        Some(Side {
            path: self.path.clone().into(),
            mode: Mode::from_octal(&self.mode)?,
            id: ObjectId::from_hex(self.id.as_bytes())?,
        })
    }
}
