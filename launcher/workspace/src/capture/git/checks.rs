//! Checks each file that git will read, since git follows every link and waits on every pipe.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::FileType;

use super::flaw::{Flaw, read_if_present};
use super::location::{Location, resolve};
use crate::capture::boundary::Boundary;
use crate::capture::host_path::HostPath;
use crate::capture::place::path_of;

/// Far more alternates than any clone has.
const MAX_ALTERNATES: usize = 32;

/// A git directory's refs, logs and index, with no link, pipe or device among them.
pub struct State {
    pub directory: PathBuf,
    /// The text of `HEAD`.
    pub head: Option<Vec<u8>>,
    /// The other names in `directory` that git may read.
    pub names: Vec<OsString>,
}

/// An object directory that was granted and is as plain, as are all from which it borrows.
#[derive(Debug)]
pub struct Objects {
    pub directory: PathBuf,
    /// Whether another repository's objects can be reached through it.
    pub is_shared: bool,
}

impl State {
    pub fn check(directory: &Path, boundary: &Boundary) -> Result<Self, Flaw> {
        let host = boundary.at(directory);
        let mut names = Vec::new();
        for (name, file_type) in child_types(&host)? {
            if !is_state(&name) {
                continue;
            }
            match file_type {
                FileType::RegularFile => {}
                FileType::Directory => check_is_plain(host.join(&name))?,
                _ => return Err(Flaw::Irregular(directory.join(name))),
            }
            names.push(name);
        }
        check_table_names(&host.join("reftable/tables.list"))?;
        Ok(Self {
            directory: directory.to_owned(),
            head: read_if_present(&host.join("HEAD"))?,
            names,
        })
    }
}

fn is_state(name: &OsStr) -> bool {
    match name.to_str() {
        Some("index" | "logs" | "packed-refs" | "refs" | "reftable" | "shallow") => true,
        Some(name) => name.starts_with("sharedindex.") || name.ends_with("_HEAD"),
        None => false,
    }
}

/// Git joins each line of this list to its folder, and opens that.
fn check_table_names(list: &HostPath) -> Result<(), Flaw> {
    let text = read_if_present(list)?.unwrap_or_default();
    if text.contains(&b'/') {
        return Err(Flaw::Malformed(list.absolute()));
    }
    Ok(())
}

impl Objects {
    pub fn check(location: &Location, granted: &Path, boundary: &Boundary) -> Result<Self, Flaw> {
        let own = location.common.join("objects");
        let directory = match boundary.at(&own).read_link() {
            Ok(target) => resolve(&location.common, &target, boundary)?,
            Err(_) => own.clone(),
        };
        let mut is_shared = directory != own;

        let mut reached = vec![directory.clone()];
        let mut checked = 0;
        while let Some(next) = reached.get(checked).cloned() {
            check_is_granted(&next, location, granted, boundary)?;
            check_is_plain(boundary.at(&next))?;
            for alternate in alternates(&next, boundary)? {
                is_shared = true;
                if !reached.contains(&alternate) {
                    reached.push(alternate);
                }
            }
            if reached.len() > MAX_ALTERNATES {
                return Err(Flaw::Malformed(next.join("info/alternates")));
            }
            checked += 1;
        }
        Ok(Self {
            directory,
            is_shared,
        })
    }
}

/// A lender keeps no note of who borrows from it, so only the user can tell a clone of theirs from an
/// archive that has guessed a path and a commit.
fn check_is_granted(
    objects: &Path,
    location: &Location,
    granted: &Path,
    boundary: &Boundary,
) -> Result<(), Flaw> {
    if objects.starts_with(granted) || objects.starts_with(&location.common) {
        return Ok(());
    }
    if boundary.lenders.iter().any(|lender| lender == objects) {
        return Ok(());
    }
    Err(Flaw::Borrows(objects.to_owned()))
}

/// The object directories from which this one borrows.
fn alternates(objects: &Path, boundary: &Boundary) -> Result<Vec<PathBuf>, Flaw> {
    let file = boundary.at(objects).join("info/alternates");
    let text = read_if_present(&file)?.unwrap_or_default();
    let mut alternates = Vec::new();
    for line in text.split(|byte| *byte == b'\n') {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        if !has_one_reading(line) || alternates.len() == MAX_ALTERNATES {
            return Err(Flaw::Malformed(file.absolute()));
        }
        alternates.push(resolve(objects, path_of(line), boundary)?);
    }
    Ok(alternates)
}

/// Whether every git takes a line for the path that we take it for. Git unescapes a line in quotes and ends
/// one at a NUL, and its versions differ on a `..` that follows a link.
fn has_one_reading(line: &[u8]) -> bool {
    if line.starts_with(b"\"") || line.contains(&0) {
        return false;
    }
    let steps = path_of(line).components();
    let mut after_first_name = steps.skip_while(|step| !matches!(step, Component::Normal(_)));
    after_first_name.all(|step| step != Component::ParentDir)
}

/// Ensures that a tree has only directories and regular files.
fn check_is_plain(top: HostPath) -> Result<(), Flaw> {
    let mut level = vec![top];
    while !level.is_empty() {
        let below: Result<Vec<_>, Flaw> = level.par_iter().map(plain_directories_in).collect();
        level = below?.concat();
    }
    Ok(())
}

fn plain_directories_in(directory: &HostPath) -> Result<Vec<HostPath>, Flaw> {
    let mut directories = Vec::new();
    for (name, file_type) in child_types(directory)? {
        match file_type {
            FileType::RegularFile => {}
            FileType::Directory => directories.push(directory.join(name)),
            _ => return Err(Flaw::Irregular(directory.join(name).absolute())),
        }
    }
    Ok(directories)
}

/// Git removes empty directories in the background, so a missing one is no flaw.
fn child_types(directory: &HostPath) -> Result<Vec<(OsString, FileType)>, Flaw> {
    match directory.child_types() {
        Ok(children) => Ok(children),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Flaw::of(directory, &error)),
    }
}
