//! `doberman log fingerprint`. The value comes from stdin, since other users can see arguments.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::Path;

use doberman_host::Dirs;
use doberman_log::{Entry, Event, Key, Reader};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde_json::json;

use super::{Exit, row};
use crate::printer;

const USAGE: &str = "give the value on stdin, as in `printenv API_KEY | doberman log fingerprint`";
const MAX_VALUE_BYTES: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    log: Option<String>,
    /// Print the fingerprint and its events as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    // The argument is not repeated: it may be the value itself.
    #[error("there is no such session or log")]
    #[diagnostic(help("{USAGE}"))]
    NoLog,
    #[error("cannot read the value")]
    #[diagnostic(help("{USAGE}"))]
    Read(#[from] io::Error),
    #[error("the value is empty, or longer than {MAX_VALUE_BYTES} bytes")]
    #[diagnostic(help("{USAGE}"))]
    Length,
    #[error("this log was written under another key")]
    #[diagnostic(help("run this as the user, and on the machine, that ran the session"))]
    OtherKey,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let path = match super::locate(args.log.as_deref(), dirs) {
        Ok(path) if path.is_file() => path,
        _ => return Err(Error::NoLog.into()),
    };
    let key = Key::load(&dirs.key())?;
    let fingerprint = key.fingerprint(&read_value()?);
    let events = events_with(&fingerprint, &path, &key)?;
    if args.json {
        printer::json(&json!({
            "fingerprint": fingerprint,
            "involved": !events.is_empty(),
            "events": events,
        }));
        return Ok(Exit::SUCCESS);
    }
    printer::data(fingerprint);
    for entry in &events {
        row::print(entry);
    }
    if events.is_empty() {
        printer::note("no event of this session has that fingerprint");
    }
    Ok(Exit::SUCCESS)
}

fn events_with(fingerprint: &str, path: &Path, key: &Key) -> miette::Result<Vec<Entry>> {
    let mut events = Vec::new();
    for entry in Reader::open(path)?.entries() {
        let entry = entry?;
        let is_involved = match &entry.event {
            Event::Open { key: id, .. } if id != key.id() => return Err(Error::OtherKey.into()),
            Event::Taint(taint) => taint.fingerprints.iter().any(|one| one == fingerprint),
            Event::Egress(egress) => egress.fingerprint.as_deref() == Some(fingerprint),
            Event::ToolResult {
                fingerprint: found, ..
            } => found.as_deref() == Some(fingerprint),
            _ => false,
        };
        if is_involved {
            events.push(entry);
        }
    }
    Ok(events)
}

/// The value without the mark and the white space that an editor or `echo` puts around it.
fn read_value() -> Result<Vec<u8>, Error> {
    // The extra byte tells a value that fits from one that was cut.
    let mut input = io::stdin().lock().take(MAX_VALUE_BYTES as u64 + 1);
    let mut given = Vec::new();
    if io::stdin().is_terminal() {
        read_line_unseen(&mut input, &mut given)?;
    } else {
        input.read_to_end(&mut given)?;
    }
    let unmarked = given.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&given);
    let value = unmarked.trim_ascii();
    if value.is_empty() || given.len() > MAX_VALUE_BYTES {
        return Err(Error::Length);
    }
    Ok(value.to_vec())
}

fn read_line_unseen(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    let terminal = io::stdin();
    let usual = tcgetattr(&terminal)?;
    let mut silent = usual.clone();
    silent.local_flags.remove(LocalFlags::ECHO);
    tcsetattr(&terminal, SetArg::TCSANOW, &silent)?;
    printer::note("type the value and press Enter; it is not shown");
    let read = input.read_until(b'\n', line);
    tcsetattr(&terminal, SetArg::TCSANOW, &usual)?;
    read.map(drop)
}
