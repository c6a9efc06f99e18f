//! `doberman apply`: shows a session's changes, and makes them in the workspace.
//!
//! A workspace may have put a link on the way to the patch, or to the directory that it changes. Such a link
//! is refused, and what was resolved is then opened without following any.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, Dirs, PathError, Refusal, Untrusted, one_line, paragraph};
use doberman_images::Digest;
use doberman_workspace::export::apply::{CheckedPatch, FileChange};
use doberman_workspace::export::{BUNDLE, PATCH, PatchRecord};
use serde_json::json;

use super::Exit;
use crate::printer;

/// How much of the patch is printed at a time.
const PRINTED_BYTES: usize = 64 << 10;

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
    #[error("the session's workspace {0:?} now leads through a link; nothing was applied")]
    #[diagnostic(help("see where the link leads, and if that is the place, name it with --to"))]
    Relinked(PathBuf),
    #[error("{0:?} is no longer the patch that this session wrote")]
    #[diagnostic(help(
        "a later run may have replaced it; to apply it as it is now, give its path"
    ))]
    Replaced(PathBuf),
    #[error("the patch changes files that the host may run; nothing was applied")]
    #[diagnostic(help("read the flagged files above, then pass --yes"))]
    Unconfirmed,
}

impl Error {
    fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Read {
            path: path.to_owned(),
            source,
        }
    }
}

/// What the flags say about applying.
#[derive(Clone, Copy)]
enum Consent {
    OnlyCheck,
    Given,
    Undecided,
}

impl Args {
    fn consent(&self) -> Consent {
        if self.check {
            Consent::OnlyCheck
        } else if self.yes {
            Consent::Given
        } else {
            Consent::Undecided
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    NothingToChange,
    OnlyCheck,
    Declined,
    Apply,
}

pub fn run(args: Args) -> miette::Result<Exit> {
    let consent = args.consent();
    let source = Source::find(args.source.as_deref(), &Dirs::from_env()?)?;
    let directory = open_target(args.to, source.record.as_ref())?;
    let patch = CheckedPatch::new(&source.text, &directory)?;

    if !args.json && !patch.changes.is_empty() {
        if !args.stat {
            print_text(&source.text);
        }
        print_table(&patch);
    }
    warn(&patch, source.record.as_ref());

    let place = one_line(directory.path().display());
    let decision = decide(consent, &patch, &place)?;
    if decision == Decision::Apply {
        patch.apply()?;
    }

    printer::note(summary(decision, patch.changes.len(), &place));
    if let Some(bundle) = &source.bundle {
        let quoted = one_line(bundle.display()).replace('\'', r"'\''");
        printer::note(format_args!(
            "the session made commits; to get them: git fetch '{quoted}' HEAD"
        ));
    }
    if args.json {
        printer::json(&json!({
            "version": 1,
            "applied": decision == Decision::Apply,
            "directory": directory.path().to_string_lossy(),
            "files": patch.changes.iter().map(describe).collect::<Vec<_>>(),
            "commits": source.bundle.as_deref().map(Path::to_string_lossy),
        }));
    }
    Ok(match decision {
        Decision::Declined => Exit::NEGATIVE,
        _ => Exit::SUCCESS,
    })
}

/// The trees in which no link is followed: some sessions' workspaces, and the current repository.
struct Workspaces(Vec<Untrusted>);

impl Workspaces {
    fn of<'a>(records: impl IntoIterator<Item = &'a PatchRecord>) -> Self {
        let mut directories = BTreeSet::from_iter(current_repository());
        directories.extend(records.into_iter().map(|record| record.workspace.clone()));
        // A workspace that has gone holds no link.
        let trees = directories
            .iter()
            .filter_map(|directory| Untrusted::around(directory).ok());
        Self(trees.collect())
    }

    /// The absolute path without links that `path` stands for.
    fn resolve(&self, path: &Path) -> miette::Result<PathBuf> {
        let real = Untrusted::NOTHING.resolve(path)?;
        for tree in &self.0 {
            if tree.resolve(path)? != real {
                let changed = io::Error::other("it changed while it was looked up");
                return Err(Error::reading(path)(changed).into());
            }
        }
        Ok(real)
    }

    fn hold(&self, real: &Path) -> bool {
        let holds =
            |tree: &Untrusted| matches!(tree.resolve_outside(real), Err(PathError::Inside { .. }));
        self.0.iter().any(holds)
    }
}

/// A repository at or above the home directory holds the user's own settings, and does not count.
fn current_repository() -> Option<PathBuf> {
    let current = std::env::current_dir().ok()?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let holds_home = |directory: &Path| {
        home.as_ref()
            .is_some_and(|home| home.starts_with(directory))
    };
    let mut candidates = current
        .ancestors()
        .filter(|directory| !holds_home(directory));
    let top = candidates.find(|directory| directory.join(".git").symlink_metadata().is_ok())?;
    Some(top.to_owned())
}

/// Opens an absolute path, and fails at any link in it.
fn open_without_links(real: &Path) -> io::Result<Directory> {
    let root = Directory::open_trusted(Path::new("/"))?;
    root.directory(real.strip_prefix("/").unwrap_or(real))
}

/// Opens the directory to change.
fn open_target(typed: Option<PathBuf>, record: Option<&PatchRecord>) -> miette::Result<Directory> {
    if let (None, Some(record)) = (&typed, record) {
        return Ok(open_recorded(&record.workspace)?);
    }
    let typed = typed.unwrap_or_else(|| ".".into());
    let real = Workspaces::of(record).resolve(&typed)?;
    Ok(open_without_links(&real).map_err(Error::reading(&typed))?)
}

/// The path had no link in it when the session ran. One that is there now may have come with a checkout
/// or a patch, and nothing tells that from one that the user made.
fn open_recorded(workspace: &Path) -> Result<Directory, Error> {
    match open_without_links(workspace) {
        Err(error) if Refusal::of(&error) == Some(Refusal::Link) => {
            tracing::debug!(?workspace, "refusing a workspace that has become a link");
            Err(Error::Relinked(workspace.to_owned()))
        }
        opened => opened.map_err(Error::reading(workspace)),
    }
}

/// The patch, and what is known of where it came from.
struct Source {
    text: Vec<u8>,
    /// The commits that lie beside it.
    bundle: Option<PathBuf>,
    record: Option<PatchRecord>,
}

impl Source {
    fn find(typed: Option<&Path>, dirs: &Dirs) -> miette::Result<Self> {
        let record = match typed {
            Some(path) if is_path(path) => return Self::at_path(path, dirs),
            Some(id) => PatchRecord::read(&dirs.session(Some(&id.to_string_lossy()))?),
            None => newest_records_first(dirs).next(),
        };
        Self::of_session(record.ok_or(Error::NoPatch)?)
    }

