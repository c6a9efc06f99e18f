//! `doberman agent`: a session for a coding agent, as its data file describes it.

mod briefing;
mod bring;
mod carry;
pub mod offer;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use doberman_client::{EndReason, Outcome};
use doberman_host::{Dirs, Failure};
use doberman_images::{BASE, DEV};
use doberman_log::Verdict;
use doberman_profiles::{
    Access, Agent, GuestFile, Loader, Profile, Setting, Setup, TimeLimit, UnknownHosts,
};
use doberman_protocol::{File, Placement};
use doberman_session::home::Home;
use doberman_session::{Addition, Plan, Results, Workspace, block_on};

use self::bring::Brought;
use self::carry::Earlier;
use super::{Exit, launch, run};
use crate::{attach, printer};

/// Shorter than the time that agents give a command of theirs.
const WAIT: TimeLimit = TimeLimit::new(Duration::from_secs(90));
/// In a file's text, it stands for the lines that tell the agent where it is.
const BRIEFING_MARK: &str = "{briefing}";

#[derive(Debug, clap::Args)]
#[command(mut_arg("agent", |name| name.index(1)))]
#[command(mut_arg("directory", |directory| directory.index(2).required(false).default_value(".")))]
#[command(mut_arg("arguments", |arguments| arguments.index(3)))]
#[command(mut_arg("profile", |profile| profile.default_value(DEV)))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// claude, codex, gemini, one of yours by name, or a file
    #[arg(value_name = "AGENT")]
    agent: String,
    #[command(flatten)]
    options: launch::Options,
    /// Sign in with a subscription, inside the guest; the kept home holds the login
    #[arg(long)]
    sign_in: bool,
    /// First copy your own instructions, skills and settings into the kept home; never a login
    #[arg(long)]
    bring: bool,
    /// When resuming, start from your files as they are, without the last session's unapplied work
    #[arg(long)]
    fresh: bool,
    /// Exit with 123 if any request was blocked or held
    #[arg(long)]
    fail_on_block: bool,
    /// Print the agent's data file, and start nothing
    #[arg(long)]
    show: bool,
    /// For the agent, such as its own flag to resume
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<OsString>,
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let agent = Agent::find(&args.agent, &dirs.agents())?;
    if args.show {
        printer::data(agent.text().trim_end());
        return Ok(Exit::SUCCESS);
    }
    let (plan, access) = plan(args, &agent, &dirs)?;
    let home = Arc::clone(plan.home.as_ref().expect("an agent's profile has a home"));
    let brought = args.bring.then(|| Brought::gather(&agent, &plan.directory));
    let brought = brought.transpose()?;
    let earlier = match access {
        Access::SignIn => None,
        Access::Key | Access::Subscription => earlier_work(args, &agent, &plan, &home, &dirs)?,
    };
    introduce(&agent, access, &plan.profile);

    let outcome = block_on(launch::session(plan, async |session| {
        if let Some(brought) = brought {
            brought.put_into(session).await?;
        }
        if let Some(earlier) = earlier {
            earlier.put_into(session).await?;
        }
        run::attend(session).await
    }))?;
    run::close(&outcome);
    let exit = Exit::of(outcome.status, &outcome, args.fail_on_block);
    if access == Access::SignIn {
        conclude_sign_in(&agent, &home, &outcome)?;
        return Ok(exit);
    }
    drop(home);
    offer::make(&outcome, agent.name.as_str(), exit)
}

fn plan(args: &Args, agent: &Agent, dirs: &Dirs) -> miette::Result<(Plan, Access)> {
    let loader = Loader::new(dirs.profiles());
    let adjust = |mut profile: Profile| {
        // `base` has no npm, and none of what an agent needs for its work.
        if profile.image == BASE {
            DEV.clone_into(&mut profile.image);
        }
        profile.home.get_or_insert_with(|| agent.name.clone());
        args.options.adjust(profile)
    };
    let mut project = adjust(loader.load(&args.options.profile)?)?;
    let mut plan = args.options.plan_under(project.clone())?;
    let record = plan.home.as_ref().map(|home| home.record()).transpose()?;
    let is_signed_in = record.is_some_and(|record| record.is_signed_in);
    let (access, setting) = choose_access(args, agent, &loader, is_signed_in)?;

    plan.profile = adjust(setting.profile)?;
    plan.profile.home.clone_from(&project.home);
    if access == Access::SignIn {
        plan.workspace = Workspace::Empty;
        plan.results = Results::Dropped;
        plan.listening.clear();
        plan.profile.setup = Setup::default();
        project.setup = Setup::default();
    } else if is_attended() {
        plan.profile.unknown_hosts.get_or_insert(UnknownHosts::Ask);
        plan.profile.wait.get_or_insert(WAIT);
    }
    let briefing = briefing::of(&plan.profile);
    let files = setting.files.iter().map(|file| placed(file, &briefing));
    plan.addition = Some(Addition {
        name: agent.name.to_string(),
        install: agent.install.clone(),
        files: files.collect(),
        project,
    });
    plan.argv = setting.command.into_iter().map(Into::into).collect();
    plan.argv.extend_from_slice(&args.arguments);
    Ok((plan, access))
}

