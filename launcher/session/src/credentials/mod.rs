//! A profile's credentials: where their values come from, and their revocation.
//!
//! The invariant: a revocation is in the journal before its value exists, and leaves the journal only
//! when it has succeeded. The gate gets the values and nothing else.

mod program;
mod revocation;
mod source;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_gate::CredentialValue;
use doberman_host::Untrusted;
use doberman_log::{CredentialAction, Event, Log};
use doberman_profiles::Credential;
use doberman_secrets::Secret;
use tokio::sync::oneshot;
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
    /// Gets one value. Whether this succeeds, fails or is dropped, [`Self::revoke`] must follow.
    pub async fn mint(
        &mut self,
        wanted: &Credential,
        journal: &Path,
        untrusted: &Untrusted,
        log: &Log,
    ) -> Result<CredentialValue, Error> {
        let env = wanted.env.to_string();
        tracing::debug!(env, "minting a credential");
        let failed = |source| Error {
            env: env.clone(),
            source,
        };
        let source = Source::of(&wanted.from, untrusted).map_err(failed)?;
        let (start_ttl, ttl_started) = oneshot::channel();
        let mut value_file = None;
        if let Some(revoke) = &wanted.revoke {
            let (revocation, file) = record(revoke, &env, journal, untrusted).map_err(failed)?;
            value_file = Some(file);
            let due = Due {
                ttl_started,
                session_ended: self.session_ended.clone(),
            };
            self.revocations
                .spawn(revoke_when_due(revocation, env.clone(), due, log.clone()));
        }

        let reading = spawn_blocking(move || match value_file {
            Some(file) => source.read_into(&file),
            None => source.read(),
        });
        let value = reading
            .await
            .expect("minting does not panic")
            .map_err(failed)?;
        log.record(Event::Credential {
            env: env.clone(),
            action: CredentialAction::Minted,
        });

        let ttl = wanted.ttl.map(doberman_profiles::TimeLimit::duration);
        let expires = ttl.and_then(|ttl| SystemTime::now().checked_add(ttl));
        if let Some(ttl) = ttl {
            let _ = start_ttl.send(ttl);
        }
        Ok(CredentialValue {
            secret: Secret::new(&env, &value),
            hosts: wanted.hosts.clone(),
            headers: wanted.headers.clone(),
            parameters: wanted.parameters.clone(),
            expires,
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

/// What makes a revocation due.
struct Due {
    /// Gives the `ttl` once the value exists, if there is one.
    ttl_started: oneshot::Receiver<Duration>,
    session_ended: CancellationToken,
}

/// A `revoke` that cannot be found is an error now, before there is anything to revoke.
fn record(
    revoke: &[String],
    env: &str,
    journal: &Path,
    untrusted: &Untrusted,
) -> Result<(Revocation, File), MintError> {
    let revoke = HostCommand::find(revoke, untrusted)?;
    Ok(Revocation::record(journal, env, revoke)?)
}

async fn revoke_when_due(revocation: Revocation, env: String, due: Due, log: Log) {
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
    if let Ok(ttl) = due.ttl_started.await {
        let has_expired = tokio::time::timeout(ttl, due.session_ended.cancelled())
            .await
            .is_err();
        if has_expired && attempt().await == CredentialAction::Revoked {
            return;
        }
    }
    due.session_ended.cancelled().await;
    attempt().await;
}
