//! What the guest's git is told about the files that entered, and what the user is told about history.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use doberman_profiles::Profile;
use doberman_protocol::ORIGINAL;

use super::git::lfs::Pointer;
use super::inspect::clear_file_list;
use super::listing::Listing;
use super::place::{
    DEPENDENCY_DIRECTORIES, SOURCE, bytes_of, display_path, is_excluded, parent_of, quoted,
};
use super::record::{Kind, Outcome, Record, Role};

/// How many files a warning names.
const NAMED: usize = 3;
const REMEDY: &str = "`history = false` under [workspace] leaves history out";

/// The index and `info/exclude` of each `.git`. They depend on what else entered.
pub fn file_lists(profile: &Profile, listing: &Listing, now: i64) -> Vec<Record> {
    if listing.with_history(profile).next().is_none() {
        return Vec::new();
    }
    let entered = || {
        let records = listing.records.iter();
        records.filter(|record| record.is_in_work_tree())
    };
    let mut by_path = HashMap::with_capacity(listing.records.len());
    by_path.extend(entered().map(|record| (bytes_of(&record.path), record)));

    let needs_own_rule = |record: &&Record| match record.role {
        Role::Candidate => true,
        Role::Included => {
            let parent = by_path.get(parent_of(bytes_of(&record.path)));
            parent.is_none_or(|parent| parent.role != Role::Included)
        }
        _ => false,
    };
    let ignored: Vec<&Path> = entered()
        .filter(needs_own_rule)
        .map(|record| record.path.as_path())
        .collect();
    let is_left_out = |path: &Path| {
        let mut unreadable = listing.unreadable.iter();
        is_excluded(profile, path) || unreadable.any(|above| path.starts_with(above))
    };

    let mut rules = String::new();
    if profile.setup.is_wanted() {
        rules.extend(DEPENDENCY_DIRECTORIES.map(|name| format!("{name}/\n")));
    }

    let mut lists = Vec::new();
    for checkout in listing.with_history(profile) {
        lists.push(checkout.guest_index(&by_path, is_left_out, now));
        lists.push(checkout.guest_excludes(&rules, &ignored));
    }
    lists.into_iter().map(clear_file_list).collect()
}

/// A link for each Git LFS object whose content entered as a file. So the guest can restore that file, and
/// its disk holds the content once.
pub fn lfs_objects(profile: &Profile, listing: &Listing) -> Vec<Record> {
    let mut records = Vec::new();
    let mut made = HashSet::new();
    let with_lfs = listing
        .with_history(profile)
        .filter(|checkout| checkout.repository.has_lfs_objects());
    for checkout in with_lfs {
        let dot_git = checkout.root.join(".git");
        for file in &listing.records {
            let (Ok(inside), Some(pointer)) = (file.path.strip_prefix(SOURCE), pointer_to(file))
            else {
                continue;
            };
            if !file.path.starts_with(&checkout.root) {
                continue;
            }
            let mut path = dot_git.clone();
            let object = pointer.object_path();
            for name in &object {
                path.push(name);
                if made.insert(path.clone()) {
                    let mut record = Record::directory(path.clone(), Role::GitState);
                    if path.ends_with(&object) {
                        record.kind = Kind::Symlink(Path::new(ORIGINAL).join(inside));
                    }
                    record.outcome = Outcome::Structure;
                    records.push(record);
                }
            }
        }
    }
    records
}

/// The pointer that git's index holds in place of this file, if it does. A file with secrets has no hash.
fn pointer_to(file: &Record) -> Option<Pointer> {
    let Role::Tracked { id, .. } = file.role else {
        return None;
    };
    let pointer = Pointer {
        sha256: file.summary?.sha256?,
        size: file.size,
    };
    (id.format().blob_id(&pointer.text()) == id).then_some(pointer)
}

/// What history shows although the files do not.
pub fn warnings(profile: &Profile, listing: &Listing) -> Vec<String> {
    if listing.with_history(profile).next().is_none() {
        return Vec::new();
    }
    let committed = committed_secrets(profile, listing);
    let excluded = committed_exclusion(profile, listing);
    committed.into_iter().chain(excluded).collect()
}

fn committed_secrets(profile: &Profile, listing: &Listing) -> Option<String> {
    let mut committed = listing
        .records
        .iter()
        .filter(|record| record.outcome.holds_secrets() && record.is_tracked());
    let mut names: Vec<_> = committed
        .by_ref()
        .take(NAMED)
        .map(|record| quoted(&display_path(profile, &record.path)))
        .collect();
    if names.is_empty() {
        return None;
    }
    let more = committed.count();
    if more > 0 {
        names.push(format!("{more} more"));
    }
    Some(format!(
        "secrets are committed to git in {}: they can be read from history without tainting the session; {REMEDY}",
        names.join(", ")
    ))
}

fn committed_exclusion(profile: &Profile, listing: &Listing) -> Option<String> {
    if profile.workspace.exclude.is_empty() {
        return None;
    }
    let path = listing
        .with_history(profile)
        .find_map(|checkout| checkout.first_tracked(|path| is_excluded(profile, path)))?;
    Some(format!(
        "excluded files such as {} can still be read from git's history; {REMEDY}",
        quoted(&display_path(profile, &path))
    ))
}
