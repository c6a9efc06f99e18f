//! `doberman gc`. Logs and results are the user's, and are never removed.

use doberman_host::{Dirs, Failure};
use doberman_images::{Store, Trim};
use doberman_session::recovery;
use serde_json::json;

use super::Exit;
use crate::{notices, printer};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove every snapshot and cached disk that no running session uses, however recent
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let mut cleaned = Vec::new();
    let mut errors = Vec::new();
    for session in recovery::recover_all(&dirs) {
        if session.errors.is_empty() {
            cleaned.push(session.id);
        } else {
            errors.push(format!(
                "session {}: {}",
                session.id,
                session.errors.join("; ")
            ));
        }
    }
    let store = Store::open(&dirs.store(), notices::printed())?;
    let trimmed = store.trim(if args.all { Trim::ALL } else { Trim::DEFAULT })?;
    if args.json {
        printer::json(
            &json!({ "sessions": cleaned, "entries": trimmed.entries, "bytes": trimmed.bytes, "errors": errors }),
        );
    } else {
        for id in &cleaned {
            printer::data(format_args!("cleaned up after session {id}"));
        }
        let size = indicatif::HumanBytes(trimmed.bytes);
        printer::data(format_args!(
            "removed {} unused entries from the store, {size}",
            trimmed.entries
        ));
    }
    if errors.is_empty() {
        return Ok(Exit::SUCCESS);
    }
    Err(Failure::new(
        format!("cleanup failed:\n{}", errors.join("\n")),
        "remove the cause, then run `doberman gc` again",
    )
    .into())
}
