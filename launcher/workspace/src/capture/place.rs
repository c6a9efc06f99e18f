//! The three names of one file: on the disks, in the guest, and for the user.
//!
//! On the disks, and in a [`Record`](super::record::Record), a path is relative to `/tree`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_host::one_line;
use doberman_profiles::{FilePattern, Mount, Profile};

/// The folder of `/tree` that holds the workspace.
pub const SOURCE: &str = "source";
/// The folder of `/tree` that holds each mount under its number.
pub const MOUNTS: &str = "mounts";

/// The host's own would be merged with what set-up makes. So under set-up they count as ignored by git.
pub const DEPENDENCY_DIRECTORIES: [&str; 2] = ["node_modules", ".venv"];

/// Where a path relative to `/tree` belongs, and the rest of it.
pub enum Place<'profile, 'path> {
    Source(&'path Path),
    Mount(&'profile Mount, &'path Path),
}

impl<'profile, 'path> Place<'profile, 'path> {
    pub fn of(profile: &'profile Profile, path: &'path Path) -> Self {
        let mut names = path.iter();
        if names.next().is_some_and(|top| top == MOUNTS)
            && let Some(number) = names.next().and_then(OsStr::to_str)
            && let Ok(number) = number.parse::<usize>()
            && let Some(mount) = profile.mounts.get(number)
        {
            return Self::Mount(mount, names.as_path());
        }
        Self::Source(names.as_path())
    }
}

/// Where the workload sees a path that is relative to `/tree`.
pub fn guest_path(profile: &Profile, path: &Path) -> PathBuf {
    match Place::of(profile, path) {
        Place::Source(inside) => under(doberman_protocol::SOURCE, inside),
        Place::Mount(mount, inside) => under(mount.target.as_str(), inside),
    }
}

/// The name that the user knows: relative to the workspace, or a mounted file's path on the host.
pub fn display_path(profile: &Profile, path: &Path) -> PathBuf {
    match Place::of(profile, path) {
        Place::Source(inside) => inside.to_owned(),
        Place::Mount(mount, inside) => under(&mount.source, inside),
    }
}

/// Joins two paths, with no slash at the end when the second is empty.
pub fn under(top: impl AsRef<Path>, inside: &Path) -> PathBuf {
    top.as_ref().iter().chain(inside).collect()
}

/// A path for a message, in quotes and on one line.
pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", one_line(path.display()))
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// All before the last slash. This runs for every file, and is faster than [`Path::parent`].
pub fn parent_of(path: &[u8]) -> &[u8] {
    &path[..memchr::memrchr(b'/', path).unwrap_or(0)]
}

/// All after the last slash.
pub fn last_name_of(path: &[u8]) -> &OsStr {
    let start = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    OsStr::from_bytes(&path[start..])
}

pub fn matches_any(patterns: &[FilePattern], path: &Path) -> bool {
    patterns.iter().any(|pattern| pattern.matches(path))
}

/// Whether `workspace.exclude` names a path that is relative to `/tree`.
pub fn is_excluded(profile: &Profile, path: &Path) -> bool {
    matches_in_workspace(&profile.workspace.exclude, path)
}

/// Whether `workspace.include` does.
pub fn is_included(profile: &Profile, path: &Path) -> bool {
    matches_in_workspace(&profile.workspace.include, path)
}

/// Whether a directory of the workspace is one of the [`DEPENDENCY_DIRECTORIES`], under set-up.
pub fn is_left_to_setup(profile: &Profile, directory: &Path) -> bool {
    let mut names = DEPENDENCY_DIRECTORIES.iter();
    profile.setup.is_wanted() && names.any(|name| directory.ends_with(name))
}

fn matches_in_workspace(patterns: &[FilePattern], path: &Path) -> bool {
    !patterns.is_empty()
        && path
            .strip_prefix(SOURCE)
            .is_ok_and(|inside| matches_any(patterns, inside))
}
