//! Plain files out of the guest: the artifacts at a session's end, and what `doberman cp` names.
//!
//! The files are first chosen from listings. Then each is downloaded, scanned and put in its place.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Directory;
use doberman_profiles::FilePattern;
use doberman_protocol::export::{Area, Kind, Scope};
use doberman_protocol::{OUTPUT, SOURCE};
use doberman_secrets::Index;

use super::destination::{Destination, EXECUTABLE_FILE, PLAIN_FILE, scrub};
use super::draft::Draft;
use super::error::Error;
use super::exported::Reason;
use super::names;
use super::patch::Mode;
use super::scan::Scan;
use super::stream::{ExportStream, Items, Received, child_path, next_batch};
use super::surroundings::{Surroundings, enters_workspace, is_at};
use crate::capture::Capture;

const SETUID_OR_SETGID: u32 = 0o6000;

/// What to take, and from where.
pub struct Selection {
    area: Area,
    /// The directory in the area whose content goes to the top of the output directory.
    top: PathBuf,
    /// Only this name in it, which must exist.
    only: Option<OsString>,
}

impl Selection {
    pub fn all_output() -> Self {
        Self {
            area: Area::Output,
            top: PathBuf::new(),
            only: None,
        }
    }

    /// The path is absolute in the guest, or relative to its workspace.
    pub fn of_path(path: &Path) -> Result<Self, Error> {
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

fn area_path(area: Area) -> &'static str {
    match area {
        Area::Source => SOURCE,
        Area::Output => OUTPUT,
    }
}

/// A file that was chosen.
struct Artifact {
    /// In its area.
    path: PathBuf,
    size: u64,
    mode: Mode,
}

/// A file on its way in.
struct Download<'a> {
    draft: Draft,
    scan: Scan<'a>,
}

pub struct Artifacts<'a, 'output> {
    pub selection: &'a Selection,
    /// Which files of the guest's output area may leave.
    pub patterns: &'a [FilePattern],
    pub workspace: &'a Capture,
    pub secrets: &'a Arc<Index>,
    pub output: &'a Directory,
    pub log: &'a Path,
    pub destination: &'a mut Destination<'output>,
}

