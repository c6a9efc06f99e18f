//! Git's index file: read on the host, and written anew for the guest.
//!
//! The format is in git's `gitformat-index` manual page. Versions 2 to 4 are read; a split, sparse or
//! otherwise unknown index is listed by git itself, at the cost of its cached file times.

use std::ffi::CStr;
use std::io;
use std::ops::RangeInclusive;

use doberman_images::disk::Timestamp;

use super::object_id::{Format, ObjectId};
use super::repository::Repository;
use crate::capture::error::Error;
use crate::capture::host_path::Status;

pub const SUBMODULE: u32 = 0o160_000;
pub const SYMLINK: u32 = 0o120_000;
/// As in Linux.
pub const MAX_PATH_BYTES: usize = 4096;
/// Enough for some millions of files.
const MAX_INDEX_BYTES: u64 = 512 << 20;

const SIGNATURE: &[u8] = b"DIRC";
const PLAIN_VERSION: u32 = 2;
/// The first with extended flags.
const EXTENDED_VERSION: u32 = 3;
/// Each path says how much of the previous one to drop, and there is no padding.
const COMPRESSED_VERSION: u32 = 4;
const KNOWN_VERSIONS: RangeInclusive<u32> = PLAIN_VERSION..=COMPRESSED_VERSION;
/// An item is padded with at least one NUL to a multiple of this.
const ALIGNMENT: usize = 8;

const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
const STAGE_SHIFT: u16 = 12;
const STAGE_BITS: u16 = 0b11;
const SKIP_WORKTREE: u16 = 0x4000;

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
    seen: Seen,
    /// The stage and "assume unchanged".
    flags: u16,
    extended_flags: u16,
}

/// A file as git last saw it. Each time is in seconds and nanoseconds.
#[derive(Debug, Default, PartialEq, Eq)]
struct Seen {
    ctime: [u32; 2],
    mtime: [u32; 2],
    size: u32,
}

/// A line of `ls-files` or `ls-tree`.
pub struct Listed<'a> {
    pub fields: Vec<&'a str>,
    pub path: &'a [u8],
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
            seen: Seen::default(),
            flags: 0,
            extended_flags: 0,
        }
    }
}

impl Index {
    pub fn read(repository: &Repository) -> Result<Self, Error> {
        let file = repository.private_file("index");
        let unreadable = |error| Error::reading(&file.absolute())(error);
        // This comes first: a date that is too early only makes the index vouch for less.
        let written = match file.status() {
            Ok(status) => status.mtime,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            Err(error) => return Err(unreadable(error)),
        };
        let bytes = file.read(MAX_INDEX_BYTES).map_err(unreadable)?;
        match Self::parse(&bytes, repository.config.format()) {
            Some(index) => Ok(Self { written, ..index }),
            None => Self::list(repository),
        }
    }

