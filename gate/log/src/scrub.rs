//! Makes foreign text fit for the log: without secrets, and of bounded size.

use doberman_secrets::Index;

use crate::event::Event;

const MAX_TEXT_BYTES: usize = 4096;
const MAX_ARGUMENTS: usize = 256;
/// The most text in all of one command's arguments.
const MAX_COMMAND_BYTES: usize = 16 << 10;
/// Scrubbed beyond the cut, so that a value that straddles it is still recognised.
const MARGIN_BYTES: usize = 1024;
const ELLIPSIS: &str = "…";

pub fn event(event: &mut Event, secrets: &Index) {
    if let Event::Exec { argv, .. } | Event::Start { argv, .. } = event {
        shorten_command(argv);
    }
    for foreign in event.foreign_text() {
        *foreign = text(foreign, secrets);
    }
}

pub fn text(foreign: &str, secrets: &Index) -> String {
    let scanned = foreign.floor_char_boundary(MAX_TEXT_BYTES + MARGIN_BYTES);
    let mut safe = secrets.scrub(&foreign[..scanned]);
    let was_cut = scanned < foreign.len();
    if was_cut || safe.len() > MAX_TEXT_BYTES {
        safe.truncate(safe.floor_char_boundary(MAX_TEXT_BYTES));
        safe.push_str(ELLIPSIS);
    }
    safe
}

fn shorten_command(argv: &mut Vec<String>) {
    let mut bytes = 0;
    let mut kept = 0;
    for argument in argv.iter().take(MAX_ARGUMENTS) {
        bytes += argument.len().min(MAX_TEXT_BYTES);
        if bytes >= MAX_COMMAND_BYTES {
            break;
        }
        kept += 1;
    }
    if kept < argv.len() {
        argv.truncate(kept);
        argv.push(ELLIPSIS.to_owned());
    }
}
