//! [`Sandbox`]: a session that is driven through the `doberman` program alone.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::SessionError;
use super::report::Report;
use super::session::{Session, find_program};

/// Why a call on a [`Sandbox`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The `doberman` program could not be started.
    #[error("cannot run {}; is doberman installed?", program.display())]
    Program { program: PathBuf, source: io::Error },
    /// doberman refused or failed; the text is its own error and hint.
    #[error("{0}")]
    Failed(String),
}

/// How to start a [`Sandbox`]. Every setting is a flag of `doberman start`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    program: PathBuf,
    workspace: PathBuf,
    flags: Vec<OsString>,
}

/// A running session whose options are flags and whose errors are text; [`Session`] types both.
/// Dropping it stops the session, as [`Sandbox::stop`] does.
#[derive(Debug)]
pub struct Sandbox {
    program: PathBuf,
    id: String,
    is_stopped: bool,
}

impl Builder {
    /// The `doberman` program to use, in place of the one on `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self {
            program: path.into(),
            ..self
        }
    }

    /// A profile's name or path; `review` by default.
    pub fn profile(self, profile: impl AsRef<OsStr>) -> Self {
        self.option("profile", profile)
    }

    /// Any other option of `doberman start` that takes a value, as in `option("timeout", "10m")`.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags.push(
            [format!("--{name}=").as_ref(), value.as_ref()]
                .into_iter()
                .collect(),
        );
        self
    }

    /// Boots the session, and returns once it takes commands.
    pub fn start(self) -> Result<Sandbox, Error> {
        #[derive(Deserialize)]
        struct Started {
            session: String,
        }
        let program = find_program(&self.program, &self.workspace).map_err(|_| Error::Program {
            program: self.program,
            source: io::ErrorKind::NotFound.into(),
        })?;
        let mut command = Command::new(&program);
        let Started { session } = answer(
            command
                .args(["start", "--json"])
                .args(self.flags)
                .arg("--")
                .arg(self.workspace),
        )?;
        Ok(Sandbox {
            program,
            id: session,
            is_stopped: false,
        })
    }
}

impl Sandbox {
    /// Describes a session on a copy of `workspace`.
    pub fn on(workspace: impl Into<PathBuf>) -> Builder {
        Builder {
            program: "doberman".into(),
            workspace: workspace.into(),
            flags: Vec::new(),
        }
    }

    /// The id that `doberman log` and the other commands take.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The same session, for its held requests and its events.
    pub fn session(&self) -> Result<Session, SessionError> {
        Session::connect(&self.id)
    }

    /// A command that runs `program` in the guest. Its arguments, standard streams and exit status are
    /// the guest's; its environment and directory stay on the host. Several may run at once.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["exec", &self.id, "--"]).arg(program);
        command
    }

    /// Copies a file or directory out of the guest into `directory`, through the export checks, and
    /// returns the files written. It is an error if any was refused or set aside.
    pub fn copy_out(
        &self,
        path: impl AsRef<Path>,
        directory: impl AsRef<Path>,
    ) -> Result<Vec<PathBuf>, Error> {
        #[derive(Deserialize)]
        struct Copied {
            files: BTreeMap<PathBuf, String>,
        }
        let mut command = Command::new(&self.program);
        let Copied { files } = answer(
            command
                .args(["cp", "--json", "--", &self.id])
                .arg(path.as_ref())
                .arg(directory.as_ref()),
        )?;
        Ok(files
            .into_keys()
            .map(|name| directory.as_ref().join(name))
            .collect())
    }

    /// Ends the session, and returns when its results are out and all else is gone.
    pub fn stop(mut self) -> Result<Report, Error> {
        self.end()
    }

    fn end(&mut self) -> Result<Report, Error> {
        self.is_stopped = true;
        answer(Command::new(&self.program).args(["stop", "--json", &self.id]))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !self.is_stopped {
            let _ = self.end();
        }
    }
}

fn answer<T: DeserializeOwned>(command: &mut Command) -> Result<T, Error> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|source| Error::Program {
            program: command.get_program().into(),
            source,
        })?;
    match serde_json::from_slice(&output.stdout) {
        Ok(answer) if output.status.success() => Ok(answer),
        _ => Err(Error::Failed(
            String::from_utf8_lossy(&output.stderr)
                .trim_end()
                .to_owned(),
        )),
    }
}
