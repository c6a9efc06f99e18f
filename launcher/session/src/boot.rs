//! From prepared inputs to a gate, and a guest whose settings have been checked.
//!
//! A VM that does not come up is destroyed here. One that does is the caller's to release.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use doberman_gate::{Config, Gate};
use doberman_host::causes;
use doberman_images::disk::{self, Meta};
use doberman_log::Event;
use doberman_profiles::UnknownHosts;
use doberman_protocol::{
    Effective, File, Limits, OPENING_KEPT_HOME, SCRATCH_DIRECTORIES, Setup, WORKLOAD_ID,
};
use doberman_secrets::Secret;
use doberman_vm::{self as vm, Disks, Origin, Vm};
use doberman_workspace::capture::Capture;
use secrecy::ExposeSecret;
use tokio::sync::Notify;

use crate::error::StartError;
use crate::guest::{Guest, SecretFiles, Services};
use crate::plan::Start;
use crate::prepare::{Inputs, Prepared};
use crate::resources::HostResources;
use crate::signals::Signals;
use crate::{effective, environment, privileged, remotes};

/// A restore that takes longer than this share of the boot timeout has gone wrong, and a boot will be quicker.
const RESTORE_SHARE: u64 = 3;
const SCRATCH_MODE: u32 = 0o755;
/// One more directory gives a layer another UUID than a later scratch disk has, as their overlay demands.
const LAYER_MARK: &str = "layer";

pub struct Booted {
    pub vm: Vm,
    pub guest: Guest,
    pub gate: Gate,
    pub effective: Effective,
    /// The workload's variables.
    pub env: BTreeMap<String, String>,
    /// Keeps the snapshot in the store. None after a cold boot.
    pub snapshot: Option<doberman_images::Lease>,
}

/// A guest that has answered.
struct Connected {
    vm: Vm,
    guest: Guest,
    effective: Effective,
}

/// What each attempt at a guest is given.
struct Attempt<'a> {
    prepared: &'a Prepared,
    inputs: &'a Inputs,
    run_directory: &'a Path,
    services: Arc<Services>,
    files: Vec<File>,
}

pub async fn boot(
    prepared: &Prepared,
    inputs: &Inputs,
    host: &mut HostResources,
    signals: &mut Signals,
) -> Result<Booted, StartError> {
    let plan = &prepared.plan;
    let image_env = &prepared.machine.image.env;
    let gate = signals
        .unless_caught(start_gate(prepared, inputs, host))
        .await??;

    let clients = inputs.registries.guest_settings(&gate.placeholders());
    let mut files = environment::trust_files(&gate.ca_pem(), image_env);
    files.extend(privileged::files(plan.mode(), &gate.ca_pem()));
    files.extend(clients.files);
    files.extend(remotes::git_settings(&plan.profile.remotes));
    files.extend(plan.addition.iter().flat_map(|it| it.files.clone()));
    let mut granted = clients.env;
    granted.extend(plan.granted_variables());
    granted.extend(gate.placeholders());
    let has_virtualenv = inputs.layer.as_ref().is_some_and(|it| it.has_virtualenv);
    let virtualenv = has_virtualenv.then_some(environment::VIRTUALENV);
    let env = environment::variables(image_env, plan.mode(), virtualenv, granted);

    let services = Services {
        gate: gate.clone(),
        log: host.log.clone(),
        secret_files: secret_files(&inputs.workspace),
        changed: Notify::new(),
        on_read: plan.profile.secrets.on_read,
    };
    let attempt = Attempt {
        prepared,
        inputs,
        run_directory: &host.run.journal.path,
        services: Arc::new(services),
        files,
    };
    let (
        Connected {
            vm,
            guest,
            effective,
        },
        snapshot,
    ) = attempt.restore_or_boot(signals).await?;

    let mismatches = effective::mismatches(&effective, &plan.profile, plan.mode());
    if !mismatches.is_empty() {
        vm.destroy().await?;
        return Err(StartError::Mismatch(mismatches));
    }
    Ok(Booted {
        vm,
        guest,
        gate,
        effective,
        env,
        snapshot,
    })
}

