//! Reads a file once, and scans, hashes and passes on the very same bytes.
//!
//! Nothing reaches a disk by another way, so a file that changes meanwhile cannot enter unscanned.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use doberman_profiles::Profile;
use doberman_secrets::{Finding, Scanner, Secret, Tracking};
use sha2::{Digest, Sha256};

use super::entry::{Entry, Kind, Origin, Role, Summary, open_file, read_settings};
use super::git::BlobHasher;
use super::walk::matches_any;
use super::{Error, Place};

pub struct Inspector<'a> {
    profile: &'a Profile,
    scanner: Scanner,
}

#[derive(Debug)]
pub struct Verdict {
    pub finding: Finding,
    pub summary: Summary,
}

/// A reader that hashes what goes through it and hands it to a sink with its offset.
struct Tee<'a, Sink> {
    reader: &'a mut dyn Read,
    sink: Sink,
    offset: u64,
    sha256: Sha256,
    blob: Option<BlobHasher>,
}

impl<Sink: FnMut(u64, &[u8])> Read for Tee<'_, Sink> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let chunk = &buffer[..length];
        self.sha256.update(chunk);
        self.blob.iter_mut().for_each(|blob| blob.update(chunk));
        (self.sink)(self.offset, chunk);
        self.offset += length as u64;
        Ok(length)
    }
}

impl<'a> Inspector<'a> {
    pub fn new(profile: &'a Profile) -> Result<Self, Error> {
        let texts = |patterns: &'a [doberman_profiles::FilePattern]| -> Vec<&str> {
            patterns
                .iter()
                .map(doberman_profiles::FilePattern::as_str)
                .collect()
        };
        Ok(Self {
            profile,
            scanner: Scanner::new(
                &texts(&profile.secrets.paths),
                &texts(&profile.secrets.ignore),
            )?,
        })
    }

    /// Judges bytes under each of the names that they have; it takes one to make them secret.
    pub fn judge(&self, names: &[&Entry], bytes: &[u8]) -> Verdict {
        let scan = |entry: &Entry| match bytes.len() {
            ..=Scanner::WHOLE_FILE_LIMIT => {
                self.scanner
                    .scan(&self.name_of(entry), bytes, tracking(entry))
            }
            _ => self
                .scanner
                .scan_reader(&self.name_of(entry), bytes, tracking(entry))
                .expect("reading from memory cannot fail"),
        };
        let mut findings = names.iter().map(|entry| scan(entry));
        let finding = findings
            .find(|finding| !matches!(finding, Finding::Clean))
            .unwrap_or(Finding::Clean);
        let blob = names
            .iter()
            .find_map(|entry| blob_hasher(entry, bytes.len() as u64))
            .map(|mut hasher| {
                hasher.update(bytes);
                hasher.finish()
            });
        Verdict::new(
            finding,
            Summary {
                sha256: Sha256::digest(bytes).into(),
                blob,
            },
        )
    }

    /// Judges a file that is still as it was listed, in bounded memory. None if it has changed.
    ///
    /// A small file reaches `sink` only if it is clean. A large one reaches it before the verdict.
    pub fn stream(
        &self,
        names: &[&Entry],
        buffer: &mut Vec<u8>,
        mut sink: impl FnMut(u64, &[u8]),
    ) -> io::Result<Option<Verdict>> {
        let entry = names[0];
        let size = usize::try_from(entry.size)
            .ok()
            .filter(|size| *size <= Scanner::WHOLE_FILE_LIMIT);
        read_as_listed(entry, |reader| {
            if let Some(size) = size {
                buffer.resize(buffer.len().max(size), 0);
                reader.read_exact(&mut buffer[..size])?;
                let verdict = self.judge(names, &buffer[..size]);
                if matches!(verdict.finding, Finding::Clean) {
                    sink(0, &buffer[..size]);
                }
                return Ok(verdict);
            }
            let blob = names
                .iter()
                .find_map(|entry| blob_hasher(entry, entry.size));
            let mut tee = Tee {
                reader,
                sink,
                offset: 0,
                sha256: Sha256::new(),
                blob,
            };
            let listed = names
                .iter()
                .find(|entry| matches_any(&self.profile.secrets.paths, &self.name_of(entry)));
            let finding = self.scanner.scan_reader(
                &self.name_of(listed.unwrap_or(&entry)),
                &mut tee,
                tracking(entry),
            )?;
            if matches!(finding, Finding::Clean) {
                buffer.resize(buffer.len().max(CHUNK), 0);
                while tee.read(&mut buffer[..CHUNK])? > 0 {}
                if tee.offset < entry.size {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            let summary = Summary {
                sha256: tee.sha256.finalize().into(),
                blob: tee.blob.map(BlobHasher::finish),
            };
            Ok(Verdict::new(finding, summary))
        })
    }

    /// The secrets in the host's own `.git/config`.
    pub fn secrets_in_git_config(&self, path: &Path) -> Vec<Secret> {
        match read_settings(path).map(|bytes| {
            self.scanner
                .scan(Path::new(".git/config"), &bytes, Tracking::Untracked)
        }) {
            Some(Finding::ToolConfig(config)) => config.secrets,
            Some(Finding::Secret(file)) => file.secrets,
            Some(Finding::Clean) | None => Vec::new(),
        }
    }

    /// The name by which the scanner knows a file. In a mount it starts with the source's own name, since
    /// `.aws` says more than `/data`, unless the profile names the file by its place in the guest.
    fn name_of<'e>(&self, entry: &'e Entry) -> Cow<'e, Path> {
        match Place::of(self.profile, &entry.path) {
            Place::Source(inside) => inside.into(),
            Place::Mount(mount, inside) => {
                let under = |top: &Path| -> PathBuf { top.iter().chain(inside).collect() };
                let secrets = &self.profile.secrets;
                [
                    under(mount.target.as_str().trim_start_matches('/').as_ref()),
                    inside.to_owned(),
                ]
                .into_iter()
                .find(|name| {
                    matches_any(&secrets.paths, name) || matches_any(&secrets.ignore, name)
                })
                .unwrap_or_else(|| under(mount.source.file_name().unwrap_or_default().as_ref()))
                .into()
            }
        }
    }
}

