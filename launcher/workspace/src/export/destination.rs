//! Where results go: the output directory, or a private one for what is set aside.
//!
//! A file is a [`Draft`] in the session's private folder until it has been judged. Both directories are held
//! open, so no link is followed on the way there, whoever put it in the way, and whenever.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Directory;
use doberman_secrets::Index;

use super::draft::{Draft, PRIVATE_DIRECTORY, PRIVATE_FILE, unused_name};
use super::error::Error;
use super::exported::{Exported, Reason};
use super::stream::{MAX_ITEMS, MAX_PATH_BYTES};

/// In the session's folder.
const SET_ASIDE: &str = "set-aside";
pub const PLAIN_FILE: u32 = 0o644;
pub const EXECUTABLE_FILE: u32 = 0o755;

pub struct Destination<'a> {
    output: &'a Directory,
    session: Arc<Directory>,
    secrets: &'a Index,
    /// What is left of `output.max_size`.
    bytes_left: u64,
    /// The list of what was written stays in memory, however many paths `cp` is given.
    files_left: usize,
    name_bytes_left: usize,
    pub exported: Exported,
}

impl<'a> Destination<'a> {
    pub fn new(
        output: &'a Directory,
        session: &Path,
        secrets: &'a Index,
        max_bytes: u64,
    ) -> Result<Self, Error> {
        let session = Directory::open_trusted(session).map_err(Error::writing(session))?;
        Ok(Self {
            output,
            session: Arc::new(session),
            secrets,
            bytes_left: max_bytes,
            files_left: MAX_ITEMS,
            name_bytes_left: MAX_PATH_BYTES,
            exported: Exported::default(),
        })
    }

    pub fn session(&self) -> &Directory {
        &self.session
    }

    pub fn bytes_left(&self) -> u64 {
        self.bytes_left
    }

    /// Takes room for `size` bytes.
    pub fn reserve(&mut self, size: u64) -> Result<(), Reason> {
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or(Reason::OverLimit)?;
        Ok(())
    }

    /// Takes room for one more file, and for its name in the list of results.
    pub fn reserve_file(&mut self, name: &Path, size: u64) -> Result<(), Reason> {
        let name_bytes = listed_name(name).len();
        if self.files_left == 0 || name_bytes > self.name_bytes_left {
            return Err(Reason::TooMany);
        }
        self.reserve(size)?;
        self.files_left -= 1;
        self.name_bytes_left -= name_bytes;
        Ok(())
    }

    /// Records that `path`, in the guest's directory `area`, does not reach the output directory.
    pub fn withhold(&mut self, area: &str, path: &Path, reason: &Reason) {
        self.exported.withheld.add(|| {
            let path: PathBuf = Path::new(area).iter().chain(path).collect();
            format!("{}: {reason}", scrub(self.secrets, &path))
        });
    }

    /// Records that the patch changes a file which the host may come to run.
    pub fn flag(&mut self, path: &Path, why: &str) {
        let line = || format!("the patch changes {}: {why}", scrub(self.secrets, path));
        self.exported.flagged.add(line);
    }

    pub fn draft(&self) -> io::Result<Draft> {
        Draft::new(Arc::clone(&self.session))
    }

    /// A file without a name, for what is too large for memory.
    pub fn scratch_file(&self) -> io::Result<File> {
        let name = unused_name(".doberman-scratch")?;
        let file = self.session.create_file(&name, PRIVATE_FILE)?;
        self.session.remove_file(&name)?;
        Ok(file)
    }

    /// The error for a draft or a scratch file that could not be written.
    pub fn draft_failed(&self, source: io::Error) -> Error {
        Error::writing(self.session.path())(source)
    }

    /// Puts a clean file in the output directory, in place of any file of that name.
    pub fn publish(&mut self, draft: Draft, name: &Path, mode: u32) -> io::Result<()> {
        let digest = draft.digest()?;
        draft.place(self.output, name, mode)?;
        self.exported.files.push((listed_name(name), digest));
        Ok(())
    }

    /// Keeps a file, unchanged, where only the user can see it and no CI job collects it.
    pub fn set_aside(&mut self, draft: Draft, name: &Path) -> io::Result<()> {
        let directory = self
            .session
            .create_directories(SET_ASIDE, PRIVATE_DIRECTORY)?;
        draft.place(&directory, name, PRIVATE_FILE)?;
        self.exported.set_aside = Some(directory.path().to_owned());
        Ok(())
    }

    /// Publishes one of doberman's own files, which must not fail.
    pub fn publish_own(&mut self, draft: Draft, name: &str) -> Result<(), Error> {
        self.publish(draft, name.as_ref(), PLAIN_FILE)
            .map_err(Error::writing(&self.output.path().join(name)))
    }

    pub fn set_aside_own(&mut self, draft: Draft, name: &str) -> Result<(), Error> {
        let path = self.session.path().join(SET_ASIDE).join(name);
        self.set_aside(draft, name.as_ref())
            .map_err(Error::writing(&path))
    }

    /// Removes whatever has the name of one of doberman's own files, so that it cannot pass for this run's.
    pub fn remove_own(&self, name: &str) -> Result<(), Error> {
        match self.output.remove_file(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::writing(&self.output.path().join(name))),
        }
    }
}

/// A guest's path for a message: its names may be secrets too.
pub fn scrub(secrets: &Index, path: &Path) -> String {
    secrets.scrub(&path.to_string_lossy())
}

/// Names that are not UTF-8 must stay apart in the receipt.
fn listed_name(name: &Path) -> String {
    match name.to_str() {
        Some(text) => text.to_owned(),
        None => name.as_os_str().as_bytes().escape_ascii().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_results_is_bounded_by_count_and_by_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let output = Directory::open_trusted(folder.path()).unwrap();
        let secrets = Index::new([]);
        for (length, fitting) in [(1, MAX_ITEMS), (4096, MAX_PATH_BYTES / 4096)] {
            let mut destination = Destination::new(&output, folder.path(), &secrets, 0).unwrap();
            let name = PathBuf::from("n".repeat(length));
            for _ in 0..fitting {
                destination.reserve_file(&name, 0).unwrap();
            }
            let one_more = destination.reserve_file(&name, 0);
            assert!(matches!(one_more, Err(Reason::TooMany)));
        }
    }
}