    fn of_session(record: PatchRecord) -> miette::Result<Self> {
        let path = record.output.join(PATCH);
        let real = Workspaces::of([&record]).resolve(&path)?;
        let mut source = Self::read(&real).map_err(Error::reading(&path))?;
        if Digest::of(&source.text).hex() != record.patch_sha256 {
            return Err(Error::Replaced(path).into());
        }
        source.record = Some(record);
        Ok(source)
    }

    fn at_path(typed: &Path, dirs: &Dirs) -> miette::Result<Self> {
        // Which session it belongs to is not known until it has been read.
        let records: Vec<_> = newest_records_first(dirs).collect();
        let workspaces = Workspaces::of(&records);
        let mut real = workspaces.resolve(typed)?;
        let read = if real.is_dir() {
            real = workspaces.resolve(&real.join(PATCH))?;
            Self::read(&real).map_err(Error::reading(&real))
        } else if real.is_file() || workspaces.hold(&real) {
            Self::read(&real).map_err(Error::reading(typed))
        } else {
            Self::read_pipe(typed).map_err(Error::reading(typed))
        };
        let mut source = read?;

        let sha256 = Digest::of(&source.text).hex();
        source.record = records
            .into_iter()
            .find(|record| record.output.join(PATCH) == real && record.patch_sha256 == sha256);
        Ok(source)
    }

    /// Reads a regular file, by a path that has been resolved.
    fn read(real: &Path) -> io::Result<Self> {
        tracing::debug!(path = ?real, "reading the patch");
        let directory = open_without_links(real.parent().unwrap_or(real))?;
        let mut file = directory.open_file(real.file_name().unwrap_or_default())?;
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let has_bundle = directory
            .status(BUNDLE)
            .is_ok_and(|status| status.is_file());
        Ok(Self {
            text,
            bundle: has_bundle.then(|| directory.path().join(BUNDLE)),
            record: None,
        })
    }

