//! Hints for a command that lacked a program, root, containers or apt's sources.

use doberman_client::{EndReason, Modes, NOT_FOUND, Outcome, how_to_get, lacking_modes};
use doberman_log::{Reason, Refusal, program_name};

use crate::printer;

/// These are next to useless without root, so they count even if the session went on to end well.
const INSTALLERS: [&str; 2] = ["apt", "apt-get"];
const ENGINES: [&str; 2] = ["docker", "podman"];
/// apt's own programs for downloads.
const APT_METHODS: [&str; 2] = ["http", "https"];

pub fn note_after_session(outcome: &Outcome) {
    let started = outcome.summary.commands.keys();
    let mut programs: Vec<_> = started.map(|path| program_name(path)).collect();
    if outcome.status != 0 && outcome.reason == EndReason::Exited {
        let named = programs_in(&outcome.command);
        if outcome.status == NOT_FOUND {
            note_missing(&named, &programs);
        }
        programs.extend(named);
    } else {
        programs.retain(|program| INSTALLERS.contains(program));
    }
    note_lacking(&programs, &outcome.modes);
    // apt itself says only that a repository is not signed.
    if outcome.summary.refusals.iter().any(is_of_apt) {
        printer::note(
            "apt was refused: `--profile build`, or \"apt\" among a profile's `registries`, opens the image's sources",
        );
    }
}

pub fn note_after_failure(command: &[String], modes: &Modes) {
    note_lacking(&programs_in(command), modes);
}

/// Which program a shell did not find is not known. An engine that was named and never started is a safe guess.
fn note_missing(named: &[&str], started: &[&str]) {
    let mut unstarted = named.iter().filter(|program| !started.contains(program));
    let engine = unstarted.find(|program| ENGINES.contains(program));
    let advice = how_to_get(engine.unwrap_or(&""));
    printer::note(format_args!("a command was not found? {advice}"));
}

fn note_lacking(programs: &[&str], modes: &Modes) {
    for hint in lacking_modes(programs, modes) {
        printer::note(hint);
    }
}

/// The command's program, and those that an argument would start if it is a script. One that a shell did not find shows
/// nowhere else.
fn programs_in(command: &[String]) -> Vec<&str> {
    let scripts = command.iter().filter(|argument| argument.contains(' '));
    let steps = scripts.flat_map(|script| script.split([';', '&', '|', '(', '\n']));
    let first_words = steps.filter_map(|step| step.split_whitespace().next());
    let own = command.first().map(String::as_str);
    own.into_iter()
        .chain(first_words)
        .map(program_name)
        .collect()
}

fn is_of_apt(refusal: &Refusal) -> bool {
    let program = refusal.program.as_deref().unwrap_or_default();
    APT_METHODS.contains(&program) && refusal.reason == Reason::NotInProfile
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_counts_only_where_a_program_stands() {
        let command =
            ["/bin/sh", "docker", "cd service && sudo make\n(podman ps)"].map(String::from);
        assert_eq!(super::programs_in(&command), ["sh", "cd", "sudo", "podman"]);
    }
}
