//! From the saved rows to the steps of a patch: which rows count, and which pairs of them are renames.
//!
//! Rows are saved one at a time, at any moment. So the rule that joins two of them is applied here, whenever
//! they are read: a move comes back as both its halves, or as neither.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::database::Row;
use crate::capture::git::ObjectId;
use crate::export::patch::Version;

/// How many deleted files of the same content are searched for one of a new file's name.
const MAX_RENAME_CANDIDATES: usize = 64;

pub type Rows = BTreeMap<PathBuf, Row>;

/// What a patch does to one path.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub path: &'a Path,
    pub row: &'a Row,
    /// What the path holds before. Afterwards it holds the row's new side.
    pub from: Option<Version>,
}

/// The rows, by whether they come back.
#[derive(Default)]
pub struct Sorted<'a> {
    pub kept: Vec<Step<'a>>,
    pub withheld: Vec<Step<'a>>,
}

pub fn sort(rows: &Rows) -> Sorted<'_> {
    let steps: Vec<_> = rows
        .iter()
        .map(|(path, row)| Step {
            path,
            row,
            from: row.old,
        })
        .collect();
    // A rename shows no content, so it is fine whatever the file holds.
    let may_pair = |step: &&Step| step.from.is_none() || step.row.objection.is_none();
    let pairable: Vec<_> = steps.iter().filter(may_pair).copied().collect();
    let renames = renames(&pairable);
    let renamed: HashSet<_> = renames.values().map(|old| old.path).collect();

    let stands_alone = |path: &Path, row: &Row| {
        let is_told = row.has_section || row.old == row.new;
        renames.contains_key(path) || (is_told && row.objection.is_none())
    };
    let has_arrived = |path: &Path| {
        let row = rows.get(path);
        row.is_some_and(|row| row.new.is_some() && stands_alone(path, row))
    };
    let mut sorted = Sorted::default();
    for step in steps {
        let is_whole = step.row.moved_to.as_deref().is_none_or(has_arrived);
        if renamed.contains(step.path) || (stands_alone(step.path, step.row) && is_whole) {
            sorted.kept.push(step);
        } else {
            sorted.withheld.push(step);
        }
    }
    sorted
}

/// For each new file that has the content of a deleted one, that deletion.
pub fn renames<'a>(steps: &[Step<'a>]) -> HashMap<&'a Path, Step<'a>> {
    let added: HashMap<&Path, ObjectId> = steps
        .iter()
        .filter(|step| step.from.is_none())
        .filter_map(|step| Some((step.path, renamable(step.row.new)?)))
        .collect();

    let mut renames = HashMap::new();
    let mut deleted: HashMap<ObjectId, VecDeque<Step>> = HashMap::new();
    for step in steps.iter().filter(|step| step.row.new.is_none()) {
        let Some(id) = renamable(step.from) else {
            continue;
        };
        match step.row.moved_to.as_deref() {
            Some(to) if added.get(to) == Some(&id) && !renames.contains_key(to) => {
                renames.insert(to, *step);
            }
            _ => deleted.entry(id).or_default().push_back(*step),
        }
    }
    for step in steps {
        let candidates = added.get(step.path).and_then(|id| deleted.get_mut(id));
        let Some(candidates) = candidates.filter(|_| !renames.contains_key(step.path)) else {
            continue;
        };
        let mut nearest = candidates.iter().take(MAX_RENAME_CANDIDATES);
        let namesake = nearest.position(|old| old.path.file_name() == step.path.file_name());
        if let Some(old) = candidates.remove(namesake.unwrap_or(0)) {
            renames.insert(step.path, old);
        }
    }
    renames
}

/// Links and empty files are never taken for renamed.
pub fn renamable(version: Option<Version>) -> Option<ObjectId> {
    let Version { mode, id } = version?;
    let is_empty = id == id.format().blob_id(b"");
    (!mode.is_symlink() && !is_empty).then_some(id)
}
