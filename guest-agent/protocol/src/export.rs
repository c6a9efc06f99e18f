//! Messages of an export stream. The host asks, and the agent answers each item of a request in order.
//!
//! The host decides what it wants, so that an ignored `node_modules` is never even listed. A request is a
//! whole batch, so a tree takes one round trip for each level and one for its files. The agent watches the
//! directories that the host has asked it to, and afterwards names only what has changed in them.

use std::ffi::OsString;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A file's bytes travel as chunks of at most this size, each after its length as a big-endian `u32`.
/// An empty chunk ends them.
pub const MAX_CHUNK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Area {
    Source,
    Output,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Each directory is answered with [`Page`]s. All of them together hold `limit` items at most.
    List {
        area: Area,
        directories: Vec<(OsString, Scope)>,
        limit: usize,
        purpose: Purpose,
    },
    /// Each path is answered with a [`Found`].
    Inspect { area: Area, paths: Vec<OsString> },
    /// Each file is answered with a [`Content`]: what it has of the given bytes.
    Read {
        area: Area,
        files: Vec<(OsString, Range<u64>)>,
    },
    /// Answered with [`Changes`].
    Changes,
    /// Each path was in the workspace at the start, and is gone. The answer is an `Option<OsString>`: where
    /// in the workspace it was moved to, if it still is there.
    Trace { paths: Vec<OsString> },
    /// Changes one name in the workspace, if it still is as `expected`. The bytes of a file follow.
    /// Answered with [`Placed`].
    Put {
        path: OsString,
        expected: Kind,
        new: New,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Look,
    /// From now on, changes in the directory are among the [`Changes`].
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    All,
    /// Only the names that may differ from the snapshot's directory of the same path.
    Touched,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Page {
    /// Never empty.
    More(Vec<Item>),
    Last(Vec<Item>),
    /// The directory cannot be read, or the limit is reached. Its earlier pages are not the whole of it.
    Cut,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Item {
    pub name: OsString,
    pub kind: Kind,
    /// Whether the set-up layer has this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_setup: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The scope that finds its changes: all of it, if it was renamed or made anew.
    Directory(Scope),
    /// `sealed` is its place in the list of sealed files, if it has not been filled. `stamp` differs after
    /// any change to the file.
    File {
        mode: u32,
        size: u64,
        stamp: u64,
        sealed: Option<usize>,
    },
    Symlink(OsString),
    /// A socket, a pipe or a device.
    Special,
    /// It was deleted.
    Gone,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    /// Chunks follow.
    Bytes,
    /// It is gone, is no regular file, or is still sealed, and so must not be opened.
    Unavailable,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    pub kind: Kind,
    /// Whether the guest has written to this name, or made or removed it.
    pub is_touched: bool,
    /// Whether the set-up layer has this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_setup: bool,
}

/// What has happened in the watched directories since the last such answer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub paths: Vec<(Area, OsString)>,
    /// More paths are waiting than one message holds.
    pub has_more: bool,
    /// The agent lost count, so anything may have changed.
    pub has_overflowed: bool,
    /// A write to the scratch disk has failed, so what is read from it may be wrong.
    pub is_disk_damaged: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum New {
    Nothing,
    Symlink(OsString),
    File {
        mode: u32,
        size: u64,
    },
    /// A hole, with its place in the list of sealed files.
    Sealed {
        mode: u32,
        size: u64,
        place: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Placed {
    /// With what the name is now.
    Done(Kind),
    /// It is not as expected, or something is in the way.
    Refused,
}
