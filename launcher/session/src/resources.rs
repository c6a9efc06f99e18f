//! What must not outlive a session, and the one path by which it is released.
//!
//! The order is the same however far the session came: the VM, its disks, the credentials, the run
//! directory, and last the log, which records what could not be released.

use std::time::Duration;

use doberman_host::causes;
use doberman_log::{Event, Log};
use doberman_vm::Vm;

use crate::credentials::Credentials;
use crate::journal::RunDirectory;

/// A revocation that failed gets one quick second try here. The watchdog gives it a patient third.
const RETRY_PATIENCE: Duration = Duration::from_secs(4);

/// Each variant holds exactly what exists in that state.
pub enum Resources {
    Preparing(RunDirectory),
    Booting(HostResources),
    Running(HostResources, Box<Vm>),
}

pub struct HostResources {
    pub run: RunDirectory,
    pub log: Log,
    pub credentials: Credentials,
}

#[derive(Default)]
pub struct Released {
    /// What is left behind.
    pub errors: Vec<String>,
    /// The log's final chain value.
    pub chain: Option<String>,
    /// The last lines of the guest's console. They are the guest's text.
    pub console: String,
}

impl Resources {
    /// `with_room` runs once the disks are gone, and while the watchdog would still take over.
    pub async fn release(self, with_room: impl FnOnce()) -> Released {
        let mut released = Released::default();
        match self {
            Self::Preparing(run) => released.errors = run.journal.clear(RETRY_PATIENCE),
            Self::Booting(host) => host.release(&mut released, with_room).await,
            Self::Running(host, vm) => {
                tracing::debug!("destroying the VM");
                match vm.destroy().await {
                    Ok(console) => released.console = console,
                    Err(error) => released.errors.push(format!("cannot end the VMM: {error}")),
                }
                host.release(&mut released, with_room).await;
            }
        }
        released
    }
}

impl HostResources {
    async fn release(self, released: &mut Released, with_room: impl FnOnce()) {
        let Self {
            run,
            log,
            credentials,
        } = self;
        credentials.start_revoking();
        // The disks must not wait for a slow revocation. What fails here is reported by `clear`.
        run.journal.remove_disks();
        with_room();
        tracing::debug!("waiting for revocations");
        credentials.revoke().await;
        released.errors.extend(run.journal.clear(RETRY_PATIENCE));

        log.record(Event::Cleanup {
            errors: released.errors.clone(),
        });
        match log.close() {
            Ok(chain) => released.chain = Some(chain),
            Err(error) => released.errors.push(causes(&error)),
        }
    }
}
