//! What the host knows of the guest's workspace and output directory: only the parts that were touched.
//!
//! This is a plain value. It keeps the weight of every directory, and the lists of what is still to be done.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::ops::{AddAssign, Index, IndexMut, Range, SubAssign};
use std::path::{Path, PathBuf};

use doberman_protocol::export::{Area, Kind, Scope};

use super::ignore_rules::Rules;
use crate::export::exported::Reason;
use crate::export::stream::{MAX_ITEMS, MAX_PATH_BYTES, child_path};

/// A path counts as one more name for each this many bytes, so one limit bounds the memory for both.
const PATH_BYTES_PER_NAME: usize = MAX_PATH_BYTES / MAX_ITEMS;
/// Past this many, ignored names are not remembered.
const MAX_IGNORED: usize = 1000;

pub type Id = usize;
pub const SOURCE: Id = 0;
pub const OUTPUT: Id = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub directory: Id,
    pub name: OsString,
}

/// What a directory's files are to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    WorkTree,
    Artifacts,
    /// The outermost repository's `.git`.
    Git,
    /// Its refs, of which only the moving matters.
    Refs,
    /// Its Git LFS objects.
    Lfs,
    /// The `.git` of a submodule, or of another repository that entered.
    InnerGit,
}

impl Role {
    pub fn area(self) -> Area {
        match self {
            Self::Artifacts => Area::Output,
            _ => Area::Source,
        }
    }
}

/// What new files take: they alone are left out to make room.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub names: u64,
    pub bytes: u64,
}

pub struct Directory {
    /// In its area.
    pub path: PathBuf,
    pub parent: Option<Id>,
    pub role: Role,
    pub scope: Scope,
    pub standing: Standing,
    pub is_ignored: bool,
    /// Those of its parent, and with its own file. The latter are none until something in it is touched.
    pub outer_rules: Rules,
    pub rules: Option<Rules>,
    /// The room that its own ignore file takes.
    pub ignore_bytes: u64,
    pub listing: Listing,
    /// Of itself and all that is in it.
    pub weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It was there at the start.
    Original,
    /// It was, and is gone.
    Deleted,
    New,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Ordinary,
    /// Too large to be listed in a batch.
    Large,
    /// It has too many new names, and takes no more.
    Closed,
}

pub struct File {
    /// [`Kind::Gone`] for a deletion.
    pub kind: Kind,
    /// Whether it may be left out to make room.
    pub is_new: bool,
    /// The room that it takes, or will.
    pub bytes: u64,
    /// Whether the folder has some version of it.
    pub is_stored: bool,
}

/// A file that the tree no longer has.
pub struct Removed {
    pub role: Role,
    pub path: PathBuf,
    pub is_stored: bool,
    pub removal: Removal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// The guest no longer has it.
    Deleted,
    /// The guest may, but it does not come back.
    LeftOut,
}

#[derive(Default)]
pub struct Tree {
    /// If not, the workspace is never looked at.
    is_writable: bool,
    directories: Vec<Directory>,
    unused: Vec<Id>,
    subdirectories: BTreeMap<Name, Id>,
    files: BTreeMap<Name, File>,
    withheld: BTreeMap<Name, Reason>,
    ignored: BTreeSet<Name>,
    pub has_more_ignored: bool,
    /// The room that the files take which are not new.
    pub edit_bytes: u64,
    /// The room that the guest's ignore files take.
    pub ignore_bytes: u64,
    pub unlisted: BTreeSet<Id>,
    /// Names that have changed, and have not been looked at since.
    pub uninspected: BTreeSet<Name>,
    pub unsaved: BTreeSet<Name>,
    pub removed: Vec<Removed>,
}

impl Tree {
    pub fn new(is_writable: bool) -> Self {
        let mut tree = Self::default();
        for (role, scope) in [
            (Role::WorkTree, Scope::Touched),
            (Role::Artifacts, Scope::All),
        ] {
            let mut top = Directory::new(PathBuf::new(), None, role, Standing::Original);
            top.scope = scope;
            tree.directories.push(top);
        }
        tree.is_writable = is_writable;
        tree.list_again();
        tree
    }

    pub fn backlog(&self) -> usize {
        self.unlisted.len() + self.uninspected.len() + self.unsaved.len()
    }

    pub fn path_of(&self, name: &Name) -> PathBuf {
        child_path(&self[name.directory].path, &name.name)
    }

    /// A directory, and each above it.
    pub fn upwards(&self, id: Id) -> impl Iterator<Item = (Id, &Directory)> {
        let ids = std::iter::successors(Some(id), |id| self[*id].parent);
        ids.map(|id| (id, &self[id]))
    }

