//! `doberman apply`: shows a session's changes, and makes them in the workspace or on a new branch.

pub mod show;
pub mod source;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use doberman_host::{Directory, Dirs, one_line};
use doberman_workspace::capture::git::Repository;
use doberman_workspace::export::apply::{self, Branches, CheckedPatch, FileChange, Merged, Offer};
use doberman_workspace::export::saved::{Since, Work};
use serde_json::json;

use self::source::{Source, open_target};
use super::Exit;
use super::closing::count;
use super::work::Scope;
use crate::printer;

#[derive(Debug, Default, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// A session's id, its output directory or its changes.patch [default: this directory's latest session]
    #[arg(value_name = "SESSION|PATH")]
    source: Option<PathBuf>,
    /// The directory to change [default: the session's workspace, or else the current directory]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Merge with what you have changed since, committed or not; a conflict changes nothing
    #[arg(long)]
    merge: bool,
    /// With --merge, write each conflict into its file between markers, and apply the rest
    #[arg(long, requires = "merge")]
    markers: bool,
    /// Make a new branch of the session's commits and its uncommitted work, and change no file
    #[arg(long, value_name = "NAME", conflicts_with_all = ["merge", "all"])]
    branch: Option<String>,
    /// Take every change since the session started, not only those since the last apply
    #[arg(long)]
    all: bool,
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
    /// The user has just seen the changes and chosen this, so only a flagged file makes it ask again.
    #[arg(skip)]
    is_chosen: bool,
}

impl Args {
    /// What the user chose at the end of a session: this branch, or else a merge into their files.
    pub fn chosen(session: &str, branch: Option<String>) -> Self {
        Self {
            source: Some(session.into()),
            merge: branch.is_none(),
            branch,
            stat: true,
            is_chosen: true,
            ..Self::default()
        }
    }
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("the {0} files that the host may run; nothing was applied")]
#[diagnostic(help("read the flagged files above, then pass --yes"))]
struct Unconfirmed(&'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    NothingToChange,
    OnlyCheck,
    Declined,
    Apply,
}

/// What the user is asked about.
struct Proposal {
    question: String,
    is_empty: bool,
    /// The error for when files are flagged, and nobody can be asked.
    unconfirmed: Option<Unconfirmed>,
}

/// Undoes or finishes any `apply` that was killed. Every command starts with this.
pub fn recover() {
    let Ok(dirs) = Dirs::from_env() else { return };
    for recovered in apply::recover(&dirs.applies()) {
        match recovered {
            Ok(recovered) => {
                let place = one_line(recovered.directory.display());
                let state = if recovered.is_applied {
                    "finished"
                } else {
                    "undone"
                };
                printer::note(format_args!(
                    "an apply to {place} was cut short, and is now {state}"
                ));
            }
            Err(error) => printer::error(&error),
        }
    }
}

pub fn run(args: &Args) -> miette::Result<Exit> {
    let dirs = Dirs::from_env()?;
    let scope = match args.to {
        Some(_) => Scope::Anywhere,
        None => Scope::Here,
    };
    let source = Source::find(args.source.as_deref(), scope, &dirs)?;
    let directory = open_target(args.to.as_deref(), source.record())?;
    show::introduce(&source);
    // What was applied is remembered for the session's own workspace only.
    let own = source
        .work
        .as_ref()
        .filter(|work| work.record.workspace == directory.path());
    let since = match own {
        Some(_) if !args.all && args.branch.is_none() => Since::LastApply,
        _ => Since::Start,
    };
    let application = Application {
        args,
        source: &source,
        offer: source.offer(since, Some(&directory))?,
        directory: &directory,
        own,
    };
    match &args.branch {
        Some(name) => application.make_branch(name),
        None => application.change_files(&dirs),
    }
}

struct Application<'a> {
    args: &'a Args,
    source: &'a Source,
    offer: Offer<'a>,
    directory: &'a Directory,
    /// The session's work, if the directory is its workspace.
    own: Option<&'a Work>,
}

