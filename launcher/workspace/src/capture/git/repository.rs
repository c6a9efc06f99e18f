//! A repository that has passed its checks, and the git commands that may run on it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blobs::Blobs;
use super::checks::{Objects, State};
use super::config::Config;
use super::flaw::{Flaw, read_if_present};
use super::location::Location;
use super::object_id::ObjectId;
use super::program::Git;
use super::view::View;
use crate::capture::boundary::{Boundary, Surrounding};
use crate::capture::error::Error;
use crate::capture::host_path::HostPath;
use crate::capture::place::bytes_of;

#[derive(Debug)]
pub struct Repository {
    /// The top of the work tree. This and the next two are absolute, and have no links.
    pub top: PathBuf,
    /// Holds `HEAD` and the index.
    pub private: PathBuf,
    /// Holds the objects and refs. It differs from `private` in a linked worktree.
    pub common: PathBuf,
    /// None before the first commit.
    pub head: Option<ObjectId>,
    pub(super) config: Config,
    pub(super) blobs: Blobs,
    pub(super) boundary: Arc<Boundary>,
    objects: Result<Objects, Flaw>,
    view: View,
}

impl Repository {
    /// Opens the repository whose `.git` is in `top`, within the tree at `granted`.
    ///
    /// If only its objects are refused it still opens, so that its ignore rules keep files out.
    pub(in crate::capture) fn open(
        top: &Path,
        granted: &Path,
        boundary: &Arc<Boundary>,
    ) -> Result<Self, Error> {
        tracing::debug!(?top, "opening a repository");
        let refused = |flaw| refusal(top, flaw);
        let location = Location::find(top, boundary).map_err(refused)?;
        let config = read_config(&location, boundary)?;
        location
            .check_right(granted, &config, boundary)
            .map_err(refused)?;

        let common = State::check(&location.common, boundary).map_err(refused)?;
        let mut linked = None;
        if location.is_linked_worktree() {
            linked = Some(State::check(&location.private, boundary).map_err(refused)?);
        }
        if linked.as_ref().unwrap_or(&common).head.is_none() {
            return Err(refused(Flaw::Nowhere));
        }
        let objects = Objects::check(&location, granted, boundary);

        let scratch = &boundary.scratch;
        let view = View::create(
            scratch,
            &config,
            &common,
            linked.as_ref(),
            objects.as_ref().ok(),
        )
        .map_err(Error::writing(scratch))?;
        let mut repository = Self {
            top: location.top,
            private: location.private,
            common: location.common,
            head: None,
            config,
            blobs: Blobs::default(),
            boundary: Arc::clone(boundary),
            objects,
            view,
        };
        repository.learn_head_and_user_settings()?;
        Ok(repository)
    }

    /// The repository that a directory lies in, and the way down from its top. None if there is none.
    pub fn around(directory: &Path) -> Result<Option<(Self, PathBuf)>, Error> {
        let boundary = Arc::new(Boundary::around(directory, &std::env::temp_dir())?);
        let directory = boundary.workspace.absolute();
        let Some(Surrounding { top, folder }) = boundary.surrounding(&directory) else {
            return Ok(None);
        };
        Ok(Some((Self::open(top, top, &boundary)?, folder.to_owned())))
    }

    /// None if the repository lacks it.
    pub fn blob(&self, id: ObjectId) -> Option<Vec<u8>> {
        self.output(&["cat-file", "blob", &id.to_string()]).ok()
    }

    fn learn_head_and_user_settings(&mut self) -> Result<(), Error> {
        let head = self.git(&["rev-parse", "--quiet", "--verify", "HEAD"])?;
        let head = head.start(b"")?;
        // The user's `includeIf "gitdir:…"` must see the real place. Settings come from the common
        // directory, which is still the view.
        let settings = self
            .git(&["config", "--list", "--show-scope", "-z"])?
            .variable("GIT_DIR", &self.private)
            .variable("GIT_COMMON_DIR", self.view.common())
            .start(b"")?;
        self.head = head
            .finish_look_up()?
            .and_then(|hex| ObjectId::from_hex(&hex));
        self.config.add_global(&settings.finish()?);
        Ok(())
    }

    /// Its objects, unless they were refused.
    pub(in crate::capture) fn objects(&self) -> Result<&Objects, Error> {
        let objects = self.objects.as_ref();
        objects.map_err(|flaw| refusal(&self.top, flaw.clone()))
    }

    /// A file of this work tree's own, such as the index.
    pub(super) fn private_file(&self, name: &str) -> HostPath {
        self.boundary.at(&self.private).join(name)
    }

    /// A file that all work trees share.
    pub(super) fn common_file(&self, name: &str) -> HostPath {
        self.boundary.at(&self.common).join(name)
    }

    pub(in crate::capture) fn has_lfs_objects(&self) -> bool {
        self.common_file("lfs").status().is_ok()
    }

    pub(in crate::capture) fn config_files(&self) -> [HostPath; 2] {
        [
            self.common_file("config"),
            self.private_file("config.worktree"),
        ]
    }

    /// Makes an empty directory an object directory that reads from [`Self::objects`].
    pub(super) fn lend_objects_to(&self, directory: &Path) -> Result<(), Error> {
        let lender = self.view.common().join("objects");
        let lend = || {
            fs::create_dir(directory.join("info"))?;
            fs::create_dir(directory.join("pack"))?;
            fs::write(directory.join("info/alternates"), bytes_of(&lender))
        };
        lend().map_err(Error::writing(directory))
    }

    pub(super) fn git(&self, arguments: &[&str]) -> Result<Git, Error> {
        let git = Git::new(&self.boundary.programs, &self.top, arguments)?
            .variable("GIT_DIR", self.view.private())
            .variable("GIT_WORK_TREE", self.view.common());
        // These stay out of the view's file, since even a URL without its password may hold a secret.
        Ok(git.settings(self.config.about_remotes()))
    }

    /// What a command prints.
    pub fn output(&self, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        self.git(arguments)?.output(b"")
    }

    /// The object that a revision names, if there is one.
    pub(super) fn resolve(&self, revision: &OsStr) -> Option<ObjectId> {
        let git = self.git(&["rev-parse", "--quiet", "--verify", "--end-of-options"]);
        let hex = git.ok()?.argument(revision).output(b"").ok()?;
        ObjectId::from_hex(&hex)
    }
}

fn refusal(top: &Path, flaw: Flaw) -> Error {
    Error::Repository {
        directory: top.to_owned(),
        flaw,
    }
}

/// The repository's own settings. Git gets their text, so it parses them and obeys none.
fn read_config(location: &Location, boundary: &Boundary) -> Result<Config, Error> {
    const PARSE: [&str; 6] = [
        "config",
        "--file=-",
        "--no-includes",
        "--list",
        "--show-scope",
        "-z",
    ];
    let add = |config: &mut Config, file: HostPath| -> Result<(), Error> {
        let text = read_if_present(&file).map_err(|flaw| refusal(&location.top, flaw))?;
        if let Some(text) = text {
            let git = Git::new(&boundary.programs, &location.top, &PARSE)?;
            config.add_local(&git.output(&text)?);
        }
        Ok(())
    };
    let mut config = Config::default();
    add(&mut config, boundary.at(&location.common).join("config"))?;
    if config.has_worktree_settings() {
        let file = boundary.at(&location.private).join("config.worktree");
        add(&mut config, file)?;
    }
    Ok(config)
}
