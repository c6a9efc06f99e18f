//! The tool `run`.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Write;
use std::time::Duration;

use doberman_client::{Exec, Job, JobEnd};
use doberman_host::{Failure, one_line};
use doberman_log::{Egress, Verdict};
use doberman_protocol::{StartFailure, Wiring};
use doberman_session::{Session, guest};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::fit::{Fit, MAX_RESULT_BYTES, Output};
use super::tools::Run;

/// Linux takes no argument of 128 KiB.
const MAX_COMMAND_BYTES: usize = 100 << 10;
/// This much of each end of a stream is redacted. It is far more than is shown, so that no value lies across a cut.
const KEPT_BYTES: usize = 8 * MAX_RESULT_BYTES;
const SHOWN_REFUSALS: usize = 10;
const SHOWN_REQUEST: usize = 200;

/// The two ends of a stream of any length.
#[derive(Default)]
struct Ends {
    start: Vec<u8>,
    end: VecDeque<u8>,
    total_bytes: u64,
}

#[derive(Default)]
struct Streams {
    stdout: Ends,
    stderr: Ends,
}

pub async fn run(session: &Session, run: Run) -> Result<Output, Failure> {
    if run.command.len() > MAX_COMMAND_BYTES {
        return Err(Failure::new(
            "the command is longer than 100 KiB",
            "write it to a file, and run that",
        ));
    }
    let mut refusals = session.refusals();
    let mut streams = Streams::default();
    let seconds = run.timeout_seconds.get();
    let running = run_in_a_shell(session, &run.command, &mut streams);
    let end = tokio::time::timeout(Duration::from_secs(seconds.into()), running).await;
    let status = end.ok().transpose()?;

    let mut text = streams.stdout.text();
    if streams.stderr.total_bytes > 0 {
        text.push_str("[stderr]\n");
        text.push_str(&streams.stderr.text());
    }
    for refusal in refused_meanwhile(&mut refusals) {
        let _ = writeln!(text, "[doberman: {refusal}]");
    }
    let _ = match status {
        Some(status) => write!(text, "[exit status {status}]"),
        None => write!(text, "[killed at its timeout of {seconds} s]"),
    };
    Ok(Output {
        text,
        fit: Fit::Ends,
        is_error: status != Some(0),
    })
}

/// Models write for bash, but not every image has it.
async fn run_in_a_shell(
    session: &Session,
    line: &str,
    streams: &mut Streams,
) -> Result<u8, Failure> {
    let mut shell = "bash";
    let mut end = run_in(session, shell, line, streams).await?;
    if let JobEnd::NotStarted(StartFailure::NotFound | StartFailure::NotListed) = end {
        shell = "sh";
        end = run_in(session, shell, line, streams).await?;
    }
    end.failure(Some(shell)).map_or(Ok(end.status()), Err)
}

async fn run_in(
    session: &Session,
    shell: &str,
    line: &str,
    streams: &mut Streams,
) -> Result<JobEnd, Failure> {
    let mut job = start(session, &[shell, "-c", line], Wiring::NoInput).await?;
    tokio::join!(
        streams.stdout.read(&mut job.stdout),
        streams.stderr.read(&mut job.stderr)
    );
    end_of(job).await
}

pub async fn start(session: &Session, argv: &[&str], wiring: Wiring) -> Result<Job, Failure> {
    let exec = Exec::new(argv.iter().map(Into::into).collect(), wiring);
    let started = session.start_unmasked(exec).await;
    started.map_err(|error| Failure::of(&error))
}

pub async fn end_of(mut job: Job) -> Result<JobEnd, Failure> {
    let end = job.events.recv().await.and_then(JobEnd::of);
    end.ok_or_else(|| Failure::of(&guest::Error::Closed))
}

/// Many clients hide the body of a refusal, so the model is told here.
fn refused_meanwhile(refusals: &mut Receiver<Egress>) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    while lines.len() < SHOWN_REFUSALS {
        match refusals.try_recv() {
            Ok(refusal) => drop(lines.insert(describe(&refusal))),
            Err(TryRecvError::Lagged(_)) => {}
            Err(TryRecvError::Empty | TryRecvError::Closed) => break,
        }
    }
    lines
}

fn describe(refusal: &Egress) -> String {
    let request: String = one_line(refusal).chars().take(SHOWN_REQUEST).collect();
    let reason = refusal.reason;
    match refusal.verdict {
        Verdict::Auth => {
            format!("{request} was held ({reason}); the user can answer in `doberman watch`")
        }
        _ => format!("{request} was blocked ({reason})"),
    }
}

impl Ends {
    /// A stream that breaks just ends; the job's own events say why.
    async fn read(&mut self, mut stream: impl AsyncRead + Unpin) {
        let mut piece = Vec::with_capacity(MAX_RESULT_BYTES);
        while let Ok(1..) = stream.read_buf(&mut piece).await {
            self.push(&piece);
            piece.clear();
        }
    }

    fn push(&mut self, piece: &[u8]) {
        self.total_bytes += piece.len() as u64;
        let room = KEPT_BYTES - self.start.len();
        let (for_start, for_end) = piece.split_at(room.min(piece.len()));
        self.start.extend(for_start);
        self.end.extend(for_end);
        self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES));
    }

    /// Whole lines, without colours. Those go before the redaction, which a colour inside a value could defeat.
    fn text(self) -> String {
        let mut bytes = self.start;
        let left_out = self.total_bytes - (bytes.len() + self.end.len()) as u64;
        if left_out > 0 {
            bytes.extend(format!("\n[doberman: {left_out} bytes are left out]\n").bytes());
        }
        bytes.extend(self.end);
        let mut text = anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text
    }
}
