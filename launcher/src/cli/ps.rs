//! `doberman ps`.

use doberman_host::{Dirs, dirs};
use doberman_log::{Event, Reader};
use serde::Serialize;

use super::Exit;
use crate::printer;

/// Only the log's own opening and minted credentials come before the `start` event.
const EVENTS_BEFORE_START: usize = 256;
const HEADER: [&str; 5] = ["SESSION", "STATE", "STARTED", "PROFILE", "WORKSPACE"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also list the sessions that have ended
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
        .map(|record| Row {
            session: record.id,
            pid: Some(record.pid),
            started: record.started,
            profile: record.profile,
            workspace: record.workspace,
        })
        .collect()
}

fn ended_sessions(dirs: &Dirs, running: &[Row]) -> Vec<Row> {
    let is_running = |id: &String| running.iter().any(|row| row.session == *id);
    dirs.session_ids()
        .into_iter()
        .filter(|id| !is_running(id))
        .filter_map(|id| row_from_log(dirs, id))
        .collect()
}

/// None if the session never started, or its log is gone or is no longer a log.
fn row_from_log(dirs: &Dirs, session: String) -> Option<Row> {
    let path = dirs.sessions().join(&session).join(dirs::LOG);
    let log = Reader::open(&path).ok()?;
    for entry in log.entries().take(EVENTS_BEFORE_START) {
        let entry = entry.ok()?;
        if let Event::Start {
            profile, workspace, ..
        } = entry.event
        {
            return Some(Row {
                session,
                pid: None,
                started: entry.time,
                profile,
                workspace,
            });
        }
    }
    None
}

fn print_table(rows: Vec<Row>) {
    let mut table = vec![HEADER.map(str::to_owned).to_vec()];
    for row in rows {
        let state = match row.pid {
            Some(_) => "running",
            None => "ended",
        };
        table.push(vec![
            row.session,
            state.to_owned(),
            row.started,
            row.profile,
            row.workspace,
        ]);
    }
    printer::table(&table);
}
