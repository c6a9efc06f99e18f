//! Finds the paths at which the guest's workspace may differ from what was captured.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use doberman_protocol::SOURCE;
use doberman_protocol::export::{Area, Kind, Scope};

use super::landing::Landing;
use super::names::is_git_directory;
use super::remote::{Listed, Remote};
use super::tally::Reason;
use super::{Error, Exporter};
use crate::capture::{Ignores, Original, Was};

const IGNORE_FILE: &str = ".gitignore";
/// What the guest's own ignore files may add up to. Past it they are passed over, and more comes back.
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// A file or link that was there, is there, or both.
pub struct Touched<'a> {
    pub path: PathBuf,
    pub was: Option<Was<'a>>,
    pub now: Option<Kind>,
}

pub struct Changes<'a> {
    exporter: &'a Exporter<'a>,
    pub touched: Vec<Touched<'a>>,
    /// Whether anything was written to the repository's object store.
    pub has_new_objects: bool,
    ignore_bytes_left: u64,
}

struct Directory {
    path: PathBuf,
    scope: Scope,
    ignores: Ignores,
    is_ignored: bool,
}

impl<'a> Changes<'a> {
    pub async fn find(
        exporter: &'a Exporter<'a>,
        remote: &mut Remote,
        landing: &mut Landing<'_>,
    ) -> Result<Self, Error> {
        let mut changes = Self {
            exporter,
            touched: Vec::new(),
            has_new_objects: false,
            ignore_bytes_left: MAX_IGNORE_BYTES,
        };
        remote.enter(Area::Source);
        let mut level = vec![Directory {
            path: PathBuf::new(),
            scope: Scope::Touched,
            ignores: Ignores::default(),
            is_ignored: false,
        }];
        while !level.is_empty() {
            let wanted: Vec<_> = level
                .iter()
                .map(|directory| (directory.path.clone(), directory.scope))
                .collect();
            let listings = remote.list(&wanted).await?;
            let mut ignore_files = changes.read_ignore_files(&level, &listings, remote).await?;
            for (mut directory, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                let Some(mut items) = listing else {
                    landing.withhold(SOURCE, &directory.path, &Reason::Unlisted);
                    continue;
                };
                if directory.path.as_os_str().is_empty()
                    && let Some(Kind::Directory(scope)) = items.remove(OsStr::new(".git"))
                {
                    changes.look_into_git(scope, remote, landing).await?;
                }
                if !items.is_empty() || directory.scope == Scope::All {
                    let ignore_file = ignore_files.remove(&directory.path);
                    changes.add_ignores(&mut directory, &items, ignore_file)?;
                    changes.compare(&directory, items, &mut level, landing);
                }
            }
        }
        changes
            .touched
            .sort_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
        Ok(changes)
    }

    async fn read_ignore_files(
        &mut self,
        level: &[Directory],
        listings: &[Listed],
        remote: &mut Remote,
    ) -> Result<HashMap<PathBuf, Vec<u8>>, Error> {
        let mut files = Vec::new();
        for (directory, items) in level.iter().zip(listings) {
            if let Some(Kind::File { size, .. }) = items
                .as_ref()
                .and_then(|items| items.get(OsStr::new(IGNORE_FILE)))
                && let Some(left) = self.ignore_bytes_left.checked_sub(*size)
            {
                self.ignore_bytes_left = left;
                files.push((directory.path.join(IGNORE_FILE), *size));
            }
        }
        let mut texts = HashMap::new();
        remote
            .read_whole(&files, |position, text| {
                texts.extend(files[position].0.parent().map(Path::to_owned).zip(text));
                Ok(())
            })
            .await?;
        Ok(texts)
    }

