//! The tool `diff`: what `doberman diff` shows, from the session's saved work.

use std::fmt::Write;

use doberman_host::{Dirs, Failure, one_line};
use doberman_session::Session;
use doberman_workspace::export::apply::FileChange;
use doberman_workspace::export::saved::Since;

use super::files::MAX_FILE_BYTES;
use super::fit::{Fit, Output};
use super::tools::Diff;
use crate::cli::apply::show;
use crate::cli::apply::source::Source;

pub async fn show(session: &Session, diff: Diff) -> Result<Output, Failure> {
    session.save().await?;
    let id = session.id().to_owned();
    let described = tokio::task::spawn_blocking(move || describe(&id)).await;
    let text = described.expect("reading saved work does not panic");
    let text = text.map_err(|error| Failure::of(error.as_ref()))?;
    Ok(Output::success(text, Fit::FromLine(diff.from_line)))
}

/// The changed files, what the patch lacks, and then the patch.
fn describe(session: &str) -> miette::Result<String> {
    let dirs = Dirs::from_env()?;
    let source = Source::of_session(&dirs.session(Some(session))?, &dirs)?;
    let workspace = source.workspace();
    let offer = source.offer(Since::LastApply, workspace.as_ref())?;
    let changes = FileChange::all_in(offer.text())?;

    let mut text = String::new();
    if changes.is_empty() {
        text.push_str("There is no change to apply.\n");
    }
    for change in &changes {
        let _ = writeln!(text, "{}", one_line(show::row(change).join(" ")));
    }
    for loss in show::losses(source.work.as_ref(), &offer) {
        let _ = writeln!(text, "warning: {}", one_line(loss));
    }
    // The model must not learn here what the guest was denied, or never read.
    let (secret, shown): (Vec<_>, Vec<_>) = changes
        .iter()
        .partition(|change| offer.quotes_a_secret_file(change));
    for change in secret {
        let path = one_line(change.path().display());
        let _ = writeln!(text, "{path} held secrets, so its lines are not shown");
    }
    for line in shown
        .iter()
        .flat_map(|change| show::readable_lines(change.text()))
    {
        if text.len() + line.len() > MAX_FILE_BYTES {
            text.push_str("[doberman: the rest is past the limit of 8 MiB]\n");
            break;
        }
        text.push_str(&line);
    }
    Ok(text)
}
