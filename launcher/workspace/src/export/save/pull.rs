//! Reads the files that have changed, the most valuable first.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use doberman_protocol::export::{Area, Kind};

use super::section::Arrived;
use super::tree::{File, Name, Role};
use super::{Pace, Saver, room};
use crate::export::artifacts::Download;
use crate::export::error::Error;
use crate::export::exported::Reason;
use crate::export::patch::{MAX_FILE_BYTES, Mode, Spool};
use crate::export::stream::{ExportStream, MAX_ITEMS, Received};

/// One request reads at most this much. A larger file is read in slices, with other files between them.
const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = 4 << 20;
/// A file may have grown since it was listed. Without this, it would be saved cut short.
const GROWTH_BYTES: u64 = 256 << 10;
/// A large file that keeps changing rests this many times as long as it took to read.
const REST_FACTOR: u32 = 4;
/// While listing goes on, a new tree of more names than this is not read: it may well be left out.
const CROWD: u64 = 2000;

/// The reading of large files.
#[derive(Default)]
pub struct Large {
    reading: Option<Reading>,
    /// When each may be read again.
    resting: HashMap<(Area, PathBuf), Instant>,
}

/// A file on its way in.
struct Reading {
    role: Role,
    path: PathBuf,
    /// As it was listed.
    kind: Kind,
    sink: Sink,
    offset: u64,
    began: Instant,
}

enum Sink {
    Change(Spool),
    File(Box<Download>),
}

impl Reading {
    fn take(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.offset += chunk.len() as u64;
        match &mut self.sink {
            Sink::Change(spool) => spool.write_all(chunk),
            Sink::File(download) => download.take(chunk),
        }
    }
}

fn size_of(kind: &Kind) -> u64 {
    match kind {
        Kind::File {
            size, sealed: None, ..
        } => *size,
        _ => 0,
    }
}

fn is_large(file: &File) -> bool {
    size_of(&file.kind) > BATCH_BYTES
}

