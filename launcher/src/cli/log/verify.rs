//! `doberman log verify`.

use doberman_host::Dirs;
use doberman_log::{Integrity, Key, Verification, verify};

use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    log: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let path = super::locate(args.log.as_deref(), dirs)?;
    let found = verify(&path, &Key::load(&dirs.key())?)?;
    if args.json {
        printer::json(&found);
    } else {
        printer::data(sentence(&found));
    }
    Ok(if is_whole(&found) {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

pub fn is_whole(found: &Verification) -> bool {
    matches!(found.integrity, Integrity::Intact | Integrity::Recovered)
}

pub fn sentence(
    Verification {
        integrity,
        events,
        chain,
        ..
    }: &Verification,
) -> String {
    match integrity {
        Integrity::Intact => format!("intact: {events} events, chain {chain}"),
        Integrity::Recovered => {
            format!(
                "recovered: {events} events, chain {chain}; the session was killed, so its last events may be missing"
            )
        }
        Integrity::Live => {
            format!("live: {events} events are sound so far, and the session is still running")
        }
        Integrity::Unfinished => format!(
            "unfinished: {events} events are sound, but the end is missing; it was cut off, or the session was \
             killed and `doberman gc` has not closed it"
        ),
        Integrity::Altered { line } => {
            format!("altered: line {line} was changed or added, or lines before it were removed")
        }
        Integrity::OtherKey => {
            "other key: another user or machine wrote this log, or its first line was changed"
                .to_owned()
        }
    }
}
