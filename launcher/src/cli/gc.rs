//! `doberman gc`. Logs and results are the user's, and are removed only with `--sessions`.

use std::path::Path;
use std::time::Duration;

use doberman_host::{Dirs, Failure, dirs};
use doberman_images::{Store, Trim};
use doberman_session::recovery;
use doberman_workspace::export::saved::{Handover, RECORD, Work};
use serde_json::json;

use super::{Exit, work};
use crate::{notices, printer};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove every snapshot, cached disk and set-up layer that no running session uses, however recent
    #[arg(long)]
    all: bool,
    /// Also remove ended sessions that are older than this, with their logs and artifacts
    #[arg(long, value_name = "30d", value_parser = humantime::parse_duration)]
    sessions: Option<Duration>,
    /// With --sessions, also those whose changes or commits were never applied
    #[arg(long, requires = "sessions")]
    unapplied: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct OldSessions {
    removed: Vec<String>,
    unapplied: Vec<String>,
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
    let old = match args.sessions {
        Some(age) => remove_sessions(&dirs, age, args, &mut errors),
        None => OldSessions::default(),
    };
    let store = Store::open(&dirs.store(), notices::printed())?;
    let trimmed = store.trim(if args.all { Trim::ALL } else { Trim::DEFAULT })?;
    if args.json {
        printer::json(&json!({
            "sessions": cleaned,
            "removed_sessions": old.removed,
            "unapplied_sessions": old.unapplied,
            "entries": trimmed.entries,
            "bytes": trimmed.bytes,
            "errors": errors,
        }));
    } else {
        for id in &cleaned {
            printer::data(format_args!("cleaned up after session {id}"));
        }
        for id in &old.removed {
            printer::data(format_args!("removed session {id}"));
        }
        for id in &old.unapplied {
            printer::data(format_args!(
                "kept session {id}: its work is not applied; --unapplied removes it"
            ));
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

fn remove_sessions(
    dirs: &Dirs,
    age: Duration,
    args: &Args,
    errors: &mut Vec<String>,
) -> OldSessions {
    let mut old = OldSessions::default();
    for id in dirs.session_ids() {
        let folder = dirs.sessions().join(&id);
        let is_over = !dirs.runs().join(&id).exists();
        if !is_over || !is_older(&folder, age) {
            continue;
        }
        if !args.unapplied && may_hold_unapplied_work(&folder) {
            old.unapplied.push(id);
            continue;
        }
        // The links to `--output` and `--log` are removed, never followed.
        match std::fs::remove_dir_all(&folder) {
            Ok(()) => old.removed.push(id),
            Err(error) => errors.push(format!("session {id}: {error}")),
        }
    }
    old
}

/// By the last that the session itself wrote. Reading its work changes the time of the folder.
fn is_older(folder: &Path, age: Duration) -> bool {
    let parts = [RECORD, dirs::LOG, dirs::OUTPUT].map(|name| folder.join(name));
    let modified = |path: &Path| path.symlink_metadata().ok()?.modified().ok();
    let latest = parts.iter().filter_map(|path| modified(path)).max();
    let latest = latest.or_else(|| modified(folder));
    latest.is_some_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}

/// Work that cannot be read counts too.
fn may_hold_unapplied_work(folder: &Path) -> bool {
    !matches!(
        work::handover(Work::open(folder)),
        Ok(Handover::Nothing | Handover::Applied | Handover::Branch(_) | Handover::Continued(_))
    )
}
