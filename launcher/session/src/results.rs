//! A session's results: their record at the start, their finishing at the end, and `doberman cp` in between.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use doberman_client::{Copied, Outcome, Saved};
use doberman_host::{Directory, PathError, dirs};
use doberman_protocol::Task;
use doberman_workspace::capture::Capture;
use doberman_workspace::export::saved::{Progress, Record, SessionFolder, Work};
use doberman_workspace::export::{
    self, Copier, Delivery, Exported, RECEIPT, Tracked, finish_results,
};

use crate::folder::{Folder, LogFile};
use crate::guest;
use crate::plan::{Plan, Results};
use crate::session::Session;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Destination(#[from] PathError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Guest(#[from] guest::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Export(#[from] export::Error),
    #[error("cannot copy the results to {0:?}")]
    Output(PathBuf, #[source] io::Error),
}

/// Says where the work belongs, before there is any.
pub fn begin(plan: &Plan, folder: &Folder, workspace: &Capture) -> Result<(), export::Error> {
    if plan.results == Results::Dropped {
        return Ok(());
    }
    let record = Record {
        workspace: workspace.directory.clone(),
        output: folder.output.path().to_owned(),
        commit: workspace.commit.clone(),
        is_read_only: !plan.profile.workspace.writable,
        progress: Progress::Saving,
        patch_sha256: String::new(),
        withheld: 0,
    };
    record.write(&SessionFolder::open(&folder.path)?)
}

/// Writes the patch, copies the results to the output directory, and says in `outcome` what there is.
pub fn finish(
    session: &Session,
    progress: Progress,
    tracked: &Tracked,
    outcome: &mut Outcome,
) -> Result<(), Error> {
    let folder = &session.folder;
    let Some(mut work) = Work::open(&folder.path)? else {
        return Ok(());
    };
    // Each step tells what it knows, since the next may find the disk full.
    outcome.saved = Saved {
        changed_files: work.changed_files(),
        has_commits: work.bundle().is_some(),
        is_cut_off: progress == Progress::CutOff,
    };
    outcome.output = folder.results.path().to_string_lossy().into_owned();
    tell(outcome, &work.report());

    let mut report = finish_results(&mut work, progress)?;
    tell(outcome, &report);
    if work.folder.has_output_elsewhere() {
        let delivery = Delivery {
            work: &work,
            output: &folder.output,
            log: &folder.log.path,
            tracked,
        };
        delivery.copy(&mut report)?;
        tell(outcome, &report);
        outcome.output = folder.output.path().to_string_lossy().into_owned();
    }
    Ok(())
}

fn tell(outcome: &mut Outcome, report: &Exported) {
    outcome.files = digests(report);
    outcome.warnings = report.warnings();
    outcome.flagged = report.flags();
    outcome.ignored.clone_from(&report.ignored);
}

/// The same, from what a launcher had saved when it died.
pub fn finish_for_dead_launcher(session: &Path) -> Result<(), Error> {
    if !session.exists() {
        return Ok(());
    }
    let Some(mut work) = Work::open(session)? else {
        return Ok(());
    };
    let has_receipt = work.folder.results_path().join(RECEIPT).exists();
    let progress = match work.record.progress {
        Progress::PatchOnly => return Ok(()),
        _ if has_receipt => return Ok(()),
        Progress::Saving | Progress::CutOff => Progress::CutOff,
        Progress::Complete => Progress::Complete,
    };
    let mut report = finish_results(&mut work, progress)?;
    if !work.folder.has_output_elsewhere() {
        return Ok(());
    }

    let path = &work.record.output;
    let failed = |source| Error::Output(path.clone(), source);
    let output = Directory::open_resolved(path).map_err(failed)?;
    if holds_later_results(&output, session) {
        return Ok(());
    }
    let log = LogFile::left_in(session).ok().flatten();
    let delivery = Delivery {
        work: &work,
        output: &output,
        log: &log.map(|log| log.path).unwrap_or_default(),
        tracked: &Tracked::Unasked,
    };
    Ok(delivery.copy(&mut report)?)
}

/// After a crash of the host, another run may have used the directory before anyone cleaned up.
fn holds_later_results(output: &Directory, session: &Path) -> bool {
    let link = session.join(dirs::OUTPUT).symlink_metadata();
    let started = link.and_then(|link| link.modified());
    let written = output.status(RECEIPT).and_then(|status| status.modified());
    matches!((started, written), (Ok(started), Ok(written)) if written > started)
}

/// Copies named files out of a session that goes on running.
pub async fn copy(
    session: &Session,
    paths: &[PathBuf],
    destination: &Path,
) -> Result<Copied, Error> {
    let copier = Copier {
        profile: &session.profile,
        workspace: &session.workspace,
        secrets: session.gate.secrets(),
        output: &session.untrusted.create_directory(destination)?,
        log: &session.folder.log.path,
        session: session.folder.path.clone(),
    };
    let stream = session.guest.task(Task::Export).await?;
    let exported = copier.copy(stream, paths).await?;
    Ok(Copied {
        files: digests(&exported),
        warnings: exported.warnings(),
    })
}

fn digests(exported: &Exported) -> BTreeMap<String, String> {
    let files = exported.files.iter();
    files
        .map(|(name, digest)| (name.clone(), digest.to_string()))
        .collect()
}
