//! How a session ended, and the few lines that tell the user.

use std::collections::BTreeMap;

use doberman_images::Digest;
use doberman_log::{Summary, Verdict};
use doberman_protocol::StartFailure;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::results::Results;
use super::{Facts, Live, Released};
use crate::cli::Exit;
use crate::guest;
use crate::printer::{self, Failure};

/// Longer lists are cut in the closing lines; the log and the receipt have them whole.
const SHOWN_NAMES: usize = 5;
const SHOWN_COMMAND: usize = 60;

#[derive(Debug)]
pub enum Ending {
    Exited(u8),
    NotStarted(StartFailure),
    TimedOut,
    Signalled(Signal),
    /// By `doberman stop`.
    Stopped,
    Lost(guest::Error),
}

impl Ending {
    pub fn status(&self) -> u8 {
        match self {
            Self::Exited(status) => *status,
            Self::NotStarted(StartFailure::NotFound) => 127,
            Self::NotStarted(_) => 126,
            Self::TimedOut => 124,
            Self::Signalled(signal) => 128 + *signal as u8,
            Self::Stopped => 0,
            Self::Lost(_) => Exit::FAILURE.0,
        }
    }

    fn reason(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::NotStarted(_) => "not_started",
            Self::TimedOut => "timeout",
            Self::Signalled(_) => "signal",
            Self::Stopped => "stopped",
            Self::Lost(_) => "guest_lost",
        }
    }

    /// The error to show, if this is no ordinary end.
    pub fn failure(&self, program: Option<&str>) -> Option<Failure> {
        let program = printer::text(program.unwrap_or("sh"));
        Some(match self {
            Self::NotStarted(StartFailure::NotFound) => Failure::new(
                format!("{program}: command not found in the image"),
                "add it with `doberman image build`, or pick another image with `--image`",
            ),
            Self::NotStarted(StartFailure::NotListed) => Failure::new(
                format!("{program} is not among the profile's `commands`"),
                "add it to that list",
            ),
            Self::NotStarted(StartFailure::NotExecutable(why)) => Failure::new(
                format!(
                    "cannot run {program}: {}",
                    printer::text(why.chars().take(200).collect::<String>())
                ),
                "check that it is executable, and built for x86-64 Linux",
            ),
            Self::Lost(error) => Failure::of(error),
            _ => return None,
        })
    }
}

/// Also the JSON of `doberman stop`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub session: String,
    pub command: Vec<String>,
    pub status: u8,
    pub reason: String,
    pub seconds: f64,
    #[serde(flatten)]
    pub summary: Summary,
    pub out_of_memory_kills: u64,
    pub log: String,
    pub output: String,
    pub files: BTreeMap<String, Digest>,
    pub warnings: Vec<String>,
    pub errors: Vec<Failure>,
    pub cleanup_errors: Vec<String>,
}

impl Outcome {
    pub(super) fn new(live: &Live, facts: &Facts, ending: &Ending) -> Self {
        Self {
            session: live.id.clone(),
            command: facts.argv.clone(),
            status: ending.status(),
            reason: ending.reason().to_owned(),
            seconds: facts.began.elapsed().unwrap_or_default().as_secs_f64(),
            summary: Summary::default(),
            out_of_memory_kills: 0,
            log: facts.log.to_string_lossy().into_owned(),
            output: live.output.to_string_lossy().into_owned(),
            files: BTreeMap::new(),
            warnings: Vec::new(),
            errors: ending
                .failure(facts.argv.first().map(String::as_str))
                .into_iter()
                .collect(),
            cleanup_errors: Vec::new(),
        }
    }

    pub(super) fn add_results(&mut self, out_of_memory_kills: u64, results: Results) {
        self.out_of_memory_kills = out_of_memory_kills;
        self.files.extend(results.files);
        self.warnings.extend(results.warnings);
    }

    pub(super) fn add_release(&mut self, summary: Summary, released: &Released) {
        self.summary = summary;
        self.cleanup_errors.clone_from(&released.errors);
        if !released.errors.is_empty() {
            let message = format!("cleanup failed: {}", released.errors.join("; "));
            self.fail(&Failure::new(
                message,
                "remove the cause, then run `doberman gc` to try again",
            ));
        }
    }

    /// Records a failure of doberman's own, which outranks the workload's status.
    pub(super) fn fail(&mut self, error: &dyn miette::Diagnostic) {
        self.status = Exit::FAILURE.0;
        self.errors.push(Failure::of(error));
    }

    pub fn has_refusals(&self) -> bool {
        self.summary.count(Verdict::Auth) + self.summary.count(Verdict::Block) > 0
    }

    pub fn print(&self) {
        self.warnings.iter().for_each(printer::warning);
        if self.out_of_memory_kills > 0 {
            let kills = self.out_of_memory_kills;
            printer::warning(format_args!(
                "the memory limit killed {kills} of the workload's processes; see `limits.memory`"
            ));
        }
        self.errors
            .iter()
            .for_each(|failure| printer::error(failure));

        let command = printer::text(self.command.join(" "));
        let command = match command.char_indices().nth(SHOWN_COMMAND) {
            _ if command.is_empty() => "the session".to_owned(),
            Some((end, _)) => format!("`{}...`", command.split_at(end).0),
            None => format!("`{command}`"),
        };
        let ended = match self.reason.as_str() {
            "timeout" => "timed out",
            "signal" => "was interrupted",
            "stopped" => "was stopped",
            _ => "ended",
        };
        printer::note(format_args!(
            "{command} {ended} with status {} after {:.1} s",
            self.status, self.seconds
        ));

        let summary = &self.summary;
        let denied = if summary.secrets_denied.is_empty() {
            String::new()
        } else {
            format!("; denied: {}", list(&summary.secrets_denied))
        };
        printer::note(format_args!(
            "secrets read: {}{denied}",
            list(&summary.secrets_read)
        ));
        let [pass, auth, block] =
            [Verdict::Pass, Verdict::Auth, Verdict::Block].map(|verdict| summary.count(verdict));
        let refused = summary
            .destinations
            .iter()
            .filter(|destination| destination.auth + destination.block > 0);
        let refused: Vec<_> = refused
            .map(|destination| format!("{}:{}", destination.host, destination.port))
            .collect();
        let refused = if refused.is_empty() {
            String::new()
        } else {
            format!(" (refused: {})", list(&refused))
        };
        printer::note(format_args!(
            "egress: {pass} PASS, {auth} AUTH, {block} BLOCK{refused}"
        ));
        printer::note(format_args!("log: {}", printer::text(&self.log)));
        let files: Vec<_> = self
            .files
            .keys()
            .cloned()
            .chain([super::receipt::NAME.to_owned()])
            .collect();
        printer::note(format_args!(
            "output: {} ({})",
            printer::text(&self.output),
            list(&files)
        ));
    }
}

fn list(names: &[String]) -> String {
    let shown = names
        .iter()
        .take(SHOWN_NAMES)
        .map(printer::text)
        .collect::<Vec<_>>()
        .join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN_NAMES => shown,
        count => format!("{shown} and {} more", count - SHOWN_NAMES),
    }
}
