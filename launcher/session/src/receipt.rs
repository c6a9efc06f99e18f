//! `receipt.json`: an unsigned in-toto statement of what ran, on what, and what came of it.
//!
//! The host writes it last, when the guest is gone.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use doberman_client::Outcome;
use doberman_host::{FILE_MODE, dirs};
use doberman_images::Digest;
use doberman_protocol::Effective;
use doberman_vm::{AGENT_SHA256, Machine, jail};
use doberman_workspace::export::RECEIPT;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::folder::LogCursor;
use crate::plan::Start;
use crate::prepare::Layer;
use crate::session::Session;

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
/// Its last part is the format's version.
const PREDICATE_TYPE: &str = "urn:doberman:receipt:v1";
const BUFFER: usize = 64 << 10;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot write {}", path.display())]
#[diagnostic(help("check that the disk has room and that you may write there"))]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

/// What the receipt says of how the session began.
pub struct Beginning {
    pub time: SystemTime,
    /// Without secrets.
    pub command: Vec<String>,
    pub machine: Machine,
    pub start: Start,
    pub effective: Effective,
    pub jail: jail::Effective,
    pub layer: Option<Layer>,
    /// Keeps the snapshot in the store.
    pub _snapshot: Option<doberman_images::Lease>,
}

/// The fields are in the order of their names.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Statement<'a> {
    #[serde(rename = "_type")]
    kind: &'static str,
    predicate: Value,
    predicate_type: &'static str,
    /// A guest can export very many files, so these only borrow their text.
    subject: Vec<Subject<'a>>,
}

#[derive(Serialize)]
struct Subject<'a> {
    digest: Sha256Hex<'a>,
    name: &'a str,
}

#[derive(Serialize)]
struct Sha256Hex<'a> {
    sha256: &'a str,
}

/// `chain` is the log's final chain value.
pub fn write(
    session: &Session,
    beginning: &Beginning,
    outcome: &Outcome,
    chain: Option<&str>,
) -> Result<(), Error> {
    let failed = |directory: &Path| {
        let path = directory.join(RECEIPT);
        |source| Error { path, source }
    };
    let own = &session.folder.results;
    let text = render(session, beginning, outcome, chain).map_err(failed(own.path()))?;
    let output = &session.folder.output;
    let is_delivered =
        output.path() != own.path() && output.path().to_string_lossy() == outcome.output;
    for directory in [own].into_iter().chain(is_delivered.then_some(output)) {
        let written = directory.replace_file(RECEIPT, &text, FILE_MODE);
        written.map_err(failed(directory.path()))?;
    }
    Ok(())
}

fn render(
    session: &Session,
    beginning: &Beginning,
    outcome: &Outcome,
    chain: Option<&str>,
) -> io::Result<Vec<u8>> {
    let mut subjects = Vec::new();
    for (name, digest) in &outcome.files {
        subjects.push(Subject {
            digest: sha256(digest),
            name,
        });
    }
    // A statement needs a subject even when the session made no file.
    let log_digest = hash_log(session.folder.log.cursor())?;
    subjects.push(Subject {
        digest: sha256(&log_digest),
        name: dirs::LOG,
    });
    let mut text = serde_json::to_vec_pretty(&Statement {
        kind: STATEMENT_TYPE,
        predicate: predicate(session, beginning, outcome, chain)?,
        predicate_type: PREDICATE_TYPE,
        subject: subjects,
    })?;
    text.push(b'\n');
    Ok(text)
}

fn predicate(
    session: &Session,
    beginning: &Beginning,
    outcome: &Outcome,
    chain: Option<&str>,
) -> io::Result<Value> {
    let Machine {
        vmm, kernel, image, ..
    } = &beginning.machine;
    let workspace = &session.workspace;
    let directory = session
        .gate
        .secrets()
        .scrub(&workspace.directory.to_string_lossy());
    let profile_digest = Digest::of(&serde_json::to_vec(&session.profile)?);
    Ok(json!({
        "doberman": env!("CARGO_PKG_VERSION"),
        "session": session.id,
        "started": timestamp(beginning.time),
        "finished": timestamp(SystemTime::now()),
        "input": {
            "directory": directory,
            "digest": sha256(&workspace.digest),
            "commit": workspace.commit,
        },
        "image": { "name": image.name, "digest": sha256(&image.digest.hex()) },
        "kernel": { "digest": sha256(&kernel.digest.hex()) },
        "agent": { "digest": sha256(AGENT_SHA256) },
        "vmm": { "name": vmm.kind, "version": vmm.version, "digest": sha256(&vmm.digest.hex()) },
        "profile": { "name": session.profile.name, "digest": sha256(&profile_digest.hex()) },
        "isolation": vmm.kind.isolation(),
        "modes": outcome.modes,
        "start": beginning.start,
        "setup": outcome.setup,
        "effective": { "guest": beginning.effective, "jail": beginning.jail },
        "command": outcome.command,
        "commands": outcome.summary.commands,
        "secrets_read": outcome.summary.secrets_read,
        "destinations": outcome.summary.destinations,
        "refusals": outcome.summary.refusals,
        "answers": outcome.summary.answers,
        "home": session.home.as_ref().map(|home| home.name()),
        "extended_seconds": session.deadline.borrow().extended_by.as_secs(),
        "exit": { "status": outcome.status, "reason": outcome.reason },
        "warnings": outcome.warnings,
        "flagged": outcome.flagged,
        "ignored": outcome.ignored,
        "saved": outcome.saved,
        "log": { "chain": chain },
        "cleanup": { "complete": outcome.cleanup_errors.is_empty(), "errors": outcome.cleanup_errors },
    }))
}

/// Takes a digest in hex, with or without its algorithm's name.
fn sha256(digest: &str) -> Sha256Hex<'_> {
    Sha256Hex {
        sha256: digest.trim_start_matches("sha256:"),
    }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

fn hash_log(log: LogCursor) -> io::Result<String> {
    let mut log = BufReader::with_capacity(BUFFER, log);
    let mut hasher = Sha256::new();
    loop {
        let chunk = log.fill_buf()?;
        if chunk.is_empty() {
            return Ok(data_encoding::HEXLOWER.encode(&hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        log.consume(length);
    }
}
