//! A repository as it appears at one place in the guest: which files it tracks, and which it ignores.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use doberman_images::disk::Timestamp;

use super::index::{Belief, Index, Item, SUBMODULE, SYMLINK, split_listed};
use super::{Format, ObjectId, Repository};
use crate::capture::Error;
use crate::capture::entry::{Entry, Kind, Origin, Role, bytes_of, read_settings, timestamp};
use crate::capture::ignores::Ignores;

#[derive(Debug)]
pub struct Checkout {
    pub repository: Arc<Repository>,
    /// Its top in the guest, relative to `/tree`.
    pub root: PathBuf,
    /// The folder of the repository that appears there; empty for the whole of it.
    pub folder: PathBuf,
    /// The commit that `--commit` asked for, in place of the work tree.
    pub pinned: Option<ObjectId>,
    /// The rules from outside the guest's tree.
    pub ignores: Ignores,
    /// Those of them that hold at any depth, for the guest's `info/exclude`.
    pub(super) portable_ignores: Vec<u8>,
    pub(super) index: Index,
}

impl Checkout {
    /// The work tree as it is. None when git tracks nothing in a `folder`, which then is a plain directory.
    pub fn of_work_tree(
        repository: Repository,
        root: &Path,
        folder: &Path,
    ) -> Result<Option<Self>, Error> {
        let mut index = Index::read(&repository)?;
        if !folder.as_os_str().is_empty() {
            index.narrow_to(bytes_of(&folder.join("")));
            if index.items.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(Self::new(repository, root, folder, index)))
    }

    /// One commit, and the entries of its files. A submodule is an empty directory with a tracked role.
    pub fn of_commit(
        repository: Repository,
        root: &Path,
        folder: &Path,
        revision: &str,
    ) -> Result<(Self, Vec<Entry>), Error> {
        let unknown = || Error::UnknownCommit {
            revision: revision.to_owned(),
            directory: repository.top.join(folder),
        };
        let named = repository.resolve(revision.as_ref()).ok_or_else(unknown)?;
        let commit = repository
            .resolve(format!("{named}^{{commit}}").as_ref())
            .ok_or_else(unknown)?;
        let tree = tree_of(&repository, commit, folder).ok_or_else(unknown)?;
        let listing = repository.output(&[
            "ls-tree",
            "-r",
            "-t",
            "-l",
            "-z",
            "--full-tree",
            &tree.to_string(),
        ])?;
        let mtime =
            commit_time(&repository.output(&["cat-file", "commit", &commit.to_string()])?);

        let mut checkout = Self {
            pinned: Some(commit),
            ..Self::new(repository, root, folder, Index::default())
        };
        let mut entries = Vec::new();
        for line in listing
            .split(|byte| *byte == 0)
            .filter(|line| !line.is_empty())
        {
            entries.push(
                checkout
                    .committed_entry(line, mtime)
                    .ok_or_else(|| Error::Git {
                        command: "ls-tree".to_owned(),
                        directory: checkout.repository.top.clone(),
                        message: format!("cannot check out {:?}", String::from_utf8_lossy(line)),
                    })?,
            );
        }
        Ok((checkout, entries))
    }

    fn committed_entry(&mut self, line: &[u8], mtime: Timestamp) -> Option<Entry> {
        let (fields, name) = split_listed(line)?;
        let [mode, kind, id, size] = fields[..] else {
            return None;
        };
        let (mode, id) = (
            u32::from_str_radix(mode, 8).ok()?,
            ObjectId::from_hex(id.as_bytes())?,
        );
        let path = Path::new(OsStr::from_bytes(name));
        if !path
            .components()
            .all(|part| matches!(part, Component::Normal(name) if name != ".git"))
        {
            return None;
        }
        let mut entry = Entry {
            mtime,
            ..Entry::directory(self.root.join(path), Role::Untracked)
        };
        if kind == "tree" {
            return Some(entry);
        }
        self.index.items.push(Item::new(name, id, mode));
        entry.role = Role::Tracked { id, vouched: true };
        if mode == SYMLINK {
            let mut target = Vec::new();
            self.repository
                .read_blob(id, |blob| blob.read_to_end(&mut target))
                .ok()?
                .ok()?;
            entry.kind = Kind::Symlink(OsStr::from_bytes(&target).into());
        } else if mode != SUBMODULE {
            entry.kind = Kind::File(Origin::Blob(Arc::clone(&self.repository), id));
            (entry.mode, entry.size) = (mode & 0o777, size.parse().ok()?);
        }
        Some(entry)
    }

