//! Lists and reads the workload's results for the host.
//!
//! The workload may still be running, and this process is root: no link is ever followed. Nothing here
//! is a check on what leaves; the host makes those.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_protocol::export::{Area, Content, Item, Kind, MAX_CHUNK, Page, Request, Scope};
use doberman_protocol::{Error, MAX_COMMAND, MAX_REPORT, Stream, receive_within, send};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use tokio::io::AsyncWriteExt;

use crate::sandbox::{SCRATCH, TREE};
use crate::seals::Seals;

/// Overlayfs marks a directory with one of these when its content does not come from the same path below.
const REPLACEMENT_MARKS: [&str; 2] = ["trusted.overlay.opaque", "trusted.overlay.redirect"];

pub async fn serve(mut stream: Stream, seals: Arc<Seals>) -> Result<(), Error> {
    loop {
        match receive_within(&mut stream, MAX_COMMAND).await {
            Ok(Request::List {
                area,
                directories,
                mut limit,
            }) => {
                for (path, scope) in directories {
                    let items = list(area, &path, scope, &seals, limit).ok();
                    limit -= items.as_ref().map_or(0, Vec::len);
                    send_pages(&mut stream, items).await?;
                }
            }
            Ok(Request::Read { area, files }) => {
                let mut buffer = vec![0; MAX_CHUNK];
                for (path, size) in files {
                    let file = open_content(&root(area).join(path), &seals).ok();
                    send_content(&mut stream, file.map(|file| file.take(size)), &mut buffer)
                        .await?;
                }
            }
            Err(Error::Closed) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn root(area: Area) -> PathBuf {
    match area {
        Area::Source => Path::new(TREE).join("source"),
        Area::Output => Path::new(SCRATCH).join("output"),
    }
}

/// Holds on to what is at `path` without opening it, and gives a path that leads there whatever is renamed.
fn pin(path: &Path) -> io::Result<(File, PathBuf)> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let pinned = File::from(openat2(AT_FDCWD, path, how)?);
    let path = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    Ok((pinned, path.into()))
}

fn list(
    area: Area,
    path: &OsStr,
    scope: Scope,
    seals: &Seals,
    limit: usize,
) -> io::Result<Vec<Item>> {
    let (_merged, merged) = pin(&root(area).join(path))?;
    let upper = match scope {
        Scope::All => None,
        Scope::Touched => match pin(&Path::new(SCRATCH).join("upper/source").join(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            pinned => Some(pinned?),
        },
    };
    let upper = upper.as_ref().map(|(_, path)| path);
    let mut items = Vec::new();
    for entry in fs::read_dir(upper.unwrap_or(&merged))? {
        if items.len() == limit {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let name = entry?.file_name();
        let kind = match fs::symlink_metadata(merged.join(&name)) {
            Ok(status) if status.is_dir() => {
                let is_merged = upper.is_some_and(|upper| {
                    REPLACEMENT_MARKS
                        .iter()
                        .all(|mark| matches!(xattr::get(upper.join(&name), mark), Ok(None)))
                });
                Kind::Directory(if is_merged {
                    Scope::Touched
                } else {
                    Scope::All
                })
            }
            Ok(status) if status.is_file() => Kind::File {
                mode: status.mode(),
                size: status.len(),
                sealed: seals.unfilled(&status),
            },
            Ok(status) if status.is_symlink() => {
                Kind::Symlink(fs::read_link(merged.join(&name))?.into())
            }
            Ok(_) => Kind::Special,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Kind::Gone,
            Err(error) => return Err(error),
        };
        items.push(Item { name, kind });
    }
    Ok(items)
}

async fn send_pages(stream: &mut Stream, items: Option<Vec<Item>>) -> Result<(), Error> {
    // In JSON a byte of a name takes up to four, and the rest of an item fewer than this.
    const ITEM_BYTES: usize = 128;
    let Some(items) = items else {
        return send(stream, &Page::Cut).await;
    };
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in items {
        if bytes > MAX_REPORT / 2 {
            send(stream, &Page::More(std::mem::take(&mut page))).await?;
            bytes = 0;
        }
        let target = if let Kind::Symlink(target) = &item.kind {
            target.len()
        } else {
            0
        };
        bytes += ITEM_BYTES + 4 * (item.name.len() + target);
        page.push(item);
    }
    send(stream, &Page::Last(page)).await
}

fn open_content(path: &Path, seals: &Seals) -> io::Result<File> {
    let (pinned, path) = pin(path)?;
    let status = pinned.metadata()?;
    if status.is_file() && seals.unfilled(&status).is_none() {
        File::open(path)
    } else {
        Err(io::ErrorKind::InvalidInput.into())
    }
}

async fn send_content(
    stream: &mut Stream,
    file: Option<impl Read>,
    buffer: &mut [u8],
) -> Result<(), Error> {
    let Some(mut file) = file else {
        return send(stream, &Content::Unavailable).await;
    };
    // A small file leaves in one write, which under emulation costs more than the copy does.
    let mut pending = Vec::new();
    send(&mut pending, &Content::Bytes).await?;
    loop {
        let length = file.read(buffer)?;
        pending.extend_from_slice(
            &u32::try_from(length)
                .map_err(|_| Error::Malformed)?
                .to_be_bytes(),
        );
        pending.extend_from_slice(&buffer[..length]);
        if length == 0 || pending.len() >= MAX_CHUNK {
            stream.write_all(&pending).await?;
            pending.clear();
        }
        if length == 0 {
            return Ok(stream.flush().await?);
        }
    }
}
