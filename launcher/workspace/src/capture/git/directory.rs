//! The guest's `.git`: always an ordinary directory, whatever the host's is.
//!
//! Only what is named here enters. Hooks, other worktrees, `FETCH_HEAD` and whatever tools have left stay out.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::checkout::Checkout;
use super::object_id::ObjectId;
use crate::capture::error::Error;
use crate::capture::host_path::{HostPath, Status, is_gone};
use crate::capture::place::bytes_of;
use crate::capture::record::{Record, Role};

/// Git expects these, even if they are empty.
const FOLDERS: [&str; 6] = [
    "refs/heads",
    "refs/tags",
    "objects/pack",
    "objects/info",
    "info",
    "hooks",
];
/// What enters whichever commit does.
const ALWAYS: [&str; 2] = ["shallow", "info/attributes"];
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
const PACK_FILES: [&str; 4] = [".pack", ".idx", ".rev", ".promisor"];

/// The records of one `.git`, each after its parents.
pub(super) struct GitDirectory {
    root: PathBuf,
    records: Vec<Record>,
    /// The folders among them, relative to `root`.
    folders: HashSet<PathBuf>,
}

impl Checkout {
    /// Everything but the index and `info/exclude`, which depend on the files. Packs that have to be made
    /// go into `scratch`.
    pub(in crate::capture) fn guest_directory(&self, scratch: &Path) -> Result<Vec<Record>, Error> {
        let repository = &self.repository;
        let objects = repository.objects()?;
        let mut directory = GitDirectory::new(self.root.join(".git"));
        if !self.folder.as_os_str().is_empty() {
            self.slice_folder(scratch, &mut directory)?;
            return Ok(directory.records);
        }

        // A commit enters whole.
        let is_wanted = |key: &str| self.pinned.is_none() || !key.starts_with("core.sparse");
        directory.make("config", repository.config.for_guest(is_wanted));
        for name in ALWAYS {
            directory.copy_state(&repository.common_file(name), name)?;
        }
        self.add_refs(&mut directory)?;
        if objects.is_shared {
            self.slice_reachable(scratch, &mut directory)?;
        } else {
            directory.copy_objects(&repository.common_file("objects"))?;
        }
        Ok(directory.records)
    }

    fn add_refs(&self, directory: &mut GitDirectory) -> Result<(), Error> {
        let repository = &self.repository;
        if let Some(commit) = self.pinned {
            directory.make("HEAD", format!("{commit}\n").into_bytes());
            directory.make("packed-refs", self.list_refs("refs/tags")?);
            return Ok(());
        }
        // The guest's git may be too old for that format.
        if repository.config.has_reftable() {
            directory.make("HEAD", self.head_text(repository.head));
            directory.make("packed-refs", self.list_refs("refs")?);
            return Ok(());
        }
        for name in REFS {
            directory.copy_state(&repository.common_file(name), name)?;
        }
        for name in WORK_IN_HAND {
            directory.copy_state(&repository.private_file(name), name)?;
        }
        let head = repository.private_file("HEAD").read_settings();
        let head = head.unwrap_or_else(|| self.head_text(repository.head));
        directory.make("HEAD", head);
        Ok(())
    }

