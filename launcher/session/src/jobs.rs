//! The commands that a session runs. Each one starts here, whoever asked for it.
//!
//! Two things hold for all of them: their output is masked if the profile says so, and one that the
//! session's end cuts short never reports success.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use doberman_client::{Exec, Job, JobControl, Output};
use doberman_protocol::{HOME, Launch, Runner};
use doberman_secrets::Index;

use crate::guest::{self, Guest};
use crate::mask;

/// Images know few terminals by name, and nearly every terminal can act as this one.
const TERMINAL: &str = "xterm-256color";

/// Where a workload can write, or can lead a path elsewhere.
const WRITABLE: [&str; 5] = [HOME, "/workspace", "/tmp", "/dev", "/proc"];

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
    pub async fn start(&self, guest: &Guest, exec: Exec) -> Result<Job, guest::Error> {
        let streams = guest.job(self.launch(exec)).await?;
        let cut_short = Arc::clone(&self.cut_short);
        let (mut job, driver) =
            Job::over(streams, move |status| *cut_short.get().unwrap_or(&status));
        tokio::spawn(driver);
        job.stdout = self.masked(job.stdout);
        job.stderr = self.masked(job.stderr);
        Ok(job)
    }

    /// Starts a command of doberman's own, whose output is data and which may run during the export.
    pub async fn start_internal(guest: &Guest, launch: Launch) -> Result<Job, guest::Error> {
        let streams = guest.job(launch).await?;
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

    /// The command as the workload runs it.
    pub fn launch(&self, exec: Exec) -> Launch {
        let mut env = self.env.clone();
        env.extend(exec.env);
        if exec.wiring.is_terminal() {
            env.entry("TERM".to_owned())
                .or_insert_with(|| TERMINAL.to_owned());
        }
        Launch {
            argv: exec.argv,
            env: env.into_iter().collect(),
            directory: exec.directory,
            wiring: exec.wiring,
            runner: Runner::Workload,
        }
    }

    /// The directories of the workload's `PATH` in which it cannot put a program.
    pub fn image_path(&self) -> String {
        let is_images = |directory: &&str| {
            let is_writable = WRITABLE
                .iter()
                .any(|top| Path::new(directory).starts_with(top));
            directory.starts_with('/') && !directory.contains("..") && !is_writable
        };
        let path = self.env.get("PATH").map_or("", String::as_str);
        let directories: Vec<_> = path.split(':').filter(is_images).collect();
        directories.join(":")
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
