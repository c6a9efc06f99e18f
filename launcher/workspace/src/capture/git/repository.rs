//! Finding a repository's directories, and running git on them safely.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::ObjectId;
use super::blobs::Blobs;
use super::config::Config;
use crate::capture::Error;
use crate::capture::entry::read_settings;

/// Settings that make git run a program of the repository's choosing, or reach the network.
const OVERRIDES: [&str; 4] = [
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "protocol.allow=never",
    "core.alternateRefsCommand=true",
];
/// The user's variables that stay. The rest, such as `GIT_DIR` inside a hook, would redirect git.
const KEPT_VARIABLES: [&str; 4] = [
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_EXEC_PATH",
];

#[derive(Debug)]
pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// Holds `HEAD` and the index.
    pub private: PathBuf,
    /// Holds the objects and refs. It differs from `private` in a linked worktree.
    pub common: PathBuf,
    pub(super) config: Config,
    /// None before the first commit.
    pub head: Option<ObjectId>,
    pub(super) blobs: Blobs,
}

/// Git with nothing but its arguments to go by.
fn hardened_git() -> Command {
    let mut git = Command::new("git");
    for (name, _) in std::env::vars_os() {
        if name.as_bytes().starts_with(b"GIT_") && !KEPT_VARIABLES.iter().any(|kept| name == *kept)
        {
            git.env_remove(name);
        }
    }
    git.env("GIT_ALLOW_PROTOCOL", "")
        .env("GIT_NO_LAZY_FETCH", "1")
        .env("GIT_NO_REPLACE_OBJECTS", "1");
    git.env("GIT_OPTIONAL_LOCKS", "0")
        .env("LC_ALL", "C")
        .current_dir("/");
    git.args(OVERRIDES.iter().flat_map(|setting| ["-c", setting]));
    git.stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    git
}

impl Repository {
    /// Opens the repository whose `.git` is in `top`.
    ///
    /// A `.git` that leads out of `granted` counts only if its target names `top` in return. Otherwise an
    /// unpacked archive could point at any repository on the host and have it copied in.
    pub fn open(top: &Path, granted: &Path) -> Result<Self, Error> {
        let refuse = |message: &str| Error::Git {
            command: "rev-parse".to_owned(),
            directory: top.to_owned(),
            message: message.to_owned(),
        };
        let dot_git = top.join(".git");
        let private = follow(&dot_git, b"gitdir: ")
            .or_else(|| fs::canonicalize(&dot_git).ok())
            .filter(|private| private.is_dir())
            .ok_or_else(|| refuse("its .git leads nowhere"))?;
        let common = follow(&private.join("commondir"), b"").unwrap_or_else(|| private.clone());
        if common != private && !private.starts_with(common.join("worktrees")) {
            return Err(refuse(
                "it is not a worktree of the repository that it names",
            ));
        }

        let config = start(&mut git(
            top,
            &private,
            ["config", "--list", "--show-scope", "-z"],
        ))?;
        let head = start(&mut git(
            top,
            &private,
            ["rev-parse", "--quiet", "--verify", "HEAD"],
        ))?;
        let (config, head) = (finish(config, "config", top), head.wait_with_output());
        let head = head.map_err(Error::reading(top))?;
        // Status 1 is a branch without commits.
        if !matches!(head.status.code(), Some(0 | 1)) {
            return Err(refuse(String::from_utf8_lossy(&head.stderr).trim()));
        }
        let config = Config::parse(&config?);

        let is_inside =
            |directory: &Path| directory.starts_with(granted) || directory.starts_with(&dot_git);
        let names_top = follow(&private.join("gitdir"), b"").is_some_and(|back| back == dot_git)
            || config
                .work_tree()
                .and_then(|back| fs::canonicalize(private.join(back)).ok())
                .is_some_and(|back| back == top);
        if !(is_inside(&common) || names_top && (private == common || !is_inside(&private))) {
            return Err(refuse(
                "its .git leads to a repository elsewhere that does not name it as a work tree",
            ));
        }
        let head = ObjectId::from_hex(&head.stdout);
        Ok(Self {
            top: top.to_owned(),
            private,
            common,
            config,
            head,
            blobs: Blobs::default(),
        })
    }

    pub(super) fn git<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        git(&self.top, &self.private, arguments)
    }

    /// What a command prints.
    pub fn output(&self, arguments: &[&str]) -> Result<Vec<u8>, Error> {
        self.run(&mut self.git(arguments), b"")
    }

    /// Runs a command that reads all of its input before it prints much.
    pub(super) fn run(&self, command: &mut Command, input: &[u8]) -> Result<Vec<u8>, Error> {
        let mut child = start(command.stdin(Stdio::piped()))?;
        if let Some(mut stdin) = child.stdin.take() {
            // If git has gone, its own message says more than the broken pipe.
            let _ = stdin.write_all(input);
        }
        let name = command
            .get_args()
            .nth(2 * OVERRIDES.len())
            .unwrap_or_default();
        finish(child, &name.to_string_lossy(), &self.top)
    }

    /// The object that a revision names, if there is one.
    pub fn resolve(&self, revision: &OsStr) -> Option<ObjectId> {
        let mut command = self.git(["rev-parse", "--quiet", "--verify", "--end-of-options"]);
        ObjectId::from_hex(&self.run(command.arg(revision), b"").ok()?)
    }
}

fn git<S: AsRef<OsStr>>(
    top: &Path,
    private: &Path,
    arguments: impl IntoIterator<Item = S>,
) -> Command {
    let mut git = hardened_git();
    git.env("GIT_DIR", private)
        .env("GIT_WORK_TREE", top)
        .args(arguments);
    git
}

pub(super) fn start(command: &mut Command) -> Result<Child, Error> {
    command
        .spawn()
        .map_err(|source| Error::GitMissing { source })
}

fn finish(child: Child, command: &str, top: &Path) -> Result<Vec<u8>, Error> {
    let output = child.wait_with_output().map_err(Error::reading(top))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let message = String::from_utf8_lossy(&output.stderr)
        .lines()
        .last()
        .unwrap_or_default()
        .to_owned();
    Err(Error::Git {
        command: command.to_owned(),
        directory: top.to_owned(),
        message,
    })
}

/// Where one of git's one-line pointer files leads.
fn follow(file: &Path, label: &[u8]) -> Option<PathBuf> {
    let text = read_settings(file)?;
    let target = OsStr::from_bytes(text.strip_prefix(label)?.trim_ascii_end());
    fs::canonicalize(file.parent()?.join(target)).ok()
}
