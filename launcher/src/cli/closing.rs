//! The few lines that tell the user how a session ended.

use std::time::Duration;

use doberman_client::{EndReason, Outcome, Saved};
use doberman_host::one_line;
use doberman_log::{Answer, Summary, Verdict};
use doberman_workspace::export::RECEIPT;

use super::hints;
use crate::printer;

/// Longer lists are cut in the closing lines; the log and the receipt have them whole.
const SHOWN_NAMES: usize = 5;
const SHOWN_COMMAND: usize = 60;

pub fn print(outcome: &Outcome) {
    outcome.warnings.iter().for_each(printer::warning);
    if let kills @ 1.. = outcome.out_of_memory_kills {
        printer::warning(format_args!(
            "the memory limit killed {kills} of the workload's processes; see `limits.memory`"
        ));
    }
    for failure in &outcome.errors {
        printer::error(failure);
    }
    printer::note(end(outcome));
    hints::note_after_session(outcome);
    printer::note(secrets(&outcome.summary));
    printer::note(egress(outcome));
    tell_of_leaks_and_grants(&outcome.summary);
    if let Some(setup) = outcome.setup.as_ref().filter(|it| !it.refused.is_empty()) {
        let refused = list(&setup.refused);
        printer::note(format_args!("refused to set-up: {refused}"));
    }
    printer::note(format_args!("log: {}", one_line(&outcome.log)));
    let mut files: Vec<_> = outcome.files.keys().cloned().collect();
    files.push(RECEIPT.to_owned());
    printer::note(format_args!(
        "output: {} ({})",
        one_line(&outcome.output),
        list(&files)
    ));
    note_ignored(&outcome.ignored);
    if let Some(work) = work(outcome) {
        printer::note(work);
    }
}

pub fn note_ignored(names: &[String]) {
    if !names.is_empty() {
        printer::note(format_args!("ignored, and so not kept: {}", list(names)));
    }
}

/// None if there is nothing to apply, and nothing was lost.
fn work(outcome: &Outcome) -> Option<String> {
    let Saved {
        changed_files,
        has_commits,
        is_cut_off,
    } = outcome.saved;
    let label = if is_cut_off {
        "kept, as saved until its last seconds"
    } else {
        "kept"
    };
    let id = &outcome.session;
    let files = format!("changes to {}", count(changed_files, "file"));
    Some(match (changed_files, has_commits) {
        (0, false) if is_cut_off => format!("{label}: the output; no file had changed"),
        (0, false) => return None,
        (_, false) => format!("{label}: {files}; `doberman apply {id}` takes them"),
        (_, true) => format!(
            "{label}: {files}, and commits; `doberman apply {id} [--branch NAME]` takes them"
        ),
    })
}

pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// To the second, or to the minute once it is ten of them.
pub fn duration(time: Duration) -> humantime::FormattedDuration {
    let seconds = time.as_secs() + u64::from(time.subsec_nanos() > 0);
    let unit = if seconds < 600 { 1 } else { 60 };
    humantime::format_duration(Duration::from_secs(seconds - seconds % unit))
}

fn tell_of_leaks_and_grants(summary: &Summary) {
    let leaks = summary.refusals.iter().filter(|refusal| refusal.is_leak);
    let leaks: Vec<_> = leaks.map(|refusal| refusal.host.clone()).collect();
    if !leaks.is_empty() {
        printer::warning(format_args!(
            "requests that carried a secret were blocked, to {}; see `doberman log --verdict block`",
            list(&leaks)
        ));
    }
    let grants = summary.answers.iter();
    let grants = grants.filter(|answered| answered.answer == Answer::Grant);
    let grants: Vec<_> = grants.map(|answered| answered.covers.clone()).collect();
    if !grants.is_empty() {
        printer::note(format_args!("granted: {}", list(&grants)));
    }
}

fn end(outcome: &Outcome) -> String {
    let command = one_line(outcome.command.join(" "));
    let shown: String = command.chars().take(SHOWN_COMMAND).collect();
    let subject = match shown.len() {
        0 => "the session".to_owned(),
        length if length < command.len() => format!("`{shown}...`"),
        _ => format!("`{shown}`"),
    };
    let ended = match outcome.reason {
        EndReason::Timeout => "timed out",
        EndReason::Signal => "was interrupted",
        EndReason::Stopped => "was stopped",
        _ => "ended",
    };
    format!(
        "{subject} {ended} with status {} after {:.1} s",
        outcome.status, outcome.seconds
    )
}

fn secrets(summary: &Summary) -> String {
    let mut parts = vec![format!("secrets read: {}", list(&summary.secrets_read))];
    for (label, files) in [
        ("denied", &summary.secrets_denied),
        ("masked", &summary.secrets_masked),
    ] {
        if !files.is_empty() {
            parts.push(format!("{label}: {}", list(files)));
        }
    }
    parts.join("; ")
}

fn egress(outcome: &Outcome) -> String {
    let summary = &outcome.summary;
    let [pass, auth, block] =
        [Verdict::Pass, Verdict::Auth, Verdict::Block].map(|verdict| summary.count(verdict));
    let counts = format!("egress: {pass} PASS, {auth} AUTH, {block} BLOCK");
    let refused = outcome.refused();
    if refused.is_empty() {
        counts
    } else {
        format!("{counts} (refused: {})", list(&refused))
    }
}

pub fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(SHOWN_NAMES).map(one_line).collect();
    let shown = shown.join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN_NAMES => shown,
        count => format!("{shown} and {} more", count - SHOWN_NAMES),
    }
}
