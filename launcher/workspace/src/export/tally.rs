//! What came back and what did not.

use std::fmt;
use std::path::PathBuf;

use doberman_host::one_line;
use doberman_images::Digest;
use doberman_secrets::Refusal;

/// A guest cannot flood the terminal or the host's memory: past this, files are only counted.
const MAX_NAMED: usize = 50;

#[derive(Debug, Default)]
pub struct Tally {
    /// Every file that was written, relative to the output directory.
    pub files: Vec<(String, Digest)>,
    /// What was refused or set aside.
    pub withheld: Notes,
    /// Changed files that the host may come to run.
    pub flagged: Notes,
    /// The private directory that holds what was set aside, if anything was.
    pub set_aside: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Notes {
    lines: Vec<String>,
    pub count: usize,
}

impl Notes {
    pub fn add(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        self.lines
            .extend((self.count <= MAX_NAMED).then(line).map(one_line));
    }

    fn lines(&self, rest: &str) -> impl Iterator<Item = String> {
        let more = (self.count > MAX_NAMED)
            .then(|| format!("{} more files {rest}", self.count - MAX_NAMED));
        self.lines.iter().cloned().chain(more)
    }
}

impl Tally {
    /// All that the user should look at, one harmless line each, with no secret in them.
    pub fn warnings(&self) -> Vec<String> {
        let place = self
            .set_aside
            .iter()
            .map(|place| one_line(format_args!("what was set aside is in {}", place.display())));
        let flagged = self
            .flagged
            .lines("in the patch may run on the host; `doberman apply --check` lists them");
        self.withheld
            .lines("were refused or set aside")
            .chain(place)
            .chain(flagged)
            .collect()
    }
}

/// Why something stays out of the output directory.
#[derive(Debug)]
pub enum Reason {
    Symlink,
    Special,
    Privileged,
    ControlCharacter,
    Reserved,
    GitDirectory,
    InWorkspace,
    Excluded,
    OverLimit,
    TooLargeToCompare,
    Unlisted,
    Unreadable,
    Unopened,
    NoBundle,
    Unwritable(std::io::Error),
    Secret(Refusal),
    Sealed,
    Altered,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Symlink => "refused: it is a symlink",
            Self::Special => "refused: it is a socket, a pipe or a device",
            Self::Privileged => "refused: it has a setuid or setgid bit",
            Self::ControlCharacter => "refused: its name holds a control character",
            Self::Reserved => "refused: doberman's own results have that name",
            Self::GitDirectory => "refused: git's own files never come back",
            Self::InWorkspace => "refused: it would land in the workspace",
            Self::Excluded => "refused: `workspace.exclude` names it",
            Self::OverLimit => "refused: it does not fit in `output.max_size`",
            Self::TooLargeToCompare => "refused: it is too large for a patch; write it to /workspace/output",
            Self::Unlisted => "refused: it has too many entries, or is nested too deeply",
            Self::Unreadable => "refused: the guest could not read it",
            Self::Unopened => "refused: it is a sealed file that the guest never opened",
            Self::NoBundle => {
                "its new commits are too large or git could not bundle them; the patch has their changes"
            }
            Self::Unwritable(error) => {
                return write!(formatter, "refused: it cannot be written there: {error}");
            }
            Self::Secret(refusal) => return write!(formatter, "set aside: {refusal}"),
            Self::Sealed => "set aside: it is a secret file",
            Self::Altered => "set aside: the guest changed a copy that lacked the file's secrets",
        })
    }
}