    fn new(repository: Repository, root: &Path, folder: &Path, index: Index) -> Self {
        let global = repository
            .config
            .global_ignore_file()
            .and_then(|path| fs::read(path).ok());
        let mut files = vec![
            (folder, global),
            (
                folder,
                read_settings(&repository.common.join("info/exclude")),
            ),
        ];
        for above in folder
            .ancestors()
            .skip(1)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            let text = read_settings(&repository.top.join(above).join(".gitignore"));
            files.push((folder.strip_prefix(above).unwrap_or(folder), text));
        }
        let (mut ignores, mut portable_ignores) = (Ignores::default(), Vec::new());
        for (lead, text) in files
            .into_iter()
            .filter_map(|(lead, text)| Some((lead, text?)))
        {
            ignores = ignores.with_outer(root, lead, &text);
            let holds_anywhere = |line: &[u8]| {
                let line = line.trim_ascii_end();
                line.starts_with(b"**/") || !line.strip_suffix(b"/").unwrap_or(line).contains(&b'/')
            };
            for line in text
                .split(|byte| *byte == b'\n')
                .filter(|line| !line.starts_with(b"#"))
            {
                if !line.is_empty() && (lead.as_os_str().is_empty() || holds_anywhere(line)) {
                    portable_ignores.extend(line.iter().chain(b"\n"));
                }
            }
        }
        let (repository, root, folder) = (Arc::new(repository), root.to_owned(), folder.to_owned());
        Self {
            repository,
            root,
            folder,
            pinned: None,
            ignores,
            portable_ignores,
            index,
        }
    }

    pub fn format(&self) -> Format {
        self.repository.config.format()
    }

    /// The commit that the files are from, or were last checked out from.
    pub fn commit(&self) -> Option<ObjectId> {
        self.pinned.or(self.repository.head)
    }

    fn inside<'a>(&self, path: &'a Path) -> &'a [u8] {
        bytes_of(path)
            .get(bytes_of(&self.root).len() + 1..)
            .unwrap_or_default()
    }

    /// The role of a file or link that git tracks.
    pub fn role_of(&self, path: &Path, status: &Metadata) -> Option<Role> {
        let inside = self.inside(path);
        let item = self
            .index
            .at_or_after(inside)
            .filter(|item| item.path == inside)?;
        Some(Role::Tracked {
            id: item.id,
            vouched: self.index.vouches_for(item, status),
        })
    }

    /// Whether git tracks `path`, or anything in it.
    pub fn tracks(&self, path: &Path) -> bool {
        let inside = self.inside(path);
        let folder = [inside, b"/"].concat();
        self.index
            .at_or_after(inside)
            .is_some_and(|item| item.path == inside)
            || self
                .index
                .at_or_after(&folder)
                .is_some_and(|item| item.path.starts_with(&folder))
    }

    /// The guest's index, in which every file that can be judged here needs no opening there.
    ///
    /// Git also opens a file that is not older than the index, so the index is dated after them all, but
    /// before `now`: what the workload then changes is never taken for unchanged.
    pub fn guest_index(
        &self,
        entries: &HashMap<&[u8], &Entry>,
        is_left_out: impl Fn(&Path) -> bool,
        now: i64,
    ) -> Entry {
        let mut newest = 0;
        let mut path = bytes_of(&self.root.join("")).to_owned();
        let start = path.len();
        let bytes = self.index.encode(self.format(), |item| {
            path.truncate(start);
            path.extend_from_slice(&item.path);
            match entries.get(path.as_slice()) {
                Some(
                    entry @ Entry {
                        kind: Kind::File(_),
                        role: Role::Tracked { vouched, .. },
                        ..
                    },
                ) => {
                    newest = newest.max(entry.mtime.seconds);
                    let summary = entry.summary.as_ref();
                    if *vouched || summary.is_some_and(|summary| summary.blob == Some(item.id)) {
                        Belief::Clean(entry.mtime, entry.size)
                    } else if summary.is_some_and(|summary| summary.sha256 == [0; 32]) {
                        Belief::Modified(entry.size)
                    } else {
                        Belief::Unknown
                    }
                }
                None if is_left_out(Path::new(OsStr::from_bytes(&path))) => Belief::Skipped,
                _ => Belief::Unknown,
            }
        });
        let mtime = timestamp(newest.saturating_add(1).min(now - 1), 0);
        Entry {
            mtime,
            ..Entry::made(self.root.join(".git/index"), bytes)
        }
    }

    /// Whether the index names a file that `is_wanted`.
    pub fn first_tracked(&self, is_wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        self.index
            .items
            .iter()
            .map(|item| self.root.join(OsStr::from_bytes(&item.path)))
            .find(|path| is_wanted(path))
    }
}

/// The tree of `folder` in a commit.
pub(super) fn tree_of(
    repository: &Repository,
    commit: ObjectId,
    folder: &Path,
) -> Option<ObjectId> {
    repository.resolve(OsStr::from_bytes(
        &[format!("{commit}:").as_bytes(), bytes_of(folder)].concat(),
    ))
}

fn commit_time(commit: &[u8]) -> Timestamp {
    let commit = String::from_utf8_lossy(commit);
    let committer = commit.lines().find(|line| line.starts_with("committer "));
    timestamp(
        committer
            .and_then(|line| line.rsplit(' ').nth(1)?.parse().ok())
            .unwrap_or(0),
        0,
    )
}
