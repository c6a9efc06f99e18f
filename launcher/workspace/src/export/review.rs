//! Which files of some commits the host may come to run. The rules are those for a patch.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::patch::{Mode, Version, hazard};
use crate::capture::git::ObjectId;

/// Makes `git log` or `git diff-tree` print what [`changes`] reads.
pub const RAW_FORMAT: [&str; 6] = ["--raw", "-z", "-r", "--no-abbrev", "--no-renames", "-m"];
const SUBMODULE: &str = "160000";

/// One file's change in one commit.
pub struct Committed<'a> {
    pub path: &'a Path,
    pub old: Option<Version>,
    pub new: Option<Version>,
    pub is_submodule: bool,
}

/// Each change is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, and then a path. Anything else is passed over.
pub fn changes(raw: &[u8]) -> Vec<Committed<'_>> {
    let version = |mode: &str, id: &str| {
        Some(Version {
            mode: Mode::from_octal(mode)?,
            id: ObjectId::from_hex(id.as_bytes())?,
        })
    };
    let mut changes = Vec::new();
    let mut fields = raw.split(|byte| *byte == 0);
    while let Some(field) = fields.next() {
        let field = String::from_utf8_lossy(field);
        let Some(line) = field.trim_start().strip_prefix(':') else {
            continue;
        };
        let words: Vec<_> = line.split(' ').collect();
        if let ([old_mode, new_mode, old_id, new_id, _], Some(path)) = (&words[..], fields.next()) {
            changes.push(Committed {
                path: Path::new(OsStr::from_bytes(path)),
                old: version(old_mode, old_id),
                new: version(new_mode, new_id),
                is_submodule: *new_mode == SUBMODULE || *old_mode == SUBMODULE,
            });
        }
    }
    changes
}

/// `target_of` gives a link's target. One that is not known counts as leading out.
pub fn flags(
    changes: &[Committed],
    target_of: impl Fn(ObjectId) -> Option<Vec<u8>>,
) -> BTreeMap<PathBuf, &'static str> {
    let mut flags = BTreeMap::new();
    for change in changes {
        let old = change.old.map(|old| old.at(change.path));
        let new = change.new.map(|new| new.at(change.path));
        let link = change.new.filter(|new| new.mode.is_symlink());
        let target = link.and_then(|link| target_of(link.id));
        let why = match hazard(
            old.as_ref(),
            new.as_ref(),
            target.as_deref().unwrap_or(b"/"),
        ) {
            None if change.is_submodule => Some("it is a submodule, whose new commit is not shown"),
            why => why,
        };
        flags.extend(why.map(|why| (change.path.to_owned(), why)));
    }
    flags
}
