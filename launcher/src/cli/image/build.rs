//! `doberman image build`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use doberman_host::Dirs;
use doberman_images::{BASE, Image, Store};
use doberman_profiles::{Loader, Rule, VariableName};
use doberman_protocol::{Identity, Task};
use doberman_session::{self as session, Ending, Live, Plan, Session};
use tokio::io::AsyncReadExt;
use tokio_util::io::SyncIoBridge;

use crate::attach::{self, Attachment};

/// Runs its arguments in turn. Their output goes to stderr, since stdout carries the new reference.
const RUNNER: &str =
    r#"for step do printf '+ %s\n' "$step"; sh -ec "$step" || exit; done >&2 </dev/null"#;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).multiple(true).args(["package", "run"]))]
pub struct Args {
    /// What to call the new image
    name: String,
    /// A Debian package to install beside base's, without a VM; repeat it or use commas
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        conflicts_with = "from"
    )]
    package: Vec<String>,
    /// A shell command to run as root in a microVM behind the gate; repeat it for several
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    /// The image that the commands start from [default: base]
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
    #[arg(long, value_name = "HOST[:PORT]", requires = "run")]
    allow: Vec<Rule>,
    /// The VMM
    #[arg(long, value_enum, default_value = "auto")]
    backend: crate::cli::backend::BackendFlag,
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
}

/// The name under which the image is pinned.
pub fn run(store: &Store, args: &Args) -> miette::Result<String> {
    Image::check_name(&args.name)?;
    let is_secret = |(name, value): &&(String, String)| {
        !doberman_secrets::Secret::detect(name, value.as_bytes()).is_empty()
    };
    if let Some((name, _)) = args.env.iter().find(is_secret) {
        return Err(Error::SecretVariable(name.clone()).into());
    }
    if args.run.is_empty() {
        return Ok(store
            .build_debian_image(&args.name, &args.package, &args.env)?
            .name);
    }
    let mut profile = Loader::new(Dirs::from_env()?.profiles()).load(&args.profile)?;
    profile.allow.extend(args.allow.iter().cloned());
    if args.package.is_empty() {
        let from = store.image(args.from.as_deref().unwrap_or(BASE))?;
        return set_up(store, args, profile, &from);
    }
    // The name itself moves only when the commands have succeeded too.
    let from = store.build_debian_image(
        &format!("unfinished-{}", std::process::id()),
        &args.package,
        &[],
    )?;
    let (built, unfinished) = (set_up(store, args, profile, &from), from.name.clone());
    drop(from);
    store.unpin(&unfinished)?;
    built
}

fn set_up(
    store: &Store,
    args: &Args,
    mut profile: doberman_profiles::Profile,
    from: &Image,
) -> miette::Result<String> {
    let empty = tempfile::tempdir().map_err(Error::Context)?;
    profile.image = from.digest.to_string();
    let command: Vec<OsString> = ["sh", "-c", RUNNER, "sh"]
        .into_iter()
        .chain(args.run.iter().map(String::as_str))
        .map(Into::into)
        .collect();
    let plan = Plan {
        backend: args.backend.into(),
        identity: Identity::Root,
        env: [("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())]
            .into_iter()
            .chain(args.env.clone())
            .collect(),
        argv: command.clone(),
        ..Plan::new(
            profile,
            args.context.clone().unwrap_or_else(|| empty.path().into()),
        )
    };
    session::block_on(async {
        let mut session = Session::start(plan, crate::notices::printed()).await?;
        let live = session.live.clone();
        let (ending, built) = {
            let (vmm, wiring) = (session.vmm(), attach::unattended());
            let mut interruption = std::pin::pin!(session.interruption());
            let ending = match live.job(command, wiring).await {
                Ok(job) => {
                    attach::attach(
                        Attachment {
                            job,
                            wiring,
                            mask: live.mask(),
                            vmm,
                        },
                        &mut interruption,
                    )
                    .await
                }
                Err(error) => Ending::Lost(error),
            };
            match ending {
                Ending::Exited(0) => tokio::select! {
                    built = pin_changes(store, args, &live, from) => (ending, Some(built)),
                    ending = interruption => (ending, None),
                },
                ending => (ending, None),
            }
        };
        let mut outcome = session.finish(ending).await;
        let failure = if built.is_none() {
            outcome.errors.pop()
        } else {
            None
        };
        if built.is_none() || outcome.status != 0 || outcome.has_refusals() {
            crate::cli::closing::print(&outcome);
        }
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        let name = built.ok_or(Error::Failed(outcome.status))??;
        if outcome.status != 0 {
            miette::bail!(
                help = "run `doberman gc`",
                "{name} is pinned, but its session did not end cleanly"
            );
        }
        Ok(name)
    })
}

async fn pin_changes(
    store: &Store,
    args: &Args,
    live: &Live,
    from: &Image,
) -> miette::Result<String> {
    live.guest.stop_workload().await?;
    if !live.gate.summary().secrets_read.is_empty() {
        return Err(Error::Tainted.into());
    }
    // Headers add to what the guest's disk can hold; an honest guest never sends twice that.
    let layer = live
        .guest
        .task(Task::Layer)
        .await?
        .take(2 * live.profile.limits.disk.bytes());
    let (store, name, env, from) = (
        store.clone(),
        args.name.clone(),
        args.env.clone(),
        from.digest.to_string(),
    );
    let extend =
        move || store.extend_image(&name, &store.image(&from)?, SyncIoBridge::new(layer), &env);
    Ok(tokio::task::spawn_blocking(extend)
        .await
        .expect("storing a layer does not panic")?
        .name)
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    name.parse::<VariableName>()
        .map_err(|error| error.to_string())?;
    Ok((name.to_owned(), value.to_owned()))
}
