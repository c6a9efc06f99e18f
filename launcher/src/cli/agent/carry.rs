//! Brings the unapplied work of a home's last session into the next, when its conversation is resumed.
//!
//! The work goes in as the workload's own changes, by the guest's git, and is saved again as the new session's.
//! The host parses no commit for this, and changes none of the user's files.

use doberman_client::Exec;
use doberman_host::{Dirs, Failure, one_line};
use doberman_protocol::Wiring;
use doberman_session::home::Home;
use doberman_session::{Session, WorkError};
use doberman_workspace::export::apply::{self, CheckedPatch};
use doberman_workspace::export::saved::{Handover, Since, Work};

use crate::cli::apply::source::{Source, open_target};
use crate::cli::closing::count;
use crate::cli::work;
use crate::{notices, printer};

const TAKE_COMMITS: &str = include_str!("carry.sh");

pub struct Earlier {
    id: String,
    source: Source,
    /// What the user's files lack of it.
    patch: Vec<u8>,
    files: usize,
    /// Whether the patch is all that they lack.
    is_whole: bool,
    fits: bool,
}

impl Earlier {
    /// The home's latest session that made anything, if not all of that was taken.
    pub fn find(home: &Home, dirs: &Dirs) -> miette::Result<Option<Self>> {
        for id in home.record()?.sessions.into_iter().rev() {
            match work::handover(Work::open(&dirs.sessions().join(&id))) {
                Ok(Handover::Unapplied | Handover::Partly) => {
                    return Self::open(id, dirs).map(Some);
                }
                Ok(Handover::Applied | Handover::Branch(_) | Handover::Continued(_)) => break,
                // Its folder is gone, or it never started.
                Ok(Handover::Nothing) | Err(_) => {}
            }
        }
        Ok(None)
    }

    fn open(id: String, dirs: &Dirs) -> miette::Result<Self> {
        let source = Source::of_session(&dirs.sessions().join(&id), dirs)?;
        let workspace = open_target(None, source.record())?;
        let pending = source.offer(Since::LastApply, Some(&workspace))?.pending;
        let checked = CheckedPatch::new(&pending.text, source.view(&workspace));
        let (patch, fits) = match checked.map(drop) {
            Ok(()) => (pending.text, true),
            Err(apply::Error::AlreadyApplied) => (Vec::new(), true),
            Err(_) => (pending.text, false),
        };
        Ok(Self {
            id,
            files: apply::FileChange::all_in(&patch)?.len(),
            is_whole: pending.lacking.is_empty(),
            patch,
            fits,
            source,
        })
    }

    pub fn check_fit(&self) -> Result<(), Failure> {
        if self.fits {
            return Ok(());
        }
        Err(self.failure("no longer fits your files"))
    }

    pub fn warn_of_absence(&self) {
        if self.files > 0 {
            let (id, files) = (&self.id, count(self.files, "file"));
            printer::warning(format_args!(
                "this session lacks the last one's changes to {files}; `doberman apply {id}` takes them"
            ));
        }
    }

    pub async fn put_into(self, session: &Session) -> Result<(), WorkError> {
        if self.files > 0 {
            self.check_quoted_files(session).map_err(WorkError::Host)?;
            // With no repository, git takes the patch's bytes as they are.
            let argv = [
                "env",
                "GIT_DIR=/dev/null",
                "git",
                "apply",
                "--whitespace=nowarn",
            ];
            if !feed(session, &argv, &self.patch).await? {
                return Err(WorkError::Host(
                    self.failure("could not be put into the guest"),
                ));
            }
            let (id, files) = (&self.id, count(self.files, "file"));
            printer::note(format_args!(
                "going on with the changes of session {id} to {files}"
            ));
        }
        let has_commits = self.put_commits_into(session).await?;
        session.save().await.map_err(WorkError::Host)?;
        if let Some(work) = self
            .source
            .work
            .as_ref()
            .filter(|_| has_commits && self.is_whole)
        {
            let marked = work.mark_continued(session.id());
            marked.map_err(|error| WorkError::Host(Failure::of(&error)))?;
        }
        Ok(())
    }

    /// The patch quotes the files that it changes, and a kept home may have its own `git` take it without opening them.
    fn check_quoted_files(&self, session: &Session) -> Result<(), Failure> {
        let changes =
            apply::FileChange::all_in(&self.patch).map_err(|error| Failure::of(&error))?;
        let quoted = changes
            .iter()
            .map(|change| change.renamed_from().unwrap_or(change.path()));
        session.admit_quoting(quoted).map_err(|path| {
            let path = one_line(path.display());
            self.failure(&format!("changes {path}, which the guest may not read"))
        })
    }

    /// Whether the guest then has all of its commits. On another base they would undo the user's own.
    async fn put_commits_into(&self, session: &Session) -> Result<bool, WorkError> {
        let Some(work) = self
            .source
            .work
            .as_ref()
            .filter(|work| work.bundle().is_some())
        else {
            return Ok(true);
        };
        let has_same_base = work.record.commit.as_deref() == session.commit();
        let bundle = self.source.read_bundle().ok().flatten();
        let is_done = match (bundle, work.head()) {
            (Some(bundle), Some(head)) if has_same_base => {
                feed(
                    session,
                    &["sh", "-ec", TAKE_COMMITS, "carry", head],
                    &bundle,
                )
                .await?
            }
            _ => false,
        };
        if !is_done {
            let id = &self.id;
            printer::warning(format_args!(
                "this session lacks the last one's commits; `doberman apply {id} --branch NAME` takes them"
            ));
        }
        Ok(is_done)
    }

    fn failure(&self, what: &str) -> Failure {
        let id = &self.id;
        Failure::new(
            format!("the unapplied work of session {id} {what}"),
            &format!(
                "take it first, with `doberman apply {id} --merge` or `--branch NAME`; `--fresh` resumes without it"
            ),
        )
    }
}

/// Whether the command succeeded.
async fn feed(session: &Session, argv: &[&str], input: &[u8]) -> Result<bool, WorkError> {
    let exec = Exec::new(argv.iter().map(Into::into).collect(), Wiring::Pipes);
    let end = session.run_shown(exec, input, &notices::printed()).await?;
    Ok(end.status() == 0)
}
