//! Reads any object of a repository that may be hostile.
//!
//! Such a one could make git unpack without end, so each git has a limit on its memory and its processor time.

use std::fmt::Write as _;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::batch::Batch;
use super::object::ObjectHeader;
use super::object_id::ObjectId;
use super::program::Git;
use super::repository::Repository;
use crate::capture::error::Error;

/// Threads beyond this many take turns.
const MAX_PROCESSES: usize = 8;
/// Room for an object, its base and git's cache of bases.
const MAX_GIT_MEMORY_BYTES: u64 = 1 << 30;
const MAX_GIT_PROCESSOR_TIME: Duration = Duration::from_mins(5);

pub struct ObjectReader<'a> {
    repository: &'a Repository,
    /// The repository's checked object directory, or a slice of it.
    directory: PathBuf,
    /// A thread keeps to one, whose cache then holds the bases of what that thread reads next.
    batches: [Mutex<Option<Batch>>; MAX_PROCESSES],
}

impl<'a> ObjectReader<'a> {
    /// No git runs before the first request.
    pub fn new(repository: &'a Repository, directory: PathBuf) -> Self {
        Self {
            repository,
            directory,
            batches: Default::default(),
        }
    }

    /// The header of each object, or none if git cannot read it.
    pub fn headers(&self, ids: &[ObjectId]) -> Result<Vec<Option<ObjectHeader>>, Error> {
        let mut requests = String::new();
        for id in ids {
            let _ = writeln!(requests, "{id}");
        }
        let git = self.git(&["--batch-check=%(objecttype) %(objectsize)", "--buffer"])?;
        let answers = git.output(requests.as_bytes())?;
        let answers = String::from_utf8_lossy(&answers);
        let mut headers: Vec<_> = answers.lines().map(ObjectHeader::parse).collect();
        headers.resize(ids.len(), None);
        Ok(headers)
    }

    /// Gives `consume` an object's content. One over `max_bytes` fails as [`io::ErrorKind::FileTooLarge`].
    pub fn read<T>(
        &self,
        id: ObjectId,
        max_bytes: u64,
        consume: impl FnOnce(ObjectHeader, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        let own = &self.batches[rayon::current_thread_index().unwrap_or(0) % MAX_PROCESSES];
        let mut own = own.lock().unwrap_or_else(PoisonError::into_inner);
        let mut batch = match own.take() {
            Some(batch) => batch,
            None => Batch::start(self.git(&[Batch::OPTION]).map_err(io::Error::other)?)?,
        };
        let result = batch.read(id, max_bytes, consume)?;
        *own = Some(batch);
        result.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn git(&self, options: &[&str]) -> Result<Git, Error> {
        let git = self.repository.git(&[&["cat-file"], options].concat())?;
        Ok(git
            .variable("GIT_OBJECT_DIRECTORY", &self.directory)
            // A larger cache of the user's would not fit the limit.
            .without_user_settings()
            .limited(MAX_GIT_MEMORY_BYTES, MAX_GIT_PROCESSOR_TIME))
    }
}
