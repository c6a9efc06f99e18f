//! Finds the session whose work a command means.

use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_client::{Client, running};
use doberman_host::{Dirs, causes, work_trees_around};
use doberman_session::block_on;
use doberman_workspace::export;
use doberman_workspace::export::saved::{Handover, Record, SessionFolder, Work};

use crate::printer;

/// How long a running session may take to save what is newest.
const SAVING_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("there is no patch to apply")]
    #[diagnostic(help(
        "only a profile with a writable workspace, such as `test` or `agent`, leaves one"
    ))]
    NoPatch,
    #[error("no session has worked on {0:?}")]
    #[diagnostic(help(
        "`doberman ps --all` lists the sessions; give the id of the one that you mean"
    ))]
    NoneHere(PathBuf),
    #[error("no session is running")]
    #[diagnostic(help("`doberman log` tells how the latest one ended"))]
    NoneRunning,
    #[error("several sessions are running, and none of them on this directory")]
    #[diagnostic(help("`doberman ps` lists them; give the id of the one that you mean"))]
    SeveralRunning,
}

/// Among which sessions the latest is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those of the current directory or repository. Outside any repository, others will do.
    Here,
    /// The user has named the directory to change, so others will do anywhere.
    Anywhere,
}

/// The folder of the session with this id, or else of the latest one that could change its workspace.
pub fn choose(id: Option<&str>, scope: Scope, dirs: &Dirs) -> miette::Result<PathBuf> {
    if id.is_some() {
        return Ok(dirs.session(id)?);
    }
    let sessions: Vec<_> = newest_first(dirs)
        .filter(|(_, record)| !record.is_read_only)
        .collect();
    let latest = |is_meant: &dyn Fn(&Path) -> bool| {
        let found = sessions
            .iter()
            .find(|(_, record)| is_meant(&record.workspace));
        found.map(|(folder, _)| folder.path().to_owned())
    };
    let current = std::env::current_dir().unwrap_or_default();
    let repository = current_repository();
    // A repository inside another session's workspace is a place of its own.
    let is_in_repository = |workspace: &Path| {
        repository
            .as_ref()
            .is_none_or(|top| workspace.starts_with(top))
    };
    let around = |workspace: &Path| current.starts_with(workspace);
    let near = |workspace: &Path| workspace.starts_with(repository.as_ref().unwrap_or(&current));
    let found = latest(&|workspace| around(workspace) && is_in_repository(workspace))
        .or_else(|| latest(&around))
        .or_else(|| latest(&near));
    match (found, repository.clone()) {
        (Some(folder), _) => Ok(folder),
        (None, Some(top)) if scope == Scope::Here && !sessions.is_empty() => {
            Err(Error::NoneHere(top).into())
        }
        (None, _) => Ok(latest(&|_| true).ok_or(Error::NoPatch)?),
    }
}

/// The running session with this id, or else this directory's latest, or else the only one.
pub fn running(id: Option<&str>, dirs: &Dirs) -> miette::Result<Client> {
    if let Some(id) = id {
        return Ok(Client::find(dirs, id)?);
    }
    let sessions = running::list(dirs);
    let current = std::env::current_dir().unwrap_or_default();
    let mut newest_first = sessions.iter().rev();
    let here = newest_first.find(|session| current.starts_with(&session.workspace));
    let chosen = match (here, &sessions[..]) {
        (Some(session), _) | (None, [session]) => session,
        (None, []) => return Err(Error::NoneRunning.into()),
        (None, _) => return Err(Error::SeveralRunning.into()),
    };
    Ok(Client::of(dirs, chosen.id.clone()))
}

/// The sessions that have a record.
pub fn newest_first(dirs: &Dirs) -> impl Iterator<Item = (SessionFolder, Record)> {
    dirs.session_ids().into_iter().rev().filter_map(|id| {
        let folder = SessionFolder::open(&dirs.sessions().join(id)).ok()?;
        let record = Record::read(&folder).ok()??;
        Some((folder, record))
    })
}

/// A session's work, and whether it still runs. If so, it first saves what is newest.
pub fn open_saved(folder: &Path, dirs: &Dirs) -> miette::Result<(Work, bool)> {
    let id = folder.file_name().unwrap_or_default().to_string_lossy();
    let client = Client::find(dirs, &id).ok();
    // One that is paused saved all before it stopped.
    if let Some(client) = client.as_ref().filter(|client| !client.is_stopped()) {
        let saved =
            block_on(async { Ok(tokio::time::timeout(SAVING_PATIENCE, client.save()).await) })?;
        match saved {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn_of_last_seconds(&causes(&error)),
            Err(_) => warn_of_last_seconds("the session does not answer"),
        }
    }
    let work = Work::open(folder)?.filter(|work| !work.record.is_read_only);
    Ok((work.ok_or(Error::NoPatch)?, client.is_some()))
}

fn warn_of_last_seconds(why: &str) {
    printer::warning(format_args!("the last seconds may be missing: {why}"));
}

pub fn handover(work: Result<Option<Work>, export::Error>) -> Result<Handover, export::Error> {
    work?.map_or(Ok(Handover::Nothing), |work| work.handover())
}

pub fn current_repository() -> Option<PathBuf> {
    let current = std::env::current_dir().ok()?;
    work_trees_around(&current).next().map(Path::to_owned)
}
