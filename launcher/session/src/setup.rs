//! Set-up layers: what a command installs, made once and shared by every session with the same key.
//!
//! A layer is a pure function of its key, since the key covers all that the guest which made it could see. That
//! guest has no secret, and leaves no layer if it comes by one. The layer is its scratch disk, which the host never
//! parses, and which later guests can only read.

use std::io;

use doberman_client::{Exec, JobEnd, Outcome, SetupLayer};
use doberman_host::{Failure, Notices, causes, one_line};
use doberman_images::{Digest, Draft, Lease, Slot, Trim};
use doberman_profiles::{Profile, Setup};
use doberman_protocol::Wiring;
use doberman_secrets::Secret;
use doberman_workspace::capture::quoted;
use doberman_workspace::setup::Recipe;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::ending::WorkError;
use crate::environment;
use crate::errand::Errand;
use crate::error::StartError;
use crate::prepare::{Layer, Prepared};
use crate::registries::Registries;
use crate::session::Session;
use crate::signals::Signals;

/// Of the disk and its record. It is part of the key, so a layer of another version is simply made again.
const VERSION: u32 = 1;
const CACHE: &str = "setup";
const DISK: &str = "disk";
const RECORD: &str = "record.json";
/// Tells a command that it runs as set-up.
const MARK: (&str, &str) = ("DOBERMAN_SETUP", "1");

/// How a layer was made.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    session: String,
    refused: Vec<String>,
}

/// The recipe's layer, made now if there is none.
pub async fn layer(
    prepared: &Prepared,
    recipe: &Recipe<'_>,
    registries: &Registries,
    signals: &mut Signals,
) -> Result<Layer, StartError> {
    let notices = prepared.store.notices();
    let mut errand = errand(prepared, recipe, registries);
    let key = key(prepared, &errand, recipe)?;
    let cache = prepared.store.cache(CACHE);
    let tell = || notices.note("waiting for another session, which is running the same set-up");
    let slot = signals.unless_caught(cache.slot(&key, tell)).await??;
    let is_reused = matches!(slot, Slot::Filled(_));
    let lease = match slot {
        Slot::Filled(lease) => lease,
        Slot::Vacant(draft) => {
            warn_of_inputs(recipe, notices);
            errand.kept_scratch = Some(draft.file(DISK));
            let running = errand.run(signals, async |session| run(session, recipe, notices).await);
            let record = judge(running.await?, recipe)?;
            publish(prepared, draft, &record)?
        }
    };
    let record = read_record(&lease)?;
    Ok(Layer {
        disk: lease.file(DISK),
        account: SetupLayer {
            layer: Digest::of(&key).to_string(),
            is_reused,
            session: record.session,
            refused: record.refused,
        },
        has_virtualenv: recipe.makes_virtualenv,
        _lease: lease,
    })
}

/// The session's profile with set-up's own rules, and with nothing that could bring a secret in.
fn errand<'a>(prepared: &'a Prepared, recipe: &'a Recipe<'a>, known: &Registries) -> Errand<'a> {
    let own = prepared.plan.project_profile();
    let mut profile = Profile {
        allow: [&own.setup.allow[..], &own.allow].concat(),
        registries: [&own.setup.registries[..], &own.registries].concat(),
        commands: None,
        mounts: Vec::new(),
        env: std::collections::BTreeMap::new(),
        setup: Setup::default(),
        home: None,
        publish: Vec::new(),
        // A host that a human granted would be in the layer, and not in its key.
        unknown_hosts: None,
        ..own.clone()
    };
    profile.workspace.writable = true;
    for remote in &mut profile.remotes {
        remote.push.clear();
    }
    for rule in &mut profile.allow {
        // An input that repeats a value unnoticed must not get it past the gate, and into a layer untainted.
        rule.secrets.clear();
        rule.headers.clear();
        rule.parameters.clear();
    }

    let mut variables = prepared.plan.variables_under(own);
    variables.retain(|(name, value)| Secret::detect(name, value.as_bytes()).is_empty());
    variables.push((MARK.0.to_owned(), MARK.1.to_owned()));

    let registries = known.opening(&profile.registries);
    let mut errand = Errand::new(prepared, profile, "set-up");
    errand.plan.env = variables;
    errand.workspace = Some(&recipe.inputs);
    errand.registries = registries;
    errand
}

