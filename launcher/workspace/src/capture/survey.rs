//! What a capture would do about secrets, without making one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use doberman_host::Dirs;
use doberman_profiles::{OnRead, Profile, Size};
use doberman_secrets::{Finding, Secret};
use rayon::prelude::*;
use serde::Serialize;

use super::boundary::Boundary;
use super::error::Error;
use super::inspect::Inspector;
use super::listing::Listing;
use super::place::{display_path, quoted};
use super::reading::Stop;
use super::record::{Names, Record};
use super::sources::Lister;

#[derive(Debug)]
pub struct Survey {
    /// How many files were read.
    pub scanned: usize,
    /// Sorted by path.
    pub files: Vec<Surveyed>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Surveyed {
    pub path: PathBuf,
    pub treatment: Treatment,
    pub reason: String,
    pub secrets: Vec<Secret>,
    pub is_tracked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Treatment {
    /// Opening it taints the session.
    Sealed,
    /// It cannot be opened.
    Denied,
    /// It enters with fake values.
    Masked,
    /// It enters without its credentials.
    Cleaned,
}

const CLEANED: &str = "tool configuration with credentials";

impl Survey {
    pub fn of(
        directory: &Path,
        profile: &Profile,
        commit: Option<&str>,
        dirs: &Dirs,
    ) -> Result<Self, Error> {
        // No disk is made, so none is too small.
        let mut profile = profile.clone();
        profile.limits.disk = Size::from_bytes(u64::MAX);
        let boundary = Arc::new(Boundary::around(directory, &std::env::temp_dir())?);
        let mut lister = Lister::new(&profile, dirs, &boundary);
        lister.add_files(commit)?;
        let mut listing = lister.finish();

        let inspector = Inspector::new(&profile)?;
        let records = std::mem::take(&mut listing.records);
        let listed = Names::of_files(&records, |_| true);
        tracing::debug!(files = listed.len(), "scanning");
        let results: Vec<_> = listed
            .par_iter()
            .map_init(Vec::new, |buffer, names| {
                inspector.scan(&names.records(&records), buffer)
            })
            .collect();

        let mut files = in_git_configs(&inspector, &listing, &boundary.workspace.absolute());
        for (names, result) in listed.iter().zip(results) {
            match result {
                Ok(finding) => {
                    let named = names.positions().iter().map(|position| &records[*position]);
                    files.extend(named.filter_map(|record| describe(&profile, record, &finding)));
                }
                Err(stop) => pass_over(&profile, &mut listing, &records[names.first()], stop)?,
            }
        }
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(Self {
            scanned: listed.len(),
            files,
            warnings: listing.warnings,
        })
    }
}

/// None for a clean file.
fn describe(profile: &Profile, record: &Record, finding: &Finding) -> Option<Surveyed> {
    let surveyed = |treatment, reason: &str, secrets: &[Secret]| Surveyed {
        path: display_path(profile, &record.path),
        treatment,
        reason: reason.to_owned(),
        secrets: secrets.to_owned(),
        is_tracked: record.is_tracked(),
    };
    match finding {
        Finding::Clean => None,
        Finding::ToolConfig(config) => Some(surveyed(Treatment::Cleaned, CLEANED, &config.secrets)),
        Finding::Secret(file) => {
            let treatment = profile.secrets.on_read.into();
            Some(surveyed(treatment, &file.reason, &file.secrets))
        }
    }
}

/// Goes on without a file that was not read to its end, where a capture would.
fn pass_over(
    profile: &Profile,
    listing: &mut Listing,
    record: &Record,
    stop: Stop,
) -> Result<(), Error> {
    let shown = display_path(profile, &record.path);
    match stop {
        Stop::Unopened(error) => listing.leave_out(&record.path, &shown, error),
        Stop::Changed => {
            let warning = format!("{} changed while it was being scanned", quoted(&shown));
            listing.warnings.push(warning);
            Ok(())
        }
        Stop::Read(error) => Err(Error::reading(&shown)(error)),
        Stop::Write(error) => Err(error.into()),
    }
}

fn in_git_configs(inspector: &Inspector, listing: &Listing, workspace: &Path) -> Vec<Surveyed> {
    let mut files = Vec::new();
    for config in &listing.git_configs {
        let secrets = inspector.secrets_in_git_config(config);
        if secrets.is_empty() {
            continue;
        }
        let path = config.absolute();
        files.push(Surveyed {
            path: path.strip_prefix(workspace).unwrap_or(&path).to_owned(),
            treatment: Treatment::Cleaned,
            reason: CLEANED.to_owned(),
            secrets,
            is_tracked: false,
        });
    }
    files
}

impl From<OnRead> for Treatment {
    fn from(on_read: OnRead) -> Self {
        match on_read {
            OnRead::Taint => Self::Sealed,
            OnRead::Deny => Self::Denied,
            OnRead::Mask => Self::Masked,
        }
    }
}
