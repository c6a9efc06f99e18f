//! A log as lines of text or JSON, also while it grows.

use std::time::Duration;

use doberman_host::Dirs;
use doberman_log::{Event, Reader};
use miette::IntoDiagnostic;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::value::RawValue;

use super::{Exit, wording};
use crate::printer;

/// A build reads files by the thousand. Of each run of reads, this many are shown.
const READS_SHOWN: u64 = 5;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    pub log: Option<String>,
    /// Keep printing until the session ends
    #[arg(long, short)]
    follow: bool,
    /// List every ordinary read
    #[arg(long)]
    all: bool,
    /// Print every event as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let mut log = Reader::open(&super::locate(args.log.as_deref(), dirs)?)?;
    let (mut reads, mut closed) = (0, false);
    loop {
        // Asked first, so that what a dying session wrote last is still read.
        let live = log.is_live();
        while let Some(entry) = log.next_entry()? {
            closed = entry.event == Event::Close;
            if args.json {
                let line: &RawValue = serde_json::from_slice(log.line()).into_diagnostic()?;
                printer::json(&line);
                continue;
            }
            if matches!(entry.event, Event::Read { secret: None, .. }) && !args.all {
                reads += 1;
            } else {
                end_run(&mut reads);
            }
            if reads <= READS_SHOWN {
                printer::data(wording::row(&entry));
            }
        }
        if !(args.follow && live) || closed || wait_or_see_reader_leave() {
            end_run(&mut reads);
            if !closed && !live {
                printer::warning("this log has no end: it was cut off, or its session was killed");
            }
            return Ok(Exit::SUCCESS);
        }
    }
}

fn end_run(reads: &mut u64) {
    if let hidden @ 1.. = std::mem::take(reads).saturating_sub(READS_SHOWN) {
        printer::data(format_args!(
            "{:31}and {hidden} more (--all lists them)",
            ""
        ));
    }
}

/// Sleeps for a moment. True if stdout was closed, as `grep -m1` does when it has its line.
fn wait_or_see_reader_leave() -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(
        std::os::fd::AsFd::as_fd(&stdout),
        PollFlags::empty(),
    )];
    poll(
        &mut watched,
        PollTimeout::try_from(FOLLOW_INTERVAL).unwrap_or(PollTimeout::MAX),
    ) == Ok(1)
}
