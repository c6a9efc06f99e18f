//! The members of a layer's tar archive.
//!
//! The `tar` crate splits pax records at every newline, which loses such values as a capability set
//! that holds the byte 0x0a, and it reads them without a limit. So they are read here, ahead of it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use tar::{EntryType, Header};

use crate::disk::{Content, Kind, Meta, Timestamp};
use crate::error::Cause;

const TAR_BLOCK: u64 = 512;
/// For one member's long names or pax records.
const MAX_EXTENSION_BYTES: usize = 1 << 20;
/// Old GNU sparse files are expanded in memory.
const MAX_SPARSE_BYTES: u64 = 1 << 30;

pub(super) struct Member {
    pub path: PathBuf,
    pub meta: Meta,
    /// Only those that mean something in a guest.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    pub body: Body,
}

pub(super) enum Body {
    Node(Kind),
    HardLink(PathBuf),
}

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// Hands each member to `take`. A file's content is a range of `archive`.
pub(super) fn read(
    archive: &Arc<File>,
    mut take: impl FnMut(Member) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let length = archive.metadata()?.len();
    let mut reader = tar::Archive::new(&**archive);
    let mut entries = reader.entries_with_seek()?;
    let mut position = 0;
    loop {
        let records = records_at(archive, position)?;
        let Some(mut entry) = entries.next().transpose()? else {
            return Ok(());
        };
        let entry_type = entry.header().entry_type();
        position = entry.raw_file_position().saturating_add(entry.size());
        let path = PathBuf::from(OsStr::from_bytes(
            records
                .get(&b"path"[..])
                .map_or(&*entry.path_bytes(), |path| path),
        ));
        let taken = match entry_type {
            EntryType::XGlobalHeader => Ok(()),
            _ if position > length && entry_type != EntryType::GNUSparse => {
                Err("the archive ends inside it".into())
            }
            _ => member(path.clone(), &mut entry, &records, archive).and_then(&mut take),
        };
        taken.map_err(|cause| format!("{:?}: {cause}", path.to_string_lossy()))?;
        if entry_type == EntryType::GNUSparse {
            position = (&**archive).stream_position()?;
        }
        position = position
            .checked_next_multiple_of(TAR_BLOCK)
            .ok_or("a size is out of range")?;
    }
}

/// The pax records among the extension headers that start at `position`.
fn records_at(archive: &File, mut position: u64) -> Result<Records, Cause> {
    let mut records = Records::new();
    let mut header = Header::new_old();
    while archive
        .read_exact_at(header.as_mut_bytes(), position)
        .is_ok()
    {
        let kind = header.entry_type();
        if !(kind.is_pax_local_extensions() || kind.is_gnu_longname() || kind.is_gnu_longlink()) {
            break;
        }
        let size = usize::try_from(header.entry_size()?)
            .ok()
            .filter(|size| *size <= MAX_EXTENSION_BYTES);
        let mut bytes = vec![0; size.ok_or("a member's header is larger than 1 MiB")?];
        archive.read_exact_at(&mut bytes, position + TAR_BLOCK)?;
        if kind.is_pax_local_extensions() {
            records = parse_records(&bytes).ok_or("a pax header is broken")?;
        }
        position += TAR_BLOCK + (bytes.len() as u64).next_multiple_of(TAR_BLOCK);
    }
    Ok(records)
}

/// Each record is `LENGTH KEY=VALUE\n`, where the length counts itself.
fn parse_records(mut bytes: &[u8]) -> Option<Records> {
    let mut records = Records::new();
    while !bytes.is_empty() {
        let digits = bytes.split(|byte| *byte == b' ').next()?;
        let (record, rest) = bytes.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
        let mut parts = record
            .get(digits.len() + 1..)?
            .strip_suffix(b"\n")?
            .splitn(2, |byte| *byte == b'=');
        records.insert(parts.next()?.to_vec(), parts.next()?.to_vec());
        bytes = rest;
    }
    Some(records)
}

