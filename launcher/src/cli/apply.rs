//! `doberman apply`: shows a session's changes, and makes them in the workspace.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use doberman_host::{Dirs, one_line};
use doberman_workspace::export::apply::{Plan, Step};
use doberman_workspace::export::{BUNDLE, PATCH, Record};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Exit;
use crate::printer;

#[derive(Debug, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// A session's id, its output directory or its changes.patch [default: the latest session with a patch]
    #[arg(value_name = "SESSION|PATH")]
    source: Option<PathBuf>,
    /// The directory to change [default: the session's workspace, or else the current directory]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Show the change and check it, but apply nothing
    #[arg(long, alias = "dry-run")]
    check: bool,
    /// Do not ask, even about files that the host may run
    #[arg(long, short)]
    yes: bool,
    /// List the files without their changed lines
    #[arg(long)]
    stat: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("there is no patch to apply")]
    #[diagnostic(help(
        "only a profile with a writable workspace, such as `test` or `agent`, leaves one"
    ))]
    NoPatch,
    #[error("cannot read {path:?}")]
    #[diagnostic(help(
        "give a session's id, its output directory or its changes.patch, and a directory to --to"
    ))]
    Read { path: PathBuf, source: io::Error },
    #[error("{0:?} is no longer the patch that this session wrote")]
    #[diagnostic(help(
        "a later run may have replaced it; to apply it as it is now, give its path"
    ))]
    Replaced(PathBuf),
    #[error("the patch changes files that the host may run; nothing was applied")]
    #[diagnostic(help("read the flagged files above, then pass --yes"))]
    Unconfirmed,
}

struct Source {
    path: PathBuf,
    patch: Vec<u8>,
    record: Option<Record>,
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let source = Source::find(args.source.as_deref(), &Dirs::from_env()?)?;
    let recorded = source
        .record
        .as_ref()
        .map(|record| record.workspace.clone());
    let directory = args.to.or(recorded).unwrap_or_else(|| ".".into());
    let directory = fs::read_dir(&directory)
        .and_then(|_| directory.canonicalize())
        .map_err(|source| Error::Read {
            path: directory,
            source,
        })?;
    let plan = Plan::new(&source.patch, &directory)?;

    if !args.json {
        show(&plan, (!args.stat).then_some(&source.patch));
    }
    for (step, why) in plan
        .steps
        .iter()
        .filter_map(|step| Some((step, step.hazard()?)))
    {
        printer::warning(format_args!("{}: {why}", one_line(step.path().display())));
    }
    if let Some(Record {
        withheld: withheld @ 1..,
        ..
    }) = source.record
    {
        printer::warning(format_args!(
            "the patch lacks what the session refused or set aside ({withheld} files)"
        ));
    }
    let place = one_line(directory.display());
    let wants = !args.check && !plan.steps.is_empty();
    let applies = wants && (args.yes || confirm(&plan, &place)?);
    if applies {
        plan.apply()?;
    }

    let count = plan.steps.len();
    let files = if count == 1 {
        "1 file".to_owned()
    } else {
        format!("{count} files")
    };
    printer::note(match (applies, wants) {
        (true, _) => format!("changed {files} in {place}"),
        (false, true) => "nothing was applied".to_owned(),
        (false, false) if count == 0 => "the session changed no file".to_owned(),
        (false, false) => format!("the patch fits {place}, and would change {files}"),
    });
    let bundle = Some(source.path.with_file_name(BUNDLE)).filter(|bundle| bundle.is_file());
    if let Some(bundle) = &bundle {
        let quoted = one_line(bundle.display()).replace('\'', r"'\''");
        printer::note(format_args!(
            "the session made commits; to get them: git fetch '{quoted}' HEAD"
        ));
    }
    if args.json {
        let files: Vec<_> = plan.steps.iter().map(describe).collect();
        let bundle = bundle.as_ref().map(|bundle| bundle.to_string_lossy());
        let directory = directory.to_string_lossy();
        printer::json(
            &json!({ "version": 1, "applied": applies, "directory": directory, "files": files, "commits": bundle }),
        );
    }
    Ok(if applies == wants {
        Exit::SUCCESS
    } else {
        Exit::NEGATIVE
    })
}

