//! `doberman image build`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use doberman_client::{JobEnd, Outcome};
use doberman_host::{Dirs, Programs, Untrusted};
use doberman_images::{BASE, Image, Renewal, Store};
use doberman_profiles::{Loader, Profile, Rule, VariableName};
use doberman_secrets::Secret;
use doberman_session::{Plan, Purpose, Results, Session, apt_steps, block_on};

use crate::attach::{self, Bell};
use crate::cli::backend::BackendFlag;
use crate::cli::{closing, launch};

/// Runs its arguments in turn. Their output goes to stderr, since stdout carries the new reference.
const RUNNER: &str =
    r#"for step do printf '+ %s\n' "$step"; sh -ec "$step" || exit; done >&2 </dev/null"#;
const REQUIRE_APT: &str = "command -v apt-get >/dev/null || { echo 'the image has no apt-get; use --run with its own installer'; false; }";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).multiple(true).args(["package", "run"]))]
#[command(group = clap::ArgGroup::new("guest").multiple(true).args(["run", "from"]))]
pub struct Args {
    /// What to call the new image
    name: String,
    /// A Debian package to install; repeat it or use commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    package: Vec<String>,
    /// A shell command to run as root in a microVM behind the gate; repeat it for several
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    /// The image to start from [default: base]
    #[arg(long, value_name = "REF")]
    from: Option<String>,
    /// A variable for the commands and for the new image's Env
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// A directory for the commands to work in, as /workspace/source
    #[arg(long, value_name = "DIR", requires = "run")]
    context: Option<PathBuf>,
    /// What the commands may reach and use
    #[arg(long, value_name = "NAME|FILE", default_value = "build")]
    profile: String,
    /// One more host for the commands
    #[arg(long, value_name = "HOST[:PORT]", requires = "guest")]
    allow: Vec<Rule>,
    /// The VMM
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendFlag,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("the build ended with status {0}, so no image was pinned")]
    #[diagnostic(help(
        "the commands' output is above; `--allow HOST` opens a host that the gate refused"
    ))]
    Failed(u8),
    #[error("the commands read a secret, so no image was pinned")]
    #[diagnostic(help(
        "an image's files are never sealed: keep secrets out of --context, and use a [[credential]]"
    ))]
    Tainted,
    #[error("{0} holds a secret, which the image would keep in plain text")]
    #[diagnostic(help("give the commands a [[credential]] in a profile instead"))]
    SecretVariable(String),
    #[error("cannot make an empty directory for the commands")]
    #[diagnostic(help("check that TMPDIR exists and has room"))]
    Context(#[source] io::Error),
    #[error("{0} is pinned, but its session did not end cleanly")]
    #[diagnostic(help("run `doberman gc`"))]
    Unclean(String),
}

/// The name under which the image is pinned.
pub fn run(store: &Store, args: &Args) -> miette::Result<String> {
    Image::check_name(&args.name)?;
    Image::check_packages(&args.package)?;
    refuse_secret_variables(&args.env)?;
    let store = &without_programs_of_context(store, args)?;
    if args.run.is_empty() && args.from.is_none() {
        return Ok(install_packages(store, args, &args.name, &args.env)?.name);
    }
    let mut profile = Loader::new(Dirs::from_env()?.profiles()).load(&args.profile)?;
    profile.allow.extend(args.allow.iter().cloned());
    profile.setup.replace(None);
    profile.home = None;
    if args.package.is_empty() || args.from.is_some() {
        let from = args.from.as_deref().unwrap_or(BASE);
        super::provide_built_in(store, args.backend.into(), from, Renewal::IfMissing)?;
        return run_commands(store, args, profile, &store.image(from)?);
    }
    // The name itself moves only when the commands have succeeded too.
    let unfinished = format!("unfinished-{}", doberman_log::random::hex(8));
    let from = install_packages(store, args, &unfinished, &[])?;
    let built = run_commands(store, args, profile, &from);
    let unfinished = from.name.clone();
    drop(from);
    store.unpin(&unfinished)?;
    built
}