    fn parse(bytes: &[u8], format: Format) -> Option<Self> {
        let checksum_start = bytes.len().checked_sub(format.length())?;
        let mut rest = bytes[..checksum_start].strip_prefix(SIGNATURE)?;
        let version = take_u32(&mut rest)?;
        if !KNOWN_VERSIONS.contains(&version) {
            return None;
        }
        let count = take_u32(&mut rest)?;
        let mut index = Self::default();
        // Compressed paths can take far more room than the file does.
        let mut room = MAX_INDEX_BYTES;
        for _ in 0..count {
            let previous = index.items.last().map_or(&[][..], |item| &item.path);
            let item = take_item(&mut rest, version, format, previous)?;
            room = room.checked_sub(item.path.len() as u64)?;
            index.items.push(item);
        }
        while !rest.is_empty() {
            let name: [u8; 4] = take(&mut rest)?;
            let length = take_u32(&mut rest)?;
            let content = rest.split_off(..length as usize)?;
            match &name {
                b"TREE" => index.trees = Some(content.to_owned()),
                // An extension with a capital may be passed over.
                [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
        }
        Some(index)
    }

    fn list(repository: &Repository) -> Result<Self, Error> {
        let listing = repository.output(&["ls-files", "--stage", "-t", "-z"]);
        if listing.is_err() {
            // A sparse index needs objects, so their refusal is the likely cause.
            repository.objects()?;
        }
        Ok(Self {
            items: Listed::lines(&listing?).filter_map(listed_item).collect(),
            ..Self::default()
        })
    }

    /// Keeps what is inside `folder`, which ends in a slash, with paths that start there.
    pub fn narrow_to(&mut self, folder: &[u8]) {
        self.items.retain(|item| item.path.starts_with(folder));
        for item in &mut self.items {
            item.path.drain(..folder.len());
        }
        self.trees = None;
    }

    pub fn find(&self, path: &[u8]) -> Option<&Item> {
        self.at_or_after(path).filter(|item| item.path == path)
    }

    pub fn has_any_in(&self, folder: &[u8]) -> bool {
        let start = [folder, b"/"].concat();
        let first = self.at_or_after(&start);
        first.is_some_and(|item| item.path.starts_with(&start))
    }

    fn at_or_after(&self, path: &[u8]) -> Option<&Item> {
        let position = self
            .items
            .partition_point(|item| item.path.as_slice() < path);
        self.items.get(position)
    }

    /// Whether the file must still have the content that git recorded.
    pub fn vouches_for(&self, item: &Item, status: &Status) -> bool {
        let in_order = |time: Timestamp| (time.seconds, time.nanoseconds);
        // A file that changed in the tick in which the index was written may have changed again.
        if in_order(status.stamp.ctime) >= in_order(self.written) {
            return false;
        }
        let now = Seen {
            ctime: halves(status.stamp.ctime),
            mtime: halves(status.mtime),
            size: low_half(status.size),
        };
        item.seen == now
    }

    pub fn encode(&self, format: Format, mut belief_in: impl FnMut(&Item) -> Belief) -> Vec<u8> {
        let mut version = PLAIN_VERSION;
        let mut body = Vec::new();
        for item in &self.items {
            let belief = belief_in(item);
            let mut extended_flags = item.extended_flags;
            if matches!(belief, Belief::Skipped) {
                extended_flags |= SKIP_WORKTREE;
            }
            if extended_flags != 0 {
                version = EXTENDED_VERSION;
            }
            write_item(&mut body, item, &belief.as_seen(), extended_flags);
        }
        if let Some(trees) = &self.trees {
            body.extend_from_slice(b"TREE");
            body.extend_from_slice(&low_half(trees.len() as u64).to_be_bytes());
            body.extend_from_slice(trees);
        }
        let count = low_half(self.items.len() as u64);
        let mut bytes = [
            SIGNATURE,
            &version.to_be_bytes(),
            &count.to_be_bytes(),
            &body,
        ]
        .concat();
        bytes.extend(format.digest(&bytes));
        bytes
    }
}

impl Belief {
    /// To git a size of zero means "compare the content".
    fn as_seen(&self) -> Seen {
        let mut seen = Seen::default();
        match *self {
            Self::Clean(mtime, size) => {
                seen.mtime = halves(mtime);
                seen.size = low_half(size);
            }
            Self::Modified(size) => seen.size = low_half(size).wrapping_add(1).max(1),
            Self::Unknown | Self::Skipped => {}
        }
        seen
    }
}

impl<'a> Listed<'a> {
    /// The lines of output that was made with `-z`.
    pub fn lines(output: &[u8]) -> impl Iterator<Item = &[u8]> {
        output
            .split(|byte| *byte == 0)
            .filter(|line| !line.is_empty())
    }

    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut parts = line.splitn(2, |byte| *byte == b'\t');
        let fields = str::from_utf8(parts.next()?).ok()?;
        Some(Self {
            fields: fields.split_whitespace().collect(),
            path: parts.next()?,
        })
    }
}

pub fn parse_mode(octal: &str) -> Option<u32> {
    u32::from_str_radix(octal, 8).ok()
}

fn listed_item(line: &[u8]) -> Option<Item> {
    let Listed { fields, path } = Listed::parse(line)?;
    let [tag, mode, id, stage] = fields[..] else {
        return None;
    };
    let mut item = Item::new(path, ObjectId::from_hex(id.as_bytes())?, parse_mode(mode)?);
    item.flags = (stage.parse::<u16>().ok()? & STAGE_BITS) << STAGE_SHIFT;
    if tag == "S" {
        item.extended_flags = SKIP_WORKTREE;
    }
    Some(item)
}

fn halves(time: Timestamp) -> [u32; 2] {
    [low_half(time.seconds.cast_unsigned()), time.nanoseconds]
}

fn write_item(bytes: &mut Vec<u8>, item: &Item, seen: &Seen, extended_flags: u16) {
    /// They differ in the guest, whose git is told not to look at them.
    const DEVICE_AND_INODE: [u32; 2] = [0; 2];
    const OWNER_AND_GROUP: [u32; 2] = [0; 2];

    let start = bytes.len();
    let fields: [&[u32]; 6] = [
        &seen.ctime,
        &seen.mtime,
        &DEVICE_AND_INODE,
        &[item.mode],
        &OWNER_AND_GROUP,
        &[seen.size],
    ];
    for field in fields {
        for number in field {
            bytes.extend_from_slice(&number.to_be_bytes());
        }
    }
    bytes.extend_from_slice(item.id.as_bytes());
    let name_length = u16::try_from(item.path.len()).unwrap_or(u16::MAX);
    let flags = item.flags | name_length.min(NAME_LENGTH);
    if extended_flags == 0 {
        bytes.extend_from_slice(&flags.to_be_bytes());
    } else {
        bytes.extend_from_slice(&(flags | EXTENDED).to_be_bytes());
        bytes.extend_from_slice(&extended_flags.to_be_bytes());
    }
    bytes.extend_from_slice(&item.path);
    bytes.push(0);
    let length = bytes.len() - start;
    bytes.resize(start + length.next_multiple_of(ALIGNMENT), 0);
}

fn take<const LENGTH: usize>(rest: &mut &[u8]) -> Option<[u8; LENGTH]> {
    let (taken, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*taken)
}

fn take_u32(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(take(rest)?))
}

