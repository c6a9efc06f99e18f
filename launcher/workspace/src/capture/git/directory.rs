//! The guest's `.git`: always an ordinary directory, whatever the host's is.
//!
//! Only what is named here enters. Hooks, other worktrees, `FETCH_HEAD` and whatever tools have left stay out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Checkout, ObjectId};
use crate::capture::Error;
use crate::capture::entry::{Entry, Role, bytes_of, read_settings};

const REFS: [&str; 4] = ["refs", "packed-refs", "logs/refs", "info/grafts"];
/// The state of one work tree, such as a merge or a rebase that is under way.
const WORK_IN_HAND: [&str; 12] = [
    "ORIG_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "logs/HEAD",
    "info/sparse-checkout",
];
const PACK_FILES: [&str; 4] = ["pack", "idx", "rev", "promisor"];

/// The entries of one `.git`, with their parents.
pub(super) struct GitDirectory {
    root: PathBuf,
    /// Sorted by bytes, which puts a directory before what is in it.
    entries: BTreeMap<Vec<u8>, Entry>,
}

impl Checkout {
    /// Everything but the index and `info/exclude`, which depend on the files. Packs that have to be made
    /// go into `scratch`.
    pub fn guest_directory(&self, scratch: &Path) -> Result<Vec<Entry>, Error> {
        let repository = &self.repository;
        let mut directory = GitDirectory {
            root: self.root.join(".git"),
            entries: BTreeMap::new(),
        };
        for name in [
            "refs/heads",
            "refs/tags",
            "objects/pack",
            "objects/info",
            "info",
            "hooks",
        ] {
            directory.add(Entry::directory(directory.root.join(name), Role::GitState));
        }
        if !self.folder.as_os_str().is_empty() {
            self.slice_folder(scratch, &mut directory)?;
            return Ok(directory.entries.into_values().collect());
        }

        let is_sparse = |key: &str| key.starts_with("core.sparse");
        directory.make(
            "config",
            repository
                .config
                .for_guest(|key| self.pinned.is_none() || !is_sparse(key)),
        );
        directory.copy(
            &repository.common,
            &["shallow", "info/attributes"],
            Role::GitState,
        )?;
        if let Some(commit) = self.pinned {
            directory.make("HEAD", format!("{commit}\n").into_bytes());
            directory.make("packed-refs", self.list_refs("refs/tags")?);
        } else if repository.config.has_reftable() {
            // The guest's git may be too old for that format.
            directory.make("HEAD", self.head_text(repository.head));
            directory.make("packed-refs", self.list_refs("refs")?);
        } else {
            directory.copy(&repository.common, &REFS, Role::GitState)?;
            directory.copy(&repository.private, &WORK_IN_HAND, Role::GitState)?;
            let head = read_settings(&repository.private.join("HEAD"));
            directory.make(
                "HEAD",
                head.unwrap_or_else(|| self.head_text(repository.head)),
            );
        }

        let objects = repository.common.join("objects");
        if objects.is_symlink() || objects.join("info/alternates").exists() {
            self.slice_reachable(scratch, &mut directory)?;
        } else {
            directory.copy(&repository.common, &["objects"], Role::GitObject)?;
        }
        Ok(directory.entries.into_values().collect())
    }

    /// The guest's `info/exclude`: the host's rules, and the ignored paths that came along.
    pub fn guest_excludes<'a>(&self, ignored: impl Iterator<Item = &'a Path>) -> Entry {
        let mut text = self.portable_ignores.clone();
        for path in ignored.filter_map(|path| path.strip_prefix(&self.root).ok()) {
            text.push(b'/');
            for byte in bytes_of(path) {
                match byte {
                    b'\n' | b'\r' => text.push(b'?'),
                    b'*' | b'?' | b'[' | b'\\' | b' ' => text.extend([b'\\', *byte]),
                    _ => text.push(*byte),
                }
            }
            text.push(b'\n');
        }
        Entry::made(self.root.join(".git/info/exclude"), text)
    }

    fn list_refs(&self, prefix: &str) -> Result<Vec<u8>, Error> {
        self.repository
            .output(&["for-each-ref", "--format=%(objectname) %(refname)", prefix])
    }

    /// The branch that `HEAD` is on, if the guest is to be on it too.
    pub(super) fn branch(&self) -> Option<Vec<u8>> {
        self.pinned.is_none().then(|| {
            self.repository
                .output(&["symbolic-ref", "--quiet", "HEAD"])
                .ok()
        })?
    }

    pub(super) fn head_text(&self, commit: Option<ObjectId>) -> Vec<u8> {
        match (self.branch(), commit) {
            (Some(branch), _) => [b"ref: ", branch.as_slice()].concat(),
            (None, Some(commit)) => format!("{commit}\n").into_bytes(),
            (None, None) => b"ref: refs/heads/main\n".to_vec(),
        }
    }
}

impl GitDirectory {
    fn add(&mut self, entry: Entry) {
        for parent in entry.path.ancestors().skip(1) {
            if self.entries.contains_key(bytes_of(parent)) || !parent.starts_with(&self.root) {
                break;
            }
            self.entries.insert(
                bytes_of(parent).to_owned(),
                Entry::directory(parent.to_owned(), Role::GitState),
            );
        }
        self.entries.insert(bytes_of(&entry.path).to_owned(), entry);
    }

    pub fn make(&mut self, name: &str, bytes: Vec<u8>) {
        self.add(Entry::made(self.root.join(name), bytes));
    }

    /// Adds the regular files at or below each of `names`. Links are passed over.
    pub fn copy(&mut self, from: &Path, names: &[&str], role: Role) -> Result<(), Error> {
        let mut pending: Vec<_> = names
            .iter()
            .filter_map(|name| {
                Some((
                    PathBuf::from(name),
                    fs::symlink_metadata(from.join(name)).ok()?,
                ))
            })
            .collect();
        while let Some((name, status)) = pending.pop() {
            let host = from.join(&name);
            if status.is_dir() {
                let children = match fs::read_dir(&host) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                    children => children.map_err(Error::reading(&host))?.flatten(),
                };
                pending.extend(children.filter_map(|child| {
                    Some((name.join(child.file_name()), child.metadata().ok()?))
                }));
            } else if status.is_file()
                && belongs(&name, role)
                && let Some(entry) = Entry::from_host(self.root.join(name), &host, &status, role)
            {
                self.add(entry);
            }
        }
        Ok(())
    }
}

/// Leaves out locks, half-written objects, and caches that are not named after their content.
fn belongs(name: &Path, role: Role) -> bool {
    if role != Role::GitObject {
        return name.extension().is_none_or(|extension| extension != "lock");
    }
    match bytes_of(name).strip_prefix(b"objects/") {
        Some([b'p', b'a', b'c', b'k', b'/', first, ..]) => {
            *first != b'.'
                && name
                    .extension()
                    .is_some_and(|extension| PACK_FILES.iter().any(|known| extension == *known))
        }
        Some([_, _, b'/', rest @ ..]) => rest.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
}
