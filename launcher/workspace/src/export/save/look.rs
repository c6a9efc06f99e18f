//! Asks the guest what has changed: by name where it can say so, and by listing a directory that is new.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Instant;

use doberman_protocol::export::{Area, Kind, Purpose, Scope};

use super::ignore_rules::{self, Author, Rules};
use super::see::Cue;
use super::tree::{File, Id, Listing, Name, Role, Standing};
use super::{Saver, room};
use crate::capture::{Original, Was};
use crate::export::error::Error;
use crate::export::exported::Reason;
use crate::export::stream::{ExportStream, Items, MAX_ITEMS, Received, Sighting};

const IGNORE_FILE: &str = ".gitignore";
/// A batch is small enough to be answered in a fraction of a second, even under emulation.
const BATCH_DIRECTORIES: usize = 64;
const BATCH_NAMES: usize = 2048;
/// Past this many changed names, or messages about them in a round, everything is listed again.
const MAX_UNINSPECTED: usize = 100_000;
const MAX_MESSAGES: usize = 1000;
/// No round gets further than this.
const MAX_RANKED: usize = 16_384;

impl Saver<'_> {
    pub(super) async fn take_changes(&mut self, stream: &mut ExportStream) -> Result<(), Error> {
        for _ in 0..MAX_MESSAGES {
            let changes = stream.changes().await?;
            if changes.has_overflowed || self.tree.uninspected.len() > MAX_UNINSPECTED {
                self.tree.uninspected.clear();
                self.tree.list_again();
            }
            for (area, path) in &changes.paths {
                if let Some(name) = self.tree.find(*area, path.as_ref()) {
                    self.note_change(name);
                }
            }
            if !changes.has_more {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn note_change(&mut self, name: Name) {
        let directory = &self.tree[name.directory];
        let needs_rules = directory.rules.is_none() || name.name == IGNORE_FILE;
        if directory.role == Role::WorkTree && needs_rules {
            self.tree.unlisted.insert(name.directory);
        }
        self.tree.uninspected.insert(name);
    }

    /// Takes turns between listing and inspecting, each in the least crowded places first.
    pub(super) async fn look(
        &mut self,
        stream: &mut ExportStream,
        deadline: Instant,
    ) -> Result<(), Error> {
        loop {
            self.list_batch(stream).await?;
            self.inspect_batch(stream).await?;
            self.list_deleted();
            room::limit_names(&mut self.tree);
            self.drop_removed()?;
            let is_done = self.tree.unlisted.is_empty() && self.tree.uninspected.is_empty();
            if is_done || Instant::now() >= deadline {
                return Ok(());
            }
        }
    }

    /// How many new names lie around a directory. Those of the user's own count for nothing.
    pub(super) fn crowding(&self, id: Id) -> u64 {
        let above = self.tree.upwards(id).map(|(_, directory)| directory);
        let new = above.filter(|directory| directory.standing == Standing::New);
        new.map(|directory| directory.weight.names).sum()
    }

    /// A directory that is gone is empty, and so is each that it held.
    fn list_deleted(&mut self) {
        loop {
            let is_deleted = |id: &&Id| self.tree[**id].standing == Standing::Deleted;
            let deleted: Vec<_> = self
                .tree
                .unlisted
                .iter()
                .filter(is_deleted)
                .copied()
                .collect();
            if deleted.is_empty() {
                return;
            }
            for id in deleted {
                self.see_listing(id, Items::new());
            }
        }
    }

    async fn list_batch(&mut self, stream: &mut ExportStream) -> Result<(), Error> {
        self.list_deleted();
        let batch = self.next_directories();
        let Some(first) = batch.first().copied() else {
            return Ok(());
        };
        let is_large = self.tree[first].listing != Listing::Ordinary;
        let names = if is_large { MAX_ITEMS } else { BATCH_NAMES };
        stream.enter(self.tree[first].role.area(), names);
        let wanted: Vec<_> = batch
            .iter()
            .map(|id| (self.tree[*id].path.as_path(), self.tree[*id].scope))
            .collect();
        let listings = stream.list(&wanted, Purpose::Watch).await?;

        for (id, listing) in batch.into_iter().zip(listings) {
            match listing {
                Some(items) => {
                    self.tree[id].listing = Listing::Ordinary;
                    self.read_rules(id, &items, stream).await?;
                    self.see_listing(id, items);
                }
                None if is_large => self.give_up_listing(id, stream).await?,
                None if id == first => self.tree[id].listing = Listing::Large,
                // Those before it used the batch's names up.
                None => {}
            }
        }
        Ok(())
    }

    /// Directories of one area, of which none is in another. A large one goes alone.
    fn next_directories(&self) -> Vec<Id> {
        let is_large = |id: Id| self.tree[id].listing != Listing::Ordinary;
        let waits_for_parent = |id: &&Id| {
            let mut above = self.tree.upwards(**id).skip(1);
            above.any(|(above, _)| self.tree.unlisted.contains(&above))
        };
        let ready = self.tree.unlisted.iter().filter(|id| !waits_for_parent(id));
        let mut ranked: Vec<_> = ready
            .map(|id| (is_large(*id), self.crowding(*id), *id))
            .collect();
        ranked.sort_unstable();
        let Some(&(is_first_large, _, first)) = ranked.first() else {
            return Vec::new();
        };
        if is_first_large {
            return vec![first];
        }
        let area_of = |id: Id| self.tree[id].role.area();
        let ids = ranked.into_iter().map(|(_, _, id)| id);
        let fitting = ids.filter(|id| !is_large(*id) && area_of(*id) == area_of(first));
        fitting.take(BATCH_DIRECTORIES).collect()
    }

    /// A new directory is left out. In one of the user's own, the names that it had are still looked at.
    async fn give_up_listing(&mut self, id: Id, stream: &mut ExportStream) -> Result<(), Error> {
        self.tree.unlisted.remove(&id);
        if let (Standing::New, Some(name)) = (self.tree[id].standing, self.tree.name_of(id)) {
            self.tree.withhold(&name, Reason::Unlisted);
            return Ok(());
        }
        self.tree[id].listing = Listing::Closed;
        if self.tree[id].role == Role::WorkTree {
            let ignore_file = self.tree[id].path.join(IGNORE_FILE);
            let found = stream.inspect(Area::Source, &[&ignore_file]).await?;
            let items = found
                .into_iter()
                .map(|found| (IGNORE_FILE.into(), found.into()));
            self.read_rules(id, &items.collect(), stream).await?;
        }
        let names = self.known_and_original(id);
        self.tree.uninspected.extend(names);
        Ok(())
    }

    fn known_and_original(&self, id: Id) -> Vec<Name> {
        let mut names = self.tree.known_in(id);
        if self.tree[id].role == Role::WorkTree {
            let children = self.base.children(&self.tree[id].path);
            names.extend(children.map(|name| Name::new(id, name)));
        }
        names.into_iter().collect()
    }

    /// The rules are those of the guest's tree as it is now, as git would apply them there.
    async fn read_rules(
        &mut self,
        id: Id,
        items: &Items,
        stream: &mut ExportStream,
    ) -> Result<(), Error> {
        let has_changes = !self.tree.uninspected.is_empty();
        let directory = &self.tree[id];
        let is_untouched = items.is_empty() && directory.rules.is_none() && !has_changes;
        if directory.role != Role::WorkTree || is_untouched {
            return Ok(());
        }
        let original = &self.saving.workspace.original;
        let mut rules = match original.ignores_at(&directory.path) {
            Some(outer) => Rules::Outer(outer),
            None => directory.outer_rules.clone(),
        };
        let root = Original::ignore_path(&directory.path);
        let path = directory.path.join(IGNORE_FILE);
        let others = self.tree.ignore_bytes - directory.ignore_bytes;
        let mut cost = 0;
        let ignore_file = items.get(OsStr::new(IGNORE_FILE));
        match (ignore_file.map(|file| &file.kind), self.base.was(&path)) {
            (Some(&Kind::File { size, .. }), _) => {
                let wanted = size.saturating_add(path.as_os_str().len() as u64);
                if size <= ignore_rules::MAX_FILE_BYTES
                    && wanted <= ignore_rules::MAX_TOTAL_BYTES - others
                {
                    cost = wanted;
                    rules.add(root, read_whole(stream, &path, size).await?, Author::Guest);
                }
            }
            (None, Some(Was::File { .. })) if directory.scope == Scope::Touched => {
                rules.add(root, self.base.read(&path)?, Author::Workspace);
            }
            _ => {}
        }
        self.tree.ignore_bytes = others + cost;
        self.tree[id].ignore_bytes = cost;
        self.tree[id].rules = Some(rules);
        Ok(())
    }

    fn see_listing(&mut self, id: Id, items: Items) {
        self.tree.unlisted.remove(&id);
        let is_unlisted = |name: &Name| !items.contains_key(&name.name);
        match self.tree[id].scope {
            Scope::All => {
                for name in self.known_and_original(id).into_iter().filter(is_unlisted) {
                    self.see(&name, Sighting::GONE, Cue::Listing);
                }
            }
            // Such a name is gone, or is again as it was at first.
            Scope::Touched => {
                let known = self.tree.known_in(id).into_iter().filter(is_unlisted);
                self.tree.uninspected.extend(known);
            }
        }
        for (name, sighting) in items {
            let directory = id;
            self.see(&Name { directory, name }, sighting, Cue::Listing);
        }
    }

    /// Files that entered come first.
    async fn inspect_batch(&mut self, stream: &mut ExportStream) -> Result<(), Error> {
        let has_rules = |name: &&Name| !self.tree.unlisted.contains(&name.directory);
        let waiting = self.tree.uninspected.iter().filter(has_rules);
        let mut ranked = self.ranked(waiting, |name, _| {
            let is_work_tree = self.tree[name.directory].role == Role::WorkTree;
            Some(!is_work_tree || self.base.was(&self.tree.path_of(name)).is_none())
        });
        ranked.truncate(BATCH_NAMES);

        for area in [Area::Source, Area::Output] {
            let is_in_area = |name: &&Name| self.tree[name.directory].role.area() == area;
            let names: Vec<_> = ranked.iter().filter(is_in_area).cloned().collect();
            let paths: Vec<_> = names.iter().map(|name| self.tree.path_of(name)).collect();
            let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
            let answers = stream.inspect(area, &paths).await?;
            for ((name, path), found) in names.iter().zip(paths).zip(answers) {
                // An earlier answer may have removed its directory.
                if self.tree.uninspected.remove(name) && self.tree.path_of(name) == path {
                    self.see(name, found.into(), Cue::Change);
                }
            }
        }
        Ok(())
    }

    /// Sorts names by `class`, and then by how crowded their place is. A name without a class is left out.
    ///
    /// The new names of one directory crowd each other too, so each such directory gets its turn.
    pub(super) fn ranked<'name, Class: Ord>(
        &self,
        names: impl Iterator<Item = &'name Name>,
        class: impl Fn(&Name, Option<&File>) -> Option<Class>,
    ) -> Vec<Name> {
        let mut ranked = Vec::new();
        let (mut directory, mut crowding) = (None, 0);
        for name in names {
            if directory.replace(name.directory) != Some(name.directory) {
                crowding = self.crowding(name.directory);
            }
            crowding += 1;
            ranked.extend(class(name, self.tree.file(name)).map(|class| (class, crowding, name)));
        }
        ranked.sort_unstable();
        let first = ranked.into_iter().take(MAX_RANKED);
        first.map(|(_, _, name)| name.clone()).collect()
    }
}

async fn read_whole(stream: &mut ExportStream, path: &Path, size: u64) -> Result<Vec<u8>, Error> {
    let mut text = Vec::new();
    let take = |_, received: Received| {
        if let Received::Chunk(chunk) = received {
            text.extend(chunk);
        }
        Ok(())
    };
    stream.read(&[(path, 0..size)], take).await?;
    Ok(text)
}
