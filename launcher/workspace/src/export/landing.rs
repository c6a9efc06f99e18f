//! Where results land: the output directory, or the private one for what is set aside.
//!
//! A file appears whole or not at all, after its scan, and never by way of a symlink.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use data_encoding::HEXLOWER;
use doberman_secrets::{Index, Refusal};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::tally::{Reason, Tally};
use super::{Error, Exporter, SET_ASIDE};

pub struct Landing<'a> {
    output: &'a Path,
    session: &'a Path,
    pub secrets: &'a Arc<Index>,
    /// What is left of `output.max_size`.
    room: u64,
    pub tally: Tally,
}

/// A file that is being written. It stays in the session's private folder until it has been judged.
pub struct Draft {
    file: BufWriter<NamedTempFile>,
    sha256: Sha256,
}

impl Draft {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.sha256.update(bytes);
        self.file
            .write_all(bytes)
            .map_err(Error::writing(self.file.get_ref().path()))
    }
}

impl<'a> Landing<'a> {
    pub fn new(exporter: &'a Exporter<'a>) -> Result<Self, Error> {
        let Exporter {
            output,
            session,
            secrets,
            profile,
            ..
        } = exporter;
        let output = output.path();
        Ok(Self {
            output,
            session,
            secrets,
            room: profile.output.max_size.bytes(),
            tally: Tally::default(),
        })
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    /// Takes room for `size` bytes, if there is that much.
    pub fn reserve(&mut self, size: u64) -> bool {
        self.room
            .checked_sub(size)
            .map(|left| self.room = left)
            .is_some()
    }

    pub fn scan(&self, bytes: &[u8]) -> Result<(), Refusal> {
        if self.secrets.is_empty() {
            Ok(())
        } else {
            self.secrets.find(bytes)
        }
    }

    /// A guest's path for a message: its names may be secrets too.
    pub fn scrub(&self, path: &Path) -> String {
        self.secrets.scrub(&path.to_string_lossy())
    }

    /// Records that `path`, in the guest's directory `area`, does not reach the output directory.
    pub fn withhold(&mut self, area: &str, path: &Path, reason: &Reason) {
        let path: PathBuf = Path::new(area).iter().chain(path).collect();
        self.tally
            .withheld
            .add(|| format!("{}: {reason}", self.secrets.scrub(&path.to_string_lossy())));
    }

    /// Records that the patch changes a file which the host may come to run.
    pub fn flag(&mut self, path: &Path, why: &str) {
        self.tally.flagged.add(|| {
            format!(
                "the patch changes {}: {why}",
                self.secrets.scrub(&path.to_string_lossy())
            )
        });
    }

    pub fn draft(&self) -> Result<Draft, Error> {
        let file = NamedTempFile::new_in(self.session).map_err(Error::writing(self.session))?;
        Ok(Draft {
            file: BufWriter::new(file),
            sha256: Sha256::new(),
        })
    }

    /// Puts a clean file in the output directory, in place of any file of that name.
    pub fn publish(&mut self, draft: Draft, name: &Path, mode: u32) -> io::Result<()> {
        let digest = format!("sha256:{}", HEXLOWER.encode(&draft.sha256.finalize()))
            .parse()
            .map_err(io::Error::other)?;
        place(draft.file, self.output, name, mode)?;
        // Names that are not UTF-8 must stay apart in the receipt.
        let name = name.to_str().map_or_else(
            || {
                name.as_os_str()
                    .as_encoded_bytes()
                    .escape_ascii()
                    .to_string()
            },
            str::to_owned,
        );
        self.tally.files.push((name, digest));
        Ok(())
    }

    /// Publishes one of doberman's own files, which must not fail.
    pub fn publish_own(&mut self, draft: Draft, name: &str) -> Result<(), Error> {
        self.publish(draft, name.as_ref(), 0o644)
            .map_err(Error::writing(&self.output.join(name)))
    }

    /// Keeps a file, unchanged, where only the user can see it and no CI job collects it.
    pub fn set_aside(&mut self, draft: Draft, name: &Path) -> io::Result<()> {
        let directory = self.session.join(SET_ASIDE);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)?;
        place(draft.file, &directory, name, 0o600)?;
        self.tally.set_aside = Some(directory);
        Ok(())
    }

    pub fn set_aside_own(&mut self, draft: Draft, name: &str) -> Result<(), Error> {
        self.set_aside(draft, name.as_ref())
            .map_err(Error::writing(&self.session.join(SET_ASIDE).join(name)))
    }
}

fn place(file: BufWriter<NamedTempFile>, root: &Path, name: &Path, mode: u32) -> io::Result<()> {
    let file = file.into_inner()?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    make_parents(root, name, &mut Vec::new())?;
    match file.persist(root.join(name)) {
        Ok(_) => Ok(()),
        Err(failure) if failure.error.kind() == io::ErrorKind::CrossesDevices => {
            let copy = NamedTempFile::new_in(root)?;
            fs::copy(failure.file.path(), copy.path())?;
            copy.persist(root.join(name))
                .map(drop)
                .map_err(|failure| failure.error)
        }
        Err(failure) => Err(failure.error),
    }
}

/// Makes the directories above `name`, and notes in `made` those that are new. A link among them is an error.
pub fn make_parents(root: &Path, name: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut directory = root.to_owned();
    for part in name.parent().into_iter().flatten() {
        directory.push(part);
        match fs::symlink_metadata(&directory) {
            Ok(status) if status.is_dir() => {}
            Ok(_) => return Err(io::ErrorKind::NotADirectory.into()),
            Err(_) => {
                fs::create_dir(&directory)?;
                made.push(directory.clone());
            }
        }
    }
    Ok(())
}
