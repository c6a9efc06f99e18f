//! The jail around a VMM: unprivileged, no network, no host files but its own, dying with the launcher.
//!
//! Landlock bounds its files and seccomp its system calls; both are required. Namespaces are added
//! where the host allows them. The VMM reaches each granted file through a link in its own directory
//! to an inherited descriptor, so it needs no way through the user's directories, and a snapshot
//! holds only relative names.

mod effective;
mod entry;
mod files;
mod kicks;
pub mod probe;
mod syscalls;
mod user;

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, chown, fchown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Pid;

pub use self::effective::Effective;
use self::entry::Confinement;
use self::kicks::{KickFilter, KickRelay, SignalScope};
use self::syscalls::Allowlist;
use self::user::JailUser;
use crate::sys;

const OWNER_ONLY: u32 = 0o700;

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
    #[error("cannot keep Firecracker from signalling other processes here")]
    #[diagnostic(help(
        "a container's manager already intercepts system calls; use Linux 6.12 or later, or `--backend qemu`"
    ))]
    ListenerTaken,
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

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct ResourceLimits {
    pub address_space: u64,
    pub file_size: u64,
}

pub struct Jail {
    directory: PathBuf,
    needs: Needs,
    limits: ResourceLimits,
    user: Option<JailUser>,
    granted: Vec<(File, Access)>,
    inherited: Vec<OwnedFd>,
    template: Option<File>,
}

impl Error {
    fn grant(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Grant {
            path: path.to_owned(),
            source,
        }
    }

    fn start(program: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Start {
            program: program.to_owned(),
            source,
        }
    }
}

impl Jail {
    /// Makes `directory`, which becomes the VMM's working directory.
    pub fn new(directory: PathBuf, needs: Needs, limits: ResourceLimits) -> Result<Self, Error> {
        let user = JailUser::if_root(needs);
        let owner = user.map(|user| user.id);
        DirBuilder::new()
            .mode(OWNER_ONLY)
            .create(&directory)
            .map_err(Error::grant(&directory))?;
        chown(&directory, owner, owner).map_err(Error::grant(&directory))?;
        Ok(Self {
            directory,
            needs,
            limits,
            user,
            granted: Vec::new(),
            inherited: Vec::new(),
            template: None,
        })
    }

    /// Lets the VMM open `path` as `name`.
    pub fn grant(&mut self, name: &str, path: &Path, access: Access) -> Result<(), Error> {
        let failed = Error::grant(path);
        let file = File::open(path).map_err(&failed)?;
        if access == Access::Write
            && let Some(user) = self.user
        {
            fchown(&file, Some(user.id), None).map_err(&failed)?;
        }
        let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        symlink(descriptor, self.directory.join(name)).map_err(&failed)?;
        self.granted.push((file, access));
        Ok(())
    }

    /// Gives the VMM `path` read-only when it asks to open a file with `O_RDWR` and no other flag.
    ///
    /// QEMU opens a snapshot's memory that way although it maps it privately, and must not be able to
    /// change what other sessions start from. The filter answers that one call with descriptor 0.
    pub fn grant_template(&mut self, path: &Path) -> Result<(), Error> {
        let file = File::open(path).map_err(Error::grant(path))?;
        self.template = Some(file);
        Ok(())
    }

    /// Passes a descriptor on, and returns its number.
    pub fn inherit(&mut self, descriptor: impl Into<OwnedFd>) -> i32 {
        let descriptor = descriptor.into();
        let number = descriptor.as_raw_fd();
        self.inherited.push(descriptor);
        number
    }

    /// Starts `program` with its stdout and stderr on `console`, and checks what the kernel says of it.
    ///
    /// The kernel kills the child when the calling thread ends, so call this on the main thread.
    pub fn spawn(
        mut self,
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
        console: OwnedFd,
    ) -> Result<(tokio::process::Child, Effective), Error> {
        let failed = Error::start(program);
        let limits = self.limits;
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        self.grant(&name, program, Access::Read)?;

        let mut command = Command::new(format!("./{name}"));
        command.args(arguments);
        command.current_dir(&self.directory);
        command.env_clear();
        // Each arena reserves address space that the limit would have to allow for.
        command.env("MALLOC_ARENA_MAX", "2");
        command.stdin(self.stdin().map_err(&failed)?);
        command.stdout(console.try_clone().map_err(&failed)?);
        command.stderr(console);
        let (kick_filter, kick_relay) = self.kicks(program)?.unzip();
        sys::before_exec(&mut command, self.confinement(program, kick_filter)?);

        tracing::debug!(?program, "starting a program in the jail");
        let mut command = tokio::process::Command::from(command);
        let child = match command.kill_on_drop(true).spawn() {
            Ok(child) => child,
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                return Err(Error::ListenerTaken);
            }
            Err(error) => return Err(failed(error)),
        };
        let id = child.id().ok_or(Error::Weak("it has no process"))?;
        let pid = Pid::from_raw(id.cast_signed());
        if let Some(relay) = kick_relay {
            relay.start(pid).map_err(&failed)?;
        }
        let effective = Effective::of(pid).map_err(&failed)?;
        tracing::debug!(%pid, ?effective, "it runs in the jail");
        effective.check(limits)?;
        Ok((child, effective))
    }

    fn stdin(&self) -> io::Result<Stdio> {
        match &self.template {
            Some(template) => Ok(template.try_clone()?.into()),
            None => Ok(Stdio::null()),
        }
    }

    fn kicks(&self, program: &Path) -> Result<Option<(KickFilter, KickRelay)>, Error> {
        if self.needs == Needs::Emulation {
            return Ok(None);
        }
        let pair = kicks::pair(syscalls::kick_filter()?, SignalScope::of_this_kernel());
        pair.map(Some).map_err(Error::start(program))
    }

    fn confinement(
        self,
        program: &Path,
        kick_filter: Option<KickFilter>,
    ) -> Result<Confinement, Error> {
        let landlock_ruleset = files::ruleset(program, &self.directory, &self.granted, self.needs)?;
        let template_filter = match self.template {
            Some(_) => Some(syscalls::template_filter()?),
            None => None,
        };
        let mut inherited = self.inherited;
        inherited.extend(self.granted.into_iter().map(|(file, _)| file.into()));
        Ok(Confinement {
            user: self.user,
            limits: self.limits,
            inherited,
            landlock_ruleset,
            template_filter,
            kick_filter,
            allowlist: Allowlist::new(self.needs)?,
            launcher: Pid::this(),
        })
    }
}
