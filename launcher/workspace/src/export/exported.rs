//! What came back and what did not.

use std::fmt;
use std::path::{Path, PathBuf};

use doberman_host::one_line;
use doberman_images::Digest;
use doberman_protocol::export::Area;
use doberman_protocol::{OUTPUT, SOURCE};
use doberman_secrets::{Index, Refusal};
use serde::{Deserialize, Serialize};

/// A guest cannot flood the terminal or the host's memory: past this, files are only counted.
const MAX_NAMED: usize = 50;

#[derive(Debug, Default)]
pub struct Exported {
    /// Every file that was written, relative to the output directory.
    pub files: Vec<(String, Digest)>,
    /// What was refused or set aside.
    pub(super) withheld: Warnings,
    /// Changed files that the host may come to run.
    pub(super) flagged: Warnings,
    /// The private directory that holds what was set aside, if anything was.
    pub(super) set_aside: Option<PathBuf>,
    /// What stayed in the guest as the user meant it to, such as files that git ignores.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warnings {
    lines: Vec<String>,
    pub count: usize,
}

impl Warnings {
    pub fn add(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        if self.lines.len() < MAX_NAMED {
            let line = one_line(line());
            self.lines.push(line);
        }
    }

    pub fn append(&mut self, other: &Self) {
        for line in &other.lines {
            self.add(|| line.clone());
        }
        self.count += other.count - other.lines.len();
    }

    /// `of_the_rest` says what holds for the files that are only counted.
    fn lines(&self, of_the_rest: &str) -> Vec<String> {
        let mut lines = self.lines.clone();
        let unnamed = self.count - lines.len();
        if unnamed > 0 {
            lines.push(format!("{unnamed} more files {of_the_rest}"));
        }
        lines
    }
}

impl Exported {
    /// All that the user should look at, one harmless line each, with no secret in them.
    pub fn warnings(&self) -> Vec<String> {
        [self.losses(), self.flags()].concat()
    }

    /// Those of them that name a changed file which the host may come to run.
    pub fn flags(&self) -> Vec<String> {
        let may_run = "may run on the host; `doberman apply --check` lists them";
        self.flagged.lines(may_run)
    }

    /// Those of them that name what did not come back.
    pub fn losses(&self) -> Vec<String> {
        let mut lines = self.withheld.lines("were refused or set aside");
        if let Some(place) = &self.set_aside {
            let place = one_line(place.display());
            lines.push(format!("what was set aside is in {place}"));
        }
        lines
    }
}

pub fn area_path(area: Area) -> &'static str {
    match area {
        Area::Source => SOURCE,
        Area::Output => OUTPUT,
    }
}

/// A guest's path for a message: its names may be secrets too.
pub fn scrub(secrets: &Index, path: &Path) -> String {
    secrets.scrub(&path.to_string_lossy())
}

/// The line that says why a path of the guest's does not come back.
pub fn loss(secrets: &Index, area: Area, path: &Path, why: &impl fmt::Display) -> String {
    let path: PathBuf = Path::new(area_path(area)).iter().chain(path).collect();
    format!("{}: {why}", scrub(secrets, &path))
}

/// Why something stays out of the output directory.
#[derive(Debug)]
pub enum Reason {
    Symlink,
    Special,
    Privileged,
    ControlCharacter,
    Reserved,
    Log,
    GitDirectory,
    InWorkspace,
    Excluded,
    OverLimit,
    TooMany,
    TooLargeForPatch,
    Unlisted,
    Unreadable,
    Unopened,
    NoBundle,
    NestedCommits,
    LfsPointer,
    Unsaved,
    MovedAway(String),
    Unwritable(std::io::Error),
    Secret(Refusal),
    Sealed,
    Altered,
    InGitDirectory,
    GitHead,
    Tracked,
    Hazard(&'static str),
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Symlink => "refused: it is a symlink",
            Self::Special => "refused: it is a socket, a pipe or a device",
            Self::Privileged => "refused: it has a setuid or setgid bit",
            Self::ControlCharacter => "refused: its name holds a control character",
            Self::Reserved => "refused: doberman's own results have that name",
            Self::Log => "refused: it would replace the session's log",
            Self::GitDirectory => "refused: git's own files never come back",
            Self::InWorkspace => "refused: it would land in the workspace",
            Self::Excluded => "refused: `workspace.exclude` names it",
            Self::OverLimit => "refused: it does not fit in `output.max_size`",
            Self::TooLargeForPatch => "refused: it is too large for a patch; write it to /workspace/output",
            Self::TooMany => "refused: there are too many files, or their names are too long",
            Self::Unlisted => "refused: it has too many entries, or is nested too deeply",
            Self::Unreadable => "refused: the guest could not read it",
            Self::Unopened => "refused: it is a sealed file that the guest never opened",
            Self::NoBundle => {
                "its latest commits are too large, or git could not bundle them; the patch has the files"
            }
            Self::NestedCommits => {
                "refused: only the outermost repository's commits come back; the patch has the files"
            }
            Self::LfsPointer => "refused: it is a Git LFS pointer, and would replace the file's content",
            Self::Unsaved => "its latest changes were not saved in time",
            Self::MovedAway(place) => {
                return write!(
                    formatter,
                    "not deleted: it was moved to {place}, which does not come back"
                );
            }
            Self::Unwritable(error) => {
                return write!(formatter, "refused: it cannot be written there: {error}");
            }
            Self::Secret(refusal) => return write!(formatter, "set aside: {refusal}"),
            Self::Sealed => "set aside: it is a secret file",
            Self::Altered => "set aside: the guest changed a copy that lacked the file's secrets",
            Self::InGitDirectory => "set aside: it would be among a git repository's own files",
            Self::GitHead => "set aside: git would take its directory for a repository",
            Self::Tracked => {
                "set aside: it would replace a file that git tracks; choose another directory"
            }
            Self::Hazard(why) => {
                return write!(
                    formatter,
                    "set aside: {why}; choose a directory outside the workspace and its repository"
                );
            }
        })
    }
}