    /// Reads the user's own pipe, such as `/dev/stdin`, which only the kernel can resolve.
    fn read_pipe(typed: &Path) -> io::Result<Self> {
        tracing::debug!(path = ?typed, "reading the patch from a pipe");
        Ok(Self {
            text: fs::read(typed)?,
            bundle: None,
            record: None,
        })
    }
}

/// Tells a path from a session's id.
fn is_path(typed: &Path) -> bool {
    typed.as_os_str().as_bytes().contains(&b'/') || typed.symlink_metadata().is_ok()
}

fn newest_records_first(dirs: &Dirs) -> impl Iterator<Item = PatchRecord> {
    let ids = dirs.session_ids().into_iter().rev();
    ids.filter_map(|id| PatchRecord::read(&dirs.sessions().join(id)))
}

/// Prints the patch without the encoded lines of its binary files.
fn print_text(text: &[u8]) {
    let mut pending = String::new();
    let mut is_in_binary = false;
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if is_in_binary {
            is_in_binary = line != b"\n";
            continue;
        }
        is_in_binary = line == b"GIT binary patch\n";
        pending.push_str(&String::from_utf8_lossy(line));
        if pending.len() >= PRINTED_BYTES {
            printer::bytes(paragraph(&pending).as_bytes());
            pending.clear();
        }
    }
    printer::data(pending);
}

fn print_table(patch: &CheckedPatch) {
    let mut rows = vec![["CHANGE", "FILE", "LINES"].map(String::from).to_vec()];
    for change in &patch.changes {
        let file = match change.renamed_from() {
            Some(from) => format!("{} -> {}", from.display(), change.path().display()),
            None => change.path().display().to_string(),
        };
        let lines = match change.line_counts() {
            Some(counts) => format!("+{} -{}", counts.added, counts.removed),
            None => "binary".to_owned(),
        };
        rows.push(vec![change.action().to_owned(), file, lines]);
    }
    printer::table(&rows);
}

fn warn(patch: &CheckedPatch, record: Option<&PatchRecord>) {
    for change in &patch.changes {
        if let Some(why) = change.hazard {
            printer::warning(format_args!("{}: {why}", one_line(change.path().display())));
        }
    }
    let withheld = record.map_or(0, |record| record.withheld);
    if withheld > 0 {
        printer::warning(format_args!(
            "the patch lacks what the session refused or set aside ({withheld} files)"
        ));
    }
}

/// Asks on a terminal. Elsewhere the command itself is the answer, unless a file is flagged.
fn decide(consent: Consent, patch: &CheckedPatch, place: &str) -> Result<Decision, Error> {
    if patch.changes.is_empty() {
        return Ok(Decision::NothingToChange);
    }
    let is_flagged = patch.changes.iter().any(|change| change.hazard.is_some());
    match consent {
        Consent::OnlyCheck => Ok(Decision::OnlyCheck),
        Consent::Undecided if io::stdin().is_terminal() => Ok(ask(place)),
        Consent::Undecided if is_flagged => Err(Error::Unconfirmed),
        Consent::Given | Consent::Undecided => Ok(Decision::Apply),
    }
}

fn ask(place: &str) -> Decision {
    printer::note(format_args!("apply this to {place}? [y/N]"));
    let answer = io::stdin().lines().next().and_then(Result::ok);
    match answer.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Decision::Apply,
        _ => Decision::Declined,
    }
}

fn summary(decision: Decision, count: usize, place: &str) -> String {
    let files = match count {
        1 => "1 file".to_owned(),
        _ => format!("{count} files"),
    };
    match decision {
        Decision::NothingToChange => "the session changed no file".to_owned(),
        Decision::OnlyCheck => format!("the patch fits {place}, and would change {files}"),
        Decision::Declined => "nothing was applied".to_owned(),
        Decision::Apply => format!("changed {files} in {place}"),
    }
}

fn describe(change: &FileChange) -> serde_json::Value {
    let counts = change.line_counts();
    json!({
        "action": change.action(),
        "path": change.path().to_string_lossy(),
        "from": change.renamed_from().map(Path::to_string_lossy),
        "added": counts.map(|counts| counts.added),
        "removed": counts.map(|counts| counts.removed),
        "flag": change.hazard,
    })
}
