//! Judges one name of the guest's by its path and its kind, and notes in the tree what follows from that.

use std::path::Path;

use doberman_protocol::export::{Kind, Scope};

use super::Saver;
use super::tree::{File, Id, Listing, Name, Removal, Role, Standing};
use crate::capture::{Original, Was, is_left_to_setup};
use crate::export::artifacts;
use crate::export::exported::Reason;
use crate::export::names::is_dot_git;
use crate::export::patch::MAX_FILE_BYTES;
use crate::export::stream::{MAX_ITEMS, MAX_PATH, Sighting};

const DOT_GIT: &str = ".git";
const LFS_OBJECTS: &str = ".git/lfs/objects";

enum Verdict {
    Takes(Role),
    /// It is nothing to the user.
    PassesOver,
    Ignores,
    Refuses(Reason),
}

/// How a name came to be looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    Listing,
    /// The guest says that it has changed, which its stamp may be too coarse to show.
    Change,
}

/// What a name was at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Former {
    Directory,
    /// Or a link.
    File,
    Included,
}

impl Former {
    fn of(was: Was) -> Self {
        match was {
            Was::Directory => Self::Directory,
            Was::File { .. } | Was::Symlink(_) => Self::File,
            Was::Included => Self::Included,
        }
    }
}

impl Saver<'_> {
    /// Notes what a name is now.
    pub(super) fn see(&mut self, name: &Name, sighting: Sighting, cue: Cue) {
        let kind = sighting.kind;
        let path = self.tree.path_of(name);
        let was = match self.tree[name.directory].role {
            Role::WorkTree => self.base.was(&path).map(Former::of),
            _ => None,
        };
        let is_directory = matches!(kind, Kind::Directory(_));
        let is_setups = sighting.is_from_setup && was.is_none();
        let is_ignored = is_setups || self.is_ignored(name.directory, &path, is_directory);
        let verdict = self.judge(name, &path, &kind, was, is_ignored);

        let is_known = self.tree.file(name).is_some() || self.tree.subdirectory(name).is_some();
        let is_closed = self.tree[name.directory].listing == Listing::Closed;
        self.tree.remove_ignored(name);
        match verdict {
            _ if is_closed && !is_known && was.is_none() => {}
            Verdict::Takes(role) => {
                self.see_directory(name, role, &kind, was, is_ignored);
                self.see_file(name, role, kind, was, cue);
            }
            Verdict::Refuses(reason) => self.tree.withhold(name, reason),
            Verdict::PassesOver | Verdict::Ignores => {
                let removal = match kind {
                    Kind::Gone => Removal::Deleted,
                    _ => Removal::LeftOut,
                };
                self.tree.remove_file(name, removal);
                self.tree.remove_directory(name, removal);
                self.tree.set_withheld(name, None);
                if matches!(verdict, Verdict::Ignores) {
                    self.tree.add_ignored(name);
                }
            }
        }
    }

    fn is_ignored(&mut self, id: Id, path: &Path, is_directory: bool) -> bool {
        let directory = &self.tree[id];
        let by_rule = |rules| {
            let ignores = self.compiler.compile(rules);
            ignores.ignores(&Original::ignore_path(path), is_directory)
        };
        let holds_dependencies = is_directory && is_left_to_setup(self.saving.profile, path);
        directory.is_ignored || holds_dependencies || directory.rules.as_ref().is_some_and(by_rule)
    }

    fn judge(
        &self,
        name: &Name,
        path: &Path,
        kind: &Kind,
        was: Option<Former>,
        is_ignored: bool,
    ) -> Verdict {
        if *kind == Kind::Gone && was.is_none() {
            return Verdict::PassesOver;
        }
        if path.as_os_str().len() > MAX_PATH {
            return Verdict::Refuses(Reason::Unlisted);
        }
        let role = self.tree[name.directory].role;
        match (role, name.name.to_str().unwrap_or_default()) {
            (Role::WorkTree, _) => self.judge_in_work_tree(path, kind, was, is_ignored),
            (Role::Artifacts, _) => self.judge_artifact(path, kind),
            (Role::Git, "config" | "hooks") => Verdict::Refuses(Reason::GitDirectory),
            (Role::Git, "HEAD" | "packed-refs" | "refs") => Verdict::Takes(Role::Refs),
            (Role::Git, "lfs") if matches!(kind, Kind::Directory(_)) => Verdict::Takes(Role::Lfs),
            (Role::Refs, _) if path.extension() != Some("lock".as_ref()) => Verdict::Takes(role),
            (Role::Lfs, _) if path.starts_with(LFS_OBJECTS) => match kind {
                Kind::File { size, .. } if *size > MAX_FILE_BYTES => {
                    Verdict::Refuses(Reason::TooLargeForPatch)
                }
                Kind::Directory(_) | Kind::File { sealed: None, .. } => Verdict::Takes(role),
                _ => Verdict::PassesOver,
            },
            (Role::InnerGit, "objects") => Verdict::Refuses(Reason::NestedCommits),
            (Role::Git | Role::Refs | Role::Lfs | Role::InnerGit, _) => Verdict::PassesOver,
        }
    }

    fn judge_in_work_tree(
        &self,
        path: &Path,
        kind: &Kind,
        was: Option<Former>,
        is_ignored: bool,
    ) -> Verdict {
        let parent = path.parent().unwrap_or(path);
        if path.ends_with(DOT_GIT) && matches!(kind, Kind::Directory(_)) {
            if parent.as_os_str().is_empty() {
                return Verdict::Takes(Role::Git);
            }
            if self.saving.workspace.original.ignores_at(parent).is_some() {
                return Verdict::Takes(Role::InnerGit);
            }
        }
        if was.map_or(is_ignored, |was| was == Former::Included) {
            return Verdict::Ignores;
        }
        let excluded = &self.saving.profile.workspace.exclude;
        match kind {
            _ if path.file_name().is_some_and(is_dot_git) => Verdict::Refuses(Reason::GitDirectory),
            _ if excluded.iter().any(|pattern| pattern.matches(path)) => {
                Verdict::Refuses(Reason::Excluded)
            }
            Kind::Special => Verdict::Refuses(Reason::Special),
            Kind::File {
                size, sealed: None, ..
            } if *size > MAX_FILE_BYTES => Verdict::Refuses(Reason::TooLargeForPatch),
            _ => Verdict::Takes(Role::WorkTree),
        }
    }

    fn judge_artifact(&self, path: &Path, kind: &Kind) -> Verdict {
        let profile = self.saving.profile;
        if !artifacts::is_named(profile, path, kind) {
            return Verdict::Ignores;
        }
        match (artifacts::check(path, kind), kind) {
            (Err(reason), _) => Verdict::Refuses(reason),
            (_, Kind::File { size, .. }) if *size > self.most_bytes() => {
                Verdict::Refuses(Reason::OverLimit)
            }
            _ => Verdict::Takes(Role::Artifacts),
        }
    }

    /// No sum of sizes that are each below this can overflow, whatever the profile allows.
    fn most_bytes(&self) -> u64 {
        let profile = self.saving.profile;
        let most = u64::MAX / (8 * MAX_ITEMS as u64);
        profile.output.max_size.bytes().min(most)
    }

    fn see_directory(
        &mut self,
        name: &Name,
        role: Role,
        kind: &Kind,
        was: Option<Former>,
        is_ignored: bool,
    ) {
        let parent = &self.tree[name.directory];
        // Git's own directories are not among the names that entered, but the guest had them.
        let is_gits = !matches!(role, Role::WorkTree | Role::Artifacts);
        let is_same = (was == Some(Former::Directory) || is_gits) && parent.scope == Scope::Touched;
        let is_own = was == Some(Former::Directory) || matches!(role, Role::Git | Role::InnerGit);
        let (standing, scope) = match kind {
            Kind::Directory(scope) if is_own && is_same => (Standing::Original, *scope),
            Kind::Directory(_) if is_own => (Standing::Original, Scope::All),
            Kind::Directory(scope) if is_same => (Standing::New, *scope),
            Kind::Directory(_) => (Standing::New, Scope::All),
            _ if is_own => (Standing::Deleted, Scope::All),
            _ => return self.tree.remove_directory(name, Removal::Deleted),
        };
        let outer_rules = parent.rules.clone().unwrap_or_default();
        let id = self.tree.directory(name, role, standing);
        let directory = &mut self.tree[id];
        directory.scope = scope;
        directory.outer_rules = outer_rules;
        directory.is_ignored = is_ignored && role == Role::WorkTree;
        self.tree.unlisted.insert(id);
    }

    fn see_file(&mut self, name: &Name, role: Role, kind: Kind, was: Option<Former>, cue: Cue) {
        let kind = match kind {
            Kind::File { .. } | Kind::Symlink(_) => kind,
            _ if was == Some(Former::File) => Kind::Gone,
            _ => {
                self.tree.set_withheld(name, None);
                return self.tree.remove_file(name, Removal::Deleted);
            }
        };
        let known = self.tree.file(name);
        let is_same = known.is_some_and(|file| file.kind == kind);
        if is_same && (cue == Cue::Listing || role == Role::Refs) {
            return;
        }
        let is_new = was != Some(Former::File) && !self.is_moved_here(name);
        let bytes = match kind {
            Kind::File {
                size, sealed: None, ..
            } if is_new && role != Role::Refs => size,
            _ => known.map_or(0, |file| file.bytes),
        };
        let is_stored = known.is_some_and(|file| file.is_stored);
        self.tree.set_withheld(name, None);
        self.tree.set_file(
            name,
            File {
                kind,
                is_new,
                bytes,
                is_stored,
            },
        );
        if role == Role::Refs {
            self.saving.note_moved_refs();
        } else {
            self.tree.unsaved.insert(name.clone());
        }
    }
}