impl Source {
    fn find(given: Option<&Path>, dirs: &Dirs) -> miette::Result<Self> {
        let mut records = dirs
            .session_ids()
            .into_iter()
            .rev()
            .filter_map(|id| Record::read(&dirs.sessions().join(id)));
        let read = |path: &Path| {
            let unreadable = |source| Error::Read {
                path: path.to_owned(),
                source,
            };
            let bytes = fs::read(path).map_err(unreadable)?;
            let sha256 = HEXLOWER.encode(&Sha256::digest(&bytes));
            Ok::<_, Error>((bytes, sha256))
        };
        let record = match given {
            Some(path) if path.exists() || path.as_os_str().as_encoded_bytes().contains(&b'/') => {
                let path = if path.is_dir() {
                    path.join(PATCH)
                } else {
                    path.to_owned()
                };
                let (bytes, sha256) = read(&path)?;
                let path = path.canonicalize().unwrap_or(path);
                let record = records.find(|record| {
                    record.output.join(PATCH) == path && record.patch_sha256 == sha256
                });
                return Ok(Self {
                    path,
                    patch: bytes,
                    record,
                });
            }
            Some(id) => Record::read(&dirs.session(Some(&id.to_string_lossy()))?),
            None => records.next(),
        };
        let record = record.ok_or(Error::NoPatch)?;
        let path = record.output.join(PATCH);
        let (bytes, sha256) = read(&path)?;
        if sha256 != record.patch_sha256 {
            return Err(Error::Replaced(path).into());
        }
        Ok(Self {
            path,
            patch: bytes,
            record: Some(record),
        })
    }
}

fn show(plan: &Plan, patch: Option<&Vec<u8>>) {
    if plan.steps.is_empty() {
        return;
    }
    if let Some(patch) = patch {
        let mut is_binary = false;
        let text = String::from_utf8_lossy(patch);
        let readable = text.split_inclusive('\n').filter(|line| {
            let is_shown = !is_binary;
            is_binary = if is_binary {
                *line != "\n"
            } else {
                *line == "GIT binary patch\n"
            };
            is_shown
        });
        printer::data(readable.collect::<String>());
    }
    let rows = plan.steps.iter().map(|step| {
        let from = step
            .renamed_from()
            .map(|from| format!("{} -> ", from.display()))
            .unwrap_or_default();
        let lines = step.lines.map_or_else(
            || "binary".to_owned(),
            |(added, removed)| format!("+{added} -{removed}"),
        );
        vec![
            step.action().to_owned(),
            format!("{from}{}", step.path().display()),
            lines,
        ]
    });
    printer::table(
        &std::iter::once(["CHANGE", "FILE", "LINES"].map(String::from).to_vec())
            .chain(rows)
            .collect::<Vec<_>>(),
    );
}

fn describe(step: &Step) -> serde_json::Value {
    json!({
        "action": step.action(),
        "path": step.path().to_string_lossy(),
        "from": step.renamed_from().map(Path::to_string_lossy),
        "added": step.lines.map(|(added, _)| added),
        "removed": step.lines.map(|(_, removed)| removed),
        "flag": step.hazard(),
    })
}

/// Asks on a terminal. Elsewhere the command itself is the answer, unless a file is flagged.
fn confirm(plan: &Plan, place: &str) -> Result<bool, Error> {
    if !io::stdin().is_terminal() {
        return if plan.steps.iter().any(|step| step.hazard().is_some()) {
            Err(Error::Unconfirmed)
        } else {
            Ok(true)
        };
    }
    printer::note(format_args!("apply this to {place}? [y/N]"));
    let mut answer = String::new();
    Ok(io::stdin().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
