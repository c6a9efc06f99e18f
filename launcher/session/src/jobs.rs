//! The commands that a session runs. Each one starts here, whoever asked for it.
//!
//! Two things hold for all of them: their output is masked if the profile says so, and one that the
//! session's end cuts short never reports success.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Arc, OnceLock};

use doberman_client::{Job, JobControl, Output};
use doberman_protocol::Wiring;
use doberman_secrets::Index;

use crate::guest::{self, Guest};
use crate::mask;

/// Images know few terminals by name, and nearly every terminal can act as this one.
const TERMINAL: &str = "xterm-256color";

pub struct Jobs {
    env: BTreeMap<String, String>,
    /// The values to star in their output.
    mask: Option<Arc<Index>>,
    /// The one that is warned when the session must end.
    foreground: OnceLock<JobControl>,
    cut_short: Arc<OnceLock<u8>>,
}

impl Jobs {
    pub fn new(env: BTreeMap<String, String>, mask: Option<Arc<Index>>) -> Self {
        Self {
            env,
            mask,
            foreground: OnceLock::new(),
            cut_short: Arc::default(),
        }
    }

    /// Starts a command of the user's.
    pub async fn start(
        &self,
        guest: &Guest,
        argv: Vec<OsString>,
        wiring: Wiring,
    ) -> Result<Job, guest::Error> {
        let streams = guest.job(argv, self.variables(wiring), wiring).await?;
        let cut_short = Arc::clone(&self.cut_short);
        let (mut job, driver) =
            Job::over(streams, move |status| *cut_short.get().unwrap_or(&status));
        tokio::spawn(driver);
        job.stdout = self.masked(job.stdout);
        job.stderr = self.masked(job.stderr);
        Ok(job)
    }

    /// Starts a command of doberman's own, whose output is data and which may run during the export.
    pub async fn start_internal(
        &self,
        guest: &Guest,
        argv: Vec<OsString>,
    ) -> Result<Job, guest::Error> {
        let streams = guest
            .job(argv, self.variables(Wiring::NoInput), Wiring::NoInput)
            .await?;
        let (job, driver) = Job::over(streams, std::convert::identity);
        tokio::spawn(driver);
        Ok(job)
    }

    pub fn set_foreground(&self, job: &Job) {
        let _ = self.foreground.set(job.control.clone());
    }

    pub fn foreground(&self) -> Option<&JobControl> {
        self.foreground.get()
    }

    /// From now on each of the user's jobs ends with this status.
    pub fn cut_short(&self, status: u8) {
        let _ = self.cut_short.set(status);
    }

    fn variables(&self, wiring: Wiring) -> Vec<(String, String)> {
        let mut env = self.env.clone();
        if wiring.is_terminal() {
            env.entry("TERM".to_owned())
                .or_insert_with(|| TERMINAL.to_owned());
        }
        env.into_iter().collect()
    }

    fn masked(&self, output: Output) -> Output {
        let Some(secrets) = &self.mask else {
            return output;
        };
        let (masked, feeding) = mask::masked(output, Arc::clone(secrets));
        tokio::spawn(feeding);
        masked
    }
}
