//! Where the secrets of a file are written, for [stand-ins](crate::stand_in).

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::file::{Charset, File};
use super::{Scanner, Tracking, search};
use crate::Secret;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One occurrence of a secret.
pub(crate) struct Located {
    /// Holds the secret part, perhaps escaped or encoded, and perhaps with more around it.
    pub place: Range<usize>,
    pub secret: Secret,
}

/// The secrets of an untracked file, in order. None if it is binary, in UTF-16, or too large to read whole.
pub(crate) fn locate(path: &Path, bytes: &[u8]) -> Option<Vec<Located>> {
    let is_plain_text = matches!(Charset::of(bytes), Some(Charset::Bytes));
    if !is_plain_text || bytes.len() > Scanner::WHOLE_FILE_LIMIT {
        return None;
    }
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let offset = bytes.len() - text.len();
    let hits = search::in_file(text, &File::at(path, Tracking::Untracked));
    let path = Arc::from(path);
    let located = hits.into_iter().map(|hit| Located {
        place: hit.place.start + offset..hit.place.end + offset,
        secret: hit.secret.with_source(&path),
    });
    Some(located.collect())
}
