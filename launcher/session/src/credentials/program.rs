//! Runs a profile's minting and revoking commands on the host.
//!
//! The program, its search paths and its working directory are settled once, while the workspace is
//! known. A later process, which may have another `PATH`, then revokes with the same ones.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use doberman_host::{ProgramError, Programs, Untrusted};
use serde::{Deserialize, Serialize};

pub const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("the command is empty")]
    Empty,
    #[error(transparent)]
    Find(#[from] ProgramError),
    #[error("cannot run `{program}`")]
    Run { program: String, source: io::Error },
    #[error("`{program}` failed ({status})")]
    Failed { program: String, status: ExitStatus },
    #[error("`{program}` did not finish in time")]
    TimedOut { program: String },
    #[error("the command that mints it is still running")]
    StillMinting,
}

/// Its fields are part of the journal's format.
#[derive(Serialize, Deserialize)]
pub struct HostCommand {
    #[serde(rename = "revoke")]
    argv: Vec<String>,
    directory: PathBuf,
    /// None is to be unset.
    #[serde(default)]
    environment: Vec<(String, Option<OsString>)>,
}

impl HostCommand {
    pub fn find(argv: &[String], untrusted: &Untrusted) -> Result<Self, CommandError> {
        let (name, arguments) = argv.split_first().ok_or(CommandError::Empty)?;
        let programs = Programs::outside(untrusted);
        let program = programs.find(name)?;
        let mut argv = vec![program.to_string_lossy().into_owned()];
        argv.extend_from_slice(arguments);
        // `python -m`, `npx`, `make` and git all take code or settings from their working directory.
        let directory = untrusted
            .resolve_outside(Path::new("."))
            .unwrap_or_else(|_| "/".into());
        let environment = programs.environment().into_iter();
        let environment = environment
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Ok(Self {
            argv,
            directory,
            environment,
        })
    }

    pub fn command(&self) -> Result<Command, CommandError> {
        let (program, arguments) = self.argv.split_first().ok_or(CommandError::Empty)?;
        let mut command = Command::new(program);
        command.args(arguments);
        // A directory that has gone must not keep a credential alive.
        command.current_dir(if self.directory.is_dir() {
            &self.directory
        } else {
            Path::new("/")
        });
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }
}

/// Runs the command to a successful end, or kills it at the deadline.
pub fn run(mut command: Command, deadline: Instant) -> Result<(), CommandError> {
    let program = command.get_program().to_string_lossy().into_owned();
    let broken = |source| CommandError::Run {
        program: program.clone(),
        source,
    };
    let mut child = command.spawn().map_err(broken)?;
    // The command holds copies of the child's pipes.
    drop(command);
    loop {
        match child.try_wait().map_err(broken)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(CommandError::Failed { program, status }),
            None if Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
            None => {
                child.kill().map_err(broken)?;
                child.wait().map_err(broken)?;
                return Err(CommandError::TimedOut { program });
            }
        }
    }
}