impl Application<'_> {
    fn change_files(&self, dirs: &Dirs) -> miette::Result<Exit> {
        let args = self.args;
        let merged = args.merge.then(|| self.merge()).transpose()?;
        let text = merged
            .as_ref()
            .map_or(self.offer.text(), |merged| &merged.text);
        let patch = self.check(text)?;
        if !args.json && !args.is_chosen && !patch.changes.is_empty() {
            if !args.stat {
                show::print_text(text);
            }
            show::print_table(&patch.changes);
        }
        show::warn_of_flags(&patch.changes);
        let mut losses = show::warn_of_losses(self.source.work.as_ref(), &self.offer);
        for warning in patch.changes.iter().flat_map(FileChange::warnings) {
            printer::warning(warning);
            losses.push(warning.clone());
        }
        show::note_stand_ins(self.source, &patch.changes);

        let place = one_line(self.directory.path().display());
        let is_flagged = patch.changes.iter().any(|change| change.hazard.is_some());
        let decision = self.decide(Proposal {
            question: format!("apply this to {place}?"),
            is_empty: patch.changes.is_empty(),
            unconfirmed: is_flagged.then_some(Unconfirmed("patch changes")),
        })?;
        if decision == Decision::Apply {
            for copy in patch.apply(&dirs.applies())? {
                let copy = one_line(copy.display());
                printer::note(format_args!("your file as it was is at {copy}"));
            }
        }
        if matches!(decision, Decision::Apply | Decision::NothingToChange) {
            self.mark_applied(&merged.as_ref().map(Merged::skipped).unwrap_or_default())?;
        }

        let conflicts = merged.as_ref().map(Merged::conflicts).unwrap_or_default();
        let files = count(patch.changes.len(), "file");
        printer::note(match decision {
            Decision::NothingToChange if self.has_changed_files() => {
                format!("there is nothing new for {place}")
            }
            Decision::NothingToChange => "the session changed no file".to_owned(),
            Decision::OnlyCheck => format!("the patch fits {place}, and would change {files}"),
            Decision::Declined => "nothing was applied".to_owned(),
            Decision::Apply => format!("changed {files} in {place}"),
        });
        self.point_to_commits();
        if args.json {
            let mut answer = self.answer(decision, &losses);
            answer["files"] = patch.changes.iter().map(show::describe).collect();
            answer["conflicts"] = conflicts
                .iter()
                .map(|path| path.to_string_lossy())
                .collect();
            printer::json(&answer);
        }
        let is_whole = decision != Decision::Declined && conflicts.is_empty();
        Ok(if is_whole {
            Exit::SUCCESS
        } else {
            Exit::NEGATIVE
        })
    }

    fn merge(&self) -> Result<Merged, apply::Error> {
        let merged = Merged::new(&self.offer, self.source.view(self.directory))?;
        for path in &merged.marked {
            let path = one_line(path.display());
            printer::warning(format_args!(
                "conflict in {path}: both sides changed the same lines"
            ));
        }
        for (path, why) in &merged.unmerged {
            let path = one_line(path.display());
            printer::warning(format_args!(
                "conflict in {path}, which stays as it is: {why}"
            ));
        }
        let conflicts = merged.conflicts();
        if conflicts.is_empty() || self.args.markers {
            return Ok(merged);
        }
        Err(apply::Error::Conflicts(conflicts))
    }

    /// That an ended session has nothing left to give is an error; a running one may simply have nothing new.
    fn check<'text>(&'text self, text: &'text [u8]) -> miette::Result<CheckedPatch<'text>> {
        let is_used_up = self.offer.text().is_empty()
            && self.offer.pending.lacking.is_empty()
            && self.has_changed_files();
        let checked = match CheckedPatch::new(text, self.source.view(self.directory)) {
            Ok(_) if is_used_up => Err(apply::Error::AlreadyApplied),
            checked => checked,
        };
        if matches!(checked, Err(apply::Error::AlreadyApplied)) {
            self.mark_applied(&[])?;
            if self.source.is_running {
                return Ok(CheckedPatch::new(b"", self.directory)?);
            }
        }
        Ok(checked?)
    }

    fn has_changed_files(&self) -> bool {
        let work = self.source.work.as_ref();
        !self.offer.text().is_empty() || work.is_some_and(|work| work.changed_files() > 0)
    }

    fn mark_applied(&self, skipped: &[PathBuf]) -> miette::Result<()> {
        match self.own {
            Some(work) if !self.args.check && !self.offer.text().is_empty() => {
                Ok(work.mark_applied(&self.offer.pending, skipped)?)
            }
            _ => Ok(()),
        }
    }

    fn point_to_commits(&self) {
        if self.source.bundle.is_none() {
            return;
        }
        let work = self.source.work.as_ref();
        let flags = work.map(Work::commit_flags).unwrap_or_default();
        flags.iter().for_each(printer::warning);
        printer::note(
            "the session made commits; `doberman apply --branch NAME` reviews and takes them",
        );
    }

    fn make_branch(&self, name: &str) -> miette::Result<Exit> {
        let path = self.directory.path();
        let no_repository = || apply::Error::NoRepository(path.to_owned());
        let (repository, folder) = Repository::around(path)?.ok_or_else(no_repository)?;
        let bundle = self.source.read_bundle()?;
        let made = Branches::prepare(name, &repository, &folder, &self.offer, bundle.as_deref())?;
        if !self.args.json && !made.branches.is_empty() {
            let review = if self.args.stat {
                made.stats()?
            } else {
                made.patches()?
            };
            show::print_text(&review);
        }
        for (path, why) in &made.flags {
            printer::warning(format_args!("{}: {why}", one_line(path.display())));
        }
        made.warnings.iter().for_each(printer::warning);
        let losses = show::warn_of_losses(self.source.work.as_ref(), &self.offer);

        let commits = made.commits()?;
        let names: Vec<_> = made
            .branches
            .iter()
            .map(|(name, _)| name.as_str())
            .collect();
        let place = one_line(repository.top.display());
        let branches = match names[..] {
            [only] => format!("the branch {only}"),
            _ => format!("the branches {}", names.join(", ")),
        };
        let what = format!(
            "{branches} in {place}, with {}",
            count(commits.len(), "new commit")
        );
        let decision = self.decide(Proposal {
            question: format!("make {what}?"),
            is_empty: names.is_empty(),
            unconfirmed: (!made.flags.is_empty()).then_some(Unconfirmed("commits change")),
        })?;
        if decision == Decision::Apply {
            made.create()?;
            if let Some(work) = self.own.filter(|_| made.warnings.is_empty()) {
                work.mark_branch(name)?;
            }
        }

        printer::note(match decision {
            Decision::NothingToChange => "the session has nothing for a branch".to_owned(),
            Decision::OnlyCheck => format!("this would make {what}"),
            Decision::Declined => "no branch was made".to_owned(),
            Decision::Apply => format!("made {what}"),
        });
        if self.args.json {
            let mut answer = self.answer(decision, &[losses, made.warnings.clone()].concat());
            let branch =
                |(name, tip): &(String, _)| json!({ "name": name, "commit": format!("{tip}") });
            let commit =
                |(id, subject): &(String, String)| json!({ "commit": id, "subject": subject });
            let flag =
                |(path, why): (&PathBuf, _)| json!({ "path": path.to_string_lossy(), "flag": why });
            answer["branches"] = made.branches.iter().map(branch).collect();
            answer["new_commits"] = commits.iter().map(commit).collect();
            answer["flags"] = made.flags.iter().map(flag).collect();
            printer::json(&answer);
        }
        Ok(match decision {
            Decision::Declined => Exit::NEGATIVE,
            _ => Exit::SUCCESS,
        })
    }

    /// Asks on a terminal. Elsewhere the command itself is the answer, unless a file is flagged.
    fn decide(&self, proposal: Proposal) -> Result<Decision, Unconfirmed> {
        if proposal.is_empty {
            return Ok(Decision::NothingToChange);
        }
        if self.args.check {
            return Ok(Decision::OnlyCheck);
        }
        if self.args.yes || (self.args.is_chosen && proposal.unconfirmed.is_none()) {
            return Ok(Decision::Apply);
        }
        if io::stdin().is_terminal() {
            return Ok(ask(&proposal.question));
        }
        proposal.unconfirmed.map_or(Ok(Decision::Apply), Err)
    }

    /// What the JSON of every kind of `apply` has.
    fn answer(&self, decision: Decision, warnings: &[String]) -> serde_json::Value {
        json!({
            "version": 1,
            "session": self.source.work.as_ref().map(|work| work.folder.id()),
            "applied": decision == Decision::Apply,
            "directory": self.directory.path().to_string_lossy(),
            "commits": self.source.bundle.as_deref().map(Path::to_string_lossy),
            "warnings": warnings,
        })
    }
}

fn ask(question: &str) -> Decision {
    let answer = read_answer(&format!("{question} [y/N]"));
    match answer.unwrap_or_default().to_lowercase().as_str() {
        "y" | "yes" => Decision::Apply,
        _ => Decision::Declined,
    }
}

/// None at the end of the input.
pub fn read_answer(question: &str) -> Option<String> {
    printer::note(question);
    let line = io::stdin().lines().next()?.ok()?;
    Some(line.trim().to_owned())
}
