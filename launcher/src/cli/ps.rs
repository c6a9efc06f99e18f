//! `doberman ps`.

use std::path::Path;

use doberman_host::{Dirs, dirs};
use doberman_log::{Entry, Event};
use doberman_session::journal;
use serde::Serialize;

use super::Exit;
use crate::printer;

/// Only the log's own opening and minted credentials come before the `start` event.
const EVENTS_BEFORE_START: usize = 256;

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
    let live = journal::live(&dirs).into_iter();
    let mut rows: Vec<_> = live
        .map(|record| Row {
            session: record.id,
            pid: Some(record.pid),
            started: record.started,
            profile: record.profile,
            workspace: record.workspace,
        })
        .collect();
    if args.all {
        let ended = dirs
            .session_ids()
            .into_iter()
            .filter(|id| rows.iter().all(|row| row.session != *id));
        let ended: Vec<_> = ended
            .filter_map(|id| ended_session(&dirs.sessions().join(&id), id))
            .collect();
        rows.extend(ended);
        rows.sort_by(|one, other| one.session.cmp(&other.session));
    }
    if args.json {
        printer::json(&rows);
    } else {
        let mut table = vec![
            ["SESSION", "STATE", "STARTED", "PROFILE", "WORKSPACE"]
                .map(str::to_owned)
                .to_vec(),
        ];
        let state = |row: &Row| {
            if row.pid.is_some() {
                "running"
            } else {
                "ended"
            }
            .to_owned()
        };
        table.extend(rows.iter().map(|row| {
            vec![
                row.session.clone(),
                state(row),
                row.started.clone(),
                row.profile.clone(),
                row.workspace.clone(),
            ]
        }));
        printer::table(&table);
    }
    Ok(Exit::SUCCESS)
}

fn ended_session(folder: &Path, session: String) -> Option<Row> {
    let lines = std::io::BufRead::lines(std::io::BufReader::new(
        std::fs::File::open(folder.join(dirs::LOG)).ok()?,
    ));
    let mut entries = lines
        .take(EVENTS_BEFORE_START)
        .filter_map(|line| serde_json::from_str::<Entry>(&line.ok()?).ok());
    let (started, profile, workspace) = entries.find_map(|entry| match entry.event {
        Event::Start {
            profile, workspace, ..
        } => Some((entry.time, profile, workspace)),
        _ => None,
    })?;
    Some(Row {
        session,
        pid: None,
        started,
        profile,
        workspace,
    })
}
