//! Credentials stay on the host; the guest holds placeholders.

mod echo;
mod journal;
mod program;
mod swap;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use doberman_log::{CredentialAction, Event, Log, lock, random};
use doberman_profiles::{CredentialSource, HostPattern};
use doberman_secrets::Secret;

pub use self::echo::Echoes;
use self::journal::Owed;
pub use self::journal::{RevokeError, revoke_journal};
use self::program::ProgramError;
pub use self::swap::{Channel, Offer};

/// A value must fit in a header, and in a pipe without a reader.
const MAX_VALUE_BYTES: usize = 16 << 10;
/// Time enough to unlock a password manager.
const MINT_PATIENCE: Duration = Duration::from_mins(2);
const REVOKE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum MintError {
    #[error("the variable {0} is not set on the host")]
    Unset(String),
    #[error("cannot read {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Program(#[from] ProgramError),
    #[error("cannot hold its value or journal its revocation")]
    Store(#[from] io::Error),
    #[error("the value is empty")]
    Empty,
    #[error("the value is not one line of at most {MAX_VALUE_BYTES} bytes")]
    Unfit,
}

pub struct Credential {
    pub secret: Secret,
    pub placeholder: String,
    pub ttl: Option<Duration>,
    hosts: Vec<HostPattern>,
    /// By the wall clock, which goes on while the host sleeps.
    expires: Option<SystemTime>,
    echoes: Arc<Echoes>,
    owed: Mutex<Option<Owed>>,
}

impl Credential {
    /// Gets the value. After a failure the journal may owe a revocation.
    pub fn mint(
        wanted: &doberman_profiles::Credential,
        journal: &Path,
        number: usize,
    ) -> Result<Self, MintError> {
        let env = wanted.env.as_str();
        let (owed, value) = match &wanted.revoke {
            Some(revoke) => {
                let (owed, mut file) = Owed::record(journal, number, env, revoke)?;
                match &wanted.from {
                    CredentialSource::Command(argv) => run_minter(argv, file.try_clone()?.into())?,
                    other => file.write_all(&obtain(other)?)?,
                }
                file.sync_all()?;
                (Some(owed), read_value(&file)?)
            }
            None => (None, obtain(&wanted.from)?),
        };
        if value.is_empty() {
            return Err(MintError::Empty);
        }
        if value.len() > MAX_VALUE_BYTES || value.iter().any(u8::is_ascii_control) {
            return Err(MintError::Unfit);
        }
        let placeholder = format!("doberman-placeholder-{}", random::hex(8));
        let ttl = wanted.ttl.map(doberman_profiles::TimeLimit::duration);
        Ok(Self {
            secret: Secret::new(env, &value),
            echoes: Arc::new(Echoes::new([(&value[..], placeholder.as_bytes())])),
            placeholder,
            ttl,
            hosts: wanted.hosts.clone(),
            expires: ttl.and_then(|ttl| SystemTime::now().checked_add(ttl)),
            owed: Mutex::new(owed),
        })
    }

    /// Revokes the value, unless that is done or the profile gives no way to.
    pub fn revoke(&self, log: &Log) -> Result<(), RevokeError> {
        let mut owed = lock(&self.owed);
        let Some(debt) = &*owed else { return Ok(()) };
        let settled = debt.settle(Instant::now() + REVOKE_PATIENCE);
        let action = if settled.is_ok() {
            CredentialAction::Revoked
        } else {
            CredentialAction::RevocationFailed
        };
        log.record(Event::Credential {
            env: self.secret.name().to_owned(),
            action,
        });
        settled.map(|()| *owed = None)
    }
}

/// Revokes what a start that failed has minted already.
pub fn abandon(journal: &Path) -> Vec<RevokeError> {
    revoke_journal(journal, Instant::now() + REVOKE_PATIENCE)
}

fn obtain(source: &CredentialSource) -> Result<Vec<u8>, MintError> {
    let limit = MAX_VALUE_BYTES as u64 + 8;
    let mut value = Vec::new();
    match source {
        CredentialSource::Env(name) => {
            value = std::env::var_os(name.as_str())
                .ok_or_else(|| MintError::Unset(name.to_string()))?
                .into_vec();
        }
        CredentialSource::File(path) => {
            let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut value));
            read.map_err(|source| MintError::File {
                path: path.clone(),
                source,
            })?;
        }
        CredentialSource::Command(argv) => {
            // Unlike a pipe, a socket can be emptied without waiting for an agent that the command left running.
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            run_minter(argv, std::os::fd::OwnedFd::from(theirs).into())?;
            ours.shutdown(std::net::Shutdown::Read)?;
            ours.take(limit).read_to_end(&mut value)?;
        }
    }
    Ok(trimmed(&value))
}

fn run_minter(argv: &[String], stdout: Stdio) -> Result<(), ProgramError> {
    let mut command = program::command(argv)?;
    command.stdin(Stdio::null()).stdout(stdout);
    program::run(command, Instant::now() + MINT_PATIENCE)
}

fn read_value(file: &File) -> io::Result<Vec<u8>> {
    let mut value = vec![0; MAX_VALUE_BYTES + 8];
    let length = file.read_at(&mut value, 0)?;
    Ok(trimmed(&value[..length]))
}

fn trimmed(value: &[u8]) -> Vec<u8> {
    value
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(value)
        .trim_ascii()
        .to_vec()
}
