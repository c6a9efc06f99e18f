//! Gets a credential's value from a variable, a file or a command.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use doberman_gate::MAX_VALUE_BYTES;
use doberman_host::{PathError, Untrusted};
use doberman_profiles::CredentialSource;

use super::program::{self, CommandError, HostCommand};

/// Time enough to unlock a password manager.
const MINT_PATIENCE: Duration = Duration::from_mins(2);
/// A value at the limit may come with a byte order mark and a line end.
const MAX_READ_BYTES: usize = MAX_VALUE_BYTES + 8;
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, thiserror::Error)]
pub enum MintError {
    #[error("the variable {0} is not set on the host")]
    Unset(String),
    #[error("cannot read {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error("cannot hold its value or journal its revocation")]
    Store(#[from] io::Error),
    #[error("the value is empty")]
    Empty,
    #[error("the value is not one line of at most {MAX_VALUE_BYTES} bytes")]
    Unfit,
}

pub enum Source {
    /// A value that exists already.
    Stored(Vec<u8>),
    /// It may be the user's pipe, so it is opened where waiting does no harm.
    File(PathBuf, Untrusted),
    /// It prints a new value.
    Minter(HostCommand),
}

impl Source {
    pub fn of(source: &CredentialSource, untrusted: &Untrusted) -> Result<Self, MintError> {
        match source {
            CredentialSource::Env(name) => {
                let value = std::env::var_os(name.as_str())
                    .ok_or_else(|| MintError::Unset(name.to_string()))?;
                Ok(Self::Stored(value.into_vec()))
            }
            CredentialSource::File(path) => Ok(Self::File(path.clone(), untrusted.clone())),
            CredentialSource::Command(argv) => {
                Ok(Self::Minter(HostCommand::find(argv, untrusted)?))
            }
        }
    }

    /// The value, which touches no disk.
    pub fn read(self) -> Result<Vec<u8>, MintError> {
        match self {
            Self::Stored(bytes) => checked(&bytes),
            Self::File(path, untrusted) => checked(&read_file(&path, &untrusted)?),
            Self::Minter(minter) => {
                // Unlike a pipe, a socket can be emptied without waiting for an agent that the command left running.
                let (ours, theirs) = UnixStream::pair()?;
                run_minter(&minter, OwnedFd::from(theirs).into())?;
                ours.shutdown(Shutdown::Read)?;
                checked(&read_bounded(ours)?)
            }
        }
    }

    /// The value, by way of the journal's file for it.
    pub fn read_into(self, mut value_file: &File) -> Result<Vec<u8>, MintError> {
        match self {
            Self::Stored(bytes) => value_file.write_all(&bytes)?,
            Self::File(path, untrusted) => value_file.write_all(&read_file(&path, &untrusted)?)?,
            Self::Minter(minter) => run_minter(&minter, value_file.try_clone()?.into())?,
        }
        // The value is whole. This also takes the lock from an agent that the command left running.
        value_file.unlock()?;
        value_file.sync_all()?;
        checked(&journalled_value(value_file)?)
    }
}

/// What a value's file holds so far.
pub fn journalled_value(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; MAX_READ_BYTES];
    let length = file.read_at(&mut bytes, 0)?;
    bytes.truncate(length);
    Ok(trimmed(&bytes).to_vec())
}

fn read_file(path: &Path, untrusted: &Untrusted) -> Result<Vec<u8>, MintError> {
    let unreadable = |source| MintError::File {
        path: path.to_owned(),
        source,
    };
    // The user's own pipes and descriptors work. In the workspace it must be a plain file.
    let file = match untrusted.resolve_outside(path) {
        Ok(_) => File::open(path).map_err(unreadable)?,
        Err(_) => untrusted.open_file(path)?,
    };
    read_bounded(file).map_err(unreadable)
}

fn run_minter(minter: &HostCommand, stdout: Stdio) -> Result<(), CommandError> {
    let mut command = minter.command()?;
    command.stdin(Stdio::null()).stdout(stdout);
    program::run(command, Instant::now() + MINT_PATIENCE)
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_READ_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn checked(bytes: &[u8]) -> Result<Vec<u8>, MintError> {
    let value = trimmed(bytes);
    if value.is_empty() {
        return Err(MintError::Empty);
    }
    let fits_a_header = value.len() <= MAX_VALUE_BYTES && !value.iter().any(u8::is_ascii_control);
    if !fits_a_header {
        return Err(MintError::Unfit);
    }
    Ok(value.to_vec())
}

fn trimmed(bytes: &[u8]) -> &[u8] {
    bytes
        .strip_prefix(BYTE_ORDER_MARK.as_bytes())
        .unwrap_or(bytes)
        .trim_ascii()
}
