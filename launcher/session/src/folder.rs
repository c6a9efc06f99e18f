//! A session's folder, which outlives it: its log and its results, or links to where the user wants them.
//!
//! `--log` and `--output` may lie in the workspace. Each is resolved by [`Untrusted`] and opened once;
//! from then on only the descriptor is used.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::{DIRECTORY_MODE, Directory, Dirs, PathError, Untrusted, dirs};
use doberman_workspace::export::OWN_RESULTS;
use doberman_workspace::export::saved::RESULTS;
use nix::unistd::{AccessFlags, faccessat};

use crate::error::StartError;
use crate::plan::Plan;

const LOG_PURPOSE: &str = "the log";
const OUTPUT_PURPOSE: &str = "the results";
const LOG_MODE: u32 = 0o600;

pub struct Folder {
    pub path: PathBuf,
    pub log: LogFile,
    pub output: Directory,
    /// The session's own copy of its results. Without `--output`, it is `output`.
    pub results: Directory,
}

pub struct LogFile {
    pub path: PathBuf,
    file: Arc<File>,
}

/// Reads the log from its start, and again where it left off once the log has grown.
pub struct LogCursor {
    file: Arc<File>,
    offset: u64,
}

impl Folder {
    /// Refuses a bad place before any slow work, and makes nothing.
    pub fn check(plan: &Plan, untrusted: &Untrusted) -> Result<(), StartError> {
        for (wanted, purpose) in [(&plan.output, OUTPUT_PURPOSE), (&plan.log, LOG_PURPOSE)] {
            if let Some(path) = wanted {
                untrusted
                    .resolve(path)
                    .map_err(StartError::place(path, purpose))?;
            }
        }
        Ok(())
    }

    pub fn create(
        dirs: &Dirs,
        id: &str,
        plan: &Plan,
        untrusted: &Untrusted,
    ) -> Result<Self, StartError> {
        let path = dirs.sessions().join(id);
        dirs::create_private(&path)?;
        let folder = Directory::open_trusted(&path)?;

        let wanted = plan
            .output
            .clone()
            .unwrap_or_else(|| path.join(dirs::OUTPUT));
        let output =
            open_output(&wanted, untrusted).map_err(StartError::place(&wanted, OUTPUT_PURPOSE))?;
        check_room_for_results(&output)?;
        let results = if plan.output.is_some() {
            folder.create_link(dirs::OUTPUT, output.path())?;
            folder.create_directory(RESULTS, DIRECTORY_MODE)?
        } else {
            output.try_clone()?
        };

        let wanted = plan.log.clone().unwrap_or_else(|| path.join(dirs::LOG));
        let log =
            LogFile::open(&wanted, untrusted).map_err(StartError::place(&wanted, LOG_PURPOSE))?;
        if plan.log.is_some() {
            folder.create_link(dirs::LOG, &log.path)?;
        }
        Ok(Self {
            path,
            log,
            output,
            results,
        })
    }
}

impl LogFile {
    fn open(wanted: &Path, untrusted: &Untrusted) -> Result<Self, PathError> {
        let path = untrusted.resolve(wanted)?;
        let failed = |source| PathError::System {
            path: wanted.to_owned(),
            source,
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(failed(io::ErrorKind::IsADirectory.into()));
        };
        let parent = untrusted.create_directory(parent)?;
        // Another name for the same file, as an archive can hold, must keep its content.
        let is_hard_link = parent
            .status(name)
            .is_ok_and(|status| status.is_file() && status.nlink() > 1);
        if is_hard_link {
            parent.remove_file(name).map_err(failed)?;
        }
        let file = parent.append_to_file(name, LOG_MODE).map_err(failed)?;
        Ok(Self {
            path,
            file: Arc::new(file),
        })
    }

    /// The log that a dead session left in its folder; none if it made none.
    pub fn left_in(folder: &Path) -> io::Result<Option<Self>> {
        let opened = Self::open_existing(folder);
        match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    fn open_existing(folder: &Path) -> io::Result<Self> {
        let folder = Directory::open_trusted(folder)?;
        let (directory, name) = if folder.status(dirs::LOG)?.is_symlink() {
            // The link is ours, and its target held no link when it was made.
            let target = folder.read_link(dirs::LOG)?;
            let beneath_root = target.strip_prefix("/").unwrap_or(&target).to_owned();
            (Directory::open_trusted(Path::new("/"))?, beneath_root)
        } else {
            (folder, dirs::LOG.into())
        };
        // Appending would make one that has been removed.
        directory.status(&name)?;
        let file = directory.append_to_file(&name, LOG_MODE)?;
        Ok(Self {
            path: directory.path().join(name),
            file: Arc::new(file),
        })
    }

    /// A descriptor for the log's writer.
    pub fn for_writing(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn cursor(&self) -> LogCursor {
        LogCursor {
            file: Arc::clone(&self.file),
            offset: 0,
        }
    }
}

impl Read for LogCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// A file or a link of a result's name is replaced, but a directory would fail the export, when the work is done.
fn check_room_for_results(output: &Directory) -> Result<(), StartError> {
    for name in OWN_RESULTS {
        if output.status(name).is_ok_and(|status| status.is_dir()) {
            return Err(StartError::ResultIsDirectory(output.path().join(name)));
        }
    }
    Ok(())
}

fn open_output(wanted: &Path, untrusted: &Untrusted) -> Result<Directory, PathError> {
    let output = untrusted.create_directory(wanted)?;
    let writable = faccessat(
        &output,
        ".",
        AccessFlags::W_OK,
        nix::fcntl::AtFlags::empty(),
    );
    writable.map_err(|source| PathError::System {
        path: wanted.to_owned(),
        source: source.into(),
    })?;
    Ok(output)
}
