//! Patches in git's format, with full blob ids so that the base can be checked.

mod binary;
mod parse;
mod quote;
mod render;

use std::path::{Component, Path, PathBuf};

pub use self::parse::{Malformed, Section, parse};
pub use self::render::Form;
use super::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Regular,
    Executable,
    Symlink,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Regular, Self::Executable, Self::Symlink];

    pub fn of_file(is_executable: bool) -> Self {
        if is_executable {
            Self::Executable
        } else {
            Self::Regular
        }
    }

    fn octal(self) -> &'static str {
        match self {
            Self::Regular => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

/// A file at one time. A link's content is its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub path: PathBuf,
    pub mode: Mode,
    pub content: Vec<u8>,
}

/// At least one side is there. Where their paths differ, their content is the same.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub old: Option<Version>,
    pub new: Option<Version>,
}

impl Change {
    /// Where the file is afterwards, or else where it was.
    pub fn path(&self) -> &Path {
        self.new
            .as_ref()
            .or(self.old.as_ref())
            .map_or(Path::new(""), |version| &version.path)
    }

    pub fn keeps_content(&self) -> bool {
        matches!((&self.old, &self.new), (Some(old), Some(new)) if old.content == new.content)
    }

    /// Why this change could come to act on the host.
    pub fn hazard(&self) -> Option<&'static str> {
        let by_name = [&self.new, &self.old]
            .into_iter()
            .flatten()
            .find_map(|version| names::hazard(&version.path));
        by_name.or_else(|| match self.new.as_ref()? {
            Version {
                mode: Mode::Executable,
                ..
            } => Some("it is executable"),
            link @ Version {
                mode: Mode::Symlink,
                ..
            } => link
                .may_lead_out()
                .then_some("it is a link that may lead out of the workspace"),
            _ => None,
        })
    }
}

impl Version {
    /// Whether a link's target is absolute, climbs above the top, climbs after what may be another link, or
    /// is in git's files.
    fn may_lead_out(&self) -> bool {
        let target =
            Path::new(std::os::unix::ffi::OsStrExt::from_bytes(&self.content) as &std::ffi::OsStr);
        let mut parts = target
            .components()
            .filter(|part| *part != Component::CurDir)
            .peekable();
        let climbed = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
        climbed >= self.path.components().count()
            || !parts.all(
                |part| matches!(part, Component::Normal(name) if !names::is_git_directory(name)),
            )
    }
}