    /// The last name on the way to a path that is in a known directory, and whether that is the path's own.
    pub fn approach(&self, area: Area, path: &Path) -> Option<(Name, bool)> {
        let mut directory = match area {
            Area::Source => SOURCE,
            Area::Output => OUTPUT,
        };
        let mut names = path.iter().peekable();
        loop {
            let name = Name::new(directory, names.next()?);
            match (names.peek(), self.subdirectories.get(&name)) {
                (Some(_), Some(next)) => directory = *next,
                (rest, _) => return Some((name, rest.is_none())),
            }
        }
    }

    /// None unless the path's directory is known.
    pub fn find(&self, area: Area, path: &Path) -> Option<Name> {
        let (name, is_own) = self.approach(area, path)?;
        is_own.then_some(name)
    }

    pub fn file(&self, name: &Name) -> Option<&File> {
        self.files.get(name)
    }

    pub fn subdirectory(&self, name: &Name) -> Option<Id> {
        self.subdirectories.get(name).copied()
    }

    pub fn is_withheld(&self, name: &Name) -> bool {
        self.withheld.contains_key(name)
    }

    pub fn files_in(&self, id: Id) -> impl Iterator<Item = (&Name, &File)> {
        self.files.range(names_in(id))
    }

    pub fn subdirectories_in(&self, id: Id) -> impl Iterator<Item = (&Name, &Id)> {
        self.subdirectories.range(names_in(id))
    }

    pub fn withheld_in(&self, id: Id) -> impl Iterator<Item = (&Name, &Reason)> {
        self.withheld.range(names_in(id))
    }

    pub fn withheld(&self) -> &BTreeMap<Name, Reason> {
        &self.withheld
    }

    pub fn ignored(&self) -> &BTreeSet<Name> {
        &self.ignored
    }

    pub fn closed(&self) -> impl Iterator<Item = &Directory> {
        let directories = self.directories.iter();
        directories.filter(|directory| directory.listing == Listing::Closed)
    }

    /// Every name in a directory of which anything is known.
    pub fn known_in(&self, id: Id) -> BTreeSet<Name> {
        let files = self.files_in(id).map(|(name, _)| name);
        let subdirectories = self.subdirectories_in(id).map(|(name, _)| name);
        let withheld = self.withheld_in(id).map(|(name, _)| name);
        let ignored = self.ignored.range(names_in(id));
        let names = files.chain(subdirectories).chain(withheld).chain(ignored);
        names.cloned().collect()
    }

    pub fn list_again(&mut self) {
        self.has_more_ignored = false;
        self.unlisted.insert(OUTPUT);
        if self.is_writable {
            self.unlisted.insert(SOURCE);
        }
    }

    pub fn save_again(&mut self) {
        let is_saved = |name: &&Name| {
            matches!(
                self[name.directory].role,
                Role::WorkTree | Role::Artifacts | Role::Lfs
            )
        };
        let names: Vec<_> = self.files.keys().filter(is_saved).cloned().collect();
        self.unsaved.extend(names);
    }

    /// The weight of a name alone.
    pub fn weight_of(&self, name: &Name) -> Weight {
        let length = self[name.directory].path.as_os_str().len() + name.name.len();
        Weight {
            names: 1 + (length / PATH_BYTES_PER_NAME) as u64,
            bytes: 0,
        }
    }

    pub fn weight_of_file(&self, name: &Name, file: &File) -> Weight {
        if !file.is_new {
            return Weight::default();
        }
        let mut weight = self.weight_of(name);
        weight.bytes = file.bytes;
        if let Kind::Symlink(target) = &file.kind {
            weight.names += (target.len() / PATH_BYTES_PER_NAME) as u64;
        }
        weight
    }

    pub fn set_file(&mut self, name: &Name, file: File) {
        self.take_file(name);
        self.weigh(
            name.directory,
            self.weight_of_file(name, &file),
            Weight::add_assign,
        );
        if !file.is_new {
            self.edit_bytes += file.bytes;
        }
        self.files.insert(name.clone(), file);
    }

    pub fn update_file(&mut self, name: &Name, update: impl FnOnce(&mut File)) {
        if let Some(mut file) = self.take_file(name) {
            update(&mut file);
            self.set_file(name, file);
        }
    }

    fn take_file(&mut self, name: &Name) -> Option<File> {
        let file = self.files.remove(name)?;
        self.weigh(
            name.directory,
            self.weight_of_file(name, &file),
            Weight::sub_assign,
        );
        if !file.is_new {
            self.edit_bytes -= file.bytes;
        }
        Some(file)
    }

