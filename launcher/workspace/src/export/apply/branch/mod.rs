//! `apply --branch`: the session's commits, and one more for what was not committed, as new branches.
//!
//! All is read and made in a [`Quarantine`]. The repository gets nothing until the user has seen the commits,
//! and then only objects and new refs.

mod bundle;
mod uncommitted;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use doberman_host::{Directory, one_line};
use doberman_secrets::MARKER_PREFIX;

use self::bundle::Bundle;
use self::uncommitted::Uncommitted;
use super::error::Error;
use super::offer::Offer;
use crate::capture::git::{ObjectId, Quarantine, Repository};
use crate::export::patch::Version;
use crate::export::review::{self, RAW_FORMAT};
use crate::export::saved::LFS;

/// Past this many of the guest's other refs, the rest stay in the bundle.
const MAX_OTHER_REFS: usize = 50;

pub struct Branches<'a> {
    git: Commands<'a>,
    offer: &'a Offer<'a>,
    /// The one that was asked for comes first. Empty if the session has nothing new.
    pub branches: Vec<(String, ObjectId)>,
    /// What the repository has already, as lines for `git rev-list`.
    known: String,
    lfs_objects: Vec<Vec<u8>>,
    /// Why the host may come to run a file that some commit changes.
    pub flags: BTreeMap<PathBuf, &'static str>,
    pub warnings: Vec<String>,
}

/// Git, in the quarantine.
struct Commands<'a>(Quarantine<'a>);

impl Commands<'_> {
    fn output(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.0.git(arguments)?.output(input)?)
    }

    fn text(&self, arguments: &[&str], input: &str) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.output(arguments, input.as_bytes())?).into_owned())
    }

    /// For a command that prints one id.
    fn id(&self, arguments: &[&str], input: &[u8]) -> Result<ObjectId, Error> {
        let printed = self.output(arguments, input)?;
        ObjectId::from_hex(&printed).ok_or_else(|| Error::Bundle("git named no object".to_owned()))
    }

    fn look_up(&self, revision: &str) -> Option<ObjectId> {
        self.id(&["rev-parse", "--quiet", "--verify", revision], b"")
            .ok()
    }

    fn commit(&self, id: &str) -> Option<ObjectId> {
        self.look_up(&format!(
            "{}^{{commit}}",
            ObjectId::from_hex(id.as_bytes())?
        ))
    }
}

impl<'a> Branches<'a> {
    /// `folder` is the way down from the repository's top to the workspace.
    pub fn prepare(
        name: &str,
        repository: &'a Repository,
        folder: &Path,
        offer: &'a Offer,
        bundle: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let git = Commands(Quarantine::new(repository)?);
        check_name(&git, name)?;
        let recorded = offer.work.and_then(|work| work.record.commit.as_deref());
        let missing =
            || Error::Bundle("the repository lacks the session's first commit".to_owned());
        let start = match recorded {
            Some(commit) => Some(git.commit(commit).ok_or_else(missing)?),
            None => repository.head,
        };
        let mut known = git.text(&["for-each-ref", "--format=^%(objectname)"], "")?;
        known.extend(start.map(|start| format!("^{start}\n")));

        let bundle = bundle.map(|bytes| Bundle::unpack(&git, bytes, start, folder));
        let bundle = bundle.transpose()?.unwrap_or_default();
        let noted = offer.work.and_then(|work| work.commits.head.as_deref());
        let noted = noted.filter(|_| folder.as_os_str().is_empty());
        let head = bundle.head().or_else(|| git.commit(noted?));
        // Where history did not enter, a repository that the guest made has nothing to do with the user's.
        let is_related = |head: &ObjectId| match start {
            Some(start) => git
                .id(&["merge-base", &start.to_string(), &head.to_string()], b"")
                .is_ok(),
            None => true,
        };
        let head = head.filter(is_related).or(start);

        let mut uncommitted = Uncommitted::new(&git, offer, folder, &repository.top);
        let tip = uncommitted.commit(start, head)?;
        let Uncommitted {
            lfs_objects,
            flags,
            warnings,
            ..
        } = uncommitted;
        let mut branches = Self {
            git,
            offer,
            branches: Vec::from_iter(
                tip.filter(|_| tip != start)
                    .map(|tip| (name.to_owned(), tip)),
            ),
            known,
            lfs_objects,
            flags,
            warnings,
        };
        branches.add_others(name, &bundle)?;
        branches.review()?;
        Ok(branches)
    }

