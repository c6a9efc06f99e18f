//! What one capture may use of the host: the workspace, and the ways to anything beside it.

use std::env;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, PathError, Programs, Untrusted};

use super::error::Error;
use super::host_path::HostPath;

/// Git's own variable for more object directories. Only the user can set it.
pub const LENDERS_VARIABLE: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES";

#[derive(Debug)]
pub struct Boundary {
    pub workspace: HostPath,
    pub untrusted: Untrusted,
    pub programs: Programs,
    /// Object directories outside the workspace from which the user lets a repository borrow.
    pub lenders: Vec<PathBuf>,
    /// Where temporary folders go, without links.
    pub scratch: PathBuf,
    root: HostPath,
}

/// The repository that a directory lies in.
pub struct Surrounding<'a> {
    pub top: &'a Path,
    /// The way down from `top`; empty if the directory is the top.
    pub folder: &'a Path,
}

impl Boundary {
    pub fn around(directory: &Path, scratch: &Path) -> Result<Self, Error> {
        let unusable = |source| Error::Directory {
            path: directory.to_owned(),
            source,
        };
        let root = Directory::open_trusted(Path::new("/")).map_err(unusable)?;
        let real = directory.canonicalize().map_err(unusable)?;
        doberman_host::check_way_to_workspace(directory)?;
        let workspace = root.directory(beneath_root(&real)).map_err(unusable)?;
        // A workspace that may not be read is an error, and not an empty workspace.
        workspace.names().map_err(unusable)?;

        let untrusted = Untrusted::around(&real)?;
        let named = env::var_os(LENDERS_VARIABLE).unwrap_or_default();
        let lenders = env::split_paths(&named)
            .filter(|lender| lender.is_absolute())
            .map(|lender| untrusted.resolve(&lender))
            .collect::<Result<_, PathError>>()?;
        Ok(Self {
            workspace: workspace.into(),
            programs: Programs::outside(&untrusted),
            lenders,
            scratch: untrusted.resolve(scratch)?,
            untrusted,
            root: root.into(),
        })
    }

    /// The nearest directory at or above this one that holds a `.git`.
    pub fn surrounding<'path>(&self, directory: &'path Path) -> Option<Surrounding<'path>> {
        let holds_git = |above: &&Path| self.at(above).join(".git").status().is_ok();
        let top = directory.ancestors().find(holds_git)?;
        let folder = directory.strip_prefix(top).ok()?;
        Some(Surrounding { top, folder })
    }

    /// The file at an absolute path that is already resolved. A link in it leads nowhere.
    pub fn at(&self, real: &Path) -> HostPath {
        self.root.join(beneath_root(real))
    }
}

fn beneath_root(absolute: &Path) -> &Path {
    absolute.strip_prefix("/").unwrap_or(absolute)
}
