//! Names what the guest has and the session's folder lacks, by folder where there is much of it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use doberman_host::one_line;
use doberman_protocol::OUTPUT;
use doberman_protocol::export::Area;

use super::Saver;
use super::tree::{Id, Name, Standing};
use crate::export::exported::{Reason, Warnings, loss, scrub};
use crate::export::saved::LeftOut;

/// More names than this in one directory, left out for one reason, get one line.
const MAX_NAMED_IN_DIRECTORY: usize = 5;

impl Saver<'_> {
    pub(super) fn summarise(&self) -> LeftOut {
        let mut withheld = Warnings::default();
        self.name_withheld(&mut withheld);
        self.name_unsaved(&mut withheld);
        LeftOut {
            withheld,
            ignored: self.name_ignored(),
            has_more_ignored: self.tree.has_more_ignored,
        }
    }

    fn line(&self, id: Id, path: &Path, why: &impl std::fmt::Display) -> String {
        loss(&self.saving.secrets, self.tree[id].role.area(), path, why)
    }

    fn name_withheld(&self, lines: &mut Warnings) {
        for directory in self.tree.closed() {
            let why = "some of its new files were refused: there are too many";
            let area = directory.role.area();
            lines.add(|| loss(&self.saving.secrets, area, &directory.path, &why));
        }
        let withheld: Vec<_> = self.tree.withheld().iter().collect();
        for siblings in withheld.chunk_by(|left, right| left.0.directory == right.0.directory) {
            let mut groups: Vec<Vec<(&Name, &Reason)>> = Vec::new();
            for (name, reason) in siblings {
                let is_alike = |group: &&mut Vec<(_, &Reason)>| {
                    discriminant(group[0].1) == discriminant(*reason)
                };
                match groups.iter_mut().find(is_alike) {
                    Some(group) => group.push((name, reason)),
                    None => groups.push(vec![(name, reason)]),
                }
            }
            for group in groups {
                self.name_group(&group, lines);
            }
        }
    }

    fn name_group(&self, group: &[(&Name, &Reason)], lines: &mut Warnings) {
        match group {
            [(name, reason), ..] if group.len() > MAX_NAMED_IN_DIRECTORY => lines.add(|| {
                let first = scrub(&self.saving.secrets, name.name.as_ref());
                let why = format!("{} names in it, such as {first}: {reason}", group.len());
                self.line(name.directory, &self.tree[name.directory].path, &why)
            }),
            _ => {
                for (name, reason) in group {
                    lines.add(|| self.line(name.directory, &self.tree.path_of(name), reason));
                }
            }
        }
    }

    /// This is what the user is told if the session is killed before the next round.
    fn name_unsaved(&self, lines: &mut Warnings) {
        let waiting = self.tree.unsaved.iter().chain(&self.tree.uninspected);
        let mut by_directory: BTreeMap<Id, Vec<&Name>> = BTreeMap::new();
        for name in waiting {
            by_directory.entry(name.directory).or_default().push(name);
        }
        let mut directories: BTreeSet<Id> = BTreeSet::new();
        for (id, names) in by_directory {
            if names.len() > MAX_NAMED_IN_DIRECTORY || self.tree[id].standing == Standing::New {
                directories.insert(self.top_of_new(id));
                continue;
            }
            for name in names {
                lines.add(|| self.line(id, &self.tree.path_of(name), &Reason::Unsaved));
            }
        }
        directories.extend(self.tree.unlisted.iter().map(|id| self.top_of_new(*id)));
        for id in directories {
            lines.add(|| self.line(id, &self.tree[id].path, &Reason::Unsaved));
        }
    }

    /// The outermost new directory around this one, or else itself.
    fn top_of_new(&self, id: Id) -> Id {
        let above = self.tree.upwards(id);
        let new = above.take_while(|(_, directory)| directory.standing == Standing::New);
        new.last().map_or(id, |(id, _)| id)
    }

    /// Those nearest the top come first.
    fn name_ignored(&self) -> Vec<String> {
        let path_of = |name: &Name| match self.tree[name.directory].role.area() {
            Area::Source => self.tree.path_of(name),
            Area::Output => Path::new(OUTPUT).join(self.tree.path_of(name)),
        };
        let mut paths: Vec<PathBuf> = self.tree.ignored().iter().map(path_of).collect();
        paths.sort_by_cached_key(|path| (path.iter().count(), path.clone()));
        let text = |path: &PathBuf| one_line(scrub(&self.saving.secrets, path));
        paths.iter().map(text).collect()
    }
}
