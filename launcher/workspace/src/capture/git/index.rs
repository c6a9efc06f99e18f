//! Git's index file: read on the host, and written anew for the guest.
//!
//! The format is in git's `gitformat-index` manual page. Versions 2 to 4 are read; a split, sparse or
//! otherwise unknown index is listed by git itself, at the cost of its cached file times.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use doberman_images::disk::Timestamp;

use super::{Format, ObjectId, Repository};
use crate::capture::Error;
use crate::capture::entry::{mtime_of, open_file};

pub const SUBMODULE: u32 = 0o160_000;
pub const SYMLINK: u32 = 0o120_000;

const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
const STAGE_SHIFT: u16 = 12;
const SKIP_WORKTREE: u16 = 0x4000;
/// Ten 32-bit fields of `stat` data start each entry.
const STAT_BYTES: usize = 40;

#[derive(Debug, Default)]
pub struct Index {
    /// Sorted by path.
    pub items: Vec<Item>,
    /// The `TREE` extension, which spares `git status` from reading every tree.
    trees: Option<Vec<u8>>,
    written: Timestamp,
}

#[derive(Debug)]
pub struct Item {
    pub path: Vec<u8>,
    pub id: ObjectId,
    pub mode: u32,
    /// As git last saw the file: ctime and mtime in two halves each, device, inode, mode, uid, gid, size.
    seen: [u32; 10],
    /// The stage and "assume unchanged".
    flags: u16,
    extended_flags: u16,
}

/// What the guest's git is told about a file.
pub enum Belief {
    /// Unchanged for as long as it has this mtime and size.
    Clean(Timestamp, u64),
    /// Changed for as long as it has this size, which git sees without opening it.
    Modified(u64),
    /// Git compares the content.
    Unknown,
    /// Absent on purpose.
    Skipped,
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "git keeps only the low half of these numbers"
)]
fn low_half(number: u64) -> u32 {
    number as u32
}

impl Item {
    pub fn new(path: &[u8], id: ObjectId, mode: u32) -> Self {
        Self {
            path: path.to_owned(),
            id,
            mode,
            seen: [0; 10],
            flags: 0,
            extended_flags: 0,
        }
    }
}

impl Index {
    pub fn of(items: Vec<Item>) -> Self {
        Self {
            items,
            ..Self::default()
        }
    }

    pub fn read(repository: &Repository) -> Result<Self, Error> {
        let path = repository.private.join("index");
        let Ok((mut file, status)) = open_file(&path) else {
            return Self::list(repository);
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)
            .map_err(Error::reading(&path))?;
        match Self::parse(&bytes, repository.config.format()) {
            Some(index) => Ok(Self {
                written: mtime_of(&status),
                ..index
            }),
            None => Self::list(repository),
        }
    }

