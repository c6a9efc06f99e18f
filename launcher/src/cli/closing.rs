//! The few lines that tell the user how a session ended.

use doberman_host::one_line;
use doberman_log::Verdict;
use doberman_session::{Outcome, RECEIPT};

use crate::printer;

/// Longer lists are cut in the closing lines; the log and the receipt have them whole.
const SHOWN_NAMES: usize = 5;
const SHOWN_COMMAND: usize = 60;

pub fn print(outcome: &Outcome) {
    outcome.warnings.iter().for_each(printer::warning);
    if outcome.out_of_memory_kills > 0 {
        let kills = outcome.out_of_memory_kills;
        printer::warning(format_args!(
            "the memory limit killed {kills} of the workload's processes; see `limits.memory`"
        ));
    }
    outcome
        .errors
        .iter()
        .for_each(|failure| printer::error(failure));

    let command = one_line(outcome.command.join(" "));
    let command = match command.char_indices().nth(SHOWN_COMMAND) {
        _ if command.is_empty() => "the session".to_owned(),
        Some((end, _)) => format!("`{}...`", command.split_at(end).0),
        None => format!("`{command}`"),
    };
    let ended = match outcome.reason.as_str() {
        "timeout" => "timed out",
        "signal" => "was interrupted",
        "stopped" => "was stopped",
        _ => "ended",
    };
    printer::note(format_args!(
        "{command} {ended} with status {} after {:.1} s",
        outcome.status, outcome.seconds
    ));

    let summary = &outcome.summary;
    let denied = if summary.secrets_denied.is_empty() {
        String::new()
    } else {
        format!("; denied: {}", list(&summary.secrets_denied))
    };
    printer::note(format_args!(
        "secrets read: {}{denied}",
        list(&summary.secrets_read)
    ));
    let [pass, auth, block] =
        [Verdict::Pass, Verdict::Auth, Verdict::Block].map(|verdict| summary.count(verdict));
    let refused = summary
        .destinations
        .iter()
        .filter(|destination| destination.auth + destination.block > 0);
    let refused: Vec<_> = refused
        .map(|destination| format!("{}:{}", destination.host, destination.port))
        .collect();
    let refused = if refused.is_empty() {
        String::new()
    } else {
        format!(" (refused: {})", list(&refused))
    };
    printer::note(format_args!(
        "egress: {pass} PASS, {auth} AUTH, {block} BLOCK{refused}"
    ));
    printer::note(format_args!("log: {}", one_line(&outcome.log)));
    let files: Vec<_> = outcome
        .files
        .keys()
        .cloned()
        .chain([RECEIPT.to_owned()])
        .collect();
    printer::note(format_args!(
        "output: {} ({})",
        one_line(&outcome.output),
        list(&files)
    ));
}

fn list(names: &[String]) -> String {
    let shown = names
        .iter()
        .take(SHOWN_NAMES)
        .map(one_line)
        .collect::<Vec<_>>()
        .join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN_NAMES => shown,
        count => format!("{shown} and {} more", count - SHOWN_NAMES),
    }
}