impl<'a> Artifacts<'a, '_> {
    pub async fn pull(mut self, stream: &mut ExportStream) -> Result<(), Error> {
        tracing::debug!(area = ?self.selection.area, "choosing files");
        stream.enter(self.selection.area);
        let chosen = self.choose(stream).await?;
        if chosen.is_empty() {
            return Ok(());
        }

        tracing::debug!(files = chosen.len(), "downloading files");
        let session = self.destination.session().path();
        let mut surroundings = Surroundings::of(self.output, self.workspace, session)?;
        let wanted: Vec<_> = chosen
            .iter()
            .map(|artifact| (artifact.path.as_path(), artifact.size))
            .collect();
        let mut arriving = None;
        let take = |position: usize, received: Received| {
            let artifact = &chosen[position];
            let mut download = match arriving.take() {
                Some(download) => download,
                None => self.start(artifact)?,
            };
            match received {
                Received::Chunk(chunk) => {
                    download.scan.feed(chunk);
                    let written = download.draft.write_all(chunk);
                    written.map_err(|source| self.destination.draft_failed(source))?;
                    arriving = Some(download);
                }
                Received::End => self.finish(artifact, download, &mut surroundings)?,
                Received::Unavailable => self.withhold(&artifact.path, &Reason::Unreadable),
            }
            Ok(())
        };
        stream.read(&wanted, take).await
    }

    fn withhold(&mut self, path: &Path, reason: &Reason) {
        let area = area_path(self.selection.area);
        self.destination.withhold(area, path, reason);
    }

    async fn choose(&mut self, stream: &mut ExportStream) -> Result<Vec<Artifact>, Error> {
        let mut chosen = Vec::new();
        let mut queue = VecDeque::from([self.selection.top.clone()]);
        while !queue.is_empty() {
            let batch = next_batch(&mut queue);
            let wanted: Vec<_> = batch
                .iter()
                .map(|directory| (directory.as_path(), Scope::All))
                .collect();
            let listings = stream.list(&wanted).await?;
            for (directory, mut listing) in batch.iter().zip(listings) {
                if *directory == self.selection.top {
                    listing = self.selection.narrow(listing)?;
                }
                let Some(items) = listing else {
                    self.withhold(directory, &Reason::Unlisted);
                    continue;
                };
                for (name, kind) in items {
                    let path = child_path(directory, &name);
                    if !self.is_wanted(&path, &kind) {
                        continue;
                    }
                    match (self.admit(&path, &kind), kind) {
                        (Err(reason), _) => self.withhold(&path, &reason),
                        (Ok(()), Kind::File { mode, size, .. }) => {
                            let mode = Mode::of_permissions(mode);
                            chosen.push(Artifact { path, size, mode });
                        }
                        (Ok(()), _) => queue.push_back(path),
                    }
                }
            }
        }
        Ok(chosen)
    }

    fn is_wanted(&self, path: &Path, kind: &Kind) -> bool {
        let mut patterns = self.patterns.iter();
        match kind {
            Kind::Gone => false,
            _ if self.selection.area == Area::Source => true,
            Kind::Directory(_) => {
                patterns.any(|pattern| pattern.matches(path) || pattern.may_match_inside(path))
            }
            _ => patterns.any(|pattern| pattern.matches(path)),
        }
    }

    /// Lets only directories and plain files pass, and takes room for the files.
    fn admit(&mut self, path: &Path, kind: &Kind) -> Result<(), Reason> {
        let name = self.selection.name_of(path);
        self.check_name(name)?;
        match kind {
            Kind::Directory(_) => Ok(()),
            Kind::Symlink(_) => Err(Reason::Symlink),
            Kind::Special | Kind::Gone => Err(Reason::Special),
            Kind::File {
                sealed: Some(_), ..
            } => Err(Reason::Unopened),
            Kind::File { mode, .. } if mode & SETUID_OR_SETGID != 0 => Err(Reason::Privileged),
            Kind::File { size, .. } => self.destination.reserve_file(name, *size),
        }
    }

    /// The directories above `name` have passed this check already.
    fn check_name(&self, name: &Path) -> Result<(), Reason> {
        let last = name.file_name().unwrap_or_default();
        if names::has_control_character(last) {
            return Err(Reason::ControlCharacter);
        }
        if names::is_dot_git(last) {
            return Err(Reason::GitDirectory);
        }
        if names::is_reserved(name) {
            return Err(Reason::Reserved);
        }
        if is_at(self.output, name, self.log) {
            return Err(Reason::Log);
        }
        if enters_workspace(self.output, name, self.workspace) {
            return Err(Reason::InWorkspace);
        }
        Ok(())
    }

    fn start(&self, artifact: &Artifact) -> Result<Download<'a>, Error> {
        let mut scan = Scan::new(self.secrets);
        scan.check(artifact.path.as_os_str().as_bytes());
        match self.destination.draft() {
            Ok(draft) => Ok(Download { draft, scan }),
            Err(source) => Err(self.destination.draft_failed(source)),
        }
    }

    /// Publishes the file, or sets it aside.
    fn finish(
        &mut self,
        artifact: &Artifact,
        download: Download,
        surroundings: &mut Surroundings,
    ) -> Result<(), Error> {
        let name = self.selection.name_of(&artifact.path);
        let objection = match download.scan.finish() {
            Ok(()) => surroundings.check(name).err(),
            Err(refusal) => Some(Reason::Secret(refusal)),
        };
        let permissions = match artifact.mode {
            Mode::Executable => EXECUTABLE_FILE,
            _ => PLAIN_FILE,
        };
        let placed = match objection {
            None => self.destination.publish(download.draft, name, permissions),
            Some(_) => self.destination.set_aside(download.draft, name),
        };
        let withheld = match placed {
            Ok(()) => objection,
            Err(error) if is_about_the_name(&error) => Some(Reason::Unwritable(error)),
            Err(source) => {
                let path = scrub(self.secrets, name).into();
                return Err(Error::Write { path, source });
            }
        };
        if let Some(reason) = withheld {
            self.withhold(&artifact.path, &reason);
        }
        Ok(())
    }
}

/// Whether other files may still be written after this error. A link in the way is invalid input.
fn is_about_the_name(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
    matches!(
        error.kind(),
        NotADirectory | IsADirectory | InvalidFilename | InvalidInput
    )
}
