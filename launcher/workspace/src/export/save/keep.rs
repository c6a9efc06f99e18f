//! Puts a file that has been read into the session's folder, and takes out what no longer belongs there.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use doberman_protocol::SOURCE;
use doberman_protocol::export::Kind;

use super::Saver;
use super::files::Place;
use super::section::{Arrived, Judged, Now};
use super::tree::{Name, Removal, Removed, Role};
use crate::capture::Was;
use crate::export::artifacts::{self, Download};
use crate::export::draft::PRIVATE_FILE;
use crate::export::error::Error;
use crate::export::exported::Reason;
use crate::export::patch::{Content, MAX_FILE_BYTES, Mode, Spool};
use crate::export::stream::violation;
use crate::export::surroundings::check_makes_no_repository;

impl Saver<'_> {
    /// Saves what need not be read from the guest: a link, or a sealed file that was never opened. That
    /// stands for the host's original, at the size that the file has now.
    pub(super) fn save_known(&mut self, name: &Name, kind: &Kind) -> Result<(), Error> {
        let path = self.tree.path_of(name);
        let arrived = match *kind {
            Kind::Symlink(ref target) => Arrived {
                mode: Mode::Symlink,
                content: Content::Memory(target.as_bytes().into()),
                is_sealed: false,
            },
            Kind::File {
                mode,
                size,
                sealed: Some(place),
                ..
            } => {
                let mode = Mode::of_permissions(mode);
                let Some((first_seen, bytes)) = self.base.sealed(place) else {
                    return Err(violation("an unknown sealed file"));
                };
                let is_as_it_was = matches!(self.base.was(&path),
                    Some(Was::File { is_executable, size: old_size, .. })
                    if Mode::of_file(is_executable) == mode && old_size == size);
                let is_stored = self.tree.file(name).is_some_and(|file| file.is_stored);
                if first_seen == Path::new(SOURCE).join(&path) && is_as_it_was && !is_stored {
                    self.tree.unsaved.remove(name);
                    return Ok(());
                }
                if size > MAX_FILE_BYTES {
                    self.tree.withhold(name, Reason::TooLargeForPatch);
                    return Ok(());
                }
                let mut spool = Spool::new(&self.saving.folder.top);
                let resized = io::copy(&mut bytes.chain(io::repeat(0)).take(size), &mut spool);
                let content = resized.and_then(|_| spool.finish());
                Arrived {
                    mode,
                    content: content.map_err(|source| self.saving.folder.cannot_save(source))?,
                    is_sealed: true,
                }
            }
            _ => {
                self.tree.unsaved.remove(name);
                return Ok(());
            }
        };
        self.keep_arrived(name, &path, arrived)
    }

    pub(super) fn keep_arrived(
        &mut self,
        name: &Name,
        path: &Path,
        arrived: Arrived,
    ) -> Result<(), Error> {
        self.forget_move(path);
        let judged = self.judge_change(path, Now::File(arrived))?;
        self.keep_change(name, path, judged)
    }

    pub(super) fn keep_change(
        &mut self,
        name: &Name,
        path: &Path,
        judged: Result<Judged, Reason>,
    ) -> Result<(), Error> {
        self.tree.unsaved.remove(name);
        let Some(file) = self.tree.file(name) else {
            return Ok(());
        };
        let judged = judged.and_then(|judged| {
            let other_edits = self.tree.edit_bytes - if file.is_new { 0 } else { file.bytes };
            let fits = other_edits + judged.bytes() <= self.saving.profile.output.max_size.bytes();
            if fits {
                Ok(judged)
            } else {
                Err(Reason::OverLimit)
            }
        });
        let judged = match judged {
            Ok(judged) => judged,
            Err(reason) => {
                self.tree.remove_file(name, Removal::LeftOut);
                self.tree.set_withheld(name, Some(reason));
                return Ok(());
            }
        };
        // The id of a secret file would let a reader test guesses.
        if judged.is_unchanged() && !file.is_stored && self.base.is_sealed(path) {
            return Ok(());
        }
        let bytes = judged.bytes();
        let stored = self.store_change(path, judged);
        stored.map_err(|source| self.saving.folder.cannot_save(source))?;
        self.note_stored(name, bytes);
        Ok(())
    }

    pub(super) fn keep_file(
        &mut self,
        name: &Name,
        mut download: Download,
        mode: Mode,
        bytes: u64,
    ) {
        self.tree.unsaved.remove(name);
        let role = self.tree[name.directory].role;
        let path = self.tree.path_of(name);
        let objection = download.objection();
        let objection = objection.or_else(|| check_makes_no_repository(&path).err());
        let draft = download.draft;
        match (role, &objection) {
            (Role::Lfs, Some(_)) => {}
            (Role::Lfs, None) => {
                // An object that is still being written has another hash.
                let digest = draft
                    .digest()
                    .map(|digest| digest.hex())
                    .unwrap_or_default();
                if name.name == *digest {
                    self.files
                        .put(Place::Lfs, digest.as_ref(), draft, PRIVATE_FILE);
                }
            }
            (_, Some(_)) => {
                self.files.remove(Place::Results, &path);
                self.files.put(Place::SetAside, &path, draft, PRIVATE_FILE);
                self.has_set_aside = true;
            }
            (_, None) => {
                let permissions = artifacts::permissions(mode);
                if self.has_set_aside {
                    self.files.remove(Place::SetAside, &path);
                }
                self.files.put(Place::Results, &path, draft, permissions);
            }
        }
        self.tree.set_withheld(name, objection);
        self.note_stored(name, bytes);
    }

    fn note_stored(&mut self, name: &Name, bytes: u64) {
        self.tree.update_file(name, |file| {
            file.bytes = bytes;
            file.is_stored = true;
        });
        self.make_room();
    }

    /// Takes out of the folder what the tree no longer has.
    pub(super) fn drop_removed(&mut self) -> Result<(), Error> {
        for removed in std::mem::take(&mut self.tree.removed) {
            let Removed { role, path, .. } = &removed;
            match role {
                Role::Git | Role::Refs | Role::InnerGit => self.saving.note_moved_refs(),
                Role::WorkTree => {
                    self.forget_move(path);
                    if let Some(moved) = self.moved.get(path) {
                        self.save_again(&moved.from.clone());
                    }
                }
                Role::Artifacts | Role::Lfs => {}
            }
            let name = self.tree.find(role.area(), path);
            let file = name.and_then(|name| self.tree.file(&name));
            if !removed.is_stored || file.is_some_and(|file| file.is_stored) {
                continue;
            }
            match role {
                Role::WorkTree => {
                    let dropped = self.remove_change(path, removed.removal);
                    dropped.map_err(|source| self.saving.folder.cannot_save(source))?;
                }
                Role::Artifacts => {
                    self.files.remove(Place::Results, path);
                    self.files.remove(Place::SetAside, path);
                }
                Role::Lfs => {
                    let name = path.file_name().unwrap_or_default();
                    self.files.remove(Place::Lfs, name.as_ref());
                }
                Role::Git | Role::Refs | Role::InnerGit => {}
            }
        }
        Ok(())
    }
}