    pub fn remove_file(&mut self, name: &Name, removal: Removal) {
        let Some(file) = self.take_file(name) else {
            return;
        };
        self.unsaved.remove(name);
        self.removed.push(Removed {
            role: self[name.directory].role,
            path: self.path_of(name),
            is_stored: file.is_stored,
            removal,
        });
    }

    pub fn set_withheld(&mut self, name: &Name, reason: Option<Reason>) {
        if self.withheld.remove(name).is_some() {
            self.weigh(name.directory, self.weight_of(name), Weight::sub_assign);
        }
        if let Some(reason) = reason {
            self.withheld.insert(name.clone(), reason);
            self.weigh(name.directory, self.weight_of(name), Weight::add_assign);
        }
    }

    pub fn add_ignored(&mut self, name: &Name) {
        if self.ignored.len() < MAX_IGNORED {
            self.ignored.insert(name.clone());
        } else {
            self.has_more_ignored = true;
        }
    }

    pub fn remove_ignored(&mut self, name: &Name) {
        self.ignored.remove(name);
    }

    /// The directory of this name, which is made if it is not known.
    pub fn directory(&mut self, name: &Name, role: Role, standing: Standing) -> Id {
        if let Some(id) = self.subdirectory(name) {
            self[id].standing = standing;
            return id;
        }
        let directory = Directory::new(self.path_of(name), Some(name.directory), role, standing);
        let id = self.unused.pop().unwrap_or(self.directories.len());
        match self.directories.get_mut(id) {
            Some(unused) => *unused = directory,
            None => self.directories.push(directory),
        }
        self.subdirectories.insert(name.clone(), id);
        if standing == Standing::New {
            self.weigh(id, self.weight_of(name), Weight::add_assign);
        }
        id
    }

    /// Removes a directory with all that is in it.
    pub fn remove_directory(&mut self, name: &Name, removal: Removal) {
        let Some(top) = self.subdirectories.remove(name) else {
            return;
        };
        self.weigh(name.directory, self[top].weight, Weight::sub_assign);
        let mut ids = vec![top];
        while let Some(id) = ids.pop() {
            self[id].parent = None;
            for name in self.known_in(id) {
                self.remove_file(&name, removal);
                self.withheld.remove(&name);
                self.ignored.remove(&name);
                ids.extend(self.subdirectories.remove(&name));
            }
            self.uninspected.extract_if(names_in(id), |_| true).count();
            self.unlisted.remove(&id);
            self.ignore_bytes -= self[id].ignore_bytes;
            self[id] = Directory::new(PathBuf::new(), None, Role::WorkTree, Standing::New);
            self.unused.push(id);
        }
    }

    /// Leaves out whatever has this name, and says why.
    pub fn withhold(&mut self, name: &Name, reason: Reason) {
        self.remove_file(name, Removal::LeftOut);
        self.remove_directory(name, Removal::LeftOut);
        self.set_withheld(name, Some(reason));
    }

    /// None for a top.
    pub fn name_of(&self, id: Id) -> Option<Name> {
        Some(Name::new(self[id].parent?, self[id].path.file_name()?))
    }

    fn weigh(&mut self, id: Id, weight: Weight, apply: fn(&mut Weight, Weight)) {
        let mut next = Some(id);
        while let Some(id) = next {
            apply(&mut self[id].weight, weight);
            next = self[id].parent;
        }
    }
}

fn names_in(id: Id) -> Range<Name> {
    Name::new(id, "".as_ref())..Name::new(id + 1, "".as_ref())
}

impl Name {
    pub fn new(directory: Id, name: &OsStr) -> Self {
        Self {
            directory,
            name: name.to_owned(),
        }
    }
}

impl Directory {
    fn new(path: PathBuf, parent: Option<Id>, role: Role, standing: Standing) -> Self {
        Self {
            path,
            parent,
            role,
            scope: Scope::All,
            standing,
            is_ignored: false,
            outer_rules: Rules::default(),
            rules: None,
            ignore_bytes: 0,
            listing: Listing::Ordinary,
            weight: Weight::default(),
        }
    }
}

impl Index<Id> for Tree {
    type Output = Directory;

    fn index(&self, id: Id) -> &Directory {
        &self.directories[id]
    }
}

impl IndexMut<Id> for Tree {
    fn index_mut(&mut self, id: Id) -> &mut Directory {
        &mut self.directories[id]
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.names += other.names;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Weight {
    fn sub_assign(&mut self, other: Self) {
        self.names -= other.names;
        self.bytes -= other.bytes;
    }
}
