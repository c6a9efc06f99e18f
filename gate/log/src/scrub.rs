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
        let mut room = MAX_COMMAND_BYTES;
        let fits = |argument: &&String| {
            room = room.saturating_sub(argument.len().min(MAX_TEXT_BYTES));
            room > 0
        };
        let kept = argv.iter().take(MAX_ARGUMENTS).take_while(fits).count();
        if kept < argv.len() {
            argv.truncate(kept);
            argv.push(ELLIPSIS.to_owned());
        }
    }
    for foreign in event.foreign_text() {
        *foreign = text(foreign, secrets);
    }
}

pub fn text(foreign: &str, secrets: &Index) -> String {
    let mut safe =
        secrets.scrub(&foreign[..foreign.floor_char_boundary(MAX_TEXT_BYTES + MARGIN_BYTES)]);
    if foreign.len() > MAX_TEXT_BYTES + MARGIN_BYTES || safe.len() > MAX_TEXT_BYTES {
        safe.truncate(safe.floor_char_boundary(MAX_TEXT_BYTES));
        safe.push_str(ELLIPSIS);
    }
    safe
}
