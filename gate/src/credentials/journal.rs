//! Revocations that are owed, kept on disk so that they happen however the session ends.
//!
//! An entry is two files. `revoke-N.json` says how to revoke, and is written before the value
//! exists. `revoke-N.value` is the minting command's own stdout, so the value lands there even if
//! doberman dies first. That command inherits a lock on it, for which a later revocation waits.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::program::{self, POLL_INTERVAL, ProgramError};

const VERSION: u32 = 1;
const PREFIX: &str = "revoke-";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum RevokeError {
    #[error("cannot use the revocation journal {}", path.display())]
    #[diagnostic(help("revoke the session's credentials by hand, then remove that file"))]
    Journal { path: PathBuf, source: io::Error },
    #[error("cannot revoke the credential {env}")]
    #[diagnostic(help("it may still be valid: `doberman gc` tries again"))]
    Command { env: String, source: ProgramError },
}

#[derive(Serialize, Deserialize)]
struct Instructions {
    version: u32,
    env: String,
    revoke: Vec<String>,
    directory: PathBuf,
}

/// A revocation that is owed.
pub struct Owed(PathBuf);

impl Owed {
    /// Records the debt, and returns the locked file that must receive the value.
    pub fn record(
        journal: &Path,
        number: usize,
        env: &str,
        revoke: &[String],
    ) -> io::Result<(Self, File)> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(journal)?;
        let owed = Self(journal.join(format!("{PREFIX}{number}.json")));
        let create = |path: &Path| {
            OpenOptions::new()
                .read(true)
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)
        };
        let directory = std::env::current_dir()?;
        let instructions = Instructions {
            version: VERSION,
            env: env.to_owned(),
            revoke: revoke.to_vec(),
            directory,
        };
        let mut file = create(&owed.0)?;
        file.write_all(&serde_json::to_vec(&instructions)?)?;
        file.sync_all()?;
        let value = create(&owed.value())?;
        value.lock()?;
        File::open(journal)?.sync_all()?;
        Ok((owed, value))
    }

    /// Revokes the value, if one was minted, and forgets it.
    pub fn settle(&self, deadline: Instant) -> Result<(), RevokeError> {
        let unusable = |source| RevokeError::Journal {
            path: self.0.clone(),
            source,
        };
        match File::open(self.value()) {
            Ok(value) => self.revoke(&value, deadline)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(unusable(error)),
        }
        for path in [&self.value(), &self.0] {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(unusable(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn revoke(&self, value: &File, deadline: Instant) -> Result<(), RevokeError> {
        let unusable = |source| RevokeError::Journal {
            path: self.0.clone(),
            source,
        };
        let Instructions {
            env,
            revoke,
            directory,
            ..
        } = self.instructions().map_err(unusable)?;
        let failed = |source| RevokeError::Command {
            env: env.clone(),
            source,
        };
        // A command that has printed its value may have left an agent running with the lock.
        while value.try_lock().is_err() && value.metadata().map_err(unusable)?.len() == 0 {
            if Instant::now() >= deadline {
                return Err(failed(ProgramError::StillMinting));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        let value = super::read_value(value).map_err(unusable)?;
        if value.is_empty() {
            return Ok(());
        }
        let (stdin, mut pipe) = io::pipe().map_err(unusable)?;
        pipe.write_all(&value).map_err(unusable)?;
        drop(pipe);

        let mut command = program::command(&revoke).map_err(failed)?;
        // Its output may quote the value, and a second Ctrl-C must not reach it.
        command
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        if directory.is_dir() {
            command.current_dir(directory);
        }
        program::run(command, deadline).map_err(failed)
    }

    fn instructions(&self) -> io::Result<Instructions> {
        let instructions: Instructions = serde_json::from_slice(&fs::read(&self.0)?)?;
        match instructions.version {
            VERSION => Ok(instructions),
            other => Err(io::Error::other(format!(
                "it has version {other}, which this doberman cannot read"
            ))),
        }
    }

    fn value(&self) -> PathBuf {
        self.0.with_extension("value")
    }
}

/// Revokes whatever a dead session's journal still owes, giving up at `deadline`.
///
/// Returns the failures. Their entries stay in the journal, so keep it for another try.
pub fn revoke_journal(journal: &Path, deadline: Instant) -> Vec<RevokeError> {
    let entries = match fs::read_dir(journal).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(source) => {
            return vec![RevokeError::Journal {
                path: journal.to_owned(),
                source,
            }];
        }
    };
    let owed = (entries.iter())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(fs::DirEntry::path)
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
    // At once, so that one command that hangs does not use up the others' time.
    std::thread::scope(|scope| {
        let running: Vec<_> = owed
            .map(|path| scope.spawn(move || Owed(path).settle(deadline)))
            .collect();
        running
            .into_iter()
            .filter_map(|thread| thread.join().expect("revocation does not panic").err())
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_value_that_is_minted_after_its_launcher_died_is_still_revoked() {
        let directory = tempfile::tempdir().unwrap();
        let (journal, revoked) = (
            directory.path().join("journal"),
            directory.path().join("revoked"),
        );
        let (_, value) = Owed::record(
            &journal,
            0,
            "TOKEN",
            &["tee".to_owned(), revoked.display().to_string()],
        )
        .unwrap();
        let mut minter = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(value)
            .spawn()
            .unwrap();

        let early = revoke_journal(&journal, Instant::now());
        assert!(matches!(
            early[..],
            [RevokeError::Command {
                source: ProgramError::StillMinting,
                ..
            }]
        ));
        minter
            .stdin
            .take()
            .unwrap()
            .write_all(b"late value\n")
            .unwrap();
        minter.wait().unwrap();
        assert!(revoke_journal(&journal, Instant::now() + Duration::from_mins(1)).is_empty());
        assert_eq!(fs::read(revoked).unwrap(), b"late value");
    }
}
