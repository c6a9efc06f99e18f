//! Finishes a session's results in its folder, and copies them to the output directory.
//!
//! Neither step needs the guest or the session's secrets, so the watchdog can take both for a dead launcher.

use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use doberman_host::Directory;
use doberman_images::Digest;
use doberman_protocol::export::Area;
use doberman_secrets::Index;
use sha2::{Digest as _, Sha256};

use super::artifacts::{Output, PLAIN_FILE};
use super::destination::{Destination, SET_ASIDE, listed_name};
use super::draft::{DRAFT_PREFIX, PRIVATE_FILE, digest_of};
use super::error::Error;
use super::exported::Exported;
use super::names::{self, BUNDLE, OWN_RESULTS, PATCH, RECEIPT};
use super::patch::Mode;
use super::saved::{Progress, SECTIONS, SessionFolder, Undelivered, Work};
use super::surroundings::Tracked;

/// Writes the patch, and the one that is set aside. Gives the report, with the files in the session's folder.
pub fn finish_results(work: &mut Work, progress: Progress) -> Result<Exported, Error> {
    tracing::debug!("writing the patch");
    let failed = Error::saving(work.folder.path());
    remove_drafts(&work.folder).map_err(&failed)?;
    if !work.record.is_read_only {
        work.record.patch_sha256 = write_patch(work).map_err(&failed)?.hex();
        write_set_aside(work).map_err(&failed)?;
    }
    let mut report = work.report();
    work.record.withheld = report.withheld.count;
    work.record.progress = progress;
    work.save_record()?;

    let results = work.folder.results().map_err(&failed)?;
    for name in files_in(&results).map_err(&failed)? {
        let digest = hash(&results, &name).map_err(&failed)?;
        report.files.push((listed_name(&name), digest));
    }
    Ok(report)
}

/// A launcher that was killed leaves them, and they have not been scanned.
fn remove_drafts(folder: &SessionFolder) -> io::Result<()> {
    for name in folder.top.names()? {
        if name.to_string_lossy().starts_with(DRAFT_PREFIX) {
            folder.top.remove_file(name)?;
        }
    }
    Ok(())
}

fn write_patch(work: &Work) -> io::Result<Digest> {
    let mut draft = work.folder.draft()?;
    work.write_patch(&mut draft)?;
    let digest = draft.digest()?;
    draft.place(&work.folder.results()?, PATCH.as_ref(), PLAIN_FILE)?;
    Ok(digest)
}

fn write_set_aside(work: &Work) -> io::Result<()> {
    let sections = match work.folder.top.directory(SessionFolder::sections_path()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        sections => sections?,
    };
    let set_aside = work.folder.part(SET_ASIDE)?;
    let mut draft = work.folder.draft()?;
    work.write_set_aside(&sections, &mut draft)?;
    if draft.digest()? != Digest::of(b"") {
        draft.sync()?;
        draft.place(&set_aside, PATCH.as_ref(), PRIVATE_FILE)?;
        set_aside.sync()?;
    }
    set_aside.remove_tree(SECTIONS)?;
    // This fails unless it is empty.
    let _ = work.folder.top.remove_directory(SET_ASIDE);
    Ok(())
}

/// The patch and the commits first, then the artifacts. The receipt is not among them.
fn files_in(results: &Directory) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        for (name, file_type) in results.file_types(&directory)? {
            let path = directory.join(name);
            if file_type.is_dir() {
                directories.push(path);
            } else if file_type.is_file() && path != Path::new(RECEIPT) {
                files.push(path);
            }
        }
    }
    files.sort_by_cached_key(|path| (!names::is_reserved(path), path.clone()));
    Ok(files)
}

fn hash(results: &Directory, name: &Path) -> io::Result<Digest> {
    let mut file = BufReader::with_capacity(128 << 10, results.open_file(name)?);
    let mut hasher = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        file.consume(length);
    }
    digest_of(hasher)
}

/// The copy of a session's results in the directory that `--output` named.
pub struct Delivery<'a> {
    pub work: &'a Work,
    /// Its path is absolute and has no link in it.
    pub output: &'a Directory,
    /// The session's log, which no file may replace. Its path is absolute and has no link in it.
    pub log: &'a Path,
    pub tracked: &'a Tracked,
}

impl Delivery<'_> {
    /// Afterwards `report` tells of the output directory. After an error it is as it was.
    pub fn copy(&self, report: &mut Exported) -> Result<(), Error> {
        tracing::debug!("copying the results to the output directory");
        let folder = &self.work.folder;
        let secrets = Index::default();
        let destination = Destination::new(self.output, folder.path(), &secrets, u64::MAX)?;
        let workspace = &self.work.record.workspace;
        let mut output = Output::new(destination, self.log, workspace, self.tracked)?;
        self.copy_files(&mut output)
            .map_err(|source| Error::Deliver {
                output: self.output.path().to_owned(),
                kept: folder.results_path(),
                source,
            })?;

        let delivered = output.destination.exported;
        let undelivered = Undelivered {
            withheld: delivered.withheld,
        };
        if undelivered.withheld.count > 0 {
            folder.write(&undelivered)?;
        }
        report.files = delivered.files;
        report.withheld.append(&undelivered.withheld);
        report.set_aside = report.set_aside.take().or(delivered.set_aside);
        Ok(())
    }

    fn copy_files(&self, output: &mut Output) -> io::Result<()> {
        // Those of an earlier run must not pass for this one's.
        for name in OWN_RESULTS {
            match self.output.remove_file(name) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let results = self.work.folder.results()?;
        for name in files_in(&results)? {
            let is_own = [PATCH, BUNDLE].map(Path::new).contains(&name.as_path());
            if !is_own && let Err(reason) = output.check_name(&name) {
                output.destination.withhold(Area::Output, &name, &reason);
                continue;
            }
            let mut file = results.open_file(&name)?;
            let mode = Mode::of_permissions(file.metadata()?.mode());
            let mut draft = output.destination.draft()?;
            io::copy(&mut file, &mut draft)?;
            if is_own {
                output.destination.publish(draft, &name, PLAIN_FILE)?;
            } else if let Some(reason) = output.place(draft, &name, mode, None)? {
                output.destination.withhold(Area::Output, &name, &reason);
            }
        }
        Ok(())
    }
}
