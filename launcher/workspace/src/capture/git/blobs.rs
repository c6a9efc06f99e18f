//! Reading blobs through long-lived `git cat-file` processes, one for each thread that wants one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::object_id::ObjectId;
use super::program::Process;
use super::repository::Repository;

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Blobs {
    idle: Mutex<Vec<Batch>>,
}

#[derive(Debug)]
struct Batch {
    _process: Process,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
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
        batch.requests.write_all(format!("{id}\n").as_bytes())?;

        // The answer is a line with the size, the content, and a line break.
        let mut header = String::new();
        batch.answers.read_line(&mut header)?;
        let Ok(size) = header.trim_end().parse() else {
            return Err(io::Error::other(format!("git lacks the blob {id}")));
        };
        let mut content = (&mut batch.answers).take(size);
        let result = consume(&mut content);
        io::copy(&mut content, &mut io::sink())?;
        batch.answers.read_exact(&mut [0])?;

        self.blobs.idle().push(batch);
        Ok(result)
    }

    fn start_batch(&self) -> io::Result<Batch> {
        let git = self.git(&["cat-file", "--batch=%(objectsize)"]);
        let mut process = git.map_err(io::Error::other)?.start_piped()?;
        let requests = process.0.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let answers = process.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Batch {
            _process: process,
            requests,
            answers: BufReader::with_capacity(BUFFER_BYTES, answers),
        })
    }
}
