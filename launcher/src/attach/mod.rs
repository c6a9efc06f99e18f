//! Joins a job to this process's stdin, stdout, stderr and terminal, so that it feels like a local command.

mod bell;
mod stdio;
mod terminal;

use std::io;

use doberman_client::{Job, JobControl, JobEnd};
use doberman_host::Failure;
use doberman_protocol::{JobCommand, Wiring};
use doberman_session::{Session, WorkError, guest};
use nix::sys::signal::{Signal, raise};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use self::bell::Bell;
use self::stdio::{Input, Output};
use self::terminal::Raw;
pub use self::terminal::{reset_terminal, unattended, wiring};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("the command's session has gone")]
    Lost,
    #[error("cannot join the command to the standard streams")]
    #[diagnostic(help("check that stdin, stdout and stderr are open"))]
    Stdio(#[from] io::Error),
}

/// Runs a session's own command on this process's streams. Ctrl-Z suspends the whole session.
pub async fn run_in_foreground(
    session: &Session,
    wiring: Wiring,
    bell: Bell,
) -> Result<JobEnd, WorkError> {
    let job = session.start_foreground(wiring).await?;
    attach(job, wiring, Some(session), bell)
        .await
        .map_err(|error| match error {
            Error::Lost => WorkError::Guest(guest::Error::Closed),
            Error::Stdio(_) => WorkError::Host(Failure::of(&error)),
        })
}

/// Runs until the job has ended and its output is written. `session` is the one that this process
/// holds, if any: it cannot go on while the process is stopped.
pub async fn attach(
    job: Job,
    wiring: Wiring,
    session: Option<&Session>,
    bell: Bell,
) -> Result<JobEnd, Error> {
    let Job {
        control,
        mut events,
        stdin,
        stdout,
        stderr,
    } = job;
    let raw = wiring.is_terminal().then(Raw::enter).transpose()?;
    let mut resized = signal(SignalKind::window_change())?;
    let mut told_to_stop = signal(SignalKind::from_raw(libc::SIGTSTP))?;
    let input = Input::forward(stdin)?;
    let own_stdout = Output::of(io::stdout())?;
    let copy_stdout = async move {
        if wiring.is_terminal() {
            bell.copy(stdout, own_stdout).await
        } else {
            own_stdout.copy_from(stdout).await.map(drop)
        }
    };
    let copy_stderr = Output::of(io::stderr())?.copy_from(stderr);

    let (report_suspension, mut job_suspended) = mpsc::channel(1);
    let await_end = async move {
        while let Some(event) = events.recv().await {
            match JobEnd::of(event) {
                Some(end) => return Ok(end),
                None => drop(report_suspension.try_send(())),
            }
        }
        Err(Error::Lost)
    };
    let mut finished = AbortOnDropHandle::new(tokio::spawn(async move {
        // A reader that has gone is the job's to notice, as its pipe closes.
        let (end, _, _) = tokio::join!(await_end, copy_stdout, copy_stderr);
        end
    }));

    loop {
        tokio::select! {
            biased;
            end = &mut finished => return end.map_err(io::Error::other)?,
            _ = resized.recv() => resize(&control),
            _ = told_to_stop.recv() => suspend(raw.as_ref(), session).await,
            Some(()) = job_suspended.recv() => {
                // A workload that could stop doberman unasked would also stop its timeout.
                if input.take_suspend_key() {
                    suspend(raw.as_ref(), session).await;
                }
                resize(&control);
                control.send(JobCommand::Signal(libc::SIGCONT));
            }
        }
    }
}

/// Stops this process until its shell lets it go on.
async fn suspend(raw: Option<&Raw>, session: Option<&Session>) {
    let pause = match session {
        Some(session) => session.suspend().await,
        None => None,
    };
    if session.is_some() && pause.is_none() {
        // The session is ending, which must not wait for the user.
        return;
    }
    let cooked = raw.map(Raw::leave);
    let _ = raise(Signal::SIGSTOP);
    // In the background this stops the process again, so the session goes on only after it.
    drop(cooked);
    drop(pause);
}

fn resize(job: &JobControl) {
    job.send(JobCommand::Resize(terminal::size()));
}
