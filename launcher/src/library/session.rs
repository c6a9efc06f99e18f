//! A running session.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use doberman_client::Client;
use doberman_host::{Dirs, Failure, Programs, Untrusted};
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::blocking::wait_for;
use super::error::{ErrorKind, SessionError};
use super::events::Events;
use super::options::Options;
use super::report::{Copied, Report};
use super::request::{Answer, Held};

/// A running session. Its calls block, and several threads may make them at once.
///
/// Dropping one that [`Session::start`] made stops it, as [`Session::stop`] does.
#[derive(Debug)]
pub struct Session {
    program: PathBuf,
    client: Client,
    on_drop: OnDrop,
}

#[derive(Debug, PartialEq, Eq)]
enum OnDrop {
    Stop,
    Leave,
}

/// The JSON of `doberman start`.
#[derive(Deserialize)]
struct Started {
    session: String,
}

impl Session {
    /// Boots a session, and returns once it takes commands.
    pub fn start(options: &Options) -> Result<Self, SessionError> {
        let dirs = dirs()?;
        let program = find_program(&options.program, options.workspace())?;
        let report = NamedTempFile::new().map_err(|error| SessionError::host(&error))?;
        let mut start = options.start_command(&program, report.path());
        let output = start.output().map_err(|error| {
            let failure = Failure::new(
                format!("cannot run {}: {error}", program.display()),
                "is doberman installed?",
            );
            SessionError::new(ErrorKind::NotInstalled, failure)
        })?;
        let Ok(Started { session }) = serde_json::from_slice(&output.stdout) else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(SessionError::of_start(report, &stderr));
        };
        Ok(Self {
            program,
            client: Client::of(&dirs, session),
            on_drop: OnDrop::Stop,
        })
    }

    /// Reaches one of this user's running sessions, by its id or a unique start or end of that.
    /// Dropping it leaves the session running.
    pub fn connect(id: &str) -> Result<Self, SessionError> {
        let client = Client::find(&dirs()?, id)
            .map_err(|error| SessionError::of_call(&error, ErrorKind::Host))?;
        let program = client
            .program()
            .map_err(|error| SessionError::of_call(&error, ErrorKind::Host))?;
        Ok(Self {
            program,
            client,
            on_drop: OnDrop::Leave,
        })
    }

    /// The id that `doberman log` and the other commands take.
    pub fn id(&self) -> &str {
        self.client.id()
    }

    /// A command that runs `program` in the guest. Its arguments, standard streams and exit status are
    /// the guest's; its environment and directory stay on the host. Several may run at once.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["exec", self.id(), "--"]).arg(program);
        command
    }

    /// Copies a file or directory out of the guest into `directory`, through the export checks.
    /// What they refuse or set aside is among the warnings.
    pub fn copy_out(
        &self,
        path: impl AsRef<Path>,
        directory: impl AsRef<Path>,
    ) -> Result<Copied, SessionError> {
        let directory = directory.as_ref();
        let destination = std::path::absolute(directory).map_err(|error| {
            let failure = Failure::new(
                format!("cannot use the destination: {error}"),
                "name a directory",
            );
            SessionError::new(ErrorKind::Path, failure)
        })?;
        let copying = self.client.copy(vec![path.as_ref().into()], destination);
        let copied = call(copying, ErrorKind::Export)?;
        let files = copied.files.into_keys().map(|name| directory.join(name));
        Ok(Copied {
            files: files.collect(),
            warnings: copied.warnings,
        })
    }

    /// The requests that wait for an answer, oldest first.
    pub fn held(&self) -> Result<Vec<Held>, SessionError> {
        let held = call(self.client.held(), ErrorKind::Host)?;
        Ok(held.into_iter().map(Held::of).collect())
    }

    /// Answers a held request. The guest was refused when it was held, so it must send it again.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<(), SessionError> {
        call(
            self.client.answer(id.to_owned(), answer.logged()),
            ErrorKind::NotHeld,
        )
        .map(drop)
    }

    /// All that has happened since the session's start, and all that will until its end.
    pub fn events(&self) -> Result<Events, SessionError> {
        Events::of(self.client.clone())
    }

    /// Ends the session, and returns when its results are out and all else is gone.
    pub fn stop(mut self) -> Result<Report, SessionError> {
        self.on_drop = OnDrop::Leave;
        let mut outcome = call(self.client.stop(), ErrorKind::Host)?;
        let kind = if outcome.cleanup_errors.is_empty() {
            ErrorKind::Export
        } else {
            ErrorKind::Cleanup
        };
        match outcome.errors.pop() {
            Some(failure) => Err(SessionError::new(kind, failure)),
            None => Ok(Report::of(outcome)),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Stop {
            let _ = call(self.client.stop(), ErrorKind::Host);
        }
    }
}

/// `refusal` is the kind that the session's own "no" has for this call.
fn call<T: Send>(
    request: impl Future<Output = Result<T, doberman_client::Error>> + Send,
    refusal: ErrorKind,
) -> Result<T, SessionError> {
    wait_for(request)?.map_err(|error| SessionError::of_call(&error, refusal))
}

fn dirs() -> Result<Dirs, SessionError> {
    Dirs::from_env().map_err(|error| SessionError::new(ErrorKind::Host, Failure::of(&error)))
}

/// A bare name is looked up outside the workspace. A path is the caller's own choice.
pub(super) fn find_program(program: &Path, workspace: &Path) -> Result<PathBuf, SessionError> {
    let Some(name) = program.to_str().filter(|name| !name.contains('/')) else {
        return Ok(program.to_owned());
    };
    // A workspace that cannot be opened supplies no program, and `doberman start` says what is wrong with it.
    let untrusted = Untrusted::around(workspace).unwrap_or(Untrusted::NOTHING);
    let found = Programs::outside(&untrusted).find(name);
    found.map_err(|error| SessionError::new(ErrorKind::NotInstalled, Failure::of(&error)))
}
