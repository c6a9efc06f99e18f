//! `doberman image`.

mod build;

use std::path::PathBuf;

use doberman_host::{Dirs, PathError, Programs, Untrusted, one_line};
use doberman_images::{BASE, DEV, Error, Flavour, Listed, Origin, Renewal, Store, Trim};
use doberman_session::{DebianImages, StartError, block_on};
use doberman_vm::Backend;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::Exit;
use super::errors::SetUp;
use crate::printer;

/// The version of the JSON that these commands print.
const VERSION: u32 = 1;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Fetch an image and pin it; a tag that is already pinned stays where it is
    Pull {
        /// [REGISTRY/]NAME[:TAG][@sha256:...], `base`, `dev`, `kernel` or `firecracker`
        reference: String,
    },
    /// Pin an image from an OCI layout or a `docker save` archive
    Import {
        /// A directory or a tar archive, plain or in gzip or zstd
        path: PathBuf,
        /// What to call it [default: its own full tag, or else the file's name]
        name: Option<String>,
        /// Which of several images in PATH to take
        #[arg(long)]
        tag: Option<String>,
    },
    /// Make an image by adding Debian packages or running commands as root
    Build(build::Args),
    /// List what is pinned
    #[command(visible_alias = "ls")]
    List,
    /// Move pins to what their sources have now
    Update {
        /// Pulled images, `base`, `dev` or `kernel`
        #[arg(default_values = [BASE, "kernel"])]
        names: Vec<String>,
    },
    /// Remove images; sessions that use them go on
    Rm {
        /// Names or digests
        #[arg(required = true)]
        names: Vec<String>,
    },
}

/// These commands take no workspace, but may be typed in a repository that has put itself on `PATH`.
pub(super) fn untrusted_here() -> Result<Untrusted, PathError> {
    match super::work::current_repository() {
        Some(repository) => Untrusted::around(&repository),
        None => Ok(Untrusted::NOTHING),
    }
}

pub(super) fn open_store(dirs: &Dirs, untrusted: &Untrusted) -> Result<Store, Error> {
    let store = Store::open(&dirs.store(), crate::notices::printed())?;
    Ok(store.with_programs(Programs::outside(untrusted)))
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let untrusted = untrusted_here()?;
    let store = open_store(&Dirs::from_env()?, &untrusted)?;
    let is_list = matches!(args.command, Command::List);
    let is_new = matches!(
        args.command,
        Command::Pull { .. } | Command::Import { .. } | Command::Build(_)
    );
    let images = match args.command {
        Command::Pull { reference } => vec![pull(&store, &reference)?],
        Command::Import { path, name, tag } => {
            let image = store.import_image(&path, &untrusted, tag.as_deref(), name.as_deref())?;
            vec![store.listed(&image.name)?]
        }
        Command::Build(args) => vec![store.listed(&build::run(&store, &args)?)?],
        Command::List => store.list()?,
        Command::Update { names } => {
            let updated = names.iter().map(|name| update(&store, name));
            let updated = updated.collect::<miette::Result<_>>()?;
            store.trim(Trim::NONE)?;
            updated
        }
        Command::Rm { names } => remove(&store, &names)?,
    };
    if args.json {
        printer::json(
            &json!({ "version": VERSION, "images": images.iter().map(describe).collect::<Vec<_>>() }),
        );
    } else if is_list {
        list(&images);
    } else {
        for image in &images {
            printer::data(one_line(image.reference()));
        }
    }
    if let Some(image) = images
        .first()
        .filter(|image| is_new && !["kernel", "firecracker"].contains(&&*image.name))
    {
        printer::note(format_args!(
            "in a profile: image = \"{}\"",
            image.reference()
        ));
    }
    Ok(Exit::SUCCESS)
}

/// Does `work`, which may start guests, outside any session of the user's.
fn with_debian_images(
    store: &Store,
    backend: Backend,
    work: impl AsyncFnOnce(&mut DebianImages<'_>) -> Result<(), StartError>,
) -> miette::Result<()> {
    let empty = tempfile::tempdir().map_err(SetUp)?;
    let distrusted = super::work::current_repository();
    let beside = distrusted.as_deref().unwrap_or(empty.path());
    let mut images = DebianImages::new(store, backend, beside);
    block_on(async { Ok(Box::pin(work(&mut images)).await?) })
}

/// Does nothing for a name other than `base` and `dev`.
fn provide_built_in(
    store: &Store,
    backend: Backend,
    name: &str,
    renewal: Renewal,
) -> miette::Result<()> {
    with_debian_images(store, backend, async |it| it.provide(name, renewal).await)
}

fn pull(store: &Store, reference: &str) -> miette::Result<Listed> {
    match reference {
        "kernel" => {
            return Ok(store
                .kernel(Flavour::Plain)
                .and_then(|_| store.listed(reference))?);
        }
        "firecracker" => return Ok(store.firecracker().and_then(|_| store.listed(reference))?),
        BASE | DEV => provide_built_in(store, Backend::Auto, reference, Renewal::IfMissing)?,
        _ => {}
    }
    if store
        .listed(reference)
        .is_ok_and(|pinned| pinned.origin == Origin::Registry)
        && !reference.contains('@')
    {
        printer::note(format_args!(
            "{reference} is already pinned; `doberman image update {reference}` follows the tag"
        ));
    }
    Ok(store.listed(&store.image(reference)?.name)?)
}

fn update(store: &Store, name: &str) -> miette::Result<Listed> {
    let before = store.listed(name).ok().map(|pinned| pinned.digest);
    let after = if name == BASE || name == DEV {
        provide_built_in(store, Backend::Auto, name, Renewal::Always)?;
        store.listed(name)?
    } else {
        store.update(name)?
    };
    match before {
        Some(before) if before == after.digest => {
            printer::note(format_args!("{name} has not changed"))
        }
        Some(before) => printer::note(format_args!("{name} was at {before}")),
        None => {}
    }
    Ok(after)
}

fn remove(store: &Store, names: &[String]) -> Result<Vec<Listed>, Error> {
    // One wrong name removes nothing.
    for name in names {
        store.listed(name)?;
    }
    let mut removed = Vec::new();
    for name in names {
        // An earlier name may have taken this one with it.
        if store.listed(name).is_ok() {
            removed.push(store.unpin(name)?);
        }
    }
    Ok(removed)
}

fn list(images: &[Listed]) {
    if images.is_empty() {
        return printer::note(
            "nothing is pinned yet; `doberman image pull base` builds the built-in image",
        );
    }
    let header = ["NAME", "ORIGIN", "SIZE", "PINNED", "DIGEST"]
        .map(String::from)
        .to_vec();
    let rows = images.iter().map(|image| {
        let fields = describe(image);
        let text = |field: &str| fields[field].as_str().unwrap_or_default().to_owned();
        let name = image
            .name
            .split_once('@')
            .map_or(image.name.clone(), |(name, _)| {
                format!("{name} (by digest)")
            });
        let day = text("pinned")
            .chars()
            .take_while(|character| *character != 'T')
            .collect();
        vec![
            name,
            text("origin"),
            HumanBytes(image.bytes).to_string(),
            day,
            text("digest"),
        ]
    });
    printer::table(&[header].into_iter().chain(rows).collect::<Vec<_>>());
}

fn describe(image: &Listed) -> Value {
    json!({
        "name": image.name,
        "digest": image.digest,
        "reference": image.reference(),
        "origin": image.origin,
        "bytes": image.bytes,
        "pinned": humantime::format_rfc3339_seconds(image.pinned).to_string(),
    })
}
