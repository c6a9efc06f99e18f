//! `receipt.json`: an unsigned in-toto statement of what ran, on what, and what came of it.
//!
//! The host writes it last, when the guest is gone.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use doberman_images::Digest;
use doberman_vm::AGENT_SHA256;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::{Facts, Live, Outcome};

pub const NAME: &str = "receipt.json";
/// Its last part is the format's version.
const PREDICATE_TYPE: &str = "urn:doberman:receipt:v1";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot write {}", path.display())]
#[diagnostic(help("check that the disk has room and that you may write there"))]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

pub(super) fn write(
    live: &Live,
    facts: &Facts,
    outcome: &Outcome,
    chain: Option<&str>,
) -> Result<(), Error> {
    let path = live.output.path().join(NAME);
    let write = || {
        let mut draft = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(live.output.path())?;
        writeln!(
            draft,
            "{}",
            serde_json::to_string_pretty(&statement(live, facts, outcome, chain)?)?
        )?;
        // A rename replaces a link of that name; it never writes through one.
        draft
            .persist(&path)
            .map(drop)
            .map_err(|failure| failure.error)
    };
    write().map_err(|source| Error {
        path: path.clone(),
        source,
    })
}

fn statement(
    live: &Live,
    facts: &Facts,
    outcome: &Outcome,
    chain: Option<&str>,
) -> io::Result<serde_json::Value> {
    let sha256 = |hex: &str| json!({ "sha256": hex });
    let time = |time| humantime::format_rfc3339_millis(time).to_string();
    let subject = |name: &str, hex: &str| json!({ "name": name, "digest": sha256(hex) });
    let mut subjects: Vec<_> = outcome
        .files
        .iter()
        .map(|(name, digest)| subject(name, &digest.hex()))
        .collect();
    // A statement needs a subject even when the session made no file.
    subjects.push(subject(doberman_host::dirs::LOG, &hash_log(&facts.log)?));

    let machine = &facts.machine;
    let scrub = |text: &str| live.gate.secrets().scrub(text);
    Ok(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "doberman": env!("CARGO_PKG_VERSION"),
            "session": live.id,
            "started": time(facts.began),
            "finished": time(SystemTime::now()),
            "input": {
                "directory": scrub(&live.workspace.directory.to_string_lossy()),
                "digest": sha256(&live.workspace.digest),
                "commit": live.workspace.commit,
            },
            "image": { "name": machine.image.name, "digest": sha256(&machine.image.digest.hex()) },
            "kernel": { "digest": sha256(&machine.kernel.digest.hex()) },
            "agent": { "digest": sha256(AGENT_SHA256) },
            "vmm": { "name": machine.vmm.kind, "version": machine.vmm.version, "digest": sha256(&machine.vmm.digest.hex()) },
            "profile": { "name": live.profile.name, "digest": sha256(&Digest::of(&serde_json::to_vec(&live.profile)?).hex()) },
            "isolation": machine.vmm.kind.isolation(),
            "start": facts.start,
            "effective": { "guest": facts.effective, "jail": facts.jail },
            "command": outcome.command,
            "commands": outcome.summary.commands,
            "secrets_read": outcome.summary.secrets_read,
            "destinations": outcome.summary.destinations,
            "exit": { "status": outcome.status, "reason": outcome.reason },
            "warnings": outcome.warnings,
            "log": { "chain": chain },
            "cleanup": { "complete": outcome.cleanup_errors.is_empty(), "errors": outcome.cleanup_errors },
        },
    }))
}

fn hash_log(path: &std::path::Path) -> io::Result<String> {
    let (mut log, mut hasher) = (
        io::BufReader::with_capacity(1 << 16, std::fs::File::open(path)?),
        Sha256::new(),
    );
    while let chunk @ [_, ..] = io::BufRead::fill_buf(&mut log)? {
        hasher.update(chunk);
        let length = chunk.len();
        io::BufRead::consume(&mut log, length);
    }
    Ok(data_encoding::HEXLOWER.encode(&hasher.finalize()))
}