fn take_item(rest: &mut &[u8], version: u32, format: Format, previous: &[u8]) -> Option<Item> {
    let start = rest.len();
    let ctime = [take_u32(rest)?, take_u32(rest)?];
    let mtime = [take_u32(rest)?, take_u32(rest)?];
    let _device_and_inode: [u8; 8] = take(rest)?;
    let mode = take_u32(rest)?;
    let _owner_and_group: [u8; 8] = take(rest)?;
    let size = take_u32(rest)?;
    let id = ObjectId::from_bytes(rest.split_off(..format.length())?)?;
    let flags = u16::from_be_bytes(take(rest)?);
    let mut extended_flags = 0;
    if flags & EXTENDED != 0 {
        extended_flags = u16::from_be_bytes(take(rest)?);
    }

    let mut path = Vec::new();
    if version == COMPRESSED_VERSION {
        let kept = previous.len().checked_sub(take_offset(rest)?)?;
        path.extend_from_slice(&previous[..kept]);
    }
    let name = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    path.extend_from_slice(name);
    rest.split_off(..=name.len())?;
    if version != COMPRESSED_VERSION {
        let used = start - rest.len();
        rest.split_off(..used.next_multiple_of(ALIGNMENT) - used)?;
    }
    Some(Item {
        path,
        id,
        mode,
        seen: Seen { ctime, mtime, size },
        flags: flags & !(EXTENDED | NAME_LENGTH),
        extended_flags,
    })
}

/// Git's number of any length: seven bits a byte, and one added for each byte that is not the last.
fn take_offset(rest: &mut &[u8]) -> Option<usize> {
    const HAS_MORE: u8 = 0x80;
    let mut offset = 0_usize;
    loop {
        let [byte] = take(rest)?;
        offset = offset.checked_mul(HAS_MORE.into())? | usize::from(byte & !HAS_MORE);
        if byte & HAS_MORE == 0 {
            return Some(offset);
        }
        offset = offset.checked_add(1)?;
    }
}