/// Small enough to stay in a core's cache between the read and the write.
pub const CHUNK: usize = 256 << 10;

impl Verdict {
    fn new(finding: Finding, mut summary: Summary) -> Self {
        if !matches!(finding, Finding::Clean) {
            summary.sha256 = [0; 32];
        }
        Self { finding, summary }
    }
}

/// Gives `consume` as many bytes as were listed. None if the file is no longer the one that was listed.
pub fn read_as_listed<T>(
    entry: &Entry,
    consume: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<Option<T>> {
    match &entry.kind {
        Kind::File(Origin::Host(path, _)) => {
            let Ok((file, _)) = open_file(path) else {
                return Ok(None);
            };
            let result = consume(&mut (&file).take(entry.size));
            let status = file.metadata()?;
            // Git touches objects that it wants to keep, but never changes them.
            let is_same = entry.is_as_listed(&status)
                || entry.role == Role::GitObject && status.len() == entry.size;
            if is_same { result.map(Some) } else { Ok(None) }
        }
        Kind::File(Origin::Blob(repository, id)) => repository.read_blob(*id, consume)?.map(Some),
        Kind::File(Origin::Made(bytes)) => consume(&mut bytes.as_slice()).map(Some),
        Kind::Directory | Kind::Symlink(_) => Ok(None),
    }
}

fn tracking(entry: &Entry) -> Tracking {
    if matches!(entry.role, Role::Tracked { .. }) {
        Tracking::Tracked
    } else {
        Tracking::Untracked
    }
}

fn blob_hasher(entry: &Entry, size: u64) -> Option<BlobHasher> {
    match entry.role {
        Role::Tracked { id, vouched: false } => Some(BlobHasher::new(id.format(), size)),
        _ => None,
    }
}
