//! Runs a profile's minting and revoking commands on the host.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

pub const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("the command is empty")]
    Empty,
    #[error("cannot run `{program}`")]
    Run { program: String, source: io::Error },
    #[error("`{program}` failed ({status})")]
    Failed { program: String, status: ExitStatus },
    #[error("`{program}` did not finish in time")]
    TimedOut { program: String },
    #[error("the command that mints it is still running")]
    StillMinting,
}

pub fn command(argv: &[String]) -> Result<Command, ProgramError> {
    let (program, arguments) = argv.split_first().ok_or(ProgramError::Empty)?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Runs the command to a successful end, or kills it at the deadline.
pub fn run(mut command: Command, deadline: Instant) -> Result<(), ProgramError> {
    let program = command.get_program().to_string_lossy().into_owned();
    let broken = |source| ProgramError::Run {
        program: program.clone(),
        source,
    };
    let mut child = command.spawn().map_err(broken)?;
    // The command holds copies of the child's pipes.
    drop(command);
    loop {
        match child.try_wait().map_err(broken)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(ProgramError::Failed { program, status }),
            None if Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
            None => {
                child.kill().and_then(|()| child.wait()).map_err(broken)?;
                return Err(ProgramError::TimedOut { program });
            }
        }
    }
}