impl Saver<'_> {
    pub(super) async fn pull(
        &mut self,
        stream: &mut ExportStream,
        deadline: Instant,
        pace: Pace,
    ) -> Result<(), Error> {
        // Deletions come first: a new file may be one of them under another name, which takes no room.
        let deletions = self.ranked(self.tree.unsaved.iter(), |_, file| {
            (file?.kind == Kind::Gone).then_some(())
        });
        for batch in deletions.chunks(BATCH_FILES) {
            self.save_deletions(batch, stream).await?;
            if Instant::now() >= deadline {
                return self.drop_removed();
            }
        }
        self.make_room();

        let small = self.small_files();
        let mut rest = small.as_slice();
        while !rest.is_empty() && !self.files.is_full() {
            let batch = self.next_batch(&mut rest);
            self.save_batch(batch, stream).await?;
            if Instant::now() >= deadline {
                break;
            }
        }
        // Even a flood of small files leaves a large one its slice.
        while self.read_slice(stream, pace).await? && Instant::now() < deadline {}
        self.drop_removed()
    }

    /// Leaves out new files until all fits.
    pub(super) fn make_room(&mut self) {
        let saving = self.saving;
        saving
            .edit_bytes
            .store(self.tree.edit_bytes, Ordering::Relaxed);
        let taken = self.tree.edit_bytes + saving.bundle_bytes.load(Ordering::Relaxed);
        let limit = saving.profile.output.max_size.bytes();
        room::limit_bytes(&mut self.tree, limit.saturating_sub(taken));
    }

    fn small_files(&self) -> Vec<Name> {
        let is_listing = !self.tree.unlisted.is_empty();
        let crowded = is_listing.then(|| room::most_crowded(&self.tree, CROWD));
        let is_crowded = |name: &Name| {
            let mut above = self.tree.upwards(name.directory);
            crowded
                .flatten()
                .is_some_and(|crowded| above.any(|(id, _)| id == crowded))
        };
        self.ranked(self.tree.unsaved.iter(), |name, file| {
            let file = file.filter(|file| file.kind != Kind::Gone && !is_large(file))?;
            (!is_crowded(name)).then_some(file.is_new)
        })
    }

    fn next_batch<'names>(&self, names: &mut &'names [Name]) -> &'names [Name] {
        let mut bytes = 0;
        let fits = |name: &&Name| {
            let before = bytes;
            bytes += self.tree.file(name).map_or(0, |file| size_of(&file.kind));
            before < BATCH_BYTES
        };
        let count = names.iter().take(BATCH_FILES).take_while(fits).count();
        names.split_off(..count).unwrap_or_default()
    }

    async fn save_batch(&mut self, batch: &[Name], stream: &mut ExportStream) -> Result<(), Error> {
        for area in [Area::Source, Area::Output] {
            let mut names = Vec::new();
            let mut wanted = Vec::new();
            for name in batch {
                let kind = self.tree.file(name).map(|file| file.kind.clone());
                match kind.filter(|_| self.tree[name.directory].role.area() == area) {
                    Some(Kind::File {
                        size, sealed: None, ..
                    }) => {
                        names.push(name);
                        wanted.push((self.tree.path_of(name), size));
                    }
                    Some(kind) => self.save_known(name, &kind)?,
                    None => {}
                }
            }
            let ranges: Vec<_> = wanted
                .iter()
                .map(|(path, size)| (path.as_path(), 0..size + GROWTH_BYTES))
                .collect();
            let mut arriving = None;
            let take = |position: usize, received: Received| {
                if arriving.is_none() {
                    arriving = self.begin(names[position])?;
                }
                self.receive(&mut arriving, received)
            };
            stream.enter(area, MAX_ITEMS);
            stream.read(&ranges, take).await?;
        }
        Ok(())
    }

    /// None for a file that was left out meanwhile.
    fn begin(&self, name: &Name) -> Result<Option<Reading>, Error> {
        let Some(file) = self.tree.file(name) else {
            return Ok(None);
        };
        let folder = &self.saving.folder;
        let role = self.tree[name.directory].role;
        let path = self.tree.path_of(name);
        let sink = if role == Role::WorkTree {
            Sink::Change(Spool::new(&folder.top))
        } else {
            let draft = folder
                .draft()
                .map_err(|source| folder.cannot_save(source))?;
            Sink::File(Box::new(Download::new(draft, &path, &self.saving.secrets)))
        };
        Ok(Some(Reading {
            role,
            path,
            kind: file.kind.clone(),
            sink,
            offset: 0,
            began: Instant::now(),
        }))
    }

    fn receive(&mut self, arriving: &mut Option<Reading>, received: Received) -> Result<(), Error> {
        let Some(mut reading) = arriving.take() else {
            return Ok(());
        };
        match received {
            Received::Chunk(chunk) => {
                let taken = reading.take(chunk);
                *arriving = Some(reading);
                taken.map_err(|source| self.saving.folder.cannot_save(source))
            }
            Received::End => self.finish(reading),
            Received::Unavailable => {
                self.note_unreadable(&reading);
                Ok(())
            }
        }
    }

    /// Most often it has just been removed, which the guest is about to say. An earlier version stays.
    fn note_unreadable(&mut self, reading: &Reading) {
        if let Some(name) = self.tree.find(reading.role.area(), &reading.path) {
            self.tree.unsaved.remove(&name);
            self.tree
                .update_file(&name, |file| file.kind = Kind::Special);
            self.tree.set_withheld(&name, Some(Reason::Unreadable));
        }
    }

    /// Reads one slice of a large file. False if there is none to read.
    async fn read_slice(&mut self, stream: &mut ExportStream, pace: Pace) -> Result<bool, Error> {
        let reading = match self.large.reading.take() {
            Some(reading) => Some(reading),
            None => self
                .next_large(pace)
                .map_or(Ok(None), |name| self.begin(&name))?,
        };
        let Some(mut reading) = reading else {
            return Ok(false);
        };
        let failed = |source| self.saving.folder.cannot_save(source);
        let area = reading.role.area();
        let path = reading.path.clone();
        let slice = next_slice(&reading);
        let mut is_there = true;
        let take = |_, received: Received| {
            match received {
                Received::Chunk(chunk) => reading.take(chunk).map_err(failed)?,
                Received::Unavailable => is_there = false,
                Received::End => {}
            }
            Ok(())
        };
        stream.enter(area, MAX_ITEMS);
        stream.read(&[(&path, slice.clone())], take).await?;
        if let Sink::File(download) = &mut reading.sink {
            download.draft.sync().map_err(failed)?;
        }

        if !is_there {
            self.note_unreadable(&reading);
        } else if reading.offset == slice.end && !next_slice(&reading).is_empty() {
            self.large.reading = Some(reading);
        } else {
            let rest = reading.began.elapsed() * REST_FACTOR;
            self.large
                .resting
                .retain(|_, until| *until > Instant::now());
            self.large
                .resting
                .insert((area, path.clone()), Instant::now() + rest);
            // Slices of two versions make no version, unless the second only added to the first.
            let now = stream.inspect(area, &[&path]).await?.pop();
            let now = now.map_or(Kind::Gone, |found| found.kind);
            if now == reading.kind || size_of(&now) > size_of(&reading.kind) {
                self.finish(reading)?;
            } else if let Some(name) = self.tree.find(area, &path) {
                self.note_change(name);
            }
        }
        Ok(true)
    }

    fn next_large(&self, pace: Pace) -> Option<Name> {
        let ranked = self.ranked(self.tree.unsaved.iter(), |name, file| {
            let file = file.filter(|file| is_large(file) && !self.is_resting(name, pace))?;
            Some((file.is_new, size_of(&file.kind)))
        });
        ranked.into_iter().next()
    }

    fn is_resting(&self, name: &Name, pace: Pace) -> bool {
        let key = (
            self.tree[name.directory].role.area(),
            self.tree.path_of(name),
        );
        let until = self.large.resting.get(&key);
        pace == Pace::Gentle && until.is_some_and(|until| *until > Instant::now())
    }

    /// How many files and directories are still to be saved, and the bytes of those files.
    pub fn waiting(&self) -> (usize, u64) {
        let files = self
            .tree
            .unsaved
            .iter()
            .filter_map(|name| self.tree.file(name));
        let bytes: u64 = files.map(|file| size_of(&file.kind)).sum();
        let read = self
            .large
            .reading
            .as_ref()
            .map_or(0, |reading| reading.offset);
        (self.tree.backlog(), bytes.saturating_sub(read))
    }

    /// How many of the unsaved files are resting.
    pub(super) fn resting(&self, pace: Pace) -> usize {
        let resting = self.large.resting.keys();
        let names = resting.filter_map(|(area, path)| self.tree.find(*area, path));
        let waiting = names.filter(|name| self.tree.unsaved.contains(name));
        waiting.filter(|name| self.is_resting(name, pace)).count()
    }

    fn finish(&mut self, reading: Reading) -> Result<(), Error> {
        let name = self.tree.find(reading.role.area(), &reading.path);
        let now = name.as_ref().and_then(|name| self.tree.file(name));
        let (Some(name), Some(now), Kind::File { mode, .. }) = (&name, now, &reading.kind) else {
            return Ok(());
        };
        let is_current = now.kind == reading.kind;
        let mode = Mode::of_permissions(*mode);
        match reading.sink {
            Sink::Change(spool) => {
                let content = spool.finish();
                let arrived = Arrived {
                    mode,
                    content: content.map_err(|source| self.saving.folder.cannot_save(source))?,
                    is_sealed: false,
                };
                self.keep_arrived(name, &reading.path, arrived)?;
            }
            Sink::File(download) => self.keep_file(name, *download, mode, reading.offset),
        }
        if !is_current && self.tree.file(name).is_some() {
            self.tree.unsaved.insert(name.clone());
        }
        Ok(())
    }
}

/// Empty once all that is wanted has been read.
fn next_slice(reading: &Reading) -> Range<u64> {
    let mut end = size_of(&reading.kind) + GROWTH_BYTES;
    if reading.role != Role::Artifacts {
        end = end.min(MAX_FILE_BYTES);
    }
    reading.offset..end.min(reading.offset + BATCH_BYTES)
}
