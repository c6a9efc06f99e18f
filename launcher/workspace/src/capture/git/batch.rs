//! One long-lived `git cat-file --batch`, on a repository that may be hostile.
//!
//! | What a repository could do | Answer |
//! |---|---|
//! | State a size that the content lacks, so that both sides wait | A silent git is ended |
//! | Keep other content under a well-known id, which git does not check | Each object is hashed |

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, ChildStdout};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::object::ObjectHeader;
use super::object_id::{BlobHasher, ObjectId};
use super::program::{Git, Process};

const MAX_SILENCE_MILLISECONDS: u16 = 30_000;
/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;
/// More than any line that git puts before an object.
const MAX_HEADER_BYTES: u64 = 256;

/// After a failure git may be anywhere in its answer, so it must not be used again.
#[derive(Debug)]
pub struct Batch {
    _process: Process,
    requests: ChildStdin,
    answers: BufReader<Impatient>,
}

impl Batch {
    pub const OPTION: &str = "--batch=%(objecttype) %(objectsize)";

    /// `git` is `cat-file` with [`Self::OPTION`].
    pub fn start(git: Git) -> io::Result<Self> {
        let mut process = git.start_piped()?;
        let requests = process.0.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let answers = process.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            _process: process,
            requests,
            answers: BufReader::with_capacity(BUFFER_BYTES, Impatient(answers)),
        })
    }

    /// None if git lacks it. The answer is a line with the header, the content, and a line break.
    pub fn read<T>(
        &mut self,
        id: ObjectId,
        max_bytes: u64,
        consume: impl FnOnce(ObjectHeader, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        self.requests.write_all(format!("{id}\n").as_bytes())?;
        let mut line = String::new();
        let answers = &mut self.answers;
        answers.take(MAX_HEADER_BYTES).read_line(&mut line)?;
        if line.ends_with(" missing\n") {
            return Ok(None);
        }
        let header = ObjectHeader::parse(&line).ok_or(io::ErrorKind::InvalidData)?;
        if header.size > max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }

        let mut content = Hashing {
            content: answers.take(header.size),
            hasher: BlobHasher::of_kind(id.format(), header.kind, header.size),
        };
        let result = consume(header, &mut content)?;
        io::copy(&mut content, &mut io::sink())?;
        if content.hasher.finish() != id {
            return Err(io::Error::other("its content is not what its id names"));
        }
        answers.read_exact(&mut [0])?;
        Ok(Some(result))
    }
}

struct Hashing<R> {
    content: R,
    hasher: BlobHasher,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.content.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

/// Git's output, which fails when git stays silent.
#[derive(Debug)]
struct Impatient(ChildStdout);

impl Read for Impatient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let output = PollFd::new(self.0.as_fd(), PollFlags::POLLIN);
            match poll(&mut [output], MAX_SILENCE_MILLISECONDS) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                Ok(_) => return self.0.read(buffer),
                Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
