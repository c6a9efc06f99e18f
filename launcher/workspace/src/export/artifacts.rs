//! Plain files out of the guest: the artifacts at a session's end, and what `doberman cp` names.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use doberman_profiles::FilePattern;
use doberman_protocol::export::{Area, Kind, Scope};
use doberman_secrets::{Matcher, Refusal};

use super::landing::{Draft, Landing};
use super::names::{has_control_character, is_git_directory};
use super::remote::{Received, Remote};
use super::tally::Reason;
use super::{Error, Exporter, RESERVED, area_path};

const SETUID_OR_SETGID: u32 = 0o6000;

/// What to take, and from where.
pub struct Selection<'a> {
    pub area: Area,
    /// The directory in the area whose content goes to the top of the output directory.
    pub top: &'a Path,
    /// Only this name in it, which must exist.
    pub only: Option<&'a OsStr>,
}

struct Picker<'a> {
    selection: &'a Selection<'a>,
    patterns: &'a [FilePattern],
    /// The workspace's place in the output directory, if it is in there.
    workspace: Option<PathBuf>,
    /// Each file's path in the area with its size, and its mode.
    files: Vec<(PathBuf, u64)>,
    modes: Vec<u32>,
}

pub async fn pull(
    exporter: &Exporter<'_>,
    selection: &Selection<'_>,
    remote: &mut Remote,
    landing: &mut Landing<'_>,
) -> Result<(), Error> {
    let everything = [FilePattern::everything()];
    let output = exporter
        .output
        .path()
        .canonicalize()
        .map_err(Error::writing(exporter.output.path()))?;
    let mut picker = Picker {
        selection,
        patterns: if selection.area == Area::Output {
            &exporter.profile.output.artifacts
        } else {
            &everything
        },
        workspace: exporter
            .workspace
            .directory
            .strip_prefix(output)
            .ok()
            .map(Path::to_owned),
        files: Vec::new(),
        modes: Vec::new(),
    };
    remote.enter(selection.area);
    picker.pick(remote, landing).await?;

    let mut current = None;
    remote
        .read(&picker.files, |position, received| {
            let path = &picker.files[position].0;
            let mut download = current
                .take()
                .map_or_else(|| Download::start(path, landing), Ok)?;
            let outcome = match received {
                Received::Chunk(chunk) => {
                    download.write(chunk)?;
                    current = Some(download);
                    None
                }
                Received::End => {
                    download.finish(picker.name_of(path), picker.modes[position], landing)?
                }
                Received::Unavailable => Some(Reason::Unreadable),
            };
            outcome.inspect(|reason| landing.withhold(area_path(selection.area), path, reason));
            Ok(())
        })
        .await
}

impl Picker<'_> {
    async fn pick(&mut self, remote: &mut Remote, landing: &mut Landing<'_>) -> Result<(), Error> {
        let area = area_path(self.selection.area);
        let mut only = self.selection.only;
        let mut level = vec![(self.selection.top.to_owned(), Scope::All)];
        while !level.is_empty() {
            let listings = remote.list(&level).await?;
            for ((directory, _), mut listing) in
                std::mem::take(&mut level).into_iter().zip(listings)
            {
                if let Some(name) = only.take() {
                    let missing = || Error::NotFound {
                        path: Path::new(area).join(&directory).join(name),
                    };
                    listing = Some(
                        [listing
                            .and_then(|mut items| items.remove_entry(name))
                            .ok_or_else(missing)?]
                        .into(),
                    );
                }
                let Some(items) = listing else {
                    landing.withhold(area, &directory, &Reason::Unlisted);
                    continue;
                };
                for (name, kind) in items {
                    let path = directory.join(name);
                    if !self.wants(&path, &kind) {
                        continue;
                    }
                    match (self.objection(&path, &kind), kind) {
                        (Some(reason), _) => landing.withhold(area, &path, &reason),
                        (None, Kind::File { mode, size, .. }) if landing.reserve(size) => {
                            self.files.push((path, size));
                            self.modes
                                .push(if mode & 0o100 == 0 { 0o644 } else { 0o755 });
                        }
                        (None, Kind::File { .. }) => {
                            landing.withhold(area, &path, &Reason::OverLimit)
                        }
                        (None, _) => level.push((path, Scope::All)),
                    }
                }
            }
        }
        Ok(())
    }

    fn wants(&self, path: &Path, kind: &Kind) -> bool {
        let is_directory = matches!(kind, Kind::Directory(_));
        *kind != Kind::Gone
            && self.patterns.iter().any(|pattern| {
                pattern.matches(path) || is_directory && pattern.may_match_inside(path)
            })
    }

    fn objection(&self, path: &Path, kind: &Kind) -> Option<Reason> {
        let (name, last) = (self.name_of(path), path.file_name().unwrap_or_default());
        Some(match kind {
            _ if has_control_character(last) => Reason::ControlCharacter,
            _ if is_git_directory(last) => Reason::GitDirectory,
            _ if RESERVED
                .iter()
                .any(|reserved| name.as_os_str().eq_ignore_ascii_case(reserved)) =>
            {
                Reason::Reserved
            }
            _ if self
                .workspace
                .as_ref()
                .is_some_and(|workspace| name.starts_with(workspace)) =>
            {
                Reason::InWorkspace
            }
            Kind::Symlink(_) => Reason::Symlink,
            Kind::Special | Kind::Gone => Reason::Special,
            Kind::File { shell: Some(_), .. } => Reason::Unopened,
            Kind::File { mode, .. } if mode & SETUID_OR_SETGID != 0 => Reason::Privileged,
            Kind::File { .. } | Kind::Directory(_) => return None,
        })
    }

    fn name_of<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.selection.top).unwrap_or(path)
    }
}

/// A file on its way in, and what its scan has found so far.
struct Download {
    draft: Draft,
    scan: Result<Option<Matcher>, Refusal>,
}

impl Download {
    fn start(path: &Path, landing: &Landing) -> Result<Self, Error> {
        let matcher = (!landing.secrets.is_empty()).then(|| Matcher::new(landing.secrets.clone()));
        let scan = landing
            .scan(path.as_os_str().as_encoded_bytes())
            .map(|()| matcher);
        Ok(Self {
            draft: landing.draft()?,
            scan,
        })
    }

    fn write(&mut self, chunk: &[u8]) -> Result<(), Error> {
        if let Ok(Some(matcher)) = &mut self.scan
            && let Err(refusal) = matcher.feed(chunk)
        {
            self.scan = Err(refusal);
        }
        self.draft.write(chunk)
    }

    /// Lands the file, or says why it did not reach the output directory.
    fn finish(
        self,
        name: &Path,
        mode: u32,
        landing: &mut Landing,
    ) -> Result<Option<Reason>, Error> {
        let landed = match self
            .scan
            .and_then(|matcher| matcher.map(|mut matcher| matcher.finish()).transpose())
        {
            Ok(_) => landing.publish(self.draft, name, mode).map(|()| None),
            Err(refusal) => landing
                .set_aside(self.draft, name)
                .map(|()| Some(Reason::Secret(refusal))),
        };
        match landed {
            Ok(reason) => Ok(reason),
            Err(error) if is_about_the_name(&error) => Ok(Some(Reason::Unwritable(error))),
            Err(source) => Err(Error::Write {
                path: landing.scrub(name).into(),
                source,
            }),
        }
    }
}

/// Whether other files may still land after this error.
fn is_about_the_name(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
    matches!(
        error.kind(),
        NotADirectory | IsADirectory | InvalidFilename | InvalidInput
    )
}
