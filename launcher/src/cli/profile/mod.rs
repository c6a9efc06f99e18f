//! `doberman profile`.

mod suggest;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use doberman_host::{Dirs, one_line};
use doberman_profiles::{CredentialSource, Loader, Profile, TEMPLATE};
use serde_json::json;

use super::Exit;
use crate::printer;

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
    /// List the built-in profiles and your own
    List,
    /// Print a profile with every inherited and default value filled in
    Show {
        /// A built-in profile, one of yours by name, or a file
        #[arg(value_name = "NAME|FILE")]
        profile: String,
    },
    /// Check a profile, and that the files it names are there
    Check {
        /// A built-in profile, one of yours by name, or a file
        #[arg(value_name = "NAME|FILE")]
        profile: String,
    },
    /// Write a commented profile to start from
    Init {
        /// A name for your config directory, or a path [default: print it]
        #[arg(value_name = "NAME|FILE")]
        profile: Option<String>,
        /// The profile to start from
        #[arg(long, default_value = "review", value_name = "NAME|FILE")]
        extends: String,
    },
    /// Turn what a session was refused into rules to review
    Suggest {
        /// A session's id, or a log file [default: the latest session]
        session: Option<String>,
    },
    /// Print the JSON schema of profiles, for editors
    Schema,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("the profile's `{key}` names {path:?}, which cannot be read")]
    #[diagnostic(help("a relative path starts from the directory of the profile's file"))]
    Missing {
        key: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("there is a profile {0:?} already")]
    #[diagnostic(help("choose another name; nothing was overwritten"))]
    Exists(String),
    #[error("cannot write {path:?}")]
    #[diagnostic(help("check that you may write there"))]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot show the profile")]
    #[diagnostic(help("move it, and the files that it names, to paths that are valid UTF-8"))]
    Show(#[from] toml::ser::Error),
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let Args { command, json } = args;
    let dirs = Dirs::from_env()?;
    let loader = Loader::new(dirs.profiles());
    match command {
        Command::List if json => printer::json(&loader.list()),
        Command::List => list(&loader),
        Command::Show { profile } if json => printer::json(&loader.load(&profile)?),
        Command::Show { profile } => {
            printer::data(
                toml::to_string(&loader.load(&profile)?)
                    .map_err(Error::Show)?
                    .trim_end(),
            );
        }
        Command::Check { profile } => {
            let loaded = loader.load(&profile)?;
            let idle = loaded.rules_without_effect(doberman_gate::is_public);
            if let Some(first) = idle.into_iter().next() {
                return Err(first.into());
            }
            let warnings = check(&loaded)?;
            warnings.iter().for_each(printer::warning);
            if json {
                printer::json(&json!({ "profile": profile, "valid": true, "warnings": warnings }));
            } else {
                printer::data(format_args!("{}: ok", one_line(profile)));
            }
        }
        Command::Init { profile, extends } => {
            let text = template(&loader, &extends)?;
            let path = profile.map(|name| init(&dirs, &name, &text)).transpose()?;
            match path {
                _ if json => printer::json(
                    &json!({ "path": path.as_deref().map(Path::to_string_lossy), "text": text }),
                ),
                Some(path) => printer::data(one_line(path.display())),
                None => printer::data(text.trim_end()),
            }
        }
        Command::Suggest { session } => {
            let suggestions =
                suggest::Suggestions::from_log(&super::log::locate(session.as_deref(), &dirs)?)?;
            if json {
                printer::json(&suggestions);
            } else {
                suggestions.print();
            }
        }
        Command::Schema => printer::data(format_args!("{:#}", doberman_profiles::json_schema())),
    }
    Ok(Exit::SUCCESS)
}

fn list(loader: &Loader) {
    let rows = loader.list().into_iter().map(|profile| {
        let from = profile
            .path
            .map_or_else(|| "built in".to_owned(), |path| path.display().to_string());
        vec![profile.name, from, profile.summary]
    });
    printer::table(
        &std::iter::once(["NAME", "FROM", "SUMMARY"].map(String::from).to_vec())
            .chain(rows)
            .collect::<Vec<_>>(),
    );
}

/// Looks at what parsing cannot: the host's files, and parts that are valid but have no effect.
fn check(profile: &Profile) -> Result<Vec<String>, Error> {
    let mounts = profile.mounts.iter().map(|mount| ("source", &mount.source));
    let remotes: Vec<_> = profile.remote_rules().collect();
    let rules = || {
        profile
            .allow
            .iter()
            .chain(&profile.setup.allow)
            .chain(&remotes)
    };
    let authorities = rules().filter_map(|rule| Some(("ca_file", rule.ca_file.as_ref()?)));
    let credentials = profile
        .credentials
        .iter()
        .filter_map(|credential| match &credential.from {
            CredentialSource::File(path) => Some(("file", path)),
            CredentialSource::Command(_) | CredentialSource::Env(_) => None,
        });
    for (key, path) in mounts.chain(authorities).chain(credentials) {
        nix::unistd::access(path, nix::unistd::AccessFlags::R_OK).map_err(|errno| {
            Error::Missing {
                key,
                path: path.clone(),
                source: errno.into(),
            }
        })?;
    }
    let mut warnings = profile.ways_around_remotes();
    for service in profile.host_services() {
        let port = service.port;
        if profile.publish.iter().any(|it| it.port == port) {
            warnings.push(format!(
                "port {port} is published, but a rule for {} has it, so no server of the guest can",
                service.host
            ));
        }
    }
    for credential in &profile.credentials {
        let unreachable = credential
            .hosts
            .iter()
            .filter(|host| !rules().any(|rule| rule.host.overlaps(host)));
        warnings.extend(unreachable.map(|host| {
            format!(
                "{} is for {host}, which no [[allow]] rule names",
                credential.env
            )
        }));
    }
    Ok(warnings)
}

fn template(loader: &Loader, extends: &str) -> miette::Result<String> {
    match loader.load(extends) {
        Ok(_) | Err(doberman_profiles::Error::NoProviderKey { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    // In the new file a relative path would start from another directory.
    let absolute = Loader::is_path(extends)
        .then(|| fs::canonicalize(extends).ok())
        .flatten();
    let extends = absolute.map_or_else(
        || extends.to_owned(),
        |path| path.to_string_lossy().into_owned(),
    );
    Ok(TEMPLATE.replacen(
        "extends = \"review\"",
        &format!("extends = {}", toml::Value::String(extends)),
        1,
    ))
}

fn init(dirs: &Dirs, name: &str, text: &str) -> Result<PathBuf, Error> {
    let path = if Loader::is_path(name) {
        name.into()
    } else {
        dirs.profiles().join(format!("{name}.toml"))
    };
    if path.symlink_metadata().is_ok() || Loader::is_reserved(name) {
        return Err(Error::Exists(name.to_owned()));
    }
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create_new(&path)?.write_all(text.as_bytes())
    };
    write().map_err(|source| Error::Write {
        path: path.clone(),
        source,
    })?;
    Ok(path)
}
