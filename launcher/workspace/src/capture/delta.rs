//! Puts a capture together: the base, and the session's own disk with all that the base lacks.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use data_encoding::HEXLOWER;
use doberman_images::disk::Content;
use doberman_profiles::Profile;
use sha2::{Digest, Sha256};

use super::cache::{Base, Bases, Standing};
use super::entry::{Entry, Kind, Origin, Role, bytes_of};
use super::fresh::{Fresh, Reader};
use super::inspect::Inspector;
use super::layer::{Layer, split};
use super::listing::{Lister, Listing, open_directory};
use super::walk::is_excluded;
use super::{Capture, Error, Original, Request, SOURCE, display_path, quoted};

const DISK: &str = "workspace.disk";

pub fn take(request: &Request) -> Result<Capture, Error> {
    let Request {
        profile,
        run_directory,
        ..
    } = *request;
    let directory = open_directory(request.directory)?;
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
        .cast_signed();
    let scratch = tempfile::tempdir_in(run_directory).map_err(Error::writing(run_directory))?;
    let history = profile.workspace.history.then(|| scratch.path());
    let mut listing =
        Lister::new(profile, request.dirs).list(&directory, request.commit, history)?;

    let inspector = Inspector::new(profile)?;
    let bases = Bases::new(request, &directory, &inspector);
    let reader = Reader {
        profile,
        inspector: &inspector,
        now,
    };
    let mut base = bases.find_or_build(&mut listing.entries)?;
    let mut fresh = reader.read(&mut listing, base.as_ref())?;
    // The base may hold a new secret's bytes under an earlier name, or in git's objects.
    if base.as_ref().is_some_and(|base| {
        !base.is_new
            && fresh
                .with_secrets
                .iter()
                .any(|position| base.standings[*position] != Standing::Secret)
    }) {
        drop(base);
        let mut again =
            Lister::new(profile, request.dirs).list(&directory, request.commit, history)?;
        base = Some(bases.rebuild(&mut again.entries)?);
        fresh = reader.read(&mut again, base.as_ref())?;
        listing = again;
    }

    let (git_files, digest) = rayon::join(
        || {
            if history.is_some() {
                git_files(profile, &listing, &fresh, now)
            } else {
                Vec::new()
            }
        },
        || digest(entered(&listing, &fresh)),
    );
    let disk = run_directory.join(DISK);
    write(
        &listing.entries,
        git_files,
        base.as_ref(),
        &mut fresh,
        &disk,
    )?;

    if history.is_some() {
        listing
            .warnings
            .extend(history_warnings(profile, &listing, &fresh));
    }
    fresh.secrets.extend(
        listing
            .git_configs
            .iter()
            .flat_map(|path| inspector.secrets_in_git_config(path)),
    );
    let mut enters = fresh.enters.iter();
    listing
        .entries
        .retain(|entry| enters.next() == Some(&true) && !entry.is_git());
    let outermost = listing
        .checkouts
        .iter()
        .find(|checkout| checkout.root == Path::new(SOURCE));
    let disks: Vec<_> = base.iter().map(Base::disk).chain([disk]).collect();
    Ok(Capture {
        directory,
        sealed: fresh.sealed,
        masked: fresh.masked,
        secrets: fresh.secrets,
        digest,
        commit: outermost
            .and_then(|checkout| checkout.commit())
            .map(|id| id.to_string()),
        warnings: std::mem::take(&mut listing.warnings),
        original: Original::new(
            profile,
            listing,
            fresh.altered,
            &disks,
            base.map(|base| base.lease),
        )?,
        disks,
    })
}

/// What the guest gets, outside `.git`.
fn entered<'a>(listing: &'a Listing, fresh: &'a Fresh) -> impl Iterator<Item = &'a Entry> {
    let entries = listing.entries.iter().zip(&fresh.enters);
    entries.filter_map(|(entry, enters)| (*enters && !entry.is_git()).then_some(entry))
}

/// The files in each `.git` that depend on what else entered.
fn git_files(profile: &Profile, listing: &Listing, fresh: &Fresh, now: i64) -> Vec<Entry> {
    if listing.checkouts.is_empty() {
        return Vec::new();
    }
    let mut by_path = HashMap::with_capacity(listing.entries.len());
    by_path.extend(entered(listing, fresh).map(|entry| (bytes_of(&entry.path), entry)));
    let ignored: Vec<&Path> = entered(listing, fresh)
        .filter(|entry| match entry.role {
            Role::Candidate => true,
            Role::Included => by_path
                .get(split(bytes_of(&entry.path)).0)
                .is_none_or(|parent| parent.role != Role::Included),
            _ => false,
        })
        .map(|entry| entry.path.as_path())
        .collect();
    let is_left_out = |path: &Path| {
        is_excluded(profile, path)
            || listing
                .unreadable
                .iter()
                .any(|unreadable| path.starts_with(unreadable))
    };
    let files = listing.checkouts.iter().flat_map(|checkout| {
        [
            checkout.guest_index(&by_path, is_left_out, now),
            checkout.guest_excludes(ignored.iter().copied()),
        ]
    });
    files.collect()
}

