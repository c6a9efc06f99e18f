//! Finds the paths at which the guest's workspace may differ from what was captured.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use doberman_profiles::Profile;
use doberman_protocol::SOURCE;
use doberman_protocol::export::{Area, Kind, Scope};

use super::destination::Destination;
use super::error::Error;
use super::exported::Reason;
use super::ignore_rules::{self, Author, Compiler, Rules};
use super::names::is_dot_git;
use super::stream::{ExportStream, Items, Received, child_path, next_batch};
use crate::capture::{Capture, Ignores, Original, Was};

const IGNORE_FILE: &str = ".gitignore";
const DOT_GIT: &str = ".git";

/// A file or link that was there, is there, or both.
pub struct Touched<'a> {
    pub path: PathBuf,
    pub was: Option<Was<'a>>,
    pub now: Option<Kind>,
}

#[derive(Default)]
pub struct Changes<'a> {
    /// In the order of their paths.
    pub touched: Vec<Touched<'a>>,
    /// Whether anything was written to the repository's object store.
    pub has_new_objects: bool,
}

/// A directory of the guest's that is yet to be compared.
struct Pending {
    path: PathBuf,
    scope: Scope,
    rules: Rules,
    is_ignored: bool,
}

struct Walk<'a, 'walk, 'output> {
    profile: &'a Profile,
    workspace: &'a Capture,
    stream: &'walk mut ExportStream,
    destination: &'walk mut Destination<'output>,
    queue: VecDeque<Pending>,
    compiler: Compiler,
    ignore_bytes_left: u64,
    changes: Changes<'a>,
}

pub async fn find<'a>(
    profile: &'a Profile,
    workspace: &'a Capture,
    stream: &mut ExportStream,
    destination: &mut Destination<'_>,
) -> Result<Changes<'a>, Error> {
    tracing::debug!("looking for changes to the workspace");
    stream.enter(Area::Source);
    let top = Pending {
        path: PathBuf::new(),
        scope: Scope::Touched,
        rules: Rules::Outer(Ignores::default()),
        is_ignored: false,
    };
    let mut walk = Walk {
        profile,
        workspace,
        stream,
        destination,
        queue: VecDeque::from([top]),
        compiler: Compiler::default(),
        ignore_bytes_left: ignore_rules::MAX_TOTAL_BYTES,
        changes: Changes::default(),
    };
    while !walk.queue.is_empty() {
        walk.compare_next_batch().await?;
    }
    let mut changes = walk.changes;
    changes
        .touched
        .sort_unstable_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
    Ok(changes)
}

impl<'a> Walk<'a, '_, '_> {
    async fn compare_next_batch(&mut self) -> Result<(), Error> {
        let batch = next_batch(&mut self.queue);
        let wanted: Vec<_> = batch
            .iter()
            .map(|directory| (directory.path.as_path(), directory.scope))
            .collect();
        let listings = self.stream.list(&wanted).await?;
        let mut ignore_files = self.read_ignore_files(&batch, &listings).await?;

        for (mut directory, listing) in batch.into_iter().zip(listings) {
            let Some(mut items) = listing else {
                self.withhold(&directory.path, &Reason::Unlisted);
                continue;
            };
            let is_top = directory.path.as_os_str().is_empty();
            if is_top && let Some(Kind::Directory(scope)) = items.remove(OsStr::new(DOT_GIT)) {
                self.look_into_git(scope).await?;
            }
            if items.is_empty() && directory.scope == Scope::Touched {
                continue;
            }
            let ignore_file = ignore_files.remove(&directory.path);
            self.add_rules(&mut directory, &items, ignore_file)?;
            self.compare_directory(&directory, items);
        }
        Ok(())
    }

    fn withhold(&mut self, path: &Path, reason: &Reason) {
        self.destination.withhold(SOURCE, path, reason);
    }

    /// The text of each ignore file in the listings, by its directory.
    async fn read_ignore_files(
        &mut self,
        batch: &[Pending],
        listings: &[Option<Items>],
    ) -> Result<HashMap<PathBuf, Vec<u8>>, Error> {
        let mut files = Vec::new();
        for (directory, listing) in batch.iter().zip(listings) {
            let Some(items) = listing else { continue };
            let Some(&Kind::File { size, .. }) = items.get(OsStr::new(IGNORE_FILE)) else {
                continue;
            };
            let path = directory.path.join(IGNORE_FILE);
            let cost = size.saturating_add(path.as_os_str().len() as u64);
            if size > ignore_rules::MAX_FILE_BYTES || cost > self.ignore_bytes_left {
                tracing::debug!(
                    size,
                    "passing over an ignore file for which there is no room"
                );
                continue;
            }
            self.ignore_bytes_left -= cost;
            files.push((path, size));
        }

        let wanted: Vec<_> = files
            .iter()
            .map(|(path, size)| (path.as_path(), *size))
            .collect();
        let mut texts = HashMap::<PathBuf, Vec<u8>>::new();
        let take = |position: usize, received: Received| {
            if let Received::Chunk(chunk) = received
                && let Some(directory) = files[position].0.parent()
            {
                texts.entry(directory.into()).or_default().extend(chunk);
            }
            Ok(())
        };
        self.stream.read(&wanted, take).await?;
        Ok(texts)
    }

