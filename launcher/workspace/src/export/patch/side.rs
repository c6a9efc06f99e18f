//! A file on one side of a change, and whether the change could come to act on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::capture::git::ObjectId;
use crate::export::names;

/// The one permission that git keeps.
const OWNER_MAY_EXECUTE: u32 = 0o100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Regular,
    Executable,
    Symlink,
}

impl Mode {
    pub fn of_file(is_executable: bool) -> Self {
        if is_executable {
            Self::Executable
        } else {
            Self::Regular
        }
    }

    pub fn of_permissions(permissions: u32) -> Self {
        Self::of_file(permissions & OWNER_MAY_EXECUTE != 0)
    }

    pub fn is_symlink(self) -> bool {
        self == Self::Symlink
    }

    pub fn from_octal(octal: &str) -> Option<Self> {
        [Self::Regular, Self::Executable, Self::Symlink]
            .into_iter()
            .find(|mode| mode.octal() == octal)
    }

    pub fn octal(self) -> &'static str {
        match self {
            Self::Regular => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

/// A file or link before a change, or after it. A link's content is its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Side {
    pub path: PathBuf,
    pub mode: Mode,
    pub id: ObjectId,
}

/// The same, wherever it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub mode: Mode,
    pub id: ObjectId,
}

impl Version {
    pub fn at(self, path: &Path) -> Side {
        Side {
            path: path.to_owned(),
            mode: self.mode,
            id: self.id,
        }
    }
}

impl Side {
    pub fn version(&self) -> Version {
        Version {
            mode: self.mode,
            id: self.id,
        }
    }

    pub fn has_content(&self, content: &[u8]) -> bool {
        self.id.format().blob_id(content) == self.id
    }
}

/// Why a change could come to act on the host. `target` counts only if the new side is a link.
pub fn hazard(old: Option<&Side>, new: Option<&Side>, target: &[u8]) -> Option<&'static str> {
    let mut sides = new.into_iter().chain(old);
    if let Some(why) = sides.find_map(|side| names::hazard(&side.path)) {
        return Some(why);
    }
    let new = new?;
    match new.mode {
        Mode::Executable => Some("it is executable"),
        Mode::Symlink if may_lead_out(&new.path, OsStr::from_bytes(target).as_ref()) => {
            Some("it is a link that may lead out of the workspace")
        }
        Mode::Symlink | Mode::Regular => None,
    }
}

fn may_lead_out(link: &Path, target: &Path) -> bool {
    let mut directories_above = link.components().count().saturating_sub(1);
    let mut has_descended = false;
    for step in target.components() {
        match step {
            Component::CurDir => {}
            Component::Normal(name) if names::is_dot_git(name) => return true,
            Component::Normal(_) => has_descended = true,
            // The name before it may be another link, whose parent could be anywhere.
            Component::ParentDir if has_descended => return true,
            Component::ParentDir if directories_above == 0 => return true,
            Component::ParentDir => directories_above -= 1,
            Component::RootDir | Component::Prefix(_) => return true,
        }
    }
    false
}