async fn start_gate(
    prepared: &Prepared,
    inputs: &Inputs,
    host: &mut HostResources,
) -> Result<Gate, StartError> {
    let plan = &prepared.plan;
    let journal = host.run.journal.credentials();
    let mut credentials = Vec::new();
    for wanted in &plan.profile.credentials {
        credentials.push(
            host.credentials
                .mint(wanted, &journal, &prepared.untrusted, &host.log)
                .await?,
        );
    }
    credentials.extend(inputs.registries.logins());

    let mut secrets = inputs.workspace.current_secrets();
    let mut secret_variables = Vec::new();
    for (name, value) in plan.granted_variables() {
        let found = Secret::detect(&name, value.as_bytes());
        if !found.is_empty() {
            secret_variables.push(name);
        }
        secrets.extend(found);
    }

    let mut kept = Vec::new();
    let mut keeper = None;
    if let Some(home) = &plan.home {
        let used = home.begin(&prepared.id, plan.profile.limits.disk, host.log.key())?;
        (kept, keeper) = (used.taints, Some(used.keeper));
    }

    tracing::debug!(secrets = secrets.len(), "starting the gate");
    let rules = inputs.registries.widen(&plan.profile).allow;
    let gate = Gate::start(
        Config {
            rules,
            remotes: plan.profile.remotes.clone(),
            credentials,
            secrets,
            past_secrets: inputs.workspace.past.secrets().cloned().collect(),
            asks_for_unknown_hosts: plan.profile.unknown_hosts == Some(UnknownHosts::Ask),
            never_ask: plan.profile.never_ask.clone(),
            wait: plan.profile.wait,
            kept: kept.clone(),
            keeper,
            published: plan.profile.published.clone(),
        },
        host.log.clone(),
    )
    .await?;
    // Only now does the log know which values to keep out of the command line.
    host.log.record(Event::Start {
        session: prepared.id.clone(),
        profile: plan.profile.name.clone(),
        workspace: inputs.workspace.directory.to_string_lossy().into_owned(),
        backend: prepared.machine.vmm.kind.name().to_owned(),
        argv: plan.command_line(),
    });
    for taint in &kept {
        gate.secret_in_home(taint)?;
    }
    for name in secret_variables {
        gate.secret_in_env(&name)?;
    }
    Ok(gate)
}

fn secret_files(workspace: &Capture) -> SecretFiles {
    let files = SecretFiles::default();
    for file in &workspace.sealed {
        files.seal(&file.display, file.bytes.expose_secret());
    }
    for path in &workspace.masked {
        files.mask(path);
    }
    files
}

