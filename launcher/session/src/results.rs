//! Brings a session's results out, through the checks of [`doberman_workspace::export`].

use std::path::{Path, PathBuf};
use std::time::Duration;

use doberman_host::Dirs;
use doberman_images::Digest;
use doberman_protocol::{Stream, Task};
use doberman_workspace::export::{self, Exporter};

use super::Live;

/// For the guest to open the stream.
const MAX_WAIT: Duration = Duration::from_mins(1);
/// For git to bundle the guest's commits.
const MAX_CAPTURE: Duration = Duration::from_mins(3);

/// What left the guest.
#[derive(Debug, Default)]
pub struct Results {
    /// Each file that was written, relative to its destination, `changes.patch` included.
    pub files: Vec<(String, Digest)>,
    /// What was refused or set aside, and why.
    pub warnings: Vec<String>,
}

/// Writes the artifacts and the patch to the session's output directory. The workload has been stopped.
pub async fn collect(live: &Live) -> miette::Result<Results> {
    let capture = async |argv: Vec<String>, limit: u64| {
        let argv: Vec<_> = argv.iter().map(String::as_str).collect();
        // The extra byte tells output that fits from output that was cut.
        let captured = tokio::time::timeout(MAX_CAPTURE, live.capture(&argv, limit + 1))
            .await
            .ok()?
            .ok()?;
        (captured.status == 0 && captured.stdout.len() as u64 <= limit).then_some(captured.stdout)
    };
    let exporter = exporter(live, &live.output)?;
    Ok(exporter.finish(open(live).await?, capture).await?.into())
}

/// Copies named files out of a session that goes on running.
pub async fn copy(live: &Live, paths: &[PathBuf], destination: &Path) -> miette::Result<Results> {
    let destination = live.untrusted.create_directory(destination)?;
    let exporter = exporter(live, &destination)?;
    Ok(exporter.copy(open(live).await?, paths).await?.into())
}

fn exporter<'a>(
    live: &'a Live,
    output: &'a doberman_host::Directory,
) -> miette::Result<Exporter<'a>> {
    let session = Dirs::from_env()?.sessions().join(&live.id);
    Ok(Exporter {
        profile: &live.profile,
        workspace: &live.workspace,
        secrets: live.gate.secrets(),
        output,
        session,
    })
}

async fn open(live: &Live) -> miette::Result<Stream> {
    Ok(
        tokio::time::timeout(MAX_WAIT, live.guest.task(Task::Export))
            .await
            .map_err(|_| export::Error::Silent)??,
    )
}

impl From<export::Tally> for Results {
    fn from(tally: export::Tally) -> Self {
        Self {
            warnings: tally.warnings(),
            files: tally.files,
        }
    }
}
