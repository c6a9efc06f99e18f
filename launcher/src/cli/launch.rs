//! The options that `run` and `start` share: what a new session is made of.

use std::path::PathBuf;

use doberman_host::{Dirs, Failure};
use doberman_profiles::{Loader, Rule, TimeLimit, VariableName};
use doberman_session::{Plan, Start};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A built-in profile, one of yours by name, or a file
    #[arg(long, short, value_name = "NAME|FILE", default_value = "review")]
    profile: String,
    /// The image, in place of the profile's
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The VMM
    #[arg(long, value_enum, default_value_t)]
    backend: crate::cli::backend::BackendFlag,
    /// Also allow this destination; port 443 unless given
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<String>,
    /// Set a variable in the guest; with NAME alone, to its value here. A secret taints from the start
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// End the session after this long, in place of the profile's limit
    #[arg(long, value_name = "30m")]
    timeout: Option<String>,
    /// Where the results go [default: the session's own folder]
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Where the log goes [default: the session's own folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Run exactly this commit, without the working tree's changes
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// Boot the guest, rather than restore its snapshot
    #[arg(long)]
    cold: bool,
    /// The workspace; it is copied in, and never changed
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: PathBuf,
}

impl Options {
    pub fn plan(self) -> miette::Result<Plan> {
        let mut profile = Loader::new(Dirs::from_env()?.profiles()).load(&self.profile)?;
        for destination in &self.allow {
            profile.allow.push(destination.parse::<Rule>()?);
        }
        if let Some(timeout) = &self.timeout {
            profile.limits.timeout = timeout.parse::<TimeLimit>()?;
        }
        profile.image = self.image.clone().unwrap_or(profile.image);
        Ok(Plan {
            image: self.image,
            commit: self.commit,
            backend: self.backend.into(),
            start: if self.cold {
                Start::Cold
            } else {
                Start::Snapshot
            },
            env: self
                .env
                .iter()
                .map(|text| variable(text))
                .collect::<Result<_, _>>()?,
            output: self.output,
            log: self.log,
            ..Plan::new(profile, self.directory)
        })
    }
}

/// No error quotes the text, which may be a secret.
fn variable(text: &str) -> Result<(String, String), Failure> {
    let (name, value) = text
        .split_once('=')
        .map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    let value = value
        .or_else(|| std::env::var(name).ok())
        .filter(|_| name.parse::<VariableName>().is_ok());
    value.map(|value| (name.to_owned(), value)).ok_or_else(|| {
        let message =
            "an `--env` is neither NAME=VALUE nor the name of a variable that is set here";
        Failure::new(
            message,
            "write it as in `--env CI=true`; names are letters, digits and underscores",
        )
    })
}