fn write(
    entries: &[Entry],
    made: Vec<Entry>,
    base: Option<&Base>,
    fresh: &mut Fresh,
    path: &Path,
) -> Result<(), Error> {
    let standing = |position: usize| base.map_or(Standing::New, |base| base.standings[position]);
    let differs = |position: &usize| {
        !matches!(
            standing(*position),
            Standing::Current | Standing::Irrelevant
        )
    };
    let (added, dropped): (Vec<_>, Vec<_>) = (0..entries.len())
        .filter(differs)
        .partition(|position| fresh.enters[*position]);
    let dropped = dropped
        .into_iter()
        .filter(|position| standing(*position) != Standing::New);
    let hidden: Vec<&[u8]> = dropped
        .map(|position| bytes_of(&entries[position].path))
        .chain(base.iter().flat_map(|base| &base.gone).map(Vec::as_slice))
        .collect();

    let mut needed = HashSet::from([SOURCE.as_bytes()]);
    let paths = added
        .iter()
        .map(|position| &entries[*position])
        .chain(&made)
        .map(|entry| bytes_of(&entry.path));
    for mut path in paths.chain(hidden.iter().map(|path| split(path).0)) {
        while !path.is_empty() && needed.insert(path) {
            path = split(path).0;
        }
    }
    let mut layer = Layer::new()?;
    for (position, entry) in entries.iter().enumerate() {
        match entry.kind {
            Kind::Directory if needed.contains(bytes_of(&entry.path)) => {
                layer.add_structure(entry)?
            }
            Kind::Symlink(_) if differs(&position) => layer.add_structure(entry)?,
            _ => {}
        }
    }
    for (names, content) in fresh.files.drain(..) {
        let node = layer.add_file(&entries[names[0]], content)?;
        names[1..]
            .iter()
            .try_for_each(|name| layer.link(&entries[*name], node))?;
    }
    for mut entry in made {
        if let Kind::File(Origin::Made(bytes)) = &mut entry.kind {
            let content = Content::Bytes(std::mem::take(bytes));
            layer.add_file(&entry, content)?;
        }
    }
    hidden.into_iter().try_for_each(|path| layer.hide(path))?;
    layer.write(path).map(drop)
}

fn history_warnings(profile: &Profile, listing: &Listing, fresh: &Fresh) -> Vec<String> {
    const NAMED: usize = 3;
    let with_secrets = fresh
        .with_secrets
        .iter()
        .map(|position| &listing.entries[*position]);
    let committed: Vec<_> = with_secrets
        .filter(|entry| matches!(entry.role, Role::Tracked { .. }))
        .collect();
    let mut warnings = Vec::new();
    if !committed.is_empty() {
        let names = committed
            .iter()
            .take(NAMED)
            .map(|entry| quoted(&display_path(profile, &entry.path)));
        let more = (committed.len() > NAMED).then(|| format!("{} more", committed.len() - NAMED));
        warnings.push(format!(
            "secrets are committed to git in {}: they can be read from history without tainting the session; \
             `history = false` under [workspace] leaves history out",
            names.chain(more).collect::<Vec<_>>().join(", ")
        ));
    }
    if !profile.workspace.exclude.is_empty()
        && let Some(path) = listing
            .checkouts
            .iter()
            .find_map(|checkout| checkout.first_tracked(|path| is_excluded(profile, path)))
    {
        warnings.push(format!(
            "excluded files such as {} can still be read from git's history; \
             `history = false` under [workspace] leaves history out",
            quoted(&display_path(profile, &path))
        ));
    }
    warnings
}

/// The same files give the same digest, wherever and whenever they were checked out.
fn digest<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let mut sorted: Vec<_> = entries.filter(|entry| !entry.is_directory()).collect();
    sorted.sort_by_key(|entry| bytes_of(&entry.path));
    let mut text = b"doberman input 1\0".to_vec();
    for entry in sorted {
        text.extend_from_slice(bytes_of(&entry.path));
        if let Kind::Symlink(target) = &entry.kind {
            text.extend_from_slice(&[b"\0l", bytes_of(target), b"\0"].concat());
        } else {
            text.extend_from_slice(if entry.mode & 0o100 == 0 {
                b"\0f"
            } else {
                b"\0x"
            });
            text.extend_from_slice(&entry.size.to_be_bytes());
            text.extend_from_slice(&entry.summary.map_or([0; 32], |summary| summary.sha256));
        }
    }
    HEXLOWER.encode(&Sha256::digest(text))
}
