//! Gathers all that enters a session, and hands it to the session's owner.
//!
//! Until the workspace is captured, a signal simply kills the launcher, and the watchdog cleans up.

use std::path::Path;
use std::sync::Once;
use std::time::SystemTime;

use doberman_client::{JobEnd, Outcome};
use doberman_host::{Failure, Notices};
use doberman_profiles::{Profile, Registry};
use doberman_secrets::Secret;
use doberman_vm::{Kind, Vmm};
use doberman_workspace::capture::{Capture, UnknownSecret, check_secret_names};
use doberman_workspace::setup::Recipe;

use crate::ending::WorkError;
use crate::errand::Errand;
use crate::error::StartError;
use crate::plan::Plan;
use crate::prepare::{Inputs, Prepared};
use crate::registries::{ASKING_SCRIPT, Host, ImageClients, Registries};
use crate::session::Session;
use crate::signals::Signals;
use crate::{owner, recovery, setup, standing};

const EMULATION: &str = "slower, and not a boundary that its makers vouch for";
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// `signals` are there if an earlier session of this process has caught them.
pub async fn run(
    plan: Plan,
    notices: &Notices,
    signals: Option<Signals>,
    work: impl AsyncFnOnce(&Session) -> Result<JobEnd, WorkError>,
) -> Result<Outcome, StartError> {
    tracing::info!(state = ?doberman_client::State::Preparing, "entering");
    let prepared = Prepared::new(plan, notices, SystemTime::now())?;
    tell_of_vmm(&prepared, notices);
    recovery::recover_without_waiting(&prepared.dirs, notices);
    let gather = async |prepared: &Prepared, run_directory: &Path| {
        gather(prepared, run_directory, signals).await
    };
    owner::run(prepared, gather, work).await
}

/// Once a process, however many sessions it runs.
fn tell_of_vmm(prepared: &Prepared, notices: &Notices) {
    static TOLD: Once = Once::new();
    let vmm = &prepared.machine.vmm;
    let word = |notice| standing::word(&prepared.dirs, Path::new(""), &[notice]).concat();
    TOLD.call_once(|| {
        if vmm.kind == Kind::Qemu {
            notices.note(word(emulation_notice(vmm)));
        }
        if let Some(Failure { message, hint }) = vmm.known_faults() {
            notices.warn(word(format!("{message}; {}", hint.unwrap_or_default())));
        }
    });
}

fn emulation_notice(qemu: &Vmm) -> String {
    let Some(reason) = &qemu.no_kvm else {
        return format!("using QEMU in software emulation: {EMULATION}");
    };
    let Failure { message, hint } = Failure::of(reason);
    format!(
        "using QEMU in software emulation, since {message}: {EMULATION}; for KVM, {}",
        hint.unwrap_or_default()
    )
}

async fn gather(
    prepared: &Prepared,
    run_directory: &Path,
    signals: Option<Signals>,
) -> Result<(Inputs, Signals), StartError> {
    let profile = &prepared.plan.profile;
    prepared.warn_of_standing(&flaws_of(profile));
    let workspace = prepared.capture(run_directory)?;
    check_names(&prepared.plan, &workspace)?;
    let recipe = Recipe::choose(&profile.setup, &workspace)?;
    let mut signals = signals.map_or_else(Signals::catch, Ok)?;

    let mut wanted = profile.registries.clone();
    if recipe.is_some() {
        wanted.extend(&profile.setup.registries);
    }
    wanted.sort();
    wanted.dedup();
    let registries = learn_registries(prepared, wanted, &mut signals).await?;
    let layer = match recipe {
        Some(recipe) => Some(setup::layer(prepared, &recipe, &registries, &mut signals).await?),
        None => None,
    };
    let inputs = Inputs {
        workspace,
        registries: registries.opening(&profile.registries),
        layer,
        kept_scratch: None,
    };
    Ok((inputs, signals))
}

fn flaws_of(profile: &Profile) -> Vec<String> {
    let mut flaws = profile.ways_around_remotes();
    for idle in profile.rules_without_effect(doberman_gate::is_public) {
        flaws.push(format!("{}; {}", idle.problem, idle.hint));
    }
    flaws
}

/// A mistyped name must not wait for set-up, nor show only as a refusal.
fn check_names(plan: &Plan, workspace: &Capture) -> Result<(), UnknownSecret> {
    let mut known = workspace.current_secrets();
    for (name, value) in plan.granted_variables() {
        known.extend(Secret::detect(&name, value.as_bytes()));
    }
    check_secret_names(&plan.profile, &known)
}

async fn learn_registries(
    prepared: &Prepared,
    wanted: Vec<Registry>,
    signals: &mut Signals,
) -> Result<Registries, StartError> {
    if wanted.is_empty() {
        return Ok(Registries::default());
    }
    tracing::debug!("learning the registries");
    let image = Box::pin(ask_image(prepared, &wanted, signals)).await?;
    let host = Host::this(&prepared.untrusted, &prepared.store, image);
    let learning = tokio::task::spawn_blocking(move || Registries::learn(&wanted, &host));
    let learnt = signals.unless_caught(learning).await?;
    Ok(learnt.expect("learning a registry does not panic")?)
}

/// Asks only the clients that were never asked in this image.
async fn ask_image(
    prepared: &Prepared,
    wanted: &[Registry],
    signals: &mut Signals,
) -> Result<ImageClients, StartError> {
    let (store, image) = (&prepared.store, prepared.project_image());
    let mut clients = ImageClients::recall(store, image, wanted);
    let mut unasked = wanted.to_vec();
    unasked.retain(|kind| !clients.was_asked(*kind));
    if unasked.is_empty() {
        return Ok(clients);
    }
    let notices = store.notices();
    notices.note("asking the image's package clients for their registries, once");
    // It grants nothing. With the session's machine size it shares the snapshot, but a client must not starve.
    let mut profile = Profile::default();
    let (limits, own) = (&mut profile.limits, &prepared.plan.profile.limits);
    limits.cpus = own.cpus;
    limits.memory = own.memory.max(limits.memory);
    limits.pids = own.pids.max(limits.pids);
    let errand = Errand::new(prepared, profile, "ask the image's package clients");
    let asking = errand.run(signals, async |session| {
        for kind in unasked {
            let argv = ["sh", "-c", ASKING_SCRIPT, "ask", kind.name()];
            let answer = session.capture(&argv, MAX_ANSWER_BYTES).await?.stdout;
            clients.remember(store, image, kind, &String::from_utf8_lossy(&answer));
        }
        Ok(JobEnd::Exited(0))
    });
    let outcome = asking.await?;
    if outcome.status != 0 {
        return Err(StartError::errand("asking the image's clients", outcome));
    }
    // Nothing happened in it that the user would look for.
    let _ = std::fs::remove_dir_all(prepared.dirs.sessions().join(outcome.session));
    Ok(clients)
}
