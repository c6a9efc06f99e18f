//! How `doberman apply` and `doberman diff` show a patch.

use std::borrow::Cow;
use std::path::Path;

use doberman_host::{one_line, paragraph};
use doberman_workspace::export::apply::{FileChange, Offer};
use doberman_workspace::export::saved::{Progress, Work};
use serde_json::json;

use super::source::Source;
use crate::cli::closing;
use crate::printer;

/// How much of the patch is printed at a time.
const PRINTED_BYTES: usize = 64 << 10;

/// Which session this is, and whether it may lack its last seconds.
pub fn introduce(source: &Source) {
    let Some(work) = &source.work else { return };
    let state = match work.record.progress {
        _ if source.is_running => ", which is still running",
        Progress::Saving | Progress::CutOff => ", which was cut off: this is what it had saved",
        Progress::Complete | Progress::PatchOnly => "",
    };
    let workspace = one_line(work.record.workspace.display());
    printer::note(format_args!(
        "session {} of {workspace}{state}",
        work.folder.id()
    ));
}

pub fn print_text(text: &[u8]) {
    let mut pending = String::new();
    for line in readable_lines(text) {
        pending.push_str(&line);
        if pending.len() >= PRINTED_BYTES {
            printer::bytes(paragraph(&pending).as_bytes());
            pending.clear();
        }
    }
    printer::data(pending);
}

/// The patch without the encoded lines of its binary files.
pub fn readable_lines(text: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    let mut is_in_binary = false;
    let is_readable = move |line: &&[u8]| {
        if is_in_binary {
            is_in_binary = *line != b"\n";
            return false;
        }
        is_in_binary = *line == b"GIT binary patch\n";
        true
    };
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines.filter(is_readable).map(String::from_utf8_lossy)
}

pub fn print_table(changes: &[FileChange]) {
    let mut rows = vec![["CHANGE", "FILE", "LINES"].map(String::from).to_vec()];
    for change in changes {
        rows.push(row(change).to_vec());
    }
    printer::table(&rows);
}

/// What happens, to which file, and to how many lines.
pub fn row(change: &FileChange) -> [String; 3] {
    let lines = match change.line_counts() {
        Some(counts) => format!("+{} -{}", counts.added, counts.removed),
        None => "binary".to_owned(),
    };
    [change.action().to_owned(), names(change), lines]
}

/// Either name of a renamed file may be the one that is flagged.
fn names(change: &FileChange) -> String {
    match change.renamed_from() {
        Some(from) => format!("{} -> {}", from.display(), change.path().display()),
        None => change.path().display().to_string(),
    }
}

pub fn warn_of_flags(changes: &[FileChange]) {
    for change in changes {
        if let Some(why) = change.hazard {
            printer::warning(format_args!("{}: {why}", one_line(names(change))));
        }
    }
}

pub fn note_stand_ins(source: &Source, changes: &[FileChange]) {
    let Some(work) = &source.work else { return };
    for change in changes
        .iter()
        .filter(|change| work.has_stand_ins(change.path()))
    {
        printer::note(format_args!(
            "{} is shown with stand-ins; `doberman apply` keeps your real values",
            one_line(change.path().display())
        ));
    }
}

/// Names what the guest had and the patch lacks, and gives those lines.
pub fn warn_of_losses(work: Option<&Work>, offer: &Offer) -> Vec<String> {
    let lines = losses(work, offer);
    lines.iter().for_each(printer::warning);
    if let Some(work) = work {
        closing::note_ignored(&work.report().ignored);
    }
    lines
}

pub fn losses(work: Option<&Work>, offer: &Offer) -> Vec<String> {
    let Some(work) = work else { return Vec::new() };
    let mut lines = work.report().losses();
    if work.record.progress == Progress::PatchOnly && work.record.withheld > 0 {
        let files = closing::count(work.record.withheld, "file");
        lines.push(format!(
            "the patch lacks what the session refused or set aside ({files})"
        ));
    }
    for path in &offer.pending.lacking {
        let path = one_line(path.display());
        lines.push(format!(
            "{path} is left as it is: it holds a secret, and your copy has changed"
        ));
    }
    lines
}

pub fn describe(change: &FileChange) -> serde_json::Value {
    let counts = change.line_counts();
    json!({
        "action": change.action(),
        "path": change.path().to_string_lossy(),
        "from": change.renamed_from().map(Path::to_string_lossy),
        "added": counts.map(|counts| counts.added),
        "removed": counts.map(|counts| counts.removed),
        "flag": change.hazard,
    })
}