    fn parse(bytes: &[u8], format: Format) -> Option<Self> {
        let body = bytes.get(..bytes.len().checked_sub(format.length())?)?;
        let mut rest = body.strip_prefix(b"DIRC")?;
        let version = Some(u32::from_be_bytes(take(&mut rest)?))
            .filter(|version| (2..=4).contains(version))?;
        let count = u32::from_be_bytes(take(&mut rest)?);
        let mut index = Self::default();
        for _ in 0..count {
            let previous = index.items.last().map_or(&[][..], |item| &item.path);
            index
                .items
                .push(parse_item(&mut rest, version, format, previous)?);
        }
        while !rest.is_empty() {
            let name: [u8; 4] = take(&mut rest)?;
            let length = u32::from_be_bytes(take(&mut rest)?);
            let content = rest.split_off(..length as usize)?;
            match &name {
                b"TREE" => index.trees = Some(content.to_owned()),
                [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
        }
        Some(index)
    }

    fn list(repository: &Repository) -> Result<Self, Error> {
        let listing = repository.output(&["ls-files", "--stage", "-t", "-z"])?;
        let items = listing.split(|byte| *byte == 0).filter_map(|line| {
            let (fields, path) = split_listed(line)?;
            let [tag, mode, id, stage] = fields[..] else {
                return None;
            };
            Some(Item {
                flags: (stage.parse::<u16>().ok()? & 3) << STAGE_SHIFT,
                extended_flags: if tag == "S" { SKIP_WORKTREE } else { 0 },
                ..Item::new(
                    path,
                    ObjectId::from_hex(id.as_bytes())?,
                    u32::from_str_radix(mode, 8).ok()?,
                )
            })
        });
        Ok(Self::of(items.collect()))
    }

    /// Keeps what is inside `folder`, which ends in a slash, with paths that start there.
    pub fn narrow_to(&mut self, folder: &[u8]) {
        self.items.retain(|item| item.path.starts_with(folder));
        self.items
            .iter_mut()
            .for_each(|item| drop(item.path.drain(..folder.len())));
        self.trees = None;
    }

    /// The first item whose path is `path` or comes after it.
    pub fn at_or_after(&self, path: &[u8]) -> Option<&Item> {
        self.items.get(
            self.items
                .partition_point(|item| item.path.as_slice() < path),
        )
    }

    /// Whether the file must still have the content that git recorded.
    pub fn vouches_for(&self, item: &Item, status: &Metadata) -> bool {
        let times = [
            status.ctime(),
            status.ctime_nsec(),
            status.mtime(),
            status.mtime_nsec(),
        ];
        // A file that changed in the tick in which the index was written may have changed again.
        (status.ctime(), status.ctime_nsec())
            < (self.written.seconds, self.written.nanoseconds.into())
            && item.seen[..4] == times.map(|time| low_half(time.cast_unsigned()))
            && item.seen[9] == low_half(status.len())
    }

    pub fn encode(&self, format: Format, mut belief_in: impl FnMut(&Item) -> Belief) -> Vec<u8> {
        let mut bytes = [
            *b"DIRC",
            2_u32.to_be_bytes(),
            low_half(self.items.len() as u64).to_be_bytes(),
        ]
        .concat();
        for item in &self.items {
            let mut extended_flags = item.extended_flags;
            let (mtime, size) = match belief_in(item) {
                Belief::Clean(mtime, size) => (mtime, low_half(size)),
                // To git a size of zero means "compare the content".
                Belief::Modified(size) => {
                    (Timestamp::default(), low_half(size).wrapping_add(1).max(1))
                }
                Belief::Unknown => (Timestamp::default(), 0),
                Belief::Skipped => {
                    extended_flags |= SKIP_WORKTREE;
                    (Timestamp::default(), 0)
                }
            };
            let start = bytes.len();
            let seconds = low_half(mtime.seconds.cast_unsigned());
            let fields = [
                0,
                0,
                seconds,
                mtime.nanoseconds,
                0,
                0,
                item.mode,
                0,
                0,
                size,
            ];
            bytes.extend_from_slice(fields.map(u32::to_be_bytes).as_flattened());
            bytes.extend_from_slice(item.id.as_bytes());
            let flags = item.flags
                | u16::try_from(item.path.len())
                    .unwrap_or(u16::MAX)
                    .min(NAME_LENGTH);
            if extended_flags == 0 {
                bytes.extend_from_slice(&flags.to_be_bytes());
            } else {
                bytes.extend_from_slice(
                    [flags | EXTENDED, extended_flags]
                        .map(u16::to_be_bytes)
                        .as_flattened(),
                );
                bytes[4..8].copy_from_slice(&3_u32.to_be_bytes());
            }
            bytes.extend_from_slice(&item.path);
            bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
        }
        if let Some(trees) = &self.trees {
            bytes.extend([*b"TREE", low_half(trees.len() as u64).to_be_bytes()].as_flattened());
            bytes.extend_from_slice(trees);
        }
        bytes.extend(format.digest(&bytes));
        bytes
    }
}

/// Splits a line of `ls-files` or `ls-tree` into its fields and its path.
pub fn split_listed(line: &[u8]) -> Option<(Vec<&str>, &[u8])> {
    let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
    Some((
        str::from_utf8(fields).ok()?.split_whitespace().collect(),
        &path[1..],
    ))
}

fn take<const LENGTH: usize>(rest: &mut &[u8]) -> Option<[u8; LENGTH]> {
    rest.split_off(..LENGTH)?.try_into().ok()
}

fn parse_item(rest: &mut &[u8], version: u32, format: Format, previous: &[u8]) -> Option<Item> {
    let start = rest.len();
    let fields: [u8; STAT_BYTES] = take(rest)?;
    let seen: [u32; 10] =
        std::array::from_fn(|field| u32::from_be_bytes(fields.as_chunks().0[field]));
    let id = ObjectId::from_bytes(rest.split_off(..format.length())?)?;
    let flags = u16::from_be_bytes(take(rest)?);
    let extended_flags = if flags & EXTENDED == 0 {
        0
    } else {
        u16::from_be_bytes(take(rest)?)
    };
    // Version 4 says how much of the previous path to drop, and has no padding.
    let shared = if version == 4 {
        &previous[..previous.len().checked_sub(parse_offset(rest)?)?]
    } else {
        &[]
    };
    let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    rest.split_off(..=name.len())?;
    if version < 4 {
        let used = start - rest.len();
        rest.split_off(..used.next_multiple_of(8) - used)?;
    }
    let flags = flags & !(EXTENDED | NAME_LENGTH);
    Some(Item {
        path: [shared, name].concat(),
        id,
        mode: seen[6],
        seen,
        flags,
        extended_flags,
    })
}

fn parse_offset(rest: &mut &[u8]) -> Option<usize> {
    let mut offset = 0_usize;
    loop {
        let [byte] = take(rest)?;
        offset = offset.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(offset);
        }
        offset = offset.checked_add(1)?;
    }
}
