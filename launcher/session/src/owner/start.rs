//! From a prepared plan to a running session with its owner, or else back to nothing.

use std::path::Path;
use std::sync::Arc;

use doberman_client::State;
use doberman_log::{Key, Log};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::{Owner, enter};
use crate::boot::{self, Booted};
use crate::control::{Listener, Progress, Server};
use crate::credentials::Credentials;
use crate::deadline::Deadline;
use crate::error::StartError;
use crate::folder::Folder;
use crate::jobs::Jobs;
use crate::journal::RunDirectory;
use crate::plan::{Results, Start};
use crate::ports::Ports;
use crate::prepare::{Inputs, Prepared};
use crate::receipt::Beginning;
use crate::resources::{HostResources, Resources};
use crate::results;
use crate::save_orders::SaveOrders;
use crate::saving::SavingThread;
use crate::session::Session;
use crate::signals::Signals;

/// All that the owner needs before it boots a guest.
struct Ready {
    inputs: Inputs,
    signals: Signals,
    listener: Listener,
    folder: Folder,
    log: Log,
}

/// The same, once the guest is up and nothing more can fail.
struct Started {
    inputs: Inputs,
    signals: Signals,
    listener: Listener,
    folder: Folder,
    host: HostResources,
    booted: Booted,
}

pub async fn start(
    prepared: Prepared,
    gather: impl AsyncFnOnce(&Prepared, &Path) -> Result<(Inputs, Signals), StartError>,
) -> Result<Owner, StartError> {
    let progress = watch::Sender::new(Progress::In(State::Preparing));
    let plan = &prepared.plan;
    let run = RunDirectory::create(
        &prepared.dirs,
        &prepared.id,
        &plan.profile.name,
        &plan.directory,
    )?;
    let gathered = gather(&prepared, &run.journal.path).await;
    let Ready {
        inputs,
        mut signals,
        listener,
        folder,
        log,
    } = match gathered.and_then(|gathered| get_ready(&prepared, &run, gathered)) {
        Ok(ready) => ready,
        Err(error) => return Err(abandon(Resources::Preparing(run), &prepared, error).await),
    };

    enter(&progress, State::Booting);
    let mut host = HostResources {
        run,
        log,
        credentials: Credentials::default(),
    };
    let booted = match boot::boot(&prepared, &inputs, &mut host, &mut signals).await {
        Ok(booted) => booted,
        Err(error) => return Err(abandon(Resources::Booting(host), &prepared, error).await),
    };
    if let Err(error) = results::begin(&prepared.plan, &folder, &inputs.workspace) {
        let resources = Resources::Running(host, Box::new(booted.vm));
        return Err(abandon(resources, &prepared, error.into()).await);
    }
    let started = Started {
        inputs,
        signals,
        listener,
        folder,
        host,
        booted,
    };
    Ok(begin(prepared, started, progress))
}

/// Starts the clock, and all that serves a running session.
fn begin(prepared: Prepared, started: Started, progress: watch::Sender<Progress>) -> Owner {
    let Started {
        inputs,
        signals,
        listener,
        folder,
        host,
        booted,
    } = started;
    let Prepared {
        id,
        began,
        plan,
        dirs,
        untrusted,
        machine,
        store,
        working_directory,
        ..
    } = prepared;
    let secrets = booted.gate.secrets();
    let beginning = Beginning {
        time: began,
        command: plan.scrubbed_command_line(&secrets),
        machine,
        start: if booted.snapshot.is_some() {
            Start::Snapshot
        } else {
            Start::Cold
        },
        effective: booted.effective,
        jail: booted.vm.jail.clone(),
        layer: inputs.layer,
        _snapshot: booted.snapshot,
    };
    let (owner, orders) = mpsc::unbounded_channel();
    let (save_orders, inbox) = SaveOrders::new();
    let deadline = watch::Sender::new(Deadline::new(&plan.profile.limits, Instant::now()));
    let session = Arc::new(Session {
        id,
        argv: plan.argv.clone(),
        working_directory,
        profile: inputs.registries.widen(&plan.profile),
        mode: plan.mode(),
        workspace: inputs.workspace,
        untrusted,
        folder,
        guest: booted.guest,
        gate: booted.gate,
        jobs: Jobs::new(booted.env, plan.profile.output.mask.then_some(secrets)),
        ports: Ports::default(),
        saving: save_orders,
        vmm: booted.vm.pid(),
        home: plan.home,
        deadline: deadline.subscribe(),
        owner,
    });
    for listening in plan.listening {
        let published = session.publish(listening);
        store.notices().note(published);
    }
    enter(&progress, State::Running);
    let server = Server::start(listener, Arc::clone(&session), progress.subscribe());
    let saving = (plan.results == Results::Saved)
        .then(|| SavingThread::start(Arc::clone(&session), dirs, inbox));
    Owner {
        saving,
        notices: store.notices().clone(),
        session,
        host,
        vm: booted.vm,
        signals,
        orders,
        deadline,
        progress,
        server,
        lifetime: plan.lifetime,
        beginning,
    }
}

fn get_ready(
    prepared: &Prepared,
    run: &RunDirectory,
    (inputs, signals): (Inputs, Signals),
) -> Result<Ready, StartError> {
    let listener = Listener::bind(&run.journal.path)?;
    let key = Key::load_or_create(&prepared.dirs.key())?;
    let folder = Folder::create(
        &prepared.dirs,
        &prepared.id,
        &prepared.plan,
        &prepared.untrusted,
    )?;
    let log = Log::start(folder.log.for_writing()?, &folder.log.path, &key)?;
    Ok(Ready {
        inputs,
        signals,
        listener,
        folder,
        log,
    })
}

/// Undoes a start that failed. Its folder stays only if its log has something left behind to tell of.
async fn abandon(resources: Resources, prepared: &Prepared, error: StartError) -> StartError {
    let released = resources.release(|| {}).await;
    for left in &released.errors {
        prepared
            .store
            .notices()
            .warn(format_args!("cleanup failed: {left}"));
    }
    if released.errors.is_empty() {
        let _ = std::fs::remove_dir_all(prepared.dirs.sessions().join(&prepared.id));
    }
    error
}
