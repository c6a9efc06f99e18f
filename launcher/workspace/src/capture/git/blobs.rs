//! Reading blobs through long-lived `git cat-file` processes, one for each thread that wants one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::{Mutex, PoisonError};

use super::{ObjectId, Repository};

#[derive(Debug, Default)]
pub struct Blobs {
    idle: Mutex<Vec<Batch>>,
}

#[derive(Debug)]
struct Batch {
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Repository {
    /// Gives `consume` the bytes of a blob as they were committed: no filter runs.
    pub fn read_blob<T>(
        &self,
        id: ObjectId,
        consume: impl FnOnce(&mut dyn Read) -> T,
    ) -> io::Result<T> {
        let idle = || {
            self.blobs
                .idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let waiting = idle().pop();
        let mut batch = waiting.map_or_else(|| self.start_batch(), Ok)?;
        batch.requests.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        batch.answers.read_line(&mut header)?;
        let size: u64 = header
            .trim_end()
            .parse()
            .map_err(|_| io::Error::other(format!("git lacks the blob {id}")))?;
        let mut content = (&mut batch.answers).take(size);
        let result = consume(&mut content);
        io::copy(&mut content, &mut io::sink())?;
        batch.answers.read_exact(&mut [0])?;
        idle().push(batch);
        Ok(result)
    }

    fn start_batch(&self) -> io::Result<Batch> {
        let mut command = self.git(["cat-file", "--batch=%(objectsize)"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (requests, answers) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Batch {
            child,
            requests,
            answers: BufReader::with_capacity(64 << 10, answers),
        })
    }
}
