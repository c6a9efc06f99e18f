//! Git LFS, which keeps a file's content beside git's objects, and gives git a small pointer in its place.

use std::path::PathBuf;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

const FIRST_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";
/// The specification's limit.
const MAX_POINTER_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub sha256: [u8; 32],
    pub size: u64,
}

impl Pointer {
    pub fn to(content: &[u8]) -> Self {
        Self {
            sha256: Sha256::digest(content).into(),
            size: content.len() as u64,
        }
    }

    /// None if this is a file's real content.
    pub fn parse(content: &[u8]) -> Option<Self> {
        if content.len() >= MAX_POINTER_BYTES {
            return None;
        }
        let fields = str::from_utf8(content).ok()?.strip_prefix(FIRST_LINE)?;
        let field = |start| fields.lines().find_map(|line| line.strip_prefix(start));
        let sha256 = HEXLOWER.decode(field("oid sha256:")?.as_bytes()).ok()?;
        Some(Self {
            sha256: sha256.try_into().ok()?,
            size: field("size ")?.parse().ok()?,
        })
    }

    pub fn text(&self) -> Vec<u8> {
        let hex = HEXLOWER.encode(&self.sha256);
        format!("{FIRST_LINE}oid sha256:{hex}\nsize {}\n", self.size).into_bytes()
    }

    /// Where the content is kept, in a git directory.
    pub fn object_path(&self) -> PathBuf {
        let hex = HEXLOWER.encode(&self.sha256);
        ["lfs/objects", &hex[..2], &hex[2..4], &hex]
            .iter()
            .collect()
    }
}
