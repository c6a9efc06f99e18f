//! Where results go: the output directory, or a private one for what is set aside.
//!
//! A file is a [`Draft`] in the session's private folder until it has been judged. Both directories are held
//! open, so no link is followed on the way there, whoever put it in the way, and whenever.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use doberman_host::Directory;
use doberman_protocol::export::Area;
use doberman_secrets::Index;

use super::draft::{Draft, PRIVATE_DIRECTORY, PRIVATE_FILE};
use super::error::Error;
use super::exported::{Exported, Reason, loss};
use super::stream::{MAX_ITEMS, MAX_PATH_BYTES};

/// In the session's folder.
pub const SET_ASIDE: &str = "set-aside";

pub struct Destination<'a> {
    pub output: &'a Directory,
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

    /// Takes room for one more file, and for its name in the list of results.
    pub fn reserve_file(&mut self, name: &Path, size: u64) -> Result<(), Reason> {
        let name_bytes = listed_name(name).len();
        if self.files_left == 0 || name_bytes > self.name_bytes_left {
            return Err(Reason::TooMany);
        }
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or(Reason::OverLimit)?;
        self.files_left -= 1;
        self.name_bytes_left -= name_bytes;
        Ok(())
    }

    /// Records that a path of the guest's does not reach the output directory.
    pub fn withhold(&mut self, area: Area, path: &Path, reason: &Reason) {
        let line = || loss(self.secrets, area, path, reason);
        self.exported.withheld.add(line);
    }

    pub fn draft(&self) -> io::Result<Draft> {
        Draft::new(Arc::clone(&self.session))
    }

    /// The error for a draft that could not be written.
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
}

/// Names that are not UTF-8 must stay apart in the receipt.
pub fn listed_name(name: &Path) -> String {
    match name.to_str() {
        Some(text) => text.to_owned(),
        None => name.as_os_str().as_bytes().escape_ascii().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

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
