//! How a command gets a session: the options that `run`, `start`, `agent` and `mcp` share, and the call that runs it.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser;
use doberman_client::{EndReason, JobEnd, Outcome};
use doberman_host::{Dirs, Failure};
use doberman_profiles::{
    FilePattern, HomeName, Loader, Profile, Publication, Rule, Setup, TimeLimit, User, VariableName,
};
use doberman_session::home::Home;
use doberman_session::ports::Listening;
use doberman_session::{
    Plan, Results, Session, Start, StartError, WorkError, check_workspace, guest,
};

use super::backend::BackendFlag;
use super::errors::Interrupted;
use crate::notices;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A built-in profile, one of yours by name, or a file
    #[arg(long, short, value_name = "NAME|FILE", default_value = "review")]
    pub profile: String,
    /// The image, in place of the profile's
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The VMM
    #[arg(long, value_enum, default_value_t)]
    backend: BackendFlag,
    /// Also allow this destination; port 443 unless given
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<String>,
    /// Serve this port of the guest on this machine's loopback; 0 as the first takes any free one
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<String>,
    /// Run as root in the guest, which may change its root file system for the session
    #[arg(long)]
    root: bool,
    /// Set a variable in the guest; with NAME alone, to its value here. A secret taints from the start
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// The libraries' way to set a variable without its value on the command line
    #[arg(long, value_name = "CARRIER:NAME", hide = true)]
    env_from: Vec<String>,
    /// End the session after this long, in place of the profile's limit
    #[arg(long, value_name = "30m")]
    timeout: Option<String>,
    /// Run this shell command first, in place of the profile's set-up; what it makes is reused until an input changes
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    setup: Option<String>,
    /// Files that set-up sees; it sees no others
    #[arg(long, value_name = "PATTERN")]
    setup_input: Vec<String>,
    /// Run without the profile's set-up
    #[arg(long, conflicts_with_all = ["setup", "setup_input"])]
    no_setup: bool,
    /// Keep the guest's home under this name, for later sessions on this workspace
    #[arg(long, value_name = "NAME")]
    home: Option<String>,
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
    pub fn plan(&self) -> miette::Result<Plan> {
        let profile = Loader::new(Dirs::from_env()?.profiles()).load(&self.profile)?;
        self.plan_under(self.adjust(profile)?)
    }

    /// The profile as the flags change it.
    pub fn adjust(&self, mut profile: Profile) -> miette::Result<Profile> {
        for destination in &self.allow {
            profile.allow.push(destination.parse::<Rule>()?);
        }
        self.change_ports(&mut profile.publish)?;
        if self.root {
            profile.user = User::Root;
        }
        if let Some(timeout) = &self.timeout {
            profile.limits.timeout = timeout.parse::<TimeLimit>()?;
        }
        if let Some(name) = &self.home {
            profile.home = Some(name.parse::<HomeName>()?);
        }
        self.change_setup(&mut profile.setup)?;
        profile.image = self.image.clone().unwrap_or(profile.image);
        Ok(profile)
    }

    /// Takes the profile's home and ports, so that a busy one is told before anything is built.
    pub fn plan_under(&self, profile: Profile) -> miette::Result<Plan> {
        let env = variables(&self.env, &self.env_from)?;
        let home = profile.home.as_ref().map(|name| self.take_home(name));
        let listening = profile.publish.iter().copied().map(Listening::bind);
        Ok(Plan {
            listening: listening.collect::<Result<_, _>>()?,
            home: home.transpose()?.map(Arc::new),
            image: self.image.clone(),
            commit: self.commit.clone(),
            backend: self.backend.into(),
            start: if self.cold {
                Start::Cold
            } else {
                Start::Snapshot
            },
            env,
            output: self.output.clone(),
            log: self.log.clone(),
            ..Plan::new(profile, self.directory.clone())
        })
    }

    fn take_home(&self, name: &HomeName) -> Result<Home, StartError> {
        let dirs = Dirs::from_env()?;
        check_workspace(&self.directory, &dirs)?;
        Ok(Home::take(&dirs, name, &self.directory.canonicalize()?)?)
    }

    /// A flag replaces what the profile has for the same port of the guest.
    fn change_ports(&self, ports: &mut Vec<Publication>) -> miette::Result<()> {
        let typed = self.publish.iter().map(|text| text.parse());
        let typed: Vec<Publication> = typed.collect::<Result<_, _>>()?;
        ports.retain(|own| typed.iter().all(|other| other.port != own.port));
        ports.extend(typed);
        Ok(())
    }

    fn change_setup(&self, setup: &mut Setup) -> miette::Result<()> {
        if self.setup.is_some() || self.no_setup {
            setup.replace(self.setup.clone());
        }
        for pattern in &self.setup_input {
            setup.inputs.push(pattern.parse::<FilePattern>()?);
        }
        if !self.setup_input.is_empty() && !setup.is_wanted() {
            return Err(Failure::new(
                "`--setup-input` is given, but there is no set-up",
                "add `--setup COMMAND`, or use a profile that has one, such as `dev`",
            )
            .into());
        }
        Ok(())
    }
}

/// Runs a session, and prints its notices.
pub async fn session(
    plan: Plan,
    work: impl AsyncFnOnce(&Session) -> Result<JobEnd, WorkError>,
) -> miette::Result<Outcome> {
    Ok(Box::pin(doberman_session::run(plan, &notices::printed(), work)).await?)
}

/// The same, for a session that doberman runs for itself: any end but the work's own is an error.
pub async fn own_session(
    plan: Plan,
    work: impl AsyncFnOnce(&Session) -> Result<(), guest::Error>,
) -> miette::Result<Outcome> {
    let plan = Plan {
        results: Results::Dropped,
        ..plan
    };
    let mut outcome = session(plan, async |session| {
        work(session).await?;
        Ok(JobEnd::Exited(0))
    })
    .await?;
    if let Some(failure) = outcome.errors.pop() {
        return Err(failure.into());
    }
    let id = &outcome.session;
    match outcome.reason {
        EndReason::Exited => Ok(outcome),
        EndReason::Signal => Err(Interrupted {
            status: outcome.status,
        }
        .into()),
        _ => Err(Failure::new(
            format!("session {id} was stopped or timed out before its work was done"),
            &format!("`doberman log {id}` shows how far it came"),
        )
        .into()),
    }
}

/// The variables of `--env` and `--env-from`.
pub fn variables(typed: &[String], carried: &[String]) -> Result<Vec<(String, String)>, Failure> {
    let mut variables = Vec::new();
    for text in typed {
        variables.push(variable(text)?);
    }
    for text in carried {
        let (carrier, name) = text.split_once(':').unwrap_or_default();
        variables.push(checked_variable(name, std::env::var(carrier).ok())?);
    }
    Ok(variables)
}

fn variable(text: &str) -> Result<(String, String), Failure> {
    match text.split_once('=') {
        Some((name, value)) => checked_variable(name, Some(value.to_owned())),
        None => checked_variable(text, std::env::var(text).ok()),
    }
}

/// No error quotes the text, which may be a secret.
fn checked_variable(name: &str, value: Option<String>) -> Result<(String, String), Failure> {
    match (name.parse::<VariableName>(), value) {
        (Ok(_), Some(value)) => Ok((name.to_owned(), value)),
        _ => Err(Failure::new(
            "an `--env` is neither NAME=VALUE nor the name of a variable that is set here",
            "write it as in `--env CI=true`; names are letters, digits and underscores",
        )),
    }
}
