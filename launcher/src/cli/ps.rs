//! `doberman ps`.

use std::path::Path;

use doberman_host::{Dirs, dirs};
use doberman_log::{Event, Reader};
use doberman_workspace::export::saved::{Handover, Progress, Record, SessionFolder, Work};
use serde::Serialize;

use super::{Exit, work};
use crate::printer;

/// Only the log's own opening and minted credentials come before the `start` event.
const EVENTS_BEFORE_START: usize = 256;
const HEADER: [&str; 6] = [
    "SESSION",
    "STATE",
    "STARTED",
    "PROFILE",
    "WORKSPACE",
    "CHANGES",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also list the sessions that have ended, and whether their changes were applied
    #[arg(long, short)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    session: String,
    /// The launcher's, while the session runs.
    pid: Option<u32>,
    started: String,
    profile: String,
    workspace: String,
    state: &'static str,
    /// Whether `apply` has taken its work.
    changes: &'static str,
    /// The branch that holds all of it.
    branch: Option<String>,
}

impl Row {
    fn new(dirs: &Dirs, session: String, pid: Option<u32>, start: Start) -> Self {
        let work = Work::open(&dirs.sessions().join(&session));
        let is_cut_off = matches!(&work, Ok(Some(work))
            if matches!(work.record.progress, Progress::Saving | Progress::CutOff));
        let state = match pid {
            Some(_) => "running",
            None if is_cut_off => "cut off",
            None => "ended",
        };
        let (changes, branch) = match work::handover(work) {
            Ok(Handover::Nothing) => ("none", None),
            Ok(Handover::Unapplied) => ("unapplied", None),
            Ok(Handover::Partly) => ("partly applied", None),
            Ok(Handover::Applied) => ("applied", None),
            Ok(Handover::Branch(name)) => ("applied", Some(name)),
            Ok(Handover::Continued(_)) => ("continued", None),
            Err(_) => ("unreadable", None),
        };
        Self {
            session,
            pid,
            started: start.time,
            profile: start.profile,
            workspace: start.workspace,
            state,
            changes,
            branch,
        }
    }
}

struct Start {
    time: String,
    profile: String,
    workspace: String,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let mut rows = running_sessions(&dirs);
    if args.all {
        rows.extend(ended_sessions(&dirs, &rows));
        rows.sort_by(|one, other| one.session.cmp(&other.session));
    }
    if args.json {
        printer::json(&rows);
    } else {
        print_table(rows);
    }
    Ok(Exit::SUCCESS)
}

fn running_sessions(dirs: &Dirs) -> Vec<Row> {
    doberman_client::running::list(dirs)
        .into_iter()
        .map(|record| {
            let start = Start {
                time: record.started,
                profile: record.profile,
                workspace: record.workspace,
            };
            Row::new(dirs, record.id, Some(record.pid), start)
        })
        .collect()
}

fn ended_sessions(dirs: &Dirs, running: &[Row]) -> Vec<Row> {
    let is_running = |id: &String| running.iter().any(|row| row.session == *id);
    dirs.session_ids()
        .into_iter()
        .filter(|id| !is_running(id))
        .filter_map(|id| {
            let folder = dirs.sessions().join(&id);
            let start = start_in_log(&folder).or_else(|| start_in_record(&folder))?;
            Some(Row::new(dirs, id, None, start))
        })
        .collect()
}

/// None if the session never started, or its log is gone or is no longer a log.
fn start_in_log(folder: &Path) -> Option<Start> {
    let log = Reader::open(&folder.join(dirs::LOG)).ok()?;
    for entry in log.entries().take(EVENTS_BEFORE_START) {
        let entry = entry.ok()?;
        if let Event::Start {
            profile, workspace, ..
        } = entry.event
        {
            return Some(Start {
                time: entry.time,
                profile,
                workspace,
            });
        }
    }
    None
}

/// Work must be found even without its log, which `--log` may have put anywhere.
fn start_in_record(folder: &Path) -> Option<Start> {
    let record = Record::read(&SessionFolder::open(folder).ok()?).ok()??;
    Some(Start {
        time: String::new(),
        profile: String::new(),
        workspace: record.workspace.to_string_lossy().into_owned(),
    })
}

fn print_table(rows: Vec<Row>) {
    let mut table = vec![HEADER.map(str::to_owned).to_vec()];
    for row in rows {
        let changes = match row.branch {
            Some(name) => format!("on branch {name}"),
            None => row.changes.to_owned(),
        };
        table.push(vec![
            row.session,
            row.state.to_owned(),
            row.started,
            row.profile,
            row.workspace,
            changes,
        ]);
    }
    printer::table(&table);
}
