//! Messages of an export stream. The host asks, and the agent answers each item of a request in order.
//!
//! The host decides what it wants, so that an ignored `node_modules` is never even listed. A request is a
//! whole batch, so a tree takes one round trip for each level and one for its files.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// A file's bytes travel as chunks of at most this size, each after its length as a big-endian `u32`.
/// An empty chunk ends them.
pub const MAX_CHUNK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    },
    /// Each file is answered with a [`Content`], of at most the given number of bytes.
    Read {
        area: Area,
        files: Vec<(OsString, u64)>,
    },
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The scope that finds its changes: all of it, if it was renamed or made anew.
    Directory(Scope),
    /// `sealed` is its place in the list of sealed files, if it has not been filled.
    File {
        mode: u32,
        size: u64,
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
