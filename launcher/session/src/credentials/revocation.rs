//! Revocations that are owed, kept on disk so that they happen however the session ends.
//!
//! Each is two files. `revoke-NAME.json` says how to revoke, and is written before the value exists.
//! `revoke-NAME.value` is the minting command's own stdout, so the value lands there even if doberman
//! dies first. That command inherits a lock on it, for which a revocation waits.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::program::{self, CommandError, HostCommand, POLL_INTERVAL};
use super::source::journalled_value;

const VERSION: u32 = 1;
const PREFIX: &str = "revoke-";
const INSTRUCTIONS: &str = "json";
const VALUE: &str = "value";
/// How long a minting command that outlived doberman may go on once it has begun to print.
const MINTER_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum RevokeError {
    #[error("cannot use the revocation journal {}", path.display())]
    #[diagnostic(help("revoke the session's credentials by hand, then remove that file"))]
    Journal { path: PathBuf, source: io::Error },
    #[error("cannot revoke the credential {env}")]
    #[diagnostic(help("it may still be valid: `doberman gc` tries again"))]
    Command { env: String, source: CommandError },
}

#[derive(Serialize, Deserialize)]
struct Instructions {
    version: u32,
    env: String,
    #[serde(flatten)]
    revoke: HostCommand,
}

/// A revocation that is owed.
pub struct Revocation {
    instructions: PathBuf,
}

impl Revocation {
    /// Records the revocation durably, and returns the locked file that must receive the value.
    pub fn record(journal: &Path, env: &str, revoke: HostCommand) -> io::Result<(Self, File)> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(journal)?;
        let revocation = Self {
            instructions: journal.join(format!("{PREFIX}{env}.{INSTRUCTIONS}")),
        };
        let instructions = Instructions {
            version: VERSION,
            env: env.to_owned(),
            revoke,
        };
        let mut file = create_private(&revocation.instructions)?;
        file.write_all(&serde_json::to_vec(&instructions)?)?;
        file.sync_all()?;

        let value_file = create_private(&revocation.value_path())?;
        value_file.lock()?;
        File::open(journal)?.sync_all()?;
        Ok((revocation, value_file))
    }

    /// Revokes the value, if one was minted, and only then forgets it.
    pub fn settle(&self, patience: Duration) -> Result<(), RevokeError> {
        match File::open(self.value_path()) {
            Ok(value_file) => self.revoke(&value_file, patience)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(self.unusable(error)),
        }
        self.remove(&self.value_path())?;
        self.remove(&self.instructions)
    }

    fn revoke(&self, value_file: &File, patience: Duration) -> Result<(), RevokeError> {
        let unusable = |source| self.unusable(source);
        let Instructions { env, revoke, .. } = self.read_instructions().map_err(unusable)?;
        let failed = |source| RevokeError::Command {
            env: env.clone(),
            source,
        };
        let is_minted = wait_for_minter(value_file, patience).map_err(unusable)?;
        if !is_minted {
            return Err(failed(CommandError::StillMinting));
        }
        let value = journalled_value(value_file).map_err(unusable)?;
        if value.is_empty() {
            return Ok(());
        }
        // A value fits in a pipe that nobody reads yet.
        let (stdin, mut pipe) = io::pipe().map_err(unusable)?;
        pipe.write_all(&value).map_err(unusable)?;
        drop(pipe);

        let mut command = revoke.command().map_err(failed)?;
        command.stdin(stdin);
        // Its output may quote the value.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // A second Ctrl-C must not reach it.
        command.process_group(0);
        program::run(command, Instant::now() + patience).map_err(failed)
    }

    fn read_instructions(&self) -> io::Result<Instructions> {
        let instructions: Instructions = serde_json::from_slice(&fs::read(&self.instructions)?)?;
        match instructions.version {
            VERSION => Ok(instructions),
            other => Err(io::Error::other(format!(
                "it has version {other}, which this doberman cannot read"
            ))),
        }
    }

    fn remove(&self, path: &Path) -> Result<(), RevokeError> {
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unusable(error)),
            _ => Ok(()),
        }
    }

    fn value_path(&self) -> PathBuf {
        self.instructions.with_extension(VALUE)
    }

    fn unusable(&self, source: io::Error) -> RevokeError {
        RevokeError::Journal {
            path: self.instructions.clone(),
            source,
        }
    }
}

/// Runs whatever revocations a journal still holds, each for at most `patience`.
///
/// Returns the failures. They stay in the journal, so keep it for another try.
pub fn revoke_all(journal: &Path, patience: Duration) -> Vec<RevokeError> {
    let owed = match list(journal) {
        Ok(owed) => owed,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(source) => {
            return vec![RevokeError::Journal {
                path: journal.to_owned(),
                source,
            }];
        }
    };
    // At once, so that one command that hangs does not hold up the others.
    std::thread::scope(|scope| {
        let running: Vec<_> = owed
            .iter()
            .map(|revocation| scope.spawn(|| revocation.settle(patience)))
            .collect();
        let settled = running
            .into_iter()
            .map(|thread| thread.join().expect("revocation does not panic"));
        settled.filter_map(Result::err).collect()
    })
}

fn list(journal: &Path) -> io::Result<Vec<Revocation>> {
    let mut owed = Vec::new();
    for entry in fs::read_dir(journal)? {
        let path = entry?.path();
        if path.extension() == Some(INSTRUCTIONS.as_ref()) {
            owed.push(Revocation { instructions: path });
        }
    }
    Ok(owed)
}

/// False if the minting command has neither printed nor ended within `patience`.
fn wait_for_minter(value_file: &File, patience: Duration) -> io::Result<bool> {
    let is_locked = || value_file.try_lock().is_err();
    let deadline = Instant::now() + patience;
    while is_locked() && value_file.metadata()?.len() == 0 {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    // It may have more to print, or to do before the value is valid. The wait is short, since the lock
    // may also be held for good, by an agent that the command left running.
    let grace_ends = Instant::now() + MINTER_GRACE;
    while is_locked() && Instant::now() < grace_ends {
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}
