//! `doberman cp`: named files out of a live session.
//!
//! The files are first chosen from listings. Then each is downloaded, scanned and put in its place.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Directory;
use doberman_profiles::Profile;
use doberman_protocol::SOURCE;
use doberman_protocol::export::{Area, Kind, Purpose, Scope};
use doberman_secrets::Index;
use tokio::sync::Mutex;

use super::artifacts::{self, Download, Output};
use super::destination::Destination;
use super::error::Error;
use super::exported::{Exported, Reason, area_path, scrub};
use super::names;
use super::patch::Mode;
use super::stream::{
    Duplex, ExportStream, Items, MAX_ITEMS, Received, Sighting, child_path, next_batch,
};
use super::surroundings::Tracked;
use crate::capture::Capture;

pub struct Copier<'a> {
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

/// What to take, and from where.
struct Selection {
    area: Area,
    /// The directory in the area whose content goes to the top of the output directory.
    top: PathBuf,
    /// Only this name in it, which must exist.
    only: Option<OsString>,
}

impl Selection {
    /// The path is absolute in the guest, or relative to its workspace.
    fn of_path(path: &Path) -> Result<Self, Error> {
        let path: PathBuf = Path::new(SOURCE).join(path).components().collect();
        for area in [Area::Source, Area::Output] {
            let Ok(inside) = path.strip_prefix(area_path(area)) else {
                continue;
            };
            if inside.as_os_str().is_empty() || names::is_plain(inside) {
                return Ok(Self {
                    area,
                    top: inside.parent().unwrap_or(inside).to_owned(),
                    only: inside.file_name().map(OsStr::to_owned),
                });
            }
        }
        Err(Error::NotFound { path })
    }

    /// What a path in the area is called in the output directory.
    fn name_of<'path>(&self, path: &'path Path) -> &'path Path {
        path.strip_prefix(&self.top).unwrap_or(path)
    }

    /// Keeps, of the top directory's listing, what was asked for.
    fn narrow(&self, listing: Option<Items>) -> Result<Option<Items>, Error> {
        let Some(name) = &self.only else {
            return Ok(listing);
        };
        match listing.and_then(|mut items| items.remove_entry(name)) {
            Some(item) => Ok(Some(Items::from([item]))),
            None => Err(Error::NotFound {
                path: Path::new(area_path(self.area)).join(&self.top).join(name),
            }),
        }
    }
}

/// A file that was chosen.
struct Chosen {
    /// In its area.
    path: PathBuf,
    size: u64,
    mode: Mode,
}

impl Copier<'_> {
    /// A path is absolute in the guest, or relative to its workspace. Copies take turns, so that their
    /// bounds on memory hold for the whole process.
    pub async fn copy(
        &self,
        stream: impl Duplex + 'static,
        paths: &[PathBuf],
    ) -> Result<Exported, Error> {
        static TURN: Mutex<()> = Mutex::const_new(());
        tracing::debug!("waiting for any other copy to end");
        let _turn = TURN.lock().await;

        let mut stream = ExportStream::new(stream);
        let max_bytes = self.profile.output.max_size.bytes();
        let destination = Destination::new(self.output, &self.session, &self.secrets, max_bytes)?;
        let workspace = &self.workspace.directory;
        let tracked = Tracked::in_output(self.workspace, self.output);
        let mut output = Output::new(destination, self.log, workspace, &tracked)?;
        for path in paths {
            let selection = Selection::of_path(path)?;
            stream.enter(selection.area, MAX_ITEMS);
            let chosen = self.choose(&selection, &mut stream, &mut output).await?;
            self.download(&selection, &chosen, &mut stream, &mut output)
                .await?;
        }
        Ok(output.destination.exported)
    }

    async fn choose(
        &self,
        selection: &Selection,
        stream: &mut ExportStream,
        output: &mut Output<'_>,
    ) -> Result<Vec<Chosen>, Error> {
        let area = selection.area;
        let mut chosen = Vec::new();
        let mut queue = VecDeque::from([selection.top.clone()]);
        while !queue.is_empty() {
            let batch = next_batch(&mut queue);
            let wanted: Vec<_> = batch
                .iter()
                .map(|directory| (directory.as_path(), Scope::All))
                .collect();
            let listings = stream.list(&wanted, Purpose::Look).await?;
            for (directory, mut listing) in batch.iter().zip(listings) {
                if *directory == selection.top {
                    listing = selection.narrow(listing)?;
                }
                let Some(items) = listing else {
                    let destination = &mut output.destination;
                    destination.withhold(area, directory, &Reason::Unlisted);
                    continue;
                };
                for (name, Sighting { kind, .. }) in items {
                    let path = child_path(directory, &name);
                    let is_named = artifacts::is_named(self.profile, &path, &kind);
                    if kind == Kind::Gone || (area == Area::Output && !is_named) {
                        continue;
                    }
                    match (admit(selection.name_of(&path), &kind, output), kind) {
                        (Err(reason), _) => output.destination.withhold(area, &path, &reason),
                        (Ok(()), Kind::File { mode, size, .. }) => {
                            let mode = Mode::of_permissions(mode);
                            chosen.push(Chosen { path, size, mode });
                        }
                        (Ok(()), _) => queue.push_back(path),
                    }
                }
            }
        }
        Ok(chosen)
    }

    async fn download(
        &self,
        selection: &Selection,
        chosen: &[Chosen],
        stream: &mut ExportStream,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        tracing::debug!(files = chosen.len(), "downloading files");
        let wanted: Vec<_> = chosen
            .iter()
            .map(|file| (file.path.as_path(), 0..file.size))
            .collect();
        let mut arriving = None;
        let take = |position: usize, received: Received| {
            let file = &chosen[position];
            let failed = |source| output.destination.draft_failed(source);
            let begin = || {
                let draft = output.destination.draft().map_err(failed)?;
                Ok::<_, Error>(Download::new(draft, &file.path, &self.secrets))
            };
            let mut download = arriving.take().map_or_else(begin, Ok)?;
            let withheld = match received {
                Received::Chunk(chunk) => {
                    let arriving = arriving.insert(download);
                    return arriving.take(chunk).map_err(failed);
                }
                Received::Unavailable => Some(Reason::Unreadable),
                Received::End => {
                    let name = selection.name_of(&file.path);
                    let objection = download.objection();
                    let placed = output.place(download.draft, name, file.mode, objection);
                    placed.map_err(Error::writing(scrub(&self.secrets, name).as_ref()))?
                }
            };
            if let Some(reason) = withheld {
                output
                    .destination
                    .withhold(selection.area, &file.path, &reason);
            }
            Ok(())
        };
        stream.read(&wanted, take).await
    }
}

/// Lets only directories and plain files pass, and takes room for the files.
fn admit(name: &Path, kind: &Kind, output: &mut Output) -> Result<(), Reason> {
    artifacts::check(name, kind)?;
    output.check_name(name)?;
    match kind {
        Kind::File { size, .. } => output.destination.reserve_file(name, *size),
        _ => Ok(()),
    }
}
