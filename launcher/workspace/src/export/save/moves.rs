//! Deletions, and the files among them that were only moved.
//!
//! The guest says where a deleted file lives on. That goes into its row, so that the deletion comes back only
//! with the new name; see `saved::steps`.

use std::path::{Path, PathBuf};

use doberman_protocol::export::Area;

use super::Saver;
use super::section::Now;
use super::tree::{Name, Role};
use crate::capture::git::ObjectId;
use crate::export::error::Error;
use crate::export::saved::renamable;
use crate::export::stream::ExportStream;

/// A deleted file that lives on.
pub struct Moved {
    pub from: PathBuf,
    /// Its content, if a patch may tell the move as a rename.
    pub id: Option<ObjectId>,
}

impl Saver<'_> {
    pub(super) async fn save_deletions(
        &mut self,
        names: &[Name],
        stream: &mut ExportStream,
    ) -> Result<(), Error> {
        let paths: Vec<_> = names.iter().map(|name| self.tree.path_of(name)).collect();
        let borrowed: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let places = stream.trace(&borrowed).await?;
        for ((name, path), moved_to) in names.iter().zip(&paths).zip(places) {
            self.forget_move(path);
            let now = Now::Deleted {
                moved_to: moved_to.as_deref(),
            };
            let judged = self.judge_change(path, now)?;
            if let Some(to) = moved_to {
                let row = judged.as_ref().ok().map(|judged| &judged.row);
                let told = row.filter(|row| row.objection.is_none());
                self.note_move(path, to, told.and_then(|row| renamable(row.old)));
            }
            self.keep_change(name, path, judged)?;
        }
        Ok(())
    }

    fn note_move(&mut self, from: &Path, to: PathBuf, id: Option<ObjectId>) {
        if let Some(name) = self.tree.find(Area::Source, &to) {
            self.tree.update_file(&name, |file| {
                if file.is_new && !file.is_stored {
                    file.bytes = 0;
                }
                file.is_new = false;
            });
        }
        self.moved_from.insert(from.to_owned(), to.clone());
        let from = from.to_owned();
        self.moved.insert(to, Moved { from, id });
    }

    /// The file that was saved as a move of this one must now stand by itself.
    pub(super) fn forget_move(&mut self, from: &Path) {
        let Some(to) = self.moved_from.remove(from) else {
            return;
        };
        if self.moved.get(&to).is_some_and(|moved| moved.from == from) {
            self.moved.remove(&to);
            self.save_again(&to);
        }
    }

    pub(super) fn save_again(&mut self, path: &Path) {
        let name = self.tree.find(Area::Source, path);
        if let Some(name) = name.filter(|name| self.tree.file(name).is_some()) {
            self.tree.unsaved.insert(name);
        }
    }

    pub(super) fn is_moved_here(&self, name: &Name) -> bool {
        let is_work_tree = self.tree[name.directory].role == Role::WorkTree;
        is_work_tree && !self.moved.is_empty() && self.moved.contains_key(&self.tree.path_of(name))
    }

    /// Asks again about each file that was moved to where nothing is watched: it may be gone by now.
    pub fn trace_again(&mut self) {
        let is_watched = |to: &Path| {
            let name = self.tree.find(Area::Source, to);
            name.is_some_and(|name| self.tree.file(&name).is_some())
        };
        let unwatched = self.moved.iter().filter(|(to, _)| !is_watched(to));
        let paths: Vec<_> = unwatched.map(|(_, moved)| moved.from.clone()).collect();
        for path in paths {
            self.save_again(&path);
        }
    }
}