    /// The rules are those of the guest's tree at the end, as git would have applied them there.
    fn add_rules(
        &self,
        directory: &mut Pending,
        items: &Items,
        from_guest: Option<Vec<u8>>,
    ) -> Result<(), Error> {
        let original = &self.workspace.original;
        if let Some(outer) = original.ignores_at(&directory.path) {
            directory.rules = Rules::Outer(outer);
        }
        let root = Original::ignore_path(&directory.path);
        if let Some(text) = from_guest {
            directory.rules.add(root, text, Author::Guest);
            return Ok(());
        }
        let name = OsStr::new(IGNORE_FILE);
        let is_untouched = directory.scope == Scope::Touched && !items.contains_key(name);
        if is_untouched && let Some(Was::File { .. }) = original.children(&directory.path).get(name)
        {
            let text = self.workspace.read(&directory.path.join(name))?;
            directory.rules.add(root, text, Author::Workspace);
        }
        Ok(())
    }

    async fn look_into_git(&mut self, scope: Scope) -> Result<(), Error> {
        let dot_git = Path::new(DOT_GIT);
        let mut listings = self.stream.list(&[(dot_git, scope)]).await?;
        let items = listings.pop().flatten().unwrap_or_default();
        self.changes.has_new_objects = items.contains_key(OsStr::new("objects"));
        for name in ["config", "hooks"] {
            if items.contains_key(OsStr::new(name)) {
                self.withhold(&dot_git.join(name), &Reason::GitDirectory);
            }
        }
        Ok(())
    }

    fn compare_directory(&mut self, directory: &Pending, mut items: Items) {
        let before = self.workspace.original.children(&directory.path);
        if directory.scope == Scope::All {
            for name in before.keys() {
                items.entry(name.into()).or_insert(Kind::Gone);
            }
        }
        let ignores = self.compiler.compile(&directory.rules);
        for (name, kind) in items {
            let was = before.get(name.as_os_str()).copied();
            let path = child_path(&directory.path, &name);
            let is_directory = matches!(kind, Kind::Directory(_));
            let is_ignored = directory.is_ignored
                || ignores.ignores(&Original::ignore_path(&path), is_directory);
            let stays_in_guest = match was {
                Some(was) => was == Was::Included,
                None => is_ignored || kind == Kind::Gone,
            };
            if stays_in_guest || self.is_submodule_state(&directory.path, &name) {
                continue;
            }
            if let Err(reason) = self.check_may_change(&path, &name) {
                self.withhold(&path, &reason);
                continue;
            }
            if let Kind::Directory(scope) = kind {
                let is_same_directory =
                    was == Some(Was::Directory) && directory.scope == Scope::Touched;
                self.queue.push_back(Pending {
                    path: path.clone(),
                    scope: if is_same_directory { scope } else { Scope::All },
                    rules: directory.rules.clone(),
                    is_ignored,
                });
            }
            self.note(path, was, kind);
        }
    }

    /// That changes with every `git status`, so it gets no warning.
    fn is_submodule_state(&self, directory: &Path, name: &OsStr) -> bool {
        name == DOT_GIT && self.workspace.original.ignores_at(directory).is_some()
    }

    fn check_may_change(&self, path: &Path, name: &OsStr) -> Result<(), Reason> {
        if is_dot_git(name) {
            return Err(Reason::GitDirectory);
        }
        let excluded = &self.profile.workspace.exclude;
        if excluded.iter().any(|pattern| pattern.matches(path)) {
            return Err(Reason::Excluded);
        }
        Ok(())
    }

    /// A patch knows only files and links, so anything else counts as nothing.
    fn note(&mut self, path: PathBuf, was: Option<Was<'a>>, kind: Kind) {
        if was == Some(Was::Directory) && !matches!(kind, Kind::Directory(_)) {
            self.note_deleted_tree(&path);
        }
        let was = was.filter(|was| *was != Was::Directory);
        let now = match kind {
            Kind::File { .. } | Kind::Symlink(_) => Some(kind),
            Kind::Directory(_) | Kind::Gone => None,
            Kind::Special => {
                self.withhold(&path, &Reason::Special);
                None
            }
        };
        if was.is_some() || now.is_some() {
            self.changes.touched.push(Touched { path, was, now });
        }
    }

    fn note_deleted_tree(&mut self, top: &Path) {
        let mut directories = vec![top.to_owned()];
        while let Some(directory) = directories.pop() {
            for (name, was) in self.workspace.original.children(&directory) {
                let path = child_path(&directory, name);
                match was {
                    Was::Directory => directories.push(path),
                    Was::Included => {}
                    Was::File { .. } | Was::Symlink(_) => self.changes.touched.push(Touched {
                        path,
                        was: Some(was),
                        now: None,
                    }),
                }
            }
        }
    }
}