    /// The guest's `info/exclude`: the host's rules, and the ignored paths that came along.
    pub(in crate::capture) fn guest_excludes(&self, rules: &str, ignored: &[&Path]) -> Record {
        let mut text = self.portable_ignores.clone();
        text.extend_from_slice(rules.as_bytes());
        for path in ignored
            .iter()
            .filter_map(|path| path.strip_prefix(&self.root).ok())
        {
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
        Record::made(self.root.join(".git/info/exclude"), text)
    }

    fn list_refs(&self, prefix: &str) -> Result<Vec<u8>, Error> {
        self.repository
            .output(&["for-each-ref", "--format=%(objectname) %(refname)", prefix])
    }

    /// The branch that `HEAD` is on, if the guest is to be on it too.
    pub(super) fn branch(&self) -> Option<Vec<u8>> {
        if self.pinned.is_some() {
            return None;
        }
        let branch = self.repository.output(&["symbolic-ref", "--quiet", "HEAD"]);
        branch.ok()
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
    fn new(root: PathBuf) -> Self {
        let mut directory = Self {
            records: vec![Record::directory(root.clone(), Role::GitState)],
            folders: HashSet::from([PathBuf::new()]),
            root,
        };
        for name in FOLDERS {
            directory.add_folder(Path::new(name));
        }
        directory
    }

    /// Adds a folder and those above it, where they are missing.
    fn add_folder(&mut self, name: &Path) {
        let missing = name
            .ancestors()
            .take_while(|above| !self.folders.contains(*above));
        let missing: Vec<_> = missing.collect();
        for folder in missing.into_iter().rev() {
            self.folders.insert(folder.to_owned());
            let path = self.root.join(folder);
            self.records.push(Record::directory(path, Role::GitState));
        }
    }

    /// Adds a file at the top.
    pub fn make(&mut self, name: &str, bytes: Vec<u8>) {
        self.records.push(Record::made(self.root.join(name), bytes));
    }

    /// Adds the regular files at or below `host`, under `name`. Links are passed over.
    fn copy_state(&mut self, host: &HostPath, name: &str) -> Result<(), Error> {
        let Ok(status) = host.status() else {
            return Ok(());
        };
        let mut pending = vec![(PathBuf::from(name), host.clone(), status)];
        while let Some((name, host, status)) = pending.pop() {
            if status.is_directory() {
                for (child, status) in children(&host)? {
                    pending.push((name.join(&child), host.join(&child), status));
                }
                continue;
            }
            let is_lock = name
                .extension()
                .is_some_and(|extension| extension == "lock");
            if status.is_file() && !is_lock && !self.folders.contains(&name) {
                self.add_folder(name.parent().unwrap_or(Path::new("")));
                let path = self.root.join(name);
                self.records
                    .extend(Record::from_host(path, host, &status, Role::GitState));
            }
        }
        Ok(())
    }

    /// Adds the packs of an object directory.
    pub fn copy_packs(&mut self, objects: &HostPath) -> Result<(), Error> {
        let mut packs = self.list_objects(objects, "pack")?;
        self.records.append(&mut packs);
        Ok(())
    }

    /// Adds its loose objects too.
    fn copy_objects(&mut self, objects: &HostPath) -> Result<(), Error> {
        let mut folders = Vec::new();
        for (name, status) in children(objects)? {
            if let Some(name) = name.to_str()
                && status.is_directory()
                && (name == "pack" || is_loose_folder(name))
            {
                folders.push(name.to_owned());
            }
        }
        let listed: Result<Vec<_>, Error> = folders
            .par_iter()
            .map(|folder| self.list_objects(objects, folder))
            .collect();
        for (folder, mut records) in folders.iter().zip(listed?) {
            if !records.is_empty() {
                self.add_folder(&Path::new("objects").join(folder));
                self.records.append(&mut records);
            }
        }
        Ok(())
    }

    /// Leaves out locks, half-written objects, and caches that are not named after their content.
    fn list_objects(&self, objects: &HostPath, folder: &str) -> Result<Vec<Record>, Error> {
        let host = objects.join(folder);
        let path = self.root.join("objects").join(folder);
        let belongs = if folder == "pack" {
            is_pack_file
        } else {
            is_hex
        };
        let mut records = Vec::new();
        for (name, status) in children(&host)? {
            if status.is_file() && belongs(name.as_encoded_bytes()) {
                let object =
                    Record::from_host(path.join(&name), host.join(&name), &status, Role::GitObject);
                records.extend(object);
            }
        }
        Ok(records)
    }
}

/// Nothing if the directory has just gone.
fn children(directory: &HostPath) -> Result<Vec<(OsString, Status)>, Error> {
    match directory.children() {
        Ok(children) => Ok(children),
        Err(error) if is_gone(&error) => Ok(Vec::new()),
        Err(error) => Err(Error::reading(&directory.absolute())(error)),
    }
}

/// A loose object lies in a folder named after the first byte of its id.
fn is_loose_folder(name: &str) -> bool {
    matches!(name.as_bytes(), digits @ [_, _] if is_hex(digits))
}

fn is_hex(name: &[u8]) -> bool {
    name.iter().all(u8::is_ascii_hexdigit)
}

fn is_pack_file(name: &[u8]) -> bool {
    let mut endings = PACK_FILES.iter();
    !name.starts_with(b".") && endings.any(|ending| name.ends_with(ending.as_bytes()))
}
