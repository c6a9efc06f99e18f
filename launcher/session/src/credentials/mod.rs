//! A profile's credentials: where their values come from, and their revocation.
//!
//! The invariant: a revocation is in the journal before its value exists, and leaves the journal only
//! when it has succeeded. The gate gets the values and nothing else.

mod program;
mod revocation;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_gate::CredentialValue;
use doberman_host::Untrusted;
use doberman_log::{CredentialAction, Event, Log};
use doberman_profiles::Credential;
use doberman_secrets::Secret;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use self::program::HostCommand;
use self::revocation::Revocation;
pub use self::revocation::revoke_all;
use self::source::{MintError, Source};

/// How long a `revoke` command may run, whoever starts it.
pub const REVOKE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot get the credential {env}")]
#[diagnostic(help(
    "check its `from` and `revoke` in the profile: the source must give the value and nothing else, \
     and a command can neither lie in the workspace nor run in it"
))]
pub struct Error {
    env: String,
    source: MintError,
}

/// The revocations that a live session owes. Each runs when its `ttl` ends, or the session does.
#[derive(Default)]
pub struct Credentials {
    session_ended: CancellationToken,
    revocations: JoinSet<()>,
}

impl Credentials {
    /// Gets one value. After an error the journal may owe its revocation.
    pub async fn mint(
        &mut self,
        wanted: &Credential,
        journal: &Path,
        untrusted: &Untrusted,
        log: &Log,
    ) -> Result<CredentialValue, Error> {
        let env = wanted.env.to_string();
        tracing::debug!(env, "minting a credential");
        let minting = spawn_blocking({
            let (wanted, journal, untrusted) =
                (wanted.clone(), journal.to_owned(), untrusted.clone());
            move || mint(&wanted, &journal, &untrusted)
        });
        let minted = minting.await.expect("minting does not panic");
        let (secret, revocation) = minted.map_err(|source| Error {
            env: env.clone(),
            source,
        })?;
        log.record(Event::Credential {
            env: env.clone(),
            action: CredentialAction::Minted,
        });

        let ttl = wanted.ttl.map(doberman_profiles::TimeLimit::duration);
        if let Some(revocation) = revocation {
            let due = self.session_ended.clone();
            self.revocations
                .spawn(revoke_when_due(revocation, env, ttl, due, log.clone()));
        }
        Ok(CredentialValue {
            secret,
            hosts: wanted.hosts.clone(),
            headers: wanted.headers.clone(),
            parameters: wanted.parameters.clone(),
            expires: ttl.and_then(|ttl| SystemTime::now().checked_add(ttl)),
        })
    }

    /// Starts every revocation that has not run yet.
    pub fn start_revoking(&self) {
        self.session_ended.cancel();
    }

    /// Returns when each revocation has been tried. Those that failed are still in the journal.
    pub async fn revoke(self) {
        self.start_revoking();
        self.revocations.join_all().await;
    }
}

fn mint(
    wanted: &Credential,
    journal: &Path,
    untrusted: &Untrusted,
) -> Result<(Secret, Option<Revocation>), MintError> {
    let env = wanted.env.as_str();
    let source = Source::of(&wanted.from, untrusted)?;
    let Some(revoke) = &wanted.revoke else {
        return Ok((Secret::new(env, &source.read()?), None));
    };
    let revoke = HostCommand::find(revoke, untrusted)?;
    let (revocation, value_file) = Revocation::record(journal, env, revoke)?;
    let value = source.read_into(&value_file)?;
    Ok((Secret::new(env, &value), Some(revocation)))
}

async fn revoke_when_due(
    revocation: Revocation,
    env: String,
    ttl: Option<Duration>,
    session_ended: CancellationToken,
    log: Log,
) {
    let revocation = Arc::new(revocation);
    let attempt = async || {
        tracing::debug!(env, "revoking a credential");
        let revocation = Arc::clone(&revocation);
        let settled = spawn_blocking(move || revocation.settle(REVOKE_PATIENCE)).await;
        let action = match settled {
            Ok(Ok(())) => CredentialAction::Revoked,
            _ => CredentialAction::RevocationFailed,
        };
        log.record(Event::Credential {
            env: env.clone(),
            action,
        });
        action
    };
    if let Some(ttl) = ttl {
        let has_expired = tokio::time::timeout(ttl, session_ended.cancelled())
            .await
            .is_err();
        if has_expired && attempt().await == CredentialAction::Revoked {
            return;
        }
    }
    session_ended.cancelled().await;
    attempt().await;
}
