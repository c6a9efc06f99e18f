//! Copies the user's own instructions, skills and settings for an agent into its kept home.
//!
//! Only what the agent's file lists is looked at. A login is never opened, under whatever name, and a file in which
//! the scan finds a secret stays out whole.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use doberman_client::Exec;
use doberman_host::{Failure, Untrusted, causes, one_line};
use doberman_profiles::{Agent, OwnFiles};
use doberman_protocol::{HOME, Wiring};
use doberman_secrets::{Finding, Scanner, Tracking};
use doberman_session::{Session, WorkError};

use crate::cli::closing::count;
use crate::{notices, printer};

const MAX_NAMES: usize = 10_000;
const MAX_BYTES: u64 = 64 << 20;
/// A listed name, and one directly in it, may be the user's own link. One further down came with someone's skill.
const LINK_DEPTH: usize = 2;
const SKIPPED: [&str; 2] = [".git", "node_modules"];
const PERMISSION_BITS: u32 = 0o755;

pub struct Brought {
    files: Vec<OwnFile>,
}

struct OwnFile {
    /// Relative to the guest's home.
    path: PathBuf,
    mode: u32,
    bytes: Vec<u8>,
}

struct Gathering<'a> {
    own: &'a OwnFiles,
    /// The agent's directory on the host.
    top: PathBuf,
    untrusted: Untrusted,
    /// The device and inode of each login.
    logins: Vec<(u64, u64)>,
    files: Vec<OwnFile>,
    names: usize,
    bytes: u64,
}

enum Obstacle {
    /// Only this name stays out.
    Of(String),
    TooMuch,
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Of(causes(&error))
    }
}

impl Brought {
    pub fn gather(agent: &Agent, workspace: &Path) -> miette::Result<Self> {
        let Some(own) = &agent.own_files else {
            let message = format!("the agent {} lists no files to bring", agent.name);
            return Err(Failure::new(message, "add an [own_files] table to its file").into());
        };
        let home = std::env::home_dir().unwrap_or_default();
        let moved = own
            .variable
            .as_ref()
            .map(|name| std::env::var_os(name.as_str()));
        let moved = moved.flatten().filter(|path| !path.is_empty());
        let top = moved.map_or_else(|| home.join(&own.directory), PathBuf::from);
        let logins = own
            .never
            .iter()
            .flat_map(|name| [top.join(name), home.join(name)]);
        let logins = logins.filter_map(|path| fs::metadata(path).ok());
        let mut gathering = Gathering {
            own,
            logins: logins.map(|status| identity(&status)).collect(),
            top,
            untrusted: Untrusted::around(workspace)?,
            files: Vec::new(),
            names: 0,
            bytes: 0,
        };
        for name in &own.bring {
            if gathering.top.join(name).symlink_metadata().is_ok() {
                gathering.add(name, 1)?;
            }
        }
        Ok(Self {
            files: gathering.files,
        })
    }

    /// The workload's own `tar` writes them, over any files of the same names.
    pub async fn put_into(mut self, session: &Session) -> Result<(), WorkError> {
        self.files.retain(|file| {
            let holds_secret = session.may_hold_a_secret(&file.bytes);
            if holds_secret {
                warn(&file.path, "it may hold one of the workspace's secrets");
            }
            !holds_secret
        });
        let failure = |why: String| {
            let message = format!("cannot bring your files into the kept home: {why}");
            WorkError::Host(Failure::new(
                message,
                "the image needs `tar`, and the home room",
            ))
        };
        let archive = self.archive().map_err(|error| failure(causes(&error)))?;
        let argv = ["tar", "-xmf", "-", "-C", HOME].map(Into::into).into();
        let exec = Exec::new(argv, Wiring::Pipes);
        let end = session
            .run_shown(exec, &archive, &notices::printed())
            .await?;
        if end.status() != 0 {
            return Err(failure(format!("tar ended with status {}", end.status())));
        }
        let files = count(self.files.len(), "file");
        printer::note(format_args!("brought {files} of yours into the kept home"));
        Ok(())
    }

    fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for file in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(file.bytes.len() as u64);
            header.set_mode(file.mode);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, &file.path, &file.bytes[..])?;
        }
        archive.into_inner()
    }
}

impl Gathering<'_> {
    /// `name` is relative to the agent's directory.
    fn add(&mut self, name: &Path, depth: usize) -> Result<(), Failure> {
        let children = match self.take(name, depth) {
            Ok(children) => children,
            Err(Obstacle::Of(why)) => {
                warn(&self.own.directory.join(name), &why);
                Vec::new()
            }
            Err(Obstacle::TooMuch) => {
                let place = one_line(self.top.display());
                return Err(Failure::new(
                    format!(
                        "{place} has more than {MAX_NAMES} files or {}MiB to bring",
                        MAX_BYTES >> 20
                    ),
                    "list fewer under [own_files] in your own copy of the agent's file; `--show` prints it",
                ));
            }
        };
        children
            .iter()
            .try_for_each(|child| self.add(child, depth + 1))
    }

    /// Takes a file, or gives the names in a directory.
    fn take(&mut self, name: &Path, depth: usize) -> Result<Vec<PathBuf>, Obstacle> {
        self.names += 1;
        if self.names > MAX_NAMES {
            return Err(Obstacle::TooMuch);
        }
        if SKIPPED.iter().any(|skipped| name.ends_with(skipped)) || self.is_never_brought(name) {
            return Ok(Vec::new());
        }
        let path = self.top.join(name);
        if depth > LINK_DEPTH && path.is_symlink() {
            return Err(Obstacle::Of("it is a link".to_owned()));
        }
        let real = self.untrusted.resolve_outside(&path);
        let real = real.map_err(|error| Obstacle::Of(causes(&error)))?;
        let status = real.symlink_metadata()?;
        if self.is_never_brought(&real) || self.logins.contains(&identity(&status)) {
            return Err(Obstacle::Of("it is a login".to_owned()));
        }
        if status.is_dir() {
            let entries = fs::read_dir(real)?.take(MAX_NAMES);
            let children = entries.map(|entry| Ok(name.join(entry?.file_name())));
            return children.collect();
        }
        if !status.is_file() {
            return Err(Obstacle::Of("it is no regular file".to_owned()));
        }
        self.take_file(name, File::open(real)?, &status)?;
        Ok(Vec::new())
    }

    fn take_file(&mut self, name: &Path, file: File, status: &Metadata) -> Result<(), Obstacle> {
        let mut bytes = Vec::new();
        file.take(MAX_BYTES - self.bytes + 1)
            .read_to_end(&mut bytes)?;
        self.bytes += bytes.len() as u64;
        if self.bytes > MAX_BYTES {
            return Err(Obstacle::TooMuch);
        }
        let path = self.own.directory.join(name);
        let Finding::Clean = Scanner::default().scan(&path, &bytes, Tracking::Untracked) else {
            return Err(Obstacle::Of("it holds a secret".to_owned()));
        };
        let mode = status.mode() & PERMISSION_BITS;
        self.files.push(OwnFile { path, mode, bytes });
        Ok(())
    }

    fn is_never_brought(&self, path: &Path) -> bool {
        self.own.never.iter().any(|name| path.ends_with(name))
    }
}

fn identity(status: &Metadata) -> (u64, u64) {
    (status.dev(), status.ino())
}

fn warn(path: &Path, why: &str) {
    let line = one_line(format_args!("~/{} is not brought: {why}", path.display()));
    printer::warning(line);
}
