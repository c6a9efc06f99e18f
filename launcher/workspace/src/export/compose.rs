//! Turns the touched paths into `changes.patch`, one file at a time.
//!
//! A change that would show a secret goes, whole and unaltered, into a second patch that is set aside.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_protocol::SOURCE;
use doberman_protocol::export::Kind;
use secrecy::ExposeSecret;

use super::changes::Touched;
use super::landing::{Draft, Landing};
use super::patch::{Change, Form, Mode, Version};
use super::remote::Remote;
use super::tally::Reason;
use super::{Error, Exporter, PATCH};
use crate::capture::Was;
use crate::capture::git::ObjectId;

/// Both versions of a file, and its patch, are in memory at once.
pub const MAX_FILE_BYTES: u64 = 128 << 20;

struct Composer<'a, 'l> {
    exporter: &'a Exporter<'a>,
    landing: &'a mut Landing<'l>,
    patch: Draft,
    set_aside: Option<Draft>,
    /// Deleted files by content, any of which a new file may turn out to be a rename of.
    deleted: HashMap<ObjectId, Vec<&'a Touched<'a>>>,
}

pub async fn write_patch(
    exporter: &Exporter<'_>,
    touched: &[Touched<'_>],
    remote: &mut Remote,
    landing: &mut Landing<'_>,
) -> Result<(), Error> {
    let mut composer = Composer {
        exporter,
        patch: landing.draft()?,
        landing,
        set_aside: None,
        deleted: HashMap::new(),
    };
    // A guest cannot hold more than its two disks, whatever sizes it reports.
    let mut pull_left = exporter.profile.limits.disk.bytes().saturating_mul(2);
    let (mut local, mut pulled, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    for file in touched {
        let old_size = if let Some(Was::File { size, .. }) = file.was {
            size
        } else {
            0
        };
        let new_size = if let Some(Kind::File { size, .. }) = file.now {
            size
        } else {
            0
        };
        match &file.now {
            Some(Kind::File {
                shell: Some(index), ..
            }) if composer.is_as_sealed(file, *index) => {}
            _ if old_size.max(new_size) > MAX_FILE_BYTES || new_size > pull_left => {
                composer
                    .landing
                    .withhold(SOURCE, &file.path, &Reason::TooLargeToCompare);
            }
            None => composer.note_deletion(file)?,
            Some(Kind::File { shell: None, .. }) => {
                pull_left -= new_size;
                wanted.push((file.path.clone(), new_size));
                pulled.push(file);
            }
            Some(_) => {
                pull_left -= new_size;
                local.push(file);
            }
        }
    }
    for file in local {
        composer.add(file, Some(composer.local_content(file)?))?;
    }
    remote
        .read_whole(&wanted, |position, content| {
            if content.is_none() {
                composer
                    .landing
                    .withhold(SOURCE, &pulled[position].path, &Reason::Unreadable);
                return Ok(());
            }
            composer.add(pulled[position], content)
        })
        .await?;
    composer.finish()
}

impl<'a> Composer<'a, '_> {
    /// Whether this is a shell that nothing has happened to.
    fn is_as_sealed(&self, file: &Touched, index: usize) -> bool {
        let (
            Some(Was::File {
                is_executable,
                size,
                ..
            }),
            Some(Kind::File {
                mode,
                size: new_size,
                ..
            }),
        ) = (file.was, &file.now)
        else {
            return false;
        };
        let sealed = self.exporter.workspace.sealed.get(index);
        sealed.is_some_and(|sealed| sealed.display == Path::new(SOURCE).join(&file.path))
            && (is_executable, size) == (mode & 0o100 != 0, *new_size)
    }

    /// A link's target, or what an unfilled shell stands for: the host's original, at the size it has now.
    fn local_content(&self, file: &Touched) -> Result<Vec<u8>, Error> {
        match &file.now {
            Some(Kind::File {
                shell: Some(index),
                size,
                ..
            }) => {
                let sealed = self
                    .exporter
                    .workspace
                    .sealed
                    .get(*index)
                    .ok_or(Error::Violation("an unknown sealed file"))?;
                let mut content = sealed.bytes.expose_secret().to_owned();
                content.resize(usize::try_from(*size).unwrap_or(0), 0);
                Ok(content)
            }
            Some(Kind::Symlink(target)) => Ok(target.as_bytes().to_owned()),
            _ => Ok(Vec::new()),
        }
    }

    fn old_version(&self, file: &Touched) -> Result<Option<Version>, Error> {
        let (mode, content) = match file.was {
            Some(Was::File { is_executable, .. }) => (
                Mode::of_file(is_executable),
                self.exporter.workspace.read(&file.path)?,
            ),
            Some(Was::Symlink(target)) => (Mode::Symlink, target.as_os_str().as_bytes().to_owned()),
            _ => return Ok(None),
        };
        Ok(Some(Version {
            path: file.path.clone(),
            mode,
            content,
        }))
    }

    fn id_of(&self, content: &[u8]) -> ObjectId {
        self.exporter.workspace.original.format().blob_id(content)
    }

    /// Why no change to this file may be in the patch, whatever it is.
    fn objection(&self, file: &Touched) -> Option<Reason> {
        if self.exporter.workspace.original.is_altered(&file.path) {
            return Some(Reason::Altered);
        }
        matches!(
            file.was,
            Some(Was::File {
                is_ignored: true,
                ..
            })
        )
        .then_some(Reason::Sealed)
    }

    fn note_deletion(&mut self, file: &'a Touched<'a>) -> Result<(), Error> {
        match self.old_version(file)? {
            Some(old)
                if self.objection(file).is_none()
                    && old.mode != Mode::Symlink
                    && !old.content.is_empty() =>
            {
                self.deleted
                    .entry(self.id_of(&old.content))
                    .or_default()
                    .push(file);
                Ok(())
            }
            _ => self.add(file, None),
        }
    }

    fn add(&mut self, file: &Touched, content: Option<Vec<u8>>) -> Result<(), Error> {
        let mode = match file.now {
            Some(Kind::File { mode, .. }) => Mode::of_file(mode & 0o100 != 0),
            _ => Mode::Symlink,
        };
        let new = content.map(|content| Version {
            path: file.path.clone(),
            mode,
            content,
        });
        let mut old = self.old_version(file)?;
        if let (None, Some(new)) = (&old, &new)
            && new.mode != Mode::Symlink
            && let Some(renamed) = self.take_deleted(new)
        {
            old = self.old_version(renamed)?;
        }
        if old == new {
            return Ok(());
        }
        let change = Change { old, new };
        let is_unread_copy =
            matches!(file.now, Some(Kind::File { shell: Some(_), .. })) && !change.keeps_content();
        let objection = self
            .objection(file)
            .or(is_unread_copy.then_some(Reason::Sealed));
        self.emit(&file.path, &change, objection)
    }

    /// A deleted file with the same content, by preference one of the same name.
    fn take_deleted(&mut self, new: &Version) -> Option<&'a Touched<'a>> {
        const CANDIDATES: usize = 64;
        let id = (!self.deleted.is_empty()).then(|| self.id_of(&new.content))?;
        let files = self
            .deleted
            .get_mut(&id)
            .filter(|files| !files.is_empty())?;
        let namesake = files
            .iter()
            .take(CANDIDATES)
            .position(|file| file.path.file_name() == new.path.file_name());
        Some(files.remove(namesake.unwrap_or(0)))
    }

    fn emit(
        &mut self,
        path: &Path,
        change: &Change,
        objection: Option<Reason>,
    ) -> Result<(), Error> {
        let format = self.exporter.workspace.original.format();
        let scanned = |form| {
            let rendered = change.render(format, form);
            let shown = [
                path.as_os_str().as_bytes(),
                &rendered.before,
                &rendered.after,
            ];
            let verdict = shown
                .into_iter()
                .try_for_each(|bytes| self.landing.scan(bytes));
            (rendered.text, verdict)
        };
        let (text, verdict) = match scanned(Form::Readable) {
            // A deletion can be told without the deleted lines.
            (_, Err(_)) if change.new.is_none() => scanned(Form::Binary),
            scanned => scanned,
        };
        if !self.landing.reserve(text.len() as u64) {
            self.landing.withhold(SOURCE, path, &Reason::OverLimit);
            return Ok(());
        }
        if let Some(reason) = verdict.err().map(Reason::Secret).or(objection) {
            self.landing.withhold(SOURCE, path, &reason);
            let draft = self
                .set_aside
                .take()
                .map_or_else(|| self.landing.draft(), Ok)?;
            return self.set_aside.insert(draft).write(&text);
        }
        if let Some(why) = change.hazard() {
            self.landing.flag(path, why);
        }
        self.patch.write(&text)
    }

    fn finish(mut self) -> Result<(), Error> {
        let mut deleted: Vec<_> = std::mem::take(&mut self.deleted)
            .into_values()
            .flatten()
            .collect();
        deleted.sort_by_key(|file| -> &PathBuf { &file.path });
        deleted
            .into_iter()
            .try_for_each(|file| self.add(file, None))?;
        if let Some(draft) = self.set_aside {
            self.landing.set_aside_own(draft, PATCH)?;
        }
        self.landing.publish_own(self.patch, PATCH)
    }
}
