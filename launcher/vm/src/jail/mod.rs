//! The jail around a VMM: unprivileged, no network, no host files but its own, dying with the launcher.
//!
//! Landlock bounds its files and seccomp its system calls; both are required. Namespaces are added
//! where the host allows them. The VMM reaches each granted file through a link in its own directory
//! to an inherited descriptor, so it needs no way through the user's directories, and a snapshot
//! holds only relative names.

mod effective;
mod entry;
mod files;
pub mod probe;
mod syscalls;

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, chown, fchown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use self::effective::Effective;
pub use self::entry::Entry;
use self::entry::Stranger;
use crate::sys;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot jail the VMM: this kernel has no Landlock")]
    #[diagnostic(help("use Linux 5.13 or later, with `landlock` in the `lsm=` boot parameter"))]
    NoLandlock,
    #[error("cannot jail the VMM")]
    #[diagnostic(help("`doberman doctor` says what this machine lacks"))]
    Landlock(#[from] landlock::RulesetError),
    #[error("cannot compile the VMM's system call filter")]
    #[diagnostic(help("this is a fault in doberman; please report it"))]
    Filter(#[from] seccompiler::BackendError),
    #[error("cannot give {} to the VMM", path.display())]
    #[diagnostic(help("check that the disk has room and that you may use this file"))]
    Grant { path: PathBuf, source: io::Error },
    #[error("cannot start {} in its jail", program.display())]
    #[diagnostic(help(
        "it must be a binary, not a script, that everyone may execute; see `doberman doctor`"
    ))]
    Start { program: PathBuf, source: io::Error },
    #[error("the VMM's jail does not hold: {0}")]
    #[diagnostic(help("`doberman doctor` says what this machine lacks"))]
    Weak(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// What a kind of VMM needs beyond its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Nothing: it talks over inherited sockets.
    Emulation,
    /// `/dev/kvm`, and Unix sockets that it listens on in its own directory.
    Kvm,
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub address_space: u64,
    pub file_size: u64,
}

pub struct Jail {
    directory: PathBuf,
    needs: Needs,
    bounds: Bounds,
    stranger: Option<Stranger>,
    granted: Vec<(File, Access)>,
    inherited: Vec<OwnedFd>,
    template: Option<File>,
}

impl Jail {
    /// Makes `directory`, which becomes the VMM's working directory.
    pub fn new(directory: PathBuf, needs: Needs, bounds: Bounds) -> Result<Self, Error> {
        let stranger = Stranger::if_root(needs);
        let owner = stranger.map(|stranger| stranger.id);
        let made = DirBuilder::new()
            .mode(0o700)
            .create(&directory)
            .and_then(|()| chown(&directory, owner, owner));
        made.map_err(|source| Error::Grant {
            path: directory.clone(),
            source,
        })?;
        Ok(Self {
            directory,
            needs,
            bounds,
            stranger,
            granted: Vec::new(),
            inherited: Vec::new(),
            template: None,
        })
    }

    /// Lets the VMM open `path` as `name`.
    pub fn grant(&mut self, name: &str, path: &Path, access: Access) -> Result<(), Error> {
        let grant = || {
            let file = File::open(path)?;
            if let (Some(stranger), Access::Write) = (self.stranger, access) {
                fchown(&file, Some(stranger.id), None)?;
            }
            symlink(
                format!("/proc/self/fd/{}", file.as_raw_fd()),
                self.directory.join(name),
            )?;
            Ok(file)
        };
        self.granted.push((
            grant().map_err(|source| Error::Grant {
                path: path.to_owned(),
                source,
            })?,
            access,
        ));
        Ok(())
    }

    /// Gives the VMM `path` read-only when it asks to open a file with `O_RDWR` and no other flag.
    ///
    /// QEMU opens a snapshot's memory that way although it maps it privately, and must not be able to
    /// change what other sessions start from. The filter answers that one call with descriptor 0.
    pub fn grant_template(&mut self, path: &Path) -> Result<(), Error> {
        self.template = Some(File::open(path).map_err(|source| Error::Grant {
            path: path.to_owned(),
            source,
        })?);
        Ok(())
    }

    /// Passes a descriptor on, and returns its number.
    pub fn inherit(&mut self, descriptor: impl Into<OwnedFd>) -> i32 {
        let descriptor = descriptor.into();
        let number = descriptor.as_raw_fd();
        self.inherited.push(descriptor);
        number
    }

    /// Starts `program` with its stdout and stderr on `console`.
    ///
    /// The kernel kills the child when the calling thread ends, so call this on the main thread.
    pub fn spawn(
        mut self,
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
        console: OwnedFd,
    ) -> Result<(tokio::process::Child, Effective), Error> {
        let failed = |source| Error::Start {
            program: program.to_owned(),
            source,
        };
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        self.grant(&name, program, Access::Read)?;
        let ruleset = files::ruleset(program, &self.directory, &self.granted, self.needs)?;
        let filters = syscalls::Filters::new(self.needs, self.template.is_some())?;

        let mut command = Command::new(format!("./{name}"));
        command
            .args(arguments)
            .current_dir(&self.directory)
            .env_clear();
        // Each arena reserves address space that the bound would have to allow for.
        command.env("MALLOC_ARENA_MAX", "2");
        command.stdin(self.template.map_or_else(Stdio::null, Stdio::from));
        command
            .stdout(console.try_clone().map_err(failed)?)
            .stderr(console);
        let kept = self
            .granted
            .into_iter()
            .map(|(file, _)| file.into())
            .chain(self.inherited)
            .collect();
        let supervisor = nix::unistd::Pid::this();
        let entry = Entry {
            stranger: self.stranger,
            bounds: self.bounds,
            kept,
            ruleset,
            filters,
            supervisor,
        };
        sys::jail(&mut command, entry);

        let child = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .map_err(failed)?;
        let effective = Effective::of(child.id().unwrap_or_default()).map_err(failed)?;
        effective.check(self.bounds)?;
        Ok((child, effective))
    }
}