/// All that the errand's guest can see. The gate's certificate and the placeholders are random, and say nothing.
fn key(prepared: &Prepared, errand: &Errand, recipe: &Recipe) -> Result<Vec<u8>, StartError> {
    let profile = &errand.plan.profile;
    let image = prepared.project_image();
    let logins = errand.registries.logins();
    let logins = logins.map(|login| (login.secret.name().to_owned(), "placeholder".to_owned()));
    let credentials = profile.credentials.iter();
    let credentials = credentials.map(|credential| (&credential.env, &credential.hosts));
    let steps = recipe.steps.iter();
    let steps = steps.map(|step| (step.directory.as_os_str(), &step.argv));
    let granted = errand.plan.granted_variables();
    let mut key = json!({
        "version": VERSION,
        "image": image.digest,
        "steps": steps.collect::<Vec<_>>(),
        "variables": environment::variables(&image.env, errand.plan.mode(), None, granted),
        "rules": profile.allow,
        "credentials": credentials.collect::<Vec<_>>(),
        "registries": errand.registries.urls(),
        "clients": errand.registries.guest_settings(&logins.collect::<Vec<_>>()),
        "inputs": recipe.inputs.digest()?,
    });
    // Left out if there is none, so that earlier layers keep their keys.
    if !profile.remotes.is_empty() {
        key["remotes"] = json!(profile.remotes);
    }
    if profile.is_privileged() {
        key["mode"] = json!(errand.plan.mode());
    }
    Ok(key.to_string().into_bytes())
}

/// The store has checked its bytes, and its version is in the key.
fn read_record(layer: &Lease) -> io::Result<Record> {
    Ok(serde_json::from_slice(&std::fs::read(layer.file(RECORD))?)?)
}

fn warn_of_inputs(recipe: &Recipe, notices: &Notices) {
    for warning in &recipe.warnings {
        notices.warn(warning);
    }
    for path in &recipe.inputs.withheld {
        let path = quoted(path);
        notices.warn(format_args!(
            "set-up does not get {path}, which holds secrets"
        ));
    }
}

async fn run(
    session: &Session,
    recipe: &Recipe<'_>,
    notices: &Notices,
) -> Result<JobEnd, WorkError> {
    for step in &recipe.steps {
        let name = one_line(&step.name);
        if step.directory.as_os_str().is_empty() {
            notices.note(format_args!("setting up, once: {name}"));
        } else {
            let directory = quoted(&step.directory);
            notices.note(format_args!("setting up, once: {name} in {directory}"));
        }
        let mut exec = Exec::new(step.argv.clone(), Wiring::NoInput);
        exec.directory = step.directory.clone().into();
        let end = session.run_shown(exec, &[], notices).await?;
        if end.status() != 0 {
            return Ok(end);
        }
    }
    if session.profile().is_privileged() {
        // A database or an engine that is killed would leave its files to be repaired in every later session.
        session.shut_services_down().await?;
    }
    session.stop_workload().await?;
    session.freeze_scratch().await?;
    Ok(JobEnd::Exited(0))
}

/// Whether the disk may become a layer. The session has ended, so it can come by nothing more.
fn judge(outcome: Outcome, recipe: &Recipe) -> Result<Record, StartError> {
    if outcome.status != 0 {
        return Err(failure(outcome, recipe));
    }
    if let Some(secret) = outcome.summary.secrets_read.first() {
        return Err(StartError::Errand(Failure::new(
            format!(
                "set-up came by a secret ({}), so nothing of it is kept",
                one_line(secret)
            ),
            "a layer is shared and never sealed: leave that step to the command",
        )));
    }
    Ok(Record {
        version: VERSION,
        refused: outcome.refused(),
        session: outcome.session,
    })
}

fn failure(outcome: Outcome, recipe: &Recipe) -> StartError {
    let mut error = StartError::errand("set-up", outcome);
    if let StartError::Errand(Failure {
        hint: Some(hint), ..
    }) = &mut error
    {
        let seen = if recipe.inputs.is_empty() {
            "saw no file"
        } else {
            "sees only its inputs"
        };
        *hint = format!(
            "{hint}\nset-up {seen}: `--setup-input PATTERN` adds more, and `--no-setup` runs without it"
        );
    }
    error
}

fn publish(prepared: &Prepared, draft: Draft, record: &Record) -> Result<Lease, StartError> {
    draft.reclaim(DISK)?;
    draft.write(RECORD, json!(record).to_string().as_bytes())?;
    let lease = draft.publish()?;
    // Each change to a lock file leaves a layer behind.
    if let Err(error) = prepared.store.trim(Trim::DEFAULT) {
        prepared.store.notices().warn(causes(&error));
    }
    Ok(lease)
}
