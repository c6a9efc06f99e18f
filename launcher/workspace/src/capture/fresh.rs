//! Reads the files that no cached disk has, and decides what the guest gets in their place.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use doberman_images::disk::Content;
use doberman_profiles::{OnRead, Profile, Size};
use doberman_secrets::{Finding, Secret};
use rayon::prelude::*;

use super::cache::{Base, Standing};
use super::entry::{Entry, Kind, Origin, Role, group_hard_links, mtime_of, open_file, timestamp};
use super::inspect::{Inspector, Verdict, read_as_listed};
use super::listing::Listing;
use super::{Error, Sealed, display_path, guest_path};

/// These files are held in memory, the sealed ones for as long as the session lasts.
const MAX_HELD: Size = Size::from_mebibytes(1024);

/// What goes on the session's own disk, and what the host keeps back.
#[derive(Default)]
pub struct Fresh {
    /// Each content with the positions of its names.
    pub files: Vec<(Vec<usize>, Content)>,
    /// For each entry, false if it stays out after all.
    pub enters: Vec<bool>,
    /// The positions of files that hold secrets, however they were treated.
    pub with_secrets: Vec<usize>,
    /// Files whose bytes in the guest are not the user's: masked, or without their credentials.
    pub altered: Vec<PathBuf>,
    pub sealed: Vec<Sealed>,
    pub masked: Vec<PathBuf>,
    pub secrets: Vec<Secret>,
}

impl Fresh {
    fn keep_out(&mut self, positions: impl IntoIterator<Item = usize>) {
        positions
            .into_iter()
            .for_each(|position| self.enters[position] = false);
    }
}

struct Loaded {
    bytes: Vec<u8>,
    verdict: Verdict,
    /// The file's state, if it is no longer as listed.
    changed: Option<std::fs::Metadata>,
}

pub struct Reader<'a> {
    pub profile: &'a Profile,
    pub inspector: &'a Inspector<'a>,
    /// Seconds since the epoch.
    pub now: i64,
}

