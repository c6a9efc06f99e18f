//! `doberman log fingerprint`. The value comes from stdin, since other users can see arguments.

use std::io::{self, BufRead, IsTerminal, Read};

use doberman_host::Dirs;
use doberman_log::{Event, Key};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};

use super::{Exit, entries, wording};
use crate::printer;

const MAX_VALUE_BYTES: usize = 1 << 20;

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
#[diagnostic(help("give the value on stdin, as in `printenv API_KEY | doberman log fingerprint`"))]
enum Error {
    // The argument is not repeated: it may be the value itself.
    #[error("there is no such session or log")]
    NoLog,
    #[error("cannot read the value")]
    Read(#[from] io::Error),
    #[error("the value is empty, or longer than {MAX_VALUE_BYTES} bytes")]
    Length,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let path = super::locate(args.log.as_deref(), dirs)
        .ok()
        .filter(|path| path.is_file())
        .ok_or(Error::NoLog)?;
    let key = Key::load(&dirs.key())?;
    let fingerprint = key.fingerprint(&read_value()?);
    let mut events = Vec::new();
    for entry in entries(&path)? {
        let entry = entry?;
        match &entry.event {
            Event::Open { key: id, .. } if id != key.id() => {
                miette::bail!(
                    help = "run this as the user, and on the machine, that ran the session",
                    "this log was written under another key"
                );
            }
            Event::Taint(taint) if taint.fingerprints.contains(&fingerprint) => events.push(entry),
            Event::Egress(egress) if egress.fingerprint.as_ref() == Some(&fingerprint) => {
                events.push(entry)
            }
            _ => {}
        }
    }
    if args.json {
        printer::json(
            &serde_json::json!({ "fingerprint": fingerprint, "involved": !events.is_empty(), "events": events }),
        );
        return Ok(Exit::SUCCESS);
    }
    printer::data(fingerprint);
    for entry in &events {
        printer::data(wording::row(entry));
    }
    if events.is_empty() {
        printer::note("no event of this session has that fingerprint");
    }
    Ok(Exit::SUCCESS)
}

fn read_value() -> Result<Vec<u8>, Error> {
    let (stdin, mut value) = (io::stdin(), Vec::new());
    let mut bounded = stdin.lock().take(MAX_VALUE_BYTES as u64 + 1);
    if stdin.is_terminal() {
        let usual = tcgetattr(&stdin).map_err(io::Error::from)?;
        let mut hidden = usual.clone();
        hidden.local_flags.remove(LocalFlags::ECHO);
        tcsetattr(&stdin, SetArg::TCSANOW, &hidden).map_err(io::Error::from)?;
        printer::note("type the value and press Enter; it is not shown");
        let read = bounded.read_until(b'\n', &mut value);
        tcsetattr(&stdin, SetArg::TCSANOW, &usual).map_err(io::Error::from)?;
        read?;
    } else {
        bounded.read_to_end(&mut value)?;
    }
    let text = value
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&value)
        .trim_ascii();
    if text.is_empty() || value.len() > MAX_VALUE_BYTES {
        Err(Error::Length)
    } else {
        Ok(text.to_vec())
    }
}
