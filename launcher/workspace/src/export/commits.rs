//! Commits that were made in the guest, as a git bundle. The host never runs git on it by itself.

use std::path::Path;

use doberman_protocol::SOURCE;

use super::landing::Landing;
use super::tally::Reason;
use super::{BUNDLE, Error, Exporter};

/// The bundle is held in memory.
const MAX_BUNDLE_BYTES: u64 = 256 << 20;
/// As many as fit on a command line with room to spare. Leaving some out only makes the bundle larger.
const MAX_KNOWN_COMMITS: usize = 4096;
const MAX_ID_BYTES: u64 = 128;

pub async fn pull(
    exporter: &Exporter<'_>,
    landing: &mut Landing<'_>,
    capture: impl AsyncFn(Vec<String>, u64) -> Option<Vec<u8>>,
) -> Result<(), Error> {
    let mut revisions = vec!["--ignore-missing".to_owned(), "--all".to_owned()];
    let checkout = exporter.workspace.original.repository();
    // A folder's repository has a history of its own, whose first commit the host lacks.
    let is_folder = checkout.is_some_and(|checkout| !checkout.folder.as_os_str().is_empty());
    if let Some(checkout) = checkout.filter(|_| !is_folder) {
        let refs = checkout
            .repository
            .output(&["for-each-ref", "--format=%(objectname)"])
            .unwrap_or_default();
        let refs = String::from_utf8_lossy(&refs);
        let known = exporter
            .workspace
            .commit
            .as_deref()
            .into_iter()
            .chain(refs.lines());
        revisions.extend(known.take(MAX_KNOWN_COMMITS).map(|id| format!("^{id}")));
    }
    let git = |arguments: &[&str]| {
        let words = ["git", "-C", SOURCE]
            .iter()
            .chain(arguments)
            .map(ToString::to_string);
        words.chain(revisions.iter().cloned()).collect()
    };

    let parents = if is_folder {
        "--min-parents=1"
    } else {
        "--min-parents=0"
    };
    let bundle = match capture(git(&["rev-list", "--max-count=1", parents]), MAX_ID_BYTES).await {
        Some(newest) if newest.is_empty() => return Ok(()),
        Some(_) => {
            capture(
                git(&["bundle", "create", "--quiet", "-"]),
                landing.room().min(MAX_BUNDLE_BYTES),
            )
            .await
        }
        None => None,
    };
    let git_directory = Path::new(".git");
    let Some(bundle) = bundle.filter(|bundle| landing.reserve(bundle.len() as u64)) else {
        landing.withhold(SOURCE, git_directory, &Reason::NoBundle);
        return Ok(());
    };
    let mut draft = landing.draft()?;
    draft.write(&bundle)?;
    match landing.scan(&bundle) {
        Ok(()) => landing.publish_own(draft, BUNDLE),
        Err(refusal) => {
            landing.withhold(SOURCE, git_directory, &Reason::Secret(refusal));
            landing.set_aside_own(draft, BUNDLE)
        }
    }
}