fn install_packages(
    store: &Store,
    args: &Args,
    name: &str,
    env: &[(String, String)],
) -> miette::Result<Image> {
    super::with_debian_images(store, args.backend.into(), async |images| {
        images.build(name, &args.package, env).await
    })?;
    Ok(store.image(name)?)
}

fn refuse_secret_variables(env: &[(String, String)]) -> Result<(), Error> {
    for (name, value) in env {
        if !Secret::detect(name, value.as_bytes()).is_empty() {
            return Err(Error::SecretVariable(name.clone()));
        }
    }
    Ok(())
}

/// `--context` is a workspace, and a build starts host programs before any session does.
fn without_programs_of_context(store: &Store, args: &Args) -> miette::Result<Store> {
    let Some(context) = &args.context else {
        return Ok(store.clone());
    };
    let programs = Programs::on_path(store.programs().search_path(), &Untrusted::around(context)?);
    Ok(store.clone().with_programs(programs))
}

fn run_commands(
    store: &Store,
    args: &Args,
    mut profile: Profile,
    from: &Image,
) -> miette::Result<String> {
    let empty = tempfile::tempdir().map_err(Error::Context)?;
    let context = args.context.clone().unwrap_or_else(|| empty.path().into());
    profile.image = from.digest.to_string();
    let mut command: Vec<OsString> = ["sh", "-c", RUNNER, "sh"].map(Into::into).into();
    if args.from.is_some() && !args.package.is_empty() {
        command.extend([REQUIRE_APT, "apt-get update --quiet"].map(Into::into));
        command.extend(apt_steps(&args.package).map(Into::into));
    }
    command.extend(args.run.iter().map(Into::into));
    let mut env = vec![("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())];
    env.extend_from_slice(&args.env);
    let plan = Plan {
        backend: args.backend.into(),
        purpose: Purpose::ImageBuild,
        results: Results::Dropped,
        env,
        argv: command,
        ..Plan::new(profile, context)
    };

    let mut pinned = None;
    let outcome = block_on(launch::session(plan, async |session| {
        let end = attach::run_in_foreground(session, attach::unattended(), Bell::default()).await?;
        if let JobEnd::Exited(0) = end {
            pinned = Some(pin_changes(store, args, session, from).await);
        }
        Ok(end)
    }))?;
    conclude(outcome, pinned)
}

/// `pinned` is none if the commands did not come to a good end.
fn conclude(
    mut outcome: Outcome,
    pinned: Option<miette::Result<String>>,
) -> miette::Result<String> {
    let Some(pinned) = pinned else {
        let failure = outcome.errors.pop();
        closing::print(&outcome);
        return Err(failure.map_or_else(|| Error::Failed(outcome.status).into(), Into::into));
    };
    if outcome.status != 0 || outcome.has_refusals() {
        closing::print(&outcome);
    }
    let name = pinned?;
    if outcome.status != 0 {
        return Err(Error::Unclean(name).into());
    }
    Ok(name)
}

async fn pin_changes(
    store: &Store,
    args: &Args,
    session: &Session,
    from: &Image,
) -> miette::Result<String> {
    // Nothing may read a secret between the check and the layer.
    session.stop_workload().await?;
    if !session.summary().secrets_read.is_empty() {
        return Err(Error::Tainted.into());
    }
    let store = store.clone();
    let name = args.name.clone();
    let env = args.env.clone();
    let from = from.digest.to_string();
    let extended = session
        .read_root_changes(move |layer| {
            store.extend_image(&name, &store.image(&from)?, layer, &env)
        })
        .await?;
    Ok(extended?.name)
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    name.parse::<VariableName>()
        .map_err(|error| error.to_string())?;
    Ok((name.to_owned(), value.to_owned()))
}