    /// Gives a branch to each other ref of the guest's that has commits of its own.
    fn add_others(&mut self, name: &str, bundle: &Bundle) -> Result<(), Error> {
        if bundle.refs.len() > MAX_OTHER_REFS {
            let warning = "the session has too many refs; some are only in commits.bundle";
            self.warnings.push(warning.to_owned());
        }
        for (guests_name, tip) in bundle.refs.iter().take(MAX_OTHER_REFS) {
            let revisions = format!("{tip}\n{}{}", lines_of(&self.branches, "^"), self.known);
            let newest = ["rev-list", "--max-count=1", "--stdin"];
            if self.git.text(&newest, &revisions)?.is_empty() {
                continue;
            }
            let mut own_name = name.to_owned();
            if !self.branches.is_empty() {
                own_name = format!("{name}-{}", plain_word(guests_name));
            }
            while self.branches.iter().any(|(taken, _)| *taken == own_name) {
                own_name.push('_');
            }
            check_name(&self.git, &own_name)?;
            self.branches.push((own_name, *tip));
        }
        Ok(())
    }

    /// The new commits, as lines for `git rev-list`.
    fn revisions(&self) -> String {
        lines_of(&self.branches, "") + &self.known
    }

    fn log(&self, options: &[&str]) -> Result<Vec<u8>, Error> {
        if self.branches.is_empty() {
            return Ok(Vec::new());
        }
        let arguments = [&["log", "--stdin", "--reverse", "--topo-order"], options].concat();
        self.git.output(&arguments, self.revisions().as_bytes())
    }

    /// Holds every commit to the rules for a patch, even one that a later commit undoes.
    fn review(&mut self) -> Result<(), Error> {
        let raw = self.log(&[&["--format=%H"], &RAW_FORMAT[..]].concat())?;
        let blob = |id: ObjectId| {
            self.git
                .output(&["cat-file", "blob", &id.to_string()], b"")
                .ok()
        };
        let changes = review::changes(&raw);
        self.flags.extend(review::flags(&changes, blob));

        let search = format!("-S{MARKER_PREFIX}");
        let raw = self.log(&[&["--format=%H", search.as_str()], &RAW_FORMAT[..]].concat())?;
        for change in review::changes(&raw) {
            let count = |version: Option<Version>| {
                let content = version.and_then(|version| blob(version.id));
                super::count_markers(&content.unwrap_or_default())
            };
            if count(change.new) > count(change.old) {
                return Err(Error::Marker(change.path.to_owned()));
            }
        }
        Ok(())
    }

    /// Each new commit with its changed lines, oldest first. The text is the guest's.
    pub fn patches(&self) -> Result<Vec<u8>, Error> {
        self.log(&["--patch", "--cc"])
    }

    /// The same with only the names of its files.
    pub fn stats(&self) -> Result<Vec<u8>, Error> {
        self.log(&["--stat", "--format=%h %s"])
    }

    /// The id and the subject of each.
    pub fn commits(&self) -> Result<Vec<(String, String)>, Error> {
        let lines = self.log(&["--format=%H %s"])?;
        let lines = String::from_utf8_lossy(&lines);
        let pairs = lines.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs
            .map(|(id, subject)| (id.to_owned(), one_line(subject)))
            .collect())
    }

    /// The refs come last and together, so a kill before that leaves only objects that git will drop.
    pub fn create(&self) -> Result<(), Error> {
        let quarantine = &self.git.0;
        for content in &self.lfs_objects {
            quarantine.release_lfs_object(content)?;
        }
        let saved = self.offer.work.map(|work| work.folder.top.directory(LFS));
        if let Some(Ok(saved)) = saved {
            for name in saved.names().unwrap_or_default() {
                quarantine.release_lfs_object(&read(&saved, name.as_ref())?)?;
            }
        }
        quarantine.release_objects(&self.revisions())?;
        Ok(quarantine.create_branches(&self.branches)?)
    }
}

/// The commit of each ref on a line of its own, as `git rev-list --stdin` takes them.
fn lines_of(refs: &[(String, ObjectId)], prefix: &str) -> String {
    let lines = refs.iter().map(|(_, id)| format!("{prefix}{id}\n"));
    lines.collect::<Vec<_>>().concat()
}

fn read(directory: &Directory, name: &Path) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    let read = directory
        .open_file(name)
        .and_then(|mut file| file.read_to_end(&mut content));
    read.map_err(|source| Error::Read {
        path: directory.path().join(name),
        source,
    })?;
    Ok(content)
}

fn check_name(git: &Commands, name: &str) -> Result<(), Error> {
    let full_name = format!("refs/heads/{name}");
    let is_confusing = name.starts_with('-') || matches!(name, "HEAD" | "@");
    if is_confusing || git.output(&["check-ref-format", &full_name], b"").is_err() {
        return Err(Error::BranchName(name.to_owned()));
    }
    if git.look_up(&full_name).is_some() {
        return Err(Error::BranchExists(name.to_owned()));
    }
    Ok(())
}

/// A ref's name as the end of a branch's name. The guest chose it.
fn plain_word(name: &str) -> String {
    const MAX_LETTERS: usize = 60;
    let name = name
        .trim_start_matches("refs/")
        .trim_start_matches("heads/");
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() {
            letter
        } else {
            '-'
        }
    };
    name.chars().take(MAX_LETTERS).map(plain).collect()
}