impl Attempt<'_> {
    /// Restores the snapshot if that works, and boots otherwise.
    async fn restore_or_boot(
        &self,
        signals: &mut Signals,
    ) -> Result<(Connected, Option<doberman_images::Lease>), StartError> {
        let Some(snapshot) = self.snapshot(signals).await? else {
            return Ok((self.start(Origin::Boot, signals).await?, None));
        };
        let failure = match self
            .start(Origin::Snapshot(snapshot.directory()), signals)
            .await
        {
            Ok(connected) => return Ok((connected, Some(snapshot))),
            Err(error @ (StartError::Interrupted(_) | StartError::Home(_))) => return Err(error),
            Err(failure) => failure,
        };
        let connected = self.start(Origin::Boot, signals).await?;
        // Only now is it clear that the fault was the snapshot's.
        let notices = self.prepared.store.notices();
        notices.warn(format_args!(
            "the snapshot did not work and will be made again: {failure}"
        ));
        if let Err(error) = snapshot.discard() {
            notices.warn(causes(&error));
        }
        Ok((connected, None))
    }

    /// The machine's snapshot, made now if there is none. None if the session is to do without.
    async fn snapshot(
        &self,
        signals: &mut Signals,
    ) -> Result<Option<doberman_images::Lease>, StartError> {
        let Prepared {
            plan,
            machine,
            store,
            boot_timeout,
            ..
        } = self.prepared;
        if plan.start == Start::Cold || !machine.vmm.can_save(machine.size.mebibytes) {
            return Ok(None);
        }
        tracing::debug!("finding the snapshot");
        let directory = self.run_directory.join("template");
        match signals
            .unless_caught(vm::snapshot(machine, store, &directory, *boot_timeout))
            .await?
        {
            Ok(snapshot) => Ok(Some(snapshot)),
            // A second boot would fail in the same way.
            Err(error @ (vm::Error::Boot { .. } | vm::Error::Jail(_))) => Err(error.into()),
            Err(error) => {
                store
                    .notices()
                    .warn(format_args!("no snapshot was saved: {}", causes(&error)));
                Ok(None)
            }
        }
    }

    async fn start(
        &self,
        origin: Origin<'_>,
        signals: &mut Signals,
    ) -> Result<Connected, StartError> {
        let boot_timeout = self.prepared.boot_timeout;
        let (name, limit) = match origin {
            Origin::Snapshot(_) => (
                "restored",
                Duration::from_secs(boot_timeout.as_secs().div_ceil(RESTORE_SHARE)),
            ),
            _ => ("booted", boot_timeout),
        };
        let mut vm = self.spawn(origin, &self.run_directory.join(name))?;
        let connecting = vm::within(limit, self.connect(&mut vm, origin));
        match signals.unless_caught(connecting).await {
            Ok(Ok((guest, effective))) => Ok(Connected {
                vm,
                guest,
                effective,
            }),
            Ok(Err(cause)) => Err(self.blame(vm.fail(&cause).await)),
            Err(interrupted) => {
                vm.destroy().await?;
                Err(interrupted)
            }
        }
    }

    /// Neither the snapshot nor the machine is at fault if the guest says that it cannot open its home.
    fn blame(&self, failure: vm::Error) -> StartError {
        match (&self.prepared.plan.home, failure) {
            (Some(home), vm::Error::Boot { cause, .. }) if cause.contains(OPENING_KEPT_HOME) => {
                home.damaged(cause).into()
            }
            (_, failure) => failure.into(),
        }
    }

    fn spawn(&self, origin: Origin<'_>, directory: &Path) -> Result<Vm, StartError> {
        tracing::debug!("making the scratch disk");
        let kept = self.inputs.kept_scratch.clone();
        let owned_by_workload = Meta::new(SCRATCH_MODE, WORKLOAD_ID, WORKLOAD_ID);
        let names = SCRATCH_DIRECTORIES.into_iter();
        let names = names.chain(kept.is_some().then_some(LAYER_MARK));
        let directories: Vec<_> = names.map(|name| (name, owned_by_workload)).collect();
        let scratch = kept.unwrap_or_else(|| directory.with_extension("scratch"));
        disk::scratch(
            &scratch,
            self.prepared.plan.profile.limits.disk.bytes(),
            &directories,
        )?;

        let layers = &self.inputs.workspace.disks;
        let (Some(base), Some(delta)) = (layers.first(), layers.last()) else {
            return Err(io::Error::other("the workspace has no disk").into());
        };
        let home = self.prepared.plan.home.as_ref().map(|home| home.disk());
        let disks = Disks {
            base,
            delta,
            scratch: &scratch,
            setup: self.inputs.layer.as_ref().map_or(base, |layer| &layer.disk),
            home: home.as_ref().unwrap_or(&scratch),
        };
        Ok(Vm::spawn(
            &self.prepared.machine,
            &disks,
            origin,
            directory,
        )?)
    }

    async fn connect(&self, vm: &mut Vm, origin: Origin<'_>) -> io::Result<(Guest, Effective)> {
        tracing::debug!("waiting for the guest's agent");
        let channel = vm.connect(origin).await?;
        tracing::debug!("waiting for the guest to set the session up");
        let connected = Guest::connect(channel, self.setup()?, Arc::clone(&self.services)).await;
        connected.map_err(io::Error::other)
    }

    fn setup(&self) -> io::Result<Setup> {
        let plan = &self.prepared.plan;
        let profile = &plan.profile;
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).map_err(io::Error::other)?;
        let sealed = self.inputs.workspace.sealed.iter();
        let sealed = sealed.map(|file| file.path.as_os_str().as_encoded_bytes());
        let sealed = sealed.collect::<Vec<_>>().join(&0);
        Ok(Setup {
            time: SystemTime::now(),
            entropy,
            mode: plan.mode(),
            limits: Limits {
                memory: profile.limits.memory.bytes(),
                pids: profile.limits.pids.into(),
                tmp: profile.limits.tmp.bytes(),
            },
            layers: self.inputs.workspace.disks.len(),
            has_setup_layer: self.inputs.layer.is_some(),
            has_kept_home: plan.home.is_some(),
            writable: profile.workspace.writable,
            shows_original: self.inputs.workspace.has_lfs_objects,
            mounts: profile
                .mounts
                .iter()
                .map(|mount| mount.target.to_string())
                .collect(),
            sealed,
            files: self.files.clone(),
            commands: profile.commands.clone(),
            host_services: profile
                .host_services()
                .iter()
                .map(|service| (service.host.to_string(), service.port))
                .collect(),
        })
    }
}
