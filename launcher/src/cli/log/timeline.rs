//! A log as lines of text or JSON, also while it grows.

use std::os::fd::AsFd;

use doberman_host::Dirs;
use doberman_log::{Event, LeftOut, Reader, Story};
use miette::IntoDiagnostic;
use nix::poll::{PollFd, PollFlags, poll};
use serde_json::value::RawValue;

use super::filter::{self, Filter};
use super::{Exit, row};
use crate::printer;

const FOLLOW_INTERVAL_MS: u16 = 100;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    pub log: Option<String>,
    /// Keep printing until the session ends
    #[arg(long, short)]
    follow: bool,
    /// List every event, not only those of the story
    #[arg(long)]
    all: bool,
    /// Print every event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: filter::Args,
}

pub fn run(args: &Args, dirs: &Dirs) -> miette::Result<Exit> {
    let mut filter = Filter::of(&args.filter)?;
    let path = super::locate(args.log.as_deref(), dirs)?;
    let mut log = Reader::open(&path)?;
    let mut story = Story::default();
    let mut is_closed = false;
    let was_live = loop {
        // Asked first, so that what a dying session wrote last is still read.
        let is_live = log.is_live();
        while let Some(entry) = log.next_entry()? {
            is_closed = entry.event == Event::Close;
            if filter.as_mut().is_some_and(|it| !it.keeps(&entry.event)) {
                continue;
            }
            if args.json {
                print_json(log.line())?;
            } else if args.all || filter.is_some() {
                row::print(&entry);
            } else {
                story.tell(entry).iter().for_each(row::print);
            }
        }
        let awaits_more = args.follow && is_live && !is_closed;
        if !awaits_more || stdout_closes_within_interval() {
            break is_live;
        }
    };
    if story.left_out() != LeftOut::default() {
        row::print_remark(&format!("and {} (--all lists them)", story.left_out()));
    }
    if !is_closed && !was_live {
        printer::warning("this log has no end: it was cut off, or its session was killed");
    }
    Ok(Exit::SUCCESS)
}

/// Prints the line itself, so that the chain and the fields of later versions stay in it.
fn print_json(line: &[u8]) -> miette::Result<()> {
    let line: &RawValue = serde_json::from_slice(line).into_diagnostic()?;
    printer::json(&line);
    Ok(())
}

/// Waits for a moment. A reader such as `grep -m1` closes our stdout when it has its line.
fn stdout_closes_within_interval() -> bool {
    let stdout = std::io::stdout();
    // A hang-up is reported without being asked for.
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    poll(&mut watched, FOLLOW_INTERVAL_MS).is_ok_and(|ready| ready > 0)
}
