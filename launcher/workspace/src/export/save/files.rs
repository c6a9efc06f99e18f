//! The plain files in a session's folder: artifacts, Git LFS objects, and what is set aside.
//!
//! A round's files wait as drafts, and take their places together when it ends.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use rayon::prelude::*;

use crate::export::destination::SET_ASIDE;
use crate::export::draft::Draft;
use crate::export::saved::{LFS, SessionFolder};

/// Each draft holds a descriptor.
const MAX_WAITING: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Results,
    SetAside,
    Lfs,
}

enum Step {
    Put(Box<Draft>, u32),
    Remove,
}

#[derive(Default)]
pub struct Files {
    steps: Vec<(Place, PathBuf, Step)>,
    drafts: usize,
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.drafts >= MAX_WAITING
    }

    pub fn put(&mut self, place: Place, name: &Path, draft: Draft, permissions: u32) {
        let step = Step::Put(Box::new(draft), permissions);
        self.steps.push((place, name.to_owned(), step));
        self.drafts += 1;
    }

    pub fn remove(&mut self, place: Place, name: &Path) {
        self.steps.push((place, name.to_owned(), Step::Remove));
    }

    /// Returns when the files would survive a crash of the host.
    pub fn commit(&mut self, folder: &SessionFolder) -> io::Result<()> {
        let mut steps = std::mem::take(self).steps;
        // Side by side, many files share one write of the file system's journal.
        steps
            .par_iter_mut()
            .try_for_each(|(_, _, step)| match step {
                Step::Put(draft, _) => draft.sync(),
                Step::Remove => Ok(()),
            })?;
        let mut changed = BTreeSet::new();
        for (place, name, step) in steps {
            match step {
                Step::Put(draft, permissions) => {
                    draft.place(&place.create(folder)?, &name, permissions)?;
                    changed.extend(
                        name.ancestors()
                            .skip(1)
                            .map(|above| (place, above.to_owned())),
                    );
                }
                Step::Remove => place.remove(folder, &name)?,
            }
        }
        for (place, name) in &changed {
            // A later step may have removed it.
            if let Ok(directory) = place.create(folder)?.directory(name) {
                directory.sync()?;
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        folder.top.sync()
    }
}

impl Place {
    fn create(self, folder: &SessionFolder) -> io::Result<Directory> {
        match self {
            Self::Results => folder.results(),
            Self::SetAside => folder.part(SET_ASIDE),
            Self::Lfs => folder.part(LFS),
        }
    }

    /// Removes a file if it is there, and the directories that this leaves empty.
    fn remove(self, folder: &SessionFolder, name: &Path) -> io::Result<()> {
        use io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
        let directory = match self {
            Self::Results => folder.results(),
            Self::SetAside => folder.top.directory(SET_ASIDE),
            Self::Lfs => folder.top.directory(LFS),
        };
        let removed = directory.and_then(|directory| {
            directory.remove_file(name)?;
            let mut above = name.ancestors().skip(1);
            above.find(|above| directory.remove_directory(above).is_err());
            Ok(())
        });
        match removed {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | IsADirectory) => Ok(()),
            removed => removed,
        }
    }
}
