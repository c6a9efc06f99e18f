//! Brings one of the host's edits into the workspace, unless the workload has changed that name meanwhile.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use doberman_protocol::export::{Area, Kind, MAX_CHUNK, New, Placed};
use doberman_protocol::{Stream, WORKLOAD_ID};
use tokio::io::AsyncReadExt;

use crate::files::{self, Pinned};
use crate::seals::Seals;

const DIRECTORY_MODE: u32 = 0o755;
/// The host puts one file at a time.
const DRAFT: &str = ".doberman-sync";

/// An error is the stream's. What goes wrong with the file is in the answer.
pub async fn put(
    path: &Path,
    expected: &Kind,
    new: New,
    stream: &mut Stream,
    seals: &Seals,
) -> io::Result<Placed> {
    let is_as_expected = || {
        let found = files::inspect(Area::Source, path, seals)?;
        if found.kind == *expected {
            Ok(())
        } else {
            Err(io::Error::from(io::ErrorKind::AlreadyExists))
        }
    };
    let done = if matches!(new, New::Nothing) {
        is_as_expected().and_then(|()| remove(path))
    } else {
        let mut draft = Draft::new(path, &new, seals);
        if let New::File { size, .. } = new {
            receive(stream, size, &mut draft).await?;
        }
        draft.and_then(|draft| {
            is_as_expected()?;
            draft.place(path.file_name().unwrap_or_default())
        })
    };
    let found = done.and_then(|()| files::inspect(Area::Source, path, seals));
    Ok(found.map_or(Placed::Refused, |found| Placed::Done(found.kind)))
}

/// Takes all the bytes from the stream, even after the draft has failed.
async fn receive(stream: &mut Stream, size: u64, draft: &mut io::Result<Draft>) -> io::Result<()> {
    let mut content = stream.take(size);
    let mut buffer = vec![0; MAX_CHUNK];
    while content.limit() > 0 {
        let length = content.read(&mut buffer).await?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Ok(Draft {
            file: Some(file), ..
        }) = draft
            && let Err(error) = file.write_all(&buffer[..length])
        {
            *draft = Err(error);
        }
    }
    Ok(())
}

/// A file or link beside its place. Dropping it removes it.
struct Draft {
    parent: Pinned,
    /// Open while its content is still to come.
    file: Option<File>,
}

impl Draft {
    fn new(path: &Path, new: &New, seals: &Seals) -> io::Result<Self> {
        let mut draft = Self {
            parent: make_directories(path.parent().unwrap_or(path))?,
            file: None,
        };
        let create = |mode| {
            let mut options = OpenOptions::new();
            options.write(true).create_new(true).mode(mode);
            options.open(draft.path())
        };
        match *new {
            New::Nothing => {}
            New::Symlink(ref target) => symlink(target, draft.path())?,
            New::File { mode, .. } => draft.file = Some(create(mode)?),
            New::Sealed { mode, size, place } => {
                let hole = create(mode)?;
                hole.set_len(size)?;
                seals.add(place, hole)?;
            }
        }
        give_to_workload(&draft.path())?;
        Ok(draft)
    }

    fn path(&self) -> PathBuf {
        self.parent.path.join(DRAFT)
    }

    fn place(self, name: &OsStr) -> io::Result<()> {
        fs::rename(self.path(), self.parent.path.join(name))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path());
    }
}

fn make_directories(path: &Path) -> io::Result<Pinned> {
    let mut reached = files::root(Area::Source);
    let mut parent = Pinned::new(&reached)?;
    for name in path {
        let child = parent.path.join(name);
        if fs::DirBuilder::new()
            .mode(DIRECTORY_MODE)
            .create(&child)
            .is_ok()
        {
            give_to_workload(&child)?;
        }
        reached.push(name);
        parent = Pinned::new(&reached)?;
    }
    Ok(parent)
}

fn give_to_workload(path: &Path) -> io::Result<()> {
    lchown(path, Some(WORKLOAD_ID), Some(WORKLOAD_ID))
}

/// As git does, this removes the directories that it leaves empty.
fn remove(path: &Path) -> io::Result<()> {
    let through_parent = |path: &Path, remove: fn(PathBuf) -> io::Result<()>| {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let parent = Pinned::new(&files::root(Area::Source).join(path).with_file_name(""))?;
        remove(parent.path.join(name))
    };
    through_parent(path, fs::remove_file)?;
    for above in path.ancestors().skip(1) {
        if through_parent(above, fs::remove_dir).is_err() {
            break;
        }
    }
    Ok(())
}
