//! `doberman home`.

use std::path::PathBuf;

use doberman_host::{Dirs, Failure, one_line};
use doberman_session::home::{self, Listed};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::{Exit, closing};
use crate::printer;

/// The version of the JSON that these commands print.
const VERSION: u32 = 1;
const HEADER: [&str; 6] = ["NAME", "WORKSPACE", "SIZE", "USED", "LOGIN", "TAINT"];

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
    /// List the kept homes, with their size and what has tainted them
    #[command(visible_alias = "ls")]
    List,
    /// Remove a kept home, with its conversations, its login and its taint
    Rm {
        /// The home's name
        name: String,
        /// Its workspace, which need not exist any more [default: this directory, or else the only one]
        #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        directory: Option<PathBuf>,
    },
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let mut homes = home::list(&dirs);
    if let Command::Rm { name, directory } = &args.command {
        homes.retain(|home| home.name.eq_ignore_ascii_case(name));
        let home = choose(homes, name, directory.as_ref(), &dirs)?;
        home.remove(&dirs)?;
        homes = vec![home];
    }
    match (&args.command, &homes[..]) {
        _ if args.json => {
            let homes: Vec<_> = homes.iter().map(describe).collect();
            printer::json(&json!({ "version": VERSION, "homes": homes }));
        }
        (Command::Rm { .. }, [home]) => {
            let place = one_line(workspace(home));
            printer::data(format_args!("removed the home {} of {place}", home.name));
        }
        _ => {
            let header = HEADER.map(str::to_owned).to_vec();
            let rows = [header].into_iter().chain(homes.iter().map(row));
            printer::table(&rows.collect::<Vec<_>>());
        }
    }
    Ok(Exit::SUCCESS)
}

/// In a repository, only that one's own home is meant: removing another's would lose its conversations.
fn choose(
    mut named: Vec<Listed>,
    name: &str,
    typed: Option<&PathBuf>,
    dirs: &Dirs,
) -> Result<Listed, Failure> {
    let directory = typed.cloned().unwrap_or_else(|| ".".into());
    let real = directory.canonicalize();
    let real = real.or_else(|_| std::path::absolute(&directory));
    let real = real.unwrap_or(directory);
    let is_anywhere = typed.is_none() && super::work::current_repository().is_none();
    let place = named.iter().position(|home| home.is_of(dirs, &real));
    let place = place.or((is_anywhere && named.len() == 1).then_some(0));
    place.map(|place| named.swap_remove(place)).ok_or_else(|| {
        Failure::new(
            one_line(format_args!("{} has no home named {name}", real.display())),
            "`doberman home list` shows each home's workspace; give that after the name",
        )
    })
}

fn workspace(home: &Listed) -> &str {
    let record = home.record.as_ref();
    record.map_or("(unreadable)", |record| &record.workspace)
}

fn is_signed_in(home: &Listed) -> bool {
    home.record.as_ref().is_some_and(|it| it.is_signed_in)
}

fn used(home: &Listed) -> Option<String> {
    let stamp = |time| humantime::format_rfc3339_seconds(time).to_string();
    home.used.map(stamp)
}

fn row(home: &Listed) -> Vec<String> {
    let in_use = home.session.as_ref().map(|id| format!("now, by {id}"));
    let taints = home.taints.as_deref().map(closing::list);
    vec![
        home.name.clone(),
        workspace(home).to_owned(),
        HumanBytes(home.bytes).to_string(),
        in_use.or_else(|| used(home)).unwrap_or_default(),
        if is_signed_in(home) { "yes" } else { "no" }.to_owned(),
        taints.unwrap_or_else(|| "(unreadable)".to_owned()),
    ]
}

fn describe(home: &Listed) -> Value {
    json!({
        "name": home.name,
        "workspace": home.record.as_ref().map(|record| &record.workspace),
        "bytes": home.bytes,
        "used": used(home),
        "session": home.session,
        "is_signed_in": is_signed_in(home),
        "taints": home.taints,
    })
}
