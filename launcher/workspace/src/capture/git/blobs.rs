//! Reading blobs through long-lived `git cat-file` processes, one for each thread that wants one.

use std::io::{self, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::batch::Batch;
use super::object_id::ObjectId;
use super::repository::Repository;

#[derive(Debug, Default)]
pub struct Blobs {
    idle: Mutex<Vec<Batch>>,
}

impl Blobs {
    fn idle(&self) -> MutexGuard<'_, Vec<Batch>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Repository {
    /// Gives `consume` the bytes of a blob as they were committed: no filter runs.
    pub(in crate::capture) fn read_blob<T>(
        &self,
        id: ObjectId,
        consume: impl FnOnce(&mut dyn Read) -> T,
    ) -> io::Result<T> {
        let idle = self.blobs.idle().pop();
        let mut batch = match idle {
            Some(batch) => batch,
            None => self.start_batch()?,
        };
        let result = batch.read(id, u64::MAX, |_, content| Ok(consume(content)))?;
        self.blobs.idle().push(batch);
        result.ok_or_else(|| io::Error::other(format!("git lacks the blob {id}")))
    }

    fn start_batch(&self) -> io::Result<Batch> {
        let git = self.git(&["cat-file", Batch::OPTION]);
        Batch::start(git.map_err(io::Error::other)?)
    }
}
