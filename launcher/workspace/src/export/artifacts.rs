//! The checks on a plain file that leaves the guest: an artifact, or what `doberman cp` names.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use doberman_profiles::Profile;
use doberman_protocol::export::Kind;
use doberman_secrets::Index;

use super::destination::Destination;
use super::draft::Draft;
use super::error::Error;
use super::exported::Reason;
use super::names;
use super::patch::Mode;
use super::scan::Scan;
use super::surroundings::{Surroundings, Tracked, enters_workspace, is_at};

const SETUID_OR_SETGID: u32 = 0o6000;
pub const PLAIN_FILE: u32 = 0o644;
const EXECUTABLE_FILE: u32 = 0o755;

/// Whether `output.artifacts` names a path of the guest's output directory, or may name something in it.
pub fn is_named(profile: &Profile, path: &Path, kind: &Kind) -> bool {
    let is_directory = matches!(kind, Kind::Directory(_));
    let mut patterns = profile.output.artifacts.iter();
    patterns
        .any(|pattern| pattern.matches(path) || (is_directory && pattern.may_match_inside(path)))
}

/// Lets only directories and plain files pass. The directories above `name` have passed already.
pub fn check(name: &Path, kind: &Kind) -> Result<(), Reason> {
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
    match kind {
        Kind::Symlink(_) => Err(Reason::Symlink),
        Kind::Special | Kind::Gone => Err(Reason::Special),
        Kind::File {
            sealed: Some(_), ..
        } => Err(Reason::Unopened),
        Kind::File { mode, .. } if mode & SETUID_OR_SETGID != 0 => Err(Reason::Privileged),
        Kind::File { .. } | Kind::Directory(_) => Ok(()),
    }
}

pub fn permissions(mode: Mode) -> u32 {
    match mode {
        Mode::Executable => EXECUTABLE_FILE,
        _ => PLAIN_FILE,
    }
}

/// A file on its way in.
pub struct Download {
    pub draft: Draft,
    scan: Scan,
}

impl Download {
    pub fn new(draft: Draft, path: &Path, secrets: &Arc<Index>) -> Self {
        let mut scan = Scan::new(secrets);
        scan.check(path.as_os_str().as_bytes());
        Self { draft, scan }
    }

    pub fn take(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.scan.feed(chunk);
        self.draft.write_all(chunk)
    }

    /// Why the file must be set aside, once all of it is there.
    pub fn objection(&mut self) -> Option<Reason> {
        self.scan.finish().err().map(Reason::Secret)
    }
}

/// A directory that the user named, which may hold the workspace or lie in it.
pub struct Output<'a> {
    pub destination: Destination<'a>,
    log: &'a Path,
    workspace: &'a Path,
    surroundings: Surroundings<'a>,
}

impl<'a> Output<'a> {
    pub fn new(
        destination: Destination<'a>,
        log: &'a Path,
        workspace: &'a Path,
        tracked: &'a Tracked,
    ) -> Result<Self, Error> {
        let session = destination.session().path();
        Ok(Self {
            surroundings: Surroundings::of(destination.output, workspace, tracked, session)?,
            destination,
            log,
            workspace,
        })
    }

    pub fn check_name(&self, name: &Path) -> Result<(), Reason> {
        if is_at(self.destination.output, name, self.log) {
            return Err(Reason::Log);
        }
        if enters_workspace(self.destination.output, name, self.workspace) {
            return Err(Reason::InWorkspace);
        }
        Ok(())
    }

    /// Publishes the file, or sets it aside. Gives the reason if it was not published.
    pub fn place(
        &mut self,
        draft: Draft,
        name: &Path,
        mode: Mode,
        objection: Option<Reason>,
    ) -> io::Result<Option<Reason>> {
        let objection = objection.or_else(|| self.surroundings.check(name).err());
        let placed = match objection {
            None => self.destination.publish(draft, name, permissions(mode)),
            Some(_) => self.destination.set_aside(draft, name),
        };
        match placed {
            Ok(()) => Ok(objection),
            Err(error) if is_about_the_name(&error) => Ok(Some(Reason::Unwritable(error))),
            Err(error) => Err(error),
        }
    }
}

/// Whether other files may still be written after this error. A link in the way is invalid input.
pub fn is_about_the_name(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
    matches!(
        error.kind(),
        NotADirectory | IsADirectory | InvalidFilename | InvalidInput
    )
}
