//! The git directory in which git works on the host.
//!
//! It has our own settings, and links to the checked refs, index and objects of the repository. What could
//! name a program or another file is simply not there: the repository's settings, hooks, attributes, grafts,
//! submodules and work tree.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::checks::{Objects, State};
use super::config::Config;

const ONLY_THE_OWNER: u32 = 0o700;

#[derive(Debug)]
pub struct View {
    common: TempDir,
    private: PathBuf,
}

impl View {
    /// `linked` is the own state of a linked worktree. Without `objects`, git finds none.
    pub fn create(
        scratch: &Path,
        config: &Config,
        common: &State,
        linked: Option<&State>,
        objects: Option<&Objects>,
    ) -> io::Result<Self> {
        let folder = private_folder(scratch)?;
        let top = folder.path();
        fs::write(top.join("config"), config.for_view())?;
        match objects {
            Some(objects) => symlink(&objects.directory, top.join("objects"))?,
            None => fs::create_dir(top.join("objects"))?,
        }
        show(common, top)?;

        let mut private = top.to_owned();
        if let Some(linked) = linked {
            private.push("worktrees/linked");
            fs::create_dir_all(&private)?;
            fs::write(private.join("commondir"), "../..\n")?;
            show(linked, &private)?;
        }
        Ok(Self {
            common: folder,
            private,
        })
    }

    pub fn common(&self) -> &Path {
        self.common.path()
    }

    pub fn private(&self) -> &Path {
        &self.private
    }
}

/// Dropping it removes it.
pub fn private_folder(scratch: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix("doberman-git-")
        .permissions(Permissions::from_mode(ONLY_THE_OWNER))
        .tempdir_in(scratch)
}

fn show(state: &State, directory: &Path) -> io::Result<()> {
    // Git takes a `HEAD` that is a link for the name of a branch.
    if let Some(head) = &state.head {
        fs::write(directory.join("HEAD"), head)?;
    }
    for name in &state.names {
        symlink(state.directory.join(name), directory.join(name))?;
    }
    Ok(())
}