fn member(
    path: PathBuf,
    entry: &mut tar::Entry<&File>,
    records: &Records,
    archive: &Arc<File>,
) -> Result<Member, Cause> {
    let text = |key: &str| {
        records
            .get(key.as_bytes())
            .map(|value| String::from_utf8_lossy(value))
    };
    if records.keys().any(|key| key.starts_with(b"GNU.sparse.")) {
        return Err("sparse files in pax form are not supported".into());
    }
    if text("size").is_some_and(|size| size.parse() != Ok(entry.size())) {
        return Err("its size is unclear".into());
    }
    let header = entry.header().clone();
    // Some tools leave numeric fields blank.
    let id = |key, field: io::Result<u64>| {
        let id = text(key).map_or(Some(field.unwrap_or(0)), |id| id.parse().ok());
        id.and_then(|id| u32::try_from(id).ok())
            .ok_or("its owner is out of range")
    };
    let mtime = match text("mtime") {
        Some(time) => timestamp(&time).ok_or("its time is not a number")?,
        None => Timestamp {
            seconds: header.mtime().unwrap_or(0).cast_signed(),
            nanoseconds: 0,
        },
    };
    let meta = Meta {
        mode: header.mode()?,
        uid: id("uid", header.uid())?,
        gid: id("gid", header.gid())?,
        mtime,
    };

    let target = records
        .get(&b"linkpath"[..])
        .cloned()
        .or_else(|| entry.link_name_bytes().map(Into::into));
    let target = target
        .map(|target| PathBuf::from(OsStr::from_bytes(&target)))
        .ok_or("the link has no target");
    let device = || {
        io::Result::Ok((
            header.device_major()?.unwrap_or(0),
            header.device_minor()?.unwrap_or(0),
        ))
    };
    let kind = match header.entry_type() {
        EntryType::Link => {
            return Ok(Member {
                path,
                meta,
                xattrs: Vec::new(),
                body: Body::HardLink(target?),
            });
        }
        EntryType::Directory => Kind::Directory,
        EntryType::Regular if path.as_os_str().as_bytes().ends_with(b"/") => Kind::Directory,
        EntryType::Regular | EntryType::Continuous => Kind::File(Content::Range {
            file: archive.clone(),
            offset: entry.raw_file_position(),
            size: entry.size(),
        }),
        EntryType::GNUSparse if entry.size() > MAX_SPARSE_BYTES => {
            return Err("it is sparse and over 1 GiB".into());
        }
        EntryType::GNUSparse => {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            Kind::File(Content::Bytes(bytes))
        }
        EntryType::Symlink => Kind::Symlink(target?),
        EntryType::Char => device().map(|(major, minor)| Kind::CharDevice { major, minor })?,
        EntryType::Block => device().map(|(major, minor)| Kind::BlockDevice { major, minor })?,
        EntryType::Fifo => Kind::Fifo,
        other => return Err(format!("{other:?} is not a kind of file").into()),
    };
    let xattrs = records
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?, value)));
    let xattrs = xattrs
        .filter(|(name, _)| is_kept(name))
        .map(|(name, value)| (name.to_vec(), value.clone()));
    Ok(Member {
        path,
        meta,
        xattrs: xattrs.collect(),
        body: Body::Node(kind),
    })
}

/// The disk becomes an overlay's layer, and a builder's security labels mean nothing in a guest.
fn is_kept(xattr: &[u8]) -> bool {
    let is_known = [&b"user."[..], b"security.", b"trusted."]
        .iter()
        .any(|prefix| xattr.starts_with(prefix));
    is_known && !xattr.starts_with(b"trusted.overlay.") && xattr != b"security.selinux"
}

fn timestamp(text: &str) -> Option<Timestamp> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Timestamp {
        seconds: seconds.parse().ok()?,
        nanoseconds: format!("{fraction:0<9.9}").parse().ok()?,
    })
}
