//! What an artifact would mean to the host, given where the output directory is.
//!
//! A change to the user's project comes as a patch, which they review. An artifact gets no review, yet the
//! output directory may hold the workspace, or lie in it. So the place of each artifact is judged here:
//!
//! | Its place | Result |
//! |---|---|
//! | In the workspace, by way of an output directory that is or holds the workspace | Refused |
//! | Among a repository's own files, or under a name that would make a repository | Set aside |
//! | In the workspace or the work tree around it, and tracked by git, or of a name that `apply` flags | Set aside |
//! | There, and taken by any file, after the launcher has died | Set aside |
//!
//! Paths are compared in lower case, as some file systems do.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, Untrusted};

use super::error::Error;
use super::exported::Reason;
use super::names::{self, GIT_HEAD};
use crate::capture::Capture;
use crate::capture::git::Repository;

/// Whether `name` in the output directory leads down into the workspace.
pub fn enters_workspace(output: &Directory, name: &Path, workspace: &Path) -> bool {
    match workspace.strip_prefix(output.path()) {
        Ok(way_down) => lower_case(name).starts_with(lower_case(way_down)),
        Err(_) => false,
    }
}

/// Whether `name` in the output directory is the absolute `path`.
pub fn is_at(output: &Directory, name: &Path, path: &Path) -> bool {
    lower_case(&output.path().join(name)) == lower_case(path)
}

pub struct Surroundings<'a> {
    output: &'a Directory,
    is_output_in_git_directory: bool,
    /// None if no artifact can be in it.
    work_tree: Option<WorkTree<'a>>,
    /// The directory in the output that was last found to be none of git's. Files come by directory.
    cleared: Option<PathBuf>,
}

/// The workspace, or the git work tree around it. All paths are absolute, and in lower case.
struct WorkTree<'a> {
    top: PathBuf,
    tracked: &'a Tracked,
}

/// The files in an output directory that git tracks. Git is asked while the session has its run directory.
pub enum Tracked {
    Files(HashSet<PathBuf>),
    /// No artifact enters the work tree.
    Unknown,
    /// The launcher died before it could ask, so no artifact replaces a file of the work tree.
    Unasked,
}

impl Tracked {
    pub fn in_output(workspace: &Capture, output: &Directory) -> Self {
        if !overlaps(output, &top_of_work_tree(&workspace.directory)) {
            return Self::Unknown;
        }
        tracked_files(workspace, output.path()).map_or(Self::Unknown, Self::Files)
    }
}

fn overlaps(output: &Directory, top: &Path) -> bool {
    output.path().starts_with(top) || top.starts_with(output.path())
}

impl<'a> Surroundings<'a> {
    pub fn of(
        output: &'a Directory,
        workspace: &Path,
        tracked: &'a Tracked,
        session: &Path,
    ) -> Result<Self, Error> {
        let top = top_of_work_tree(workspace);
        // A workspace such as the home directory holds the session's folder, but does not include it.
        let is_private = session
            .canonicalize()
            .is_ok_and(|session| output.path().starts_with(session));
        let work_tree = (overlaps(output, &top) && !is_private).then(|| WorkTree {
            top: lower_case(&top),
            tracked,
        });
        Ok(Self {
            output,
            is_output_in_git_directory: is_in_git_directory(output.path())?,
            work_tree,
            cleared: None,
        })
    }

    /// Whether a file may be put at `name` in the output directory. If not, it is set aside.
    pub fn check(&mut self, name: &Path) -> Result<(), Reason> {
        self.check_git(name)?;
        let Some(work_tree) = &self.work_tree else {
            return Ok(());
        };
        let place = lower_case(&self.output.path().join(name));
        let Ok(in_work_tree) = place.strip_prefix(&work_tree.top) else {
            return Ok(());
        };
        match work_tree.tracked {
            Tracked::Files(files) if files.contains(&place) => return Err(Reason::Tracked),
            Tracked::Unknown => {
                return Err(Reason::Hazard("git cannot say whether it tracks that name"));
            }
            Tracked::Unasked if !is_free(self.output, name) => {
                return Err(Reason::Hazard("it would replace a file that git may track"));
            }
            Tracked::Files(_) | Tracked::Unasked => {}
        }
        match names::hazard(in_work_tree) {
            Some(why) => Err(Reason::Hazard(why)),
            None => Ok(()),
        }
    }

    fn check_git(&mut self, name: &Path) -> Result<(), Reason> {
        check_makes_no_repository(name)?;
        let parent = name.parent().unwrap_or(name);
        if self.cleared.as_deref() == Some(parent) {
            return Ok(());
        }
        if self.is_output_in_git_directory || names::passes_git_directory(self.output, parent) {
            return Err(Reason::InGitDirectory);
        }
        self.cleared = Some(parent.to_owned());
        Ok(())
    }
}

/// Git would read the `config` beside a `HEAD`, as soon as a shell's prompt ran there.
pub fn check_makes_no_repository(name: &Path) -> Result<(), Reason> {
    let last = name.file_name().unwrap_or_default();
    if last.eq_ignore_ascii_case(GIT_HEAD) {
        return Err(Reason::GitHead);
    }
    Ok(())
}

fn is_free(output: &Directory, name: &Path) -> bool {
    let status = output.status(name);
    status.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

fn lower_case(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

fn top_of_work_tree(workspace: &Path) -> PathBuf {
    // A workspace that has gone has nothing around it.
    let untrusted = Untrusted::around(workspace).unwrap_or(Untrusted::NOTHING);
    let is_inside = |directory: &&Path| untrusted.resolve_outside(directory).is_err();
    let top = workspace.ancestors().take_while(is_inside).last();
    top.unwrap_or(workspace).to_owned()
}

fn is_in_git_directory(output: &Path) -> Result<bool, Error> {
    let root = Directory::open_trusted(Path::new("/")).map_err(Error::writing(output))?;
    let way_down = output.strip_prefix("/").unwrap_or(output);
    Ok(way_down.iter().any(names::is_dot_git) || names::passes_git_directory(&root, way_down))
}

fn tracked_files(workspace: &Capture, output: &Path) -> Option<HashSet<PathBuf>> {
    let mut tracked = HashSet::new();
    let mut add = |file: PathBuf| {
        if file.starts_with(output) {
            tracked.insert(lower_case(&file));
        }
    };
    // The capture knows the files of submodules and of other repositories in the workspace.
    for file in workspace.original.tracked() {
        add(workspace.directory.join(file));
    }
    // Git knows those beside a folder, those that `--commit` left out, and those that were added since.
    if let Some(checkout) = workspace.original.checkout() {
        let repository = &checkout.repository;
        for file in list_index(repository, output)?.split(|byte| *byte == 0) {
            add(repository.top.join(OsStr::from_bytes(file)));
        }
    }
    Some(tracked)
}

/// At least the paths in git's index that are in `output`, each with a zero byte after it.
fn list_index(repository: &Repository, output: &Path) -> Option<Vec<u8>> {
    tracing::debug!("asking git which files it tracks in the output directory");
    let folder = output.strip_prefix(&repository.top).ok();
    let folder = folder.and_then(Path::to_str).unwrap_or_default();
    let pathspec = format!(":(top,literal){folder}");
    let arguments = ["ls-files", "-z", "--full-name", "--", &pathspec];
    repository.output(&arguments).ok()
}
