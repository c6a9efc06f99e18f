//! Results: what leaves the guest, and how a patch reaches the user's files.
//!
//! ```text
//!            ┌─► changes ─► compose ─┐
//! stream ────┤                       ├─► scan ─► destination ─► output directory ─► apply
//!            └─► artifacts ──────────┤               └────────► set aside
//! git in the guest ─► commits ───────┘
//! ```
//!
//! The guest is hostile. The host asks for listings, picks what it wants and pulls those bytes; it never
//! mounts or parses a file system that the guest wrote. Each file is scanned before it can be seen in the
//! output directory, and one that holds a known secret is set aside as it is.
//!
//! The workspace is hostile too, and may hold the output directory. Every file is therefore opened, moved
//! and removed beneath a held [`Directory`].
//!
//! Memory is bounded whatever the guest sends: listings by `stream`, ignore rules by `ignore_rules`, and
//! file content by `patch`. Exports take turns, so these bounds hold for the whole process.

pub mod apply;
mod artifacts;
mod changes;
mod commits;
mod compose;
mod destination;
mod draft;
mod error;
mod exported;
mod ignore_rules;
mod names;
mod patch;
mod record;
mod scan;
mod stream;
mod surroundings;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Directory;
use doberman_profiles::Profile;
use doberman_secrets::Index;
use tokio::sync::{Mutex, MutexGuard};

use self::artifacts::{Artifacts, Selection};
use self::compose::Composer;
use self::destination::Destination;
pub use self::error::Error;
pub use self::exported::Exported;
pub use self::names::{BUNDLE, OWN_RESULTS, PATCH, RECEIPT};
pub use self::record::PatchRecord;
use self::stream::{Duplex, ExportStream};
use crate::capture::Capture;

pub struct Exporter<'a> {
    pub profile: &'a Profile,
    pub workspace: &'a Capture,
    /// Every value that the session knows.
    pub secrets: Arc<Index>,
    /// Where files go. Its path is absolute and has no link in it.
    pub output: &'a Directory,
    /// The session's log, which no file may replace. Its path is absolute and has no link in it.
    pub log: &'a Path,
    /// The session's private folder.
    pub session: PathBuf,
}

impl Exporter<'_> {
    /// Brings back the patch, the commits and the artifacts, in that order, once the workload has stopped.
    ///
    /// `run` runs a command in the guest as the workload, copies its stdout into the file, and says whether
    /// it succeeded. It stops copying once it has passed the given number of bytes.
    pub async fn collect(
        &self,
        stream: impl Duplex + 'static,
        run: impl AsyncFn(Vec<String>, u64, File) -> bool,
    ) -> Result<Exported, Error> {
        let _turn = wait_for_turn().await;
        let mut stream = ExportStream::new(stream);
        let mut destination = self.destination()?;
        destination.remove_own(PATCH)?;
        destination.remove_own(BUNDLE)?;
        if self.profile.workspace.writable {
            self.pull_work(&mut stream, &mut destination, run).await?;
        }
        self.pull_files(&Selection::all_output(), &mut stream, &mut destination)
            .await?;
        tracing::debug!(files = destination.exported.files.len(), "exported");
        Ok(destination.exported)
    }

    /// Copies files and directories out of a live session, under the same checks. A path is absolute in the
    /// guest, or relative to its workspace.
    pub async fn copy(
        &self,
        stream: impl Duplex + 'static,
        paths: &[PathBuf],
    ) -> Result<Exported, Error> {
        let _turn = wait_for_turn().await;
        let mut stream = ExportStream::new(stream);
        let mut destination = self.destination()?;
        for path in paths {
            let selection = Selection::of_path(path)?;
            self.pull_files(&selection, &mut stream, &mut destination)
                .await?;
        }
        tracing::debug!(files = destination.exported.files.len(), "copied");
        Ok(destination.exported)
    }

    fn destination(&self) -> Result<Destination<'_>, Error> {
        let max_bytes = self.profile.output.max_size.bytes();
        Destination::new(self.output, &self.session, &self.secrets, max_bytes)
    }

    /// The patch, its record and the commits.
    async fn pull_work(
        &self,
        stream: &mut ExportStream,
        destination: &mut Destination<'_>,
        run: impl AsyncFn(Vec<String>, u64, File) -> bool,
    ) -> Result<(), Error> {
        let changes = changes::find(self.profile, self.workspace, stream, destination).await?;
        let composer = Composer::new(self.profile, self.workspace, &self.secrets, destination)?;
        composer.write_patch(&changes.touched, stream).await?;

        let workspace = &self.workspace.directory;
        let record = PatchRecord::new(workspace, self.output, &destination.exported);
        record.write(destination.session())?;

        if changes.has_new_objects {
            commits::pull(self.workspace, &self.secrets, destination, run).await?;
        }
        Ok(())
    }

    async fn pull_files(
        &self,
        selection: &Selection,
        stream: &mut ExportStream,
        destination: &mut Destination<'_>,
    ) -> Result<(), Error> {
        let artifacts = Artifacts {
            selection,
            patterns: &self.profile.output.artifacts,
            workspace: self.workspace,
            secrets: &self.secrets,
            output: self.output,
            log: self.log,
            destination,
        };
        artifacts.pull(stream).await
    }
}

async fn wait_for_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    tracing::debug!("waiting for any other export to end");
    TURN.lock().await
}
