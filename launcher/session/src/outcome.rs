//! How a session ended, and the few lines that tell the user.

use std::collections::BTreeMap;

use doberman_host::{Failure, one_line};
use doberman_images::Digest;
use doberman_log::{Summary, Verdict};
use doberman_protocol::StartFailure;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::results::Results;
use super::{Facts, Live, Released};
use crate::guest;

/// The status of doberman's own failure.
pub const FAILURE: u8 = 125;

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
            Self::Lost(_) => FAILURE,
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
        let program = one_line(program.unwrap_or("sh"));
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
                    one_line(why.chars().take(200).collect::<String>())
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
            output: live.output.path().to_string_lossy().into_owned(),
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
        self.status = FAILURE;
        self.errors.push(Failure::of(error));
    }

    pub fn has_refusals(&self) -> bool {
        self.summary.count(Verdict::Auth) + self.summary.count(Verdict::Block) > 0
    }
}