impl Reader<'_> {
    /// Reads the files that `base` lacks, and brings their entries up to date.
    pub fn read(&self, listing: &mut Listing, base: Option<&Base>) -> Result<Fresh, Error> {
        let standing =
            |position: usize| base.map_or(Standing::New, |base| base.standings[position]);
        let positions = 0..listing.entries.len();
        let enters = positions
            .clone()
            .map(|position| standing(position) != Standing::Irrelevant)
            .collect();
        let mut fresh = Fresh {
            enters,
            ..Fresh::default()
        };
        let lacking = positions.filter(|position| {
            !matches!(
                standing(*position),
                Standing::Current | Standing::Irrelevant
            )
        });
        let mut groups = group_hard_links(&listing.entries, lacking);
        groups.retain(|group| {
            let entry = &listing.entries[group[0]];
            let (Role::GitObject, Kind::File(Origin::Host(path, _))) = (entry.role, &entry.kind)
            else {
                return true;
            };
            fresh.files.push((
                group.clone(),
                Content::Host {
                    path: path.clone(),
                    size: entry.size,
                },
            ));
            false
        });
        let held = AtomicU64::new(0);
        let loaded: Vec<_> = groups
            .par_iter()
            .map(|group| {
                self.load(
                    &group
                        .iter()
                        .map(|position| &listing.entries[*position])
                        .collect::<Vec<_>>(),
                    &held,
                )
            })
            .collect();
        for (group, loaded) in groups.into_iter().zip(loaded) {
            let entry = &listing.entries[group[0]];
            match loaded {
                Ok(loaded) => self.place(&mut listing.entries, group, loaded, &mut fresh),
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    return Err(Error::TooLargeToHold {
                        limit: MAX_HELD,
                        path: display_path(self.profile, &entry.path),
                    });
                }
                Err(_) if entry.role == Role::Candidate => fresh.keep_out(group),
                Err(error) => {
                    let path = entry.path.clone();
                    listing.leave_out(&path, &display_path(self.profile, &path), error)?;
                    fresh.keep_out(group);
                }
            }
        }
        Ok(fresh)
    }

    fn load(&self, names: &[&Entry], held: &AtomicU64) -> io::Result<Loaded> {
        let entry = names[0];
        let read = |reader: &mut dyn Read, size: u64| {
            if held.fetch_add(size, Ordering::Relaxed).saturating_add(size) > MAX_HELD.bytes() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let mut bytes = Vec::with_capacity(size.try_into().unwrap_or(0));
            reader.take(size).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (bytes, changed) = if let Kind::File(Origin::Host(path, _)) = &entry.kind {
            let (mut file, status) = open_file(path)?;
            let bytes = read(&mut file, status.len())?;
            (
                bytes,
                Some(file.metadata()?).filter(|status| !entry.is_as_listed(status)),
            )
        } else {
            (
                read_as_listed(entry, |reader| read(reader, entry.size))?.unwrap_or_default(),
                None,
            )
        };
        Ok(Loaded {
            verdict: self.inspector.judge(names, &bytes),
            bytes,
            changed,
        })
    }

    fn place(
        &self,
        entries: &mut [Entry],
        mut group: Vec<usize>,
        loaded: Loaded,
        fresh: &mut Fresh,
    ) {
        let Loaded {
            bytes,
            verdict: Verdict { finding, summary },
            changed,
        } = loaded;
        let first = group[0];
        let is_clean = matches!(finding, Finding::Clean);
        let unwanted = if is_clean {
            Role::Candidate
        } else {
            Role::GitState
        };
        if !is_clean {
            fresh.with_secrets.extend(&group);
        }
        fresh.keep_out(group.extract_if(.., |position| entries[*position].role == unwanted));
        let paths = || group.iter().map(|position| entries[*position].path.clone());

        // The gate names a secret's read by the path at which the workload sees its file.
        let place = guest_path(self.profile, &entries[first].path);
        let placed = |secrets: &[Secret], place: &Path| -> Vec<Secret> {
            secrets
                .iter()
                .map(|secret| secret.clone().found_in(place))
                .collect()
        };
        let content = match finding {
            Finding::Clean => Content::Bytes(bytes),
            Finding::ToolConfig(config) => {
                fresh.secrets.extend(placed(&config.secrets, &place));
                fresh.altered.extend(paths());
                Content::Bytes(config.cleaned)
            }
            Finding::Secret(file)
                if group.is_empty() || self.profile.secrets.on_read == OnRead::Mask =>
            {
                fresh.secrets.extend(placed(&file.secrets, &place));
                fresh.altered.extend(paths());
                let masked = paths().map(|path| guest_path(self.profile, &path));
                fresh.masked.extend(masked);
                Content::Bytes(file.masked)
            }
            Finding::Secret(file) => {
                let size = bytes.len() as u64;
                fresh
                    .sealed
                    .extend(paths().zip(std::iter::repeat_n(bytes, group.len())).map(
                        |(path, bytes)| Sealed {
                            display: guest_path(self.profile, &path),
                            secrets: placed(&file.secrets, &guest_path(self.profile, &path)),
                            path,
                            bytes: bytes.into(),
                        },
                    ));
                Content::Hole(size)
            }
        };
        for position in &group {
            let entry = &mut entries[*position];
            (entry.size, entry.summary) = (content.size(), Some(summary));
            if let Some(status) = &changed {
                entry.mtime = mtime_of(status);
            }
            if let Role::Tracked { vouched, .. } = &mut entry.role {
                *vouched &= changed.is_none();
                // Git opens a file that is as young as the index, to be sure of it.
                if !is_clean && entry.mtime.seconds > self.now - 2 {
                    entry.mtime = timestamp(self.now - 2, 0);
                }
            }
        }
        match content {
            // Each name of a sealed file is a shell of its own.
            Content::Hole(size) => {
                fresh.files.extend(
                    group
                        .into_iter()
                        .map(|name| (vec![name], Content::Hole(size))),
                );
            }
            content if !group.is_empty() => fresh.files.push((group, content)),
            _ => {}
        }
    }
}
