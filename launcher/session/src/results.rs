//! Brings a session's results out, through the checks of [`export`].

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_client::Copied;
use doberman_host::{Directory, PathError};
use doberman_protocol::Task;
use doberman_workspace::export::{self, Exporter};

use crate::guest;
use crate::session::Session;

/// For git to bundle the guest's commits.
const COMMAND_PATIENCE: Duration = Duration::from_mins(3);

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
}

/// Writes the artifacts and the patch to the session's output directory. The workload has been stopped.
pub async fn collect(session: &Session) -> Result<Copied, Error> {
    tracing::debug!("exporting the results");
    let stream = session.guest.task(Task::Export).await?;
    let run_in_guest =
        async |argv: Vec<String>, limit, file| run_into(session, &argv, limit, file).await;
    let exported = exporter(session, &session.folder.output)
        .collect(stream, run_in_guest)
        .await?;
    Ok(copied(&exported))
}

/// Copies named files out of a session that goes on running.
pub async fn copy(
    session: &Session,
    paths: &[PathBuf],
    destination: &Path,
) -> Result<Copied, Error> {
    let destination = session.untrusted.create_directory(destination)?;
    let stream = session.guest.task(Task::Export).await?;
    let exported = exporter(session, &destination).copy(stream, paths).await?;
    Ok(copied(&exported))
}

fn exporter<'a>(session: &'a Session, output: &'a Directory) -> Exporter<'a> {
    Exporter {
        profile: &session.profile,
        workspace: &session.workspace,
        secrets: session.gate.secrets(),
        output,
        log: &session.folder.log.path,
        session: session.folder.path.clone(),
    }
}

/// Copies a command's stdout into `file`, and says whether it succeeded in time.
async fn run_into(session: &Session, argv: &[String], limit: u64, file: File) -> bool {
    let argv: Vec<_> = argv.iter().map(String::as_str).collect();
    let mut file = tokio::fs::File::from_std(file);
    // The extra byte tells output that fits from output that was cut.
    let running = session.run_into(&argv, limit + 1, &mut file);
    let status = tokio::time::timeout(COMMAND_PATIENCE, running).await;
    matches!(status, Ok(Ok(0)))
}

fn copied(exported: &export::Exported) -> Copied {
    let files = exported
        .files
        .iter()
        .map(|(name, digest)| (name.clone(), digest.to_string()));
    Copied {
        files: files.collect(),
        warnings: exported.warnings(),
    }
}
