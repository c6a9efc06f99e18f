//! Reads a session's bundle into the quarantine.

use std::collections::HashMap;
use std::path::Path;

use super::{Commands, lines_of};
use crate::capture::git::{ObjectId, commit_like};
use crate::export::apply::error::Error;

const HEAD: &str = "HEAD";

/// Its refs, with the commits that they stand for in the user's repository. Branches come first.
#[derive(Default)]
pub struct Bundle {
    pub refs: Vec<(String, ObjectId)>,
}

impl Bundle {
    /// A bundle is a line with its version, lines with what it needs and holds, an empty line and a pack.
    pub(super) fn unpack(
        git: &Commands,
        bytes: &[u8],
        start: Option<ObjectId>,
        folder: &Path,
    ) -> Result<Self, Error> {
        const MAX_REFS: usize = 1000;
        let Some(end) = memchr::memmem::find(bytes, b"\n\n") else {
            return Err(Error::Bundle("it is not a bundle".to_owned()));
        };
        // `--strict` refuses what git would not take from a stranger, such as a tree with a `.git` in it.
        let index = ["index-pack", "--stdin", "--fix-thin", "--strict"];
        git.output(&index, &bytes[end + "\n\n".len()..])
            .map_err(|error| Error::Bundle(doberman_host::one_line(error)))?;

        let header = String::from_utf8_lossy(&bytes[..end]);
        let mut named: Vec<_> = header
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(id, _)| ObjectId::from_hex(id.as_bytes()).is_some())
            .collect();
        named.sort_by_key(|(_, name)| (*name != HEAD, !name.starts_with("refs/heads/")));
        let commit = |(id, name): (&str, &str)| Some((name.to_owned(), git.commit(id)?));
        let mut refs: Vec<_> = named
            .into_iter()
            .take(MAX_REFS)
            .filter_map(commit)
            .collect();
        refs.sort_by_key(|(name, _)| !name.starts_with("refs/heads/"));
        let mut bundle = Self { refs };
        if !folder.as_os_str().is_empty() {
            bundle.move_into(folder, git, start)?;
        }
        Ok(bundle)
    }

    pub fn head(&self) -> Option<ObjectId> {
        let head = self.refs.iter().find(|(name, _)| name == HEAD);
        head.map(|(_, id)| *id)
    }

    /// The guest of a folder has a repository of that folder alone, whose first commit stands for `start`.
    /// Each later one is made again with its tree in the folder's place.
    fn move_into(
        &mut self,
        folder: &Path,
        git: &Commands,
        start: Option<ObjectId>,
    ) -> Result<(), Error> {
        let tips = lines_of(&self.refs, "");
        let list = [
            "rev-list",
            "--reverse",
            "--topo-order",
            "--parents",
            "--stdin",
        ];
        let mut remade: HashMap<String, ObjectId> = HashMap::new();
        for line in git.text(&list, &tips)?.lines() {
            let mut ids = line.split(' ');
            let commit = ids.next().unwrap_or_default();
            let mut parents: Vec<_> = ids.filter_map(|id| remade.get(id).copied()).collect();
            let is_first = parents.is_empty();
            if is_first {
                parents.extend(start);
            }
            let tree = tree_with(git, start, folder, commit)?;
            let stands_for_start = start.filter(|start| {
                is_first && git.look_up(&format!("{start}^{{tree}}")) == Some(tree)
            });
            let id = match stands_for_start {
                Some(start) => start,
                None => remake(git, commit, tree, &parents)?,
            };
            remade.insert(commit.to_owned(), id);
        }
        for (_, id) in &mut self.refs {
            *id = remade.get(&id.to_string()).copied().unwrap_or(*id);
        }
        Ok(())
    }
}

/// The tree of `start`, with that of `commit` as its folder.
fn tree_with(
    git: &Commands,
    start: Option<ObjectId>,
    folder: &Path,
    commit: &str,
) -> Result<ObjectId, Error> {
    let start = start.map_or_else(|| "--empty".to_owned(), |start| start.to_string());
    git.output(&["read-tree", &start], b"")?;
    let remove = git
        .0
        .git(&["rm", "-rfq", "--cached", "--ignore-unmatch", "--"])?;
    remove.argument(folder).output(b"")?;
    let mut prefix = std::ffi::OsString::from("--prefix=");
    prefix.push(folder.join(""));
    let add = git.0.git(&["read-tree"])?.argument(prefix).argument(commit);
    add.output(b"")?;
    git.id(&["write-tree"], b"")
}

/// The same people and message. A signature would no longer hold, and is dropped.
fn remake(
    git: &Commands,
    commit: &str,
    tree: ObjectId,
    parents: &[ObjectId],
) -> Result<ObjectId, Error> {
    let original = git.output(&["cat-file", "commit", commit], b"")?;
    let text = commit_like(&original, tree, parents);
    git.id(&["hash-object", "-t", "commit", "-w", "--stdin"], &text)
}
