//! Decides what is left out when the guest has more than may come back.
//!
//! Changes to tracked files always stay. Of the new files, the largest tree goes first, and whole: the way leads
//! down for as long as one directory holds most of the weight. So `web/node_modules` goes, and `web/src` stays.

use std::cmp::Reverse;

use super::tree::{Id, Listing, Name, OUTPUT, Removal, SOURCE, Standing, Tree, Weight};
use crate::export::exported::Reason;
use crate::export::stream::MAX_ITEMS;

/// A directory of the user's own is not looked into for a victim that is less than this share of it.
const SMALL_SHARE: u64 = 16;
/// A directory that is closed gives up this many names more than it must, so that it is not soon sorted again.
const SPARE_NAMES: u64 = MAX_ITEMS as u64 / 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    Names,
    Bytes,
}

enum Victim {
    /// One new file or directory.
    Whole(Name),
    /// The many new names in a directory that must itself stay.
    Crowd(Id),
}

/// A file or directory, with what leaving it out would free.
struct Child {
    name: Name,
    amount: u64,
    directory: Option<Id>,
}

impl Measure {
    fn of(self, weight: Weight) -> u64 {
        match self {
            Self::Names => weight.names,
            Self::Bytes => weight.bytes,
        }
    }
}

/// Holds each area to [`MAX_ITEMS`] names.
pub fn limit_names(tree: &mut Tree) {
    for top in [SOURCE, OUTPUT] {
        while tree[top].weight.names > MAX_ITEMS as u64 {
            let before = tree[top].weight.names;
            let excess = before - MAX_ITEMS as u64 + SPARE_NAMES;
            match find_victim(tree, top, Measure::Names).0 {
                Victim::Whole(name) => {
                    tree.withhold(&name, Reason::TooMany);
                    // The line that names it is a name too.
                    if tree[top].weight.names >= before {
                        close(tree, name.directory, excess);
                    }
                }
                Victim::Crowd(id) => close(tree, id, excess),
            }
            if tree[top].weight.names >= before {
                break;
            }
        }
    }
}

/// Holds the new files of both areas together to `limit` bytes.
pub fn limit_bytes(tree: &mut Tree, limit: u64) {
    let total = |tree: &Tree| tree[SOURCE].weight.bytes + tree[OUTPUT].weight.bytes;
    while total(tree) > limit {
        let (in_source, source_bytes) = find_victim(tree, SOURCE, Measure::Bytes);
        let (in_output, output_bytes) = find_victim(tree, OUTPUT, Measure::Bytes);
        let victim = if source_bytes > output_bytes {
            in_source
        } else {
            in_output
        };
        match victim {
            Victim::Whole(name) => tree.withhold(&name, Reason::OverLimit),
            Victim::Crowd(id) => {
                let children = children(tree, id, Measure::Bytes);
                let largest = children.first().map_or(0, |child| child.amount);
                for child in children {
                    if total(tree) <= limit || child.amount * 2 < largest {
                        break;
                    }
                    tree.withhold(&child.name, Reason::OverLimit);
                }
            }
        }
    }
}

/// The new directory that would go first for its names, if it has more than `least`.
pub fn most_crowded(tree: &Tree, least: u64) -> Option<Id> {
    match find_victim(tree, SOURCE, Measure::Names) {
        (Victim::Whole(name), names) if names > least => tree.subdirectory(&name),
        _ => None,
    }
}

/// Gives the victim, and the most that one piece of it weighs.
fn find_victim(tree: &Tree, mut id: Id, measure: Measure) -> (Victim, u64) {
    loop {
        let total = measure.of(tree[id].weight);
        let own_name = tree
            .name_of(id)
            .filter(|_| tree[id].standing == Standing::New);
        let largest = children_in(tree, id, measure).max_by_key(|child| child.amount);
        let amount = largest.as_ref().map_or(0, |child| child.amount);
        let is_own = |child: &Child| {
            child
                .directory
                .is_some_and(|id| tree[id].standing != Standing::New)
        };
        let stands_out = |child: &Child| match own_name {
            Some(_) => amount * 2 > total,
            None => amount > 0 && (amount * SMALL_SHARE > total || is_own(child)),
        };
        match (largest.filter(stands_out), own_name) {
            (Some(child), _) => match child.directory {
                Some(inner) => id = inner,
                None => return (Victim::Whole(child.name), amount),
            },
            (None, Some(name)) => return (Victim::Whole(name), total),
            (None, None) => return (Victim::Crowd(id), amount),
        }
    }
}

fn children_in(tree: &Tree, id: Id, measure: Measure) -> impl Iterator<Item = Child> {
    let files = tree.files_in(id).map(move |(name, file)| Child {
        name: name.clone(),
        amount: measure.of(tree.weight_of_file(name, file)),
        directory: None,
    });
    let directories = tree.subdirectories_in(id).map(move |(name, id)| Child {
        name: name.clone(),
        amount: measure.of(tree[*id].weight),
        directory: Some(*id),
    });
    files.chain(directories)
}

/// The new children, largest first. Of equal ones, those that are not saved yet come first.
fn children(tree: &Tree, id: Id, measure: Measure) -> Vec<Child> {
    let is_new = |child: &Child| {
        let is_new_directory = |id| tree[id].standing == Standing::New;
        child.amount > 0 && child.directory.is_none_or(is_new_directory)
    };
    let is_stored = |child: &Child| tree.file(&child.name).is_some_and(|file| file.is_stored);
    let mut children: Vec<_> = children_in(tree, id, measure).filter(is_new).collect();
    children.sort_by_cached_key(|child| (Reverse(child.amount), is_stored(child)));
    children
}

/// Makes a directory take no more new names, and give up `excess` of them. One line then stands for them all.
fn close(tree: &mut Tree, id: Id, excess: u64) {
    tree[id].listing = Listing::Closed;
    let goal = tree[id].weight.names.saturating_sub(excess);
    let withheld: Vec<_> = tree.withheld_in(id).map(|(name, _)| name.clone()).collect();
    for name in withheld {
        tree.set_withheld(&name, None);
    }
    for child in children(tree, id, Measure::Names) {
        if tree[id].weight.names <= goal {
            break;
        }
        tree.remove_file(&child.name, Removal::LeftOut);
        tree.remove_directory(&child.name, Removal::LeftOut);
    }
}
