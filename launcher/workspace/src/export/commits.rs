//! Commits that were made in the guest, as a git bundle. The host never runs git on it by itself.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use doberman_protocol::SOURCE;
use doberman_secrets::Index;

use super::destination::Destination;
use super::error::Error;
use super::exported::Reason;
use super::names::BUNDLE;
use super::patch::Content;
use super::scan::Scan;
use crate::capture::Capture;

const MAX_BUNDLE_BYTES: u64 = 256 << 20;
/// As many as fit on a command line with room to spare. Leaving some out only makes the bundle larger.
const MAX_KNOWN_COMMITS: usize = 4096;
const MAX_ID_BYTES: u64 = 128;

/// `run` is as for [`Exporter::collect`](super::Exporter::collect).
pub async fn pull(
    workspace: &Capture,
    secrets: &Arc<Index>,
    destination: &mut Destination<'_>,
    run: impl AsyncFn(Vec<String>, u64, File) -> bool,
) -> Result<(), Error> {
    tracing::debug!("asking git in the guest for new commits");
    let history = History::of(workspace);
    let newest = output_of(&run, history.find_newest(), MAX_ID_BYTES, destination).await;
    let bundle = match newest.map_err(|source| destination.draft_failed(source))? {
        Some(newest) if newest.size() == 0 => return Ok(()),
        Some(_) => {
            tracing::debug!("asking git in the guest for a bundle");
            let limit = destination.bytes_left().min(MAX_BUNDLE_BYTES);
            let bundle = output_of(&run, history.bundle(), limit, destination).await;
            bundle.map_err(|source| destination.draft_failed(source))?
        }
        None => None,
    };
    match bundle {
        Some(bundle) if destination.reserve(bundle.size()).is_ok() => {
            keep(&bundle, secrets, destination)
        }
        _ => {
            destination.withhold(SOURCE, Path::new(".git"), &Reason::NoBundle);
            Ok(())
        }
    }
}

/// None if the command fails, or prints more than `limit` bytes.
async fn output_of(
    run: &impl AsyncFn(Vec<String>, u64, File) -> bool,
    command: Vec<String>,
    limit: u64,
    destination: &Destination<'_>,
) -> io::Result<Option<Content<'static>>> {
    let file = destination.scratch_file()?;
    if !run(command, limit, file.try_clone()?).await {
        return Ok(None);
    }
    let output = Content::of_file(file)?;
    Ok((output.size() <= limit).then_some(output))
}

fn keep(
    bundle: &Content,
    secrets: &Arc<Index>,
    destination: &mut Destination,
) -> Result<(), Error> {
    let failed = |source| destination.draft_failed(source);
    let mut draft = destination.draft().map_err(failed)?;
    let mut scan = Scan::new(secrets);
    let copied = bundle.read(|piece| {
        scan.feed(piece);
        draft.write_all(piece)
    });
    copied.map_err(failed)?;
    match scan.finish() {
        Ok(()) => destination.publish_own(draft, BUNDLE),
        Err(refusal) => {
            destination.withhold(SOURCE, Path::new(".git"), &Reason::Secret(refusal));
            destination.set_aside_own(draft, BUNDLE)
        }
    }
}

/// Which of the guest's commits are not new.
enum History {
    /// The host has these, and all that lead to them.
    Shared(Vec<String>),
    /// A folder of a repository starts with one commit that was made for the guest.
    OfFolder,
}

impl History {
    fn of(workspace: &Capture) -> Self {
        let Some(checkout) = workspace.original.repository() else {
            return Self::Shared(Vec::new());
        };
        if !checkout.folder.as_os_str().is_empty() {
            return Self::OfFolder;
        }
        let list_refs = ["for-each-ref", "--format=%(objectname)"];
        let refs = checkout.repository.output(&list_refs).unwrap_or_default();
        let refs = String::from_utf8_lossy(&refs);
        let known = workspace.commit.as_deref().into_iter().chain(refs.lines());
        Self::Shared(known.take(MAX_KNOWN_COMMITS).map(str::to_owned).collect())
    }

    /// The command that prints one new commit, or nothing.
    fn find_newest(&self) -> Vec<String> {
        let parents = match self {
            Self::Shared(_) => "--min-parents=0",
            Self::OfFolder => "--min-parents=1",
        };
        self.git(&["rev-list", "--max-count=1", parents])
    }

    fn bundle(&self) -> Vec<String> {
        self.git(&["bundle", "create", "--quiet", "-"])
    }

    fn git(&self, arguments: &[&str]) -> Vec<String> {
        let words = [
            &["git", "-C", SOURCE],
            arguments,
            &["--ignore-missing", "--all"],
        ]
        .concat();
        let mut command: Vec<_> = words.into_iter().map(str::to_owned).collect();
        if let Self::Shared(known) = self {
            command.extend(known.iter().map(|id| format!("^{id}")));
        }
        command
    }
}