/// A key that is set comes before a login, as it does in the agents themselves.
fn choose_access(
    args: &Args,
    agent: &Agent,
    loader: &Loader,
    is_signed_in: bool,
) -> miette::Result<(Access, Setting)> {
    let setting = |access| agent.setting(access, loader, &args.options.profile);
    let candidates: &[Access] = match (args.sign_in, is_signed_in) {
        (true, _) => &[Access::SignIn],
        (false, true) => &[Access::Key, Access::Subscription],
        (false, false) => &[Access::Key],
    };
    for access in candidates {
        if let Some(setting) = setting(*access)? {
            return Ok((*access, setting));
        }
    }

    let name = &agent.name;
    let variables = agent.key_variables()?.join(" or ");
    let set_key = format!("set {variables} in your shell, and it stays on the host");
    if args.sign_in {
        let hint = "use an API key, or add a [sign_in] table to its file";
        return Err(Failure::new(format!("the agent {name} has no sign-in"), hint).into());
    }
    let hint = match setting(Access::SignIn)? {
        Some(_) => format!("{set_key}; with a subscription, run `doberman agent {name} --sign-in`"),
        None => set_key,
    };
    Err(Failure::new(format!("{name} has neither a key nor a login here"), &hint).into())
}

/// Whether a person is there to answer. CI systems may give a job a terminal.
fn is_attended() -> bool {
    let ci = std::env::var("CI").unwrap_or_default().to_lowercase();
    let is_ci = !matches!(ci.as_str(), "" | "0" | "false");
    attach::wiring().is_terminal() && !is_ci
}

fn placed(file: &GuestFile, briefing: &str) -> File {
    let (path, placement) = match file.path.strip_prefix("~/") {
        Some(in_home) => (in_home, Placement::HomeDefault),
        None if file.text.starts_with("#!") => (&*file.path, Placement::Program),
        None => (&*file.path, Placement::Always),
    };
    File {
        path: path.to_owned(),
        content: file.text.replace(BRIEFING_MARK, briefing).into_bytes(),
        placement,
    }
}

/// A conversation that goes on must find its edits. Any other is only told that they are not there.
fn earlier_work(
    args: &Args,
    agent: &Agent,
    plan: &Plan,
    home: &Home,
    dirs: &Dirs,
) -> miette::Result<Option<Earlier>> {
    if args.fresh {
        return Ok(None);
    }
    let found = Earlier::find(home, dirs);
    let mut arguments = args.arguments.iter();
    let resumes = arguments.any(|argument| agent.resumes_on(&argument.to_string_lossy()));
    if resumes && plan.profile.workspace.writable && plan.commit.is_none() {
        let earlier = found?;
        earlier.as_ref().map(Earlier::check_fit).transpose()?;
        return Ok(earlier);
    }
    if let Ok(Some(earlier)) = found {
        earlier.warn_of_absence();
    }
    Ok(None)
}

fn introduce(agent: &Agent, access: Access, profile: &Profile) {
    let name = &agent.name;
    match access {
        Access::SignIn => printer::note(format_args!(
            "signing in to {name}, with no workspace and only the hosts that this needs"
        )),
        Access::Subscription => {
            printer::note(format_args!("{name} uses the login in its kept home"))
        }
        Access::Key => {}
    }
    if access != Access::SignIn && is_attended() && profile.wait.is_some() {
        printer::note("a bell means that you are needed: see `doberman watch` in another terminal");
    }
}

fn conclude_sign_in(agent: &Agent, home: &Home, outcome: &Outcome) -> miette::Result<()> {
    let has_ended_well = outcome.status == 0 && outcome.reason == EndReason::Exited;
    if !has_ended_well || outcome.summary.count(Verdict::Pass) == 0 {
        printer::warning("the sign-in did not finish");
        return Ok(());
    }
    home.mark_signed_in()?;
    printer::note(format_args!(
        "signed in: `doberman agent {}` uses this login here, unless a key is set",
        agent.name
    ));
    Ok(())
}