    /// The rules are those of the guest's tree at the end, as git would have applied them there.
    fn add_ignores(
        &self,
        directory: &mut Directory,
        items: &BTreeMap<OsString, Kind>,
        new: Option<Vec<u8>>,
    ) -> Result<(), Error> {
        let workspace = self.exporter.workspace;
        if let Some(outer) = workspace.original.ignores_at(&directory.path) {
            directory.ignores = outer;
        }
        let is_untouched =
            directory.scope == Scope::Touched && !items.contains_key(OsStr::new(IGNORE_FILE));
        let text = match workspace
            .original
            .children(&directory.path)
            .get(OsStr::new(IGNORE_FILE))
        {
            Some(Was::File { .. }) if is_untouched => {
                Some(workspace.read(&directory.path.join(IGNORE_FILE))?)
            }
            _ => new,
        };
        if let Some(text) = text {
            directory.ignores = directory
                .ignores
                .with(&Original::ignore_path(&directory.path), &text);
        }
        Ok(())
    }

    async fn look_into_git(
        &mut self,
        scope: Scope,
        remote: &mut Remote,
        landing: &mut Landing<'_>,
    ) -> Result<(), Error> {
        let git = Path::new(".git");
        let items = remote
            .list(&[(git.to_owned(), scope)])
            .await?
            .pop()
            .flatten()
            .unwrap_or_default();
        self.has_new_objects = items.contains_key(OsStr::new("objects"));
        for name in ["config", "hooks"]
            .into_iter()
            .filter(|name| items.contains_key(OsStr::new(name)))
        {
            landing.withhold(SOURCE, &git.join(name), &Reason::GitDirectory);
        }
        Ok(())
    }

    fn compare(
        &mut self,
        directory: &Directory,
        mut items: BTreeMap<OsString, Kind>,
        next: &mut Vec<Directory>,
        landing: &mut Landing,
    ) {
        let original = &self.exporter.workspace.original;
        let before = original.children(&directory.path);
        if directory.scope == Scope::All {
            for name in before.keys() {
                items.entry(name.into()).or_insert(Kind::Gone);
            }
        }
        for (name, mut kind) in items {
            let (path, was) = (
                directory.path.join(&name),
                before.get(name.as_os_str()).copied(),
            );
            let is_directory = matches!(kind, Kind::Directory(_));
            if was == Some(Was::Included) {
                continue;
            }
            let is_ignored = directory.is_ignored
                || directory
                    .ignores
                    .ignores(&Original::ignore_path(&path), is_directory);
            if was.is_none() && (is_ignored || kind == Kind::Gone) {
                continue;
            }
            if is_git_directory(&name) {
                // A submodule's own state changes with every `git status`.
                if original.ignores_at(&directory.path).is_none() || name != ".git" {
                    landing.withhold(SOURCE, &path, &Reason::GitDirectory);
                }
                continue;
            }
            if self
                .exporter
                .profile
                .workspace
                .exclude
                .iter()
                .any(|pattern| pattern.matches(&path))
            {
                landing.withhold(SOURCE, &path, &Reason::Excluded);
                continue;
            }
            if kind == Kind::Special {
                landing.withhold(SOURCE, &path, &Reason::Special);
                kind = Kind::Gone;
            }
            if let Kind::Directory(scope) = kind {
                let scope = if was == Some(Was::Directory) && directory.scope == Scope::Touched {
                    scope
                } else {
                    Scope::All
                };
                next.push(Directory {
                    path: path.clone(),
                    scope,
                    ignores: directory.ignores.clone(),
                    is_ignored,
                });
            } else if was == Some(Was::Directory) {
                self.delete_all_in(&path);
            }
            let was = was.filter(|was| *was != Was::Directory);
            let now =
                Some(kind).filter(|kind| matches!(kind, Kind::File { .. } | Kind::Symlink(_)));
            if was.is_some() || now.is_some() {
                self.touched.push(Touched { path, was, now });
            }
        }
    }

    fn delete_all_in(&mut self, directory: &Path) {
        let mut pending = vec![directory.to_owned()];
        while let Some(directory) = pending.pop() {
            for (name, was) in self.exporter.workspace.original.children(&directory) {
                match was {
                    Was::Directory => pending.push(directory.join(name)),
                    Was::Included => {}
                    was => {
                        self.touched.push(Touched {
                            path: directory.join(name),
                            was: Some(was),
                            now: None,
                        });
                    }
                }
            }
        }
    }
}
