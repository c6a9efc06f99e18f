//! The one way to find and start a program of the host.
//!
//! An activated virtual environment or `node_modules/.bin` puts the workspace on `PATH`. Such entries
//! are skipped, here and in the environment that the program gets, since it starts others in turn.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::Access;

use crate::untrusted::{PathError, Untrusted};

/// What the C library searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/bin:/bin";
/// A `PATH` that finds nothing. An empty one would stand for the working directory.
const NOWHERE: &str = "/dev/null";
/// Lists of places from which programs, interpreters and the loader take code.
const CODE_PATHS: [&str; 11] = [
    "PATH",
    "CLASSPATH",
    "GEM_PATH",
    "GIT_EXEC_PATH",
    "LD_LIBRARY_PATH",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "RUBYLIB",
];

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ProgramError {
    #[error("`{0}` is not installed")]
    #[diagnostic(help(
        "install it, or add it to PATH; what lies in the workspace is never run on the host"
    ))]
    Missing(String),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Path(#[from] PathError),
}

/// The host's programs, without those that the workspace could have supplied.
#[derive(Clone, Debug)]
pub struct Programs {
    untrusted: Untrusted,
    search_path: OsString,
}

impl Programs {
    /// Those on this process's `PATH`.
    pub fn outside(untrusted: &Untrusted) -> Self {
        let path = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        Self::on_path(&path, untrusted)
    }

    pub fn on_path(path: &OsStr, untrusted: &Untrusted) -> Self {
        let search_path = trusted_entries(path, untrusted).unwrap_or_else(|| NOWHERE.into());
        Self {
            untrusted: untrusted.clone(),
            search_path,
        }
    }

    /// The places from which none of them comes.
    pub fn untrusted(&self) -> &Untrusted {
        &self.untrusted
    }

    /// `PATH` without its untrusted entries.
    pub fn search_path(&self) -> &OsStr {
        &self.search_path
    }

    /// The absolute path of a program, given its name or a path with a slash.
    ///
    /// It may end in a link, since some programs look at the name by which they were started.
    pub fn find(&self, name: &str) -> Result<PathBuf, ProgramError> {
        let missing = || ProgramError::Missing(name.to_owned());
        if name.contains('/') {
            let real = self.untrusted.resolve_outside(Path::new(name))?;
            let absolute = std::path::absolute(name).ok();
            return absolute
                .filter(|_| is_executable(&real))
                .ok_or_else(missing);
        }
        let mut candidates =
            env::split_paths(&self.search_path).map(|directory| directory.join(name));
        candidates
            .find(|candidate| self.is_trusted_program(candidate))
            .ok_or_else(missing)
    }

    /// A command that takes no code from the workspace: not through [`Self::environment`], and not
    /// through its working directory, which is `/`.
    pub fn command(&self, name: &str) -> Result<Command, ProgramError> {
        let mut command = Command::new(self.find(name)?);
        command.current_dir("/");
        for (variable, value) in self.environment() {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        Ok(command)
    }

    /// Each variable that says where code is found, with what is left of it. None is to be unset.
    pub fn environment(&self) -> Vec<(&'static str, Option<OsString>)> {
        let value = |variable| match variable {
            "PATH" => Some(self.search_path.clone()),
            other => trusted_entries(&env::var_os(other)?, &self.untrusted),
        };
        CODE_PATHS
            .map(|variable| (variable, value(variable)))
            .into()
    }

    fn is_trusted_program(&self, path: &Path) -> bool {
        // Most candidates do not exist, which is the cheaper thing to find out.
        is_executable(path) && self.untrusted.resolve_outside(path).is_ok()
    }
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// None if no entry is left: an empty list would stand for the working directory.
fn trusted_entries(list: &OsStr, untrusted: &Untrusted) -> Option<OsString> {
    let absolute = env::split_paths(list).filter(|entry| entry.is_absolute());
    let trusted = absolute.filter(|entry| untrusted.resolve_outside(entry).is_ok());
    env::join_paths(trusted)
        .ok()
        .filter(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn nothing_that_the_workspace_supplied_or_chose_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for directory in ["repo/bin", "linked", "chosen", "system"] {
            fs::create_dir_all(path(directory)).unwrap();
        }
        for program in ["repo/bin/tool", "chosen/tool", "system/tool"] {
            fs::write(path(program), "").unwrap();
            fs::set_permissions(path(program), fs::Permissions::from_mode(0o755)).unwrap();
        }
        symlink(path("repo/bin/tool"), path("linked/tool")).unwrap();
        symlink(path("chosen"), path("repo/venv")).unwrap();
        let entries = [
            "".into(),
            ".".into(),
            path("repo/bin"),
            path("repo/venv"),
            path("linked"),
            path("system"),
        ];
        let untrusted = Untrusted::around(&path("repo")).unwrap();
        let programs = Programs::on_path(&env::join_paths(entries).unwrap(), &untrusted);

        assert_eq!(programs.find("tool").unwrap(), path("system/tool"));
        assert_eq!(
            programs.search_path(),
            env::join_paths([path("linked"), path("system")]).unwrap()
        );
        for named in ["repo/bin/tool", "repo/venv/tool", "linked/tool"] {
            let found = programs.find(path(named).to_str().unwrap());
            assert!(matches!(found, Err(ProgramError::Path(_))), "{named}");
        }
    }
}
