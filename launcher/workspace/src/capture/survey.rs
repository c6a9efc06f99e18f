//! What a capture would do about secrets, without making one.

use std::path::{Path, PathBuf};

use doberman_host::Dirs;
use doberman_profiles::{OnRead, Profile, Size};
use doberman_secrets::{Finding, Secret};
use rayon::prelude::*;
use serde::Serialize;

use super::entry::{Kind, Origin, Role, group_hard_links, open_file};
use super::inspect::Inspector;
use super::listing::{Lister, open_directory};
use super::{Error, display_path};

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
        let mut profile = profile.clone();
        profile.limits.disk = Size::from_bytes(u64::MAX);
        let directory = open_directory(directory)?;
        let mut listing = Lister::new(&profile, dirs).list(&directory, commit, None)?;
        let inspector = Inspector::new(&profile)?;
        let entries = std::mem::take(&mut listing.entries);
        let groups = group_hard_links(&entries, 0..entries.len());
        let verdicts: Vec<_> = groups
            .par_iter()
            .map_init(Vec::new, |buffer, group| {
                let names: Vec<_> = group.iter().map(|position| &entries[*position]).collect();
                let verdict = inspector.stream(&names, buffer, |_, _| ());
                (names, verdict)
            })
            .collect();

        let mut files = Vec::new();
        for (names, verdict) in verdicts {
            let path = display_path(&profile, &names[0].path);
            let (treatment, reason, secrets) = match verdict
                .map_err(Error::reading(&path))?
                .map(|verdict| verdict.finding)
            {
                Some(Finding::Clean) => continue,
                Some(Finding::ToolConfig(config)) => {
                    (Treatment::Cleaned, CLEANED.to_owned(), config.secrets)
                }
                Some(Finding::Secret(file)) => {
                    (profile.secrets.on_read.into(), file.reason, file.secrets)
                }
                None => {
                    match &names[0].kind {
                        Kind::File(Origin::Host(host, _)) if let Err(error) = open_file(host) => {
                            listing.leave_out(&names[0].path, &path, error)?;
                        }
                        _ => listing.warnings.push(format!(
                            "{} changed while it was being scanned",
                            super::quoted(&path)
                        )),
                    }
                    continue;
                }
            };
            files.extend(names.iter().map(|entry| Surveyed {
                path: display_path(&profile, &entry.path),
                treatment,
                reason: reason.clone(),
                secrets: secrets.clone(),
                is_tracked: matches!(entry.role, Role::Tracked { .. }),
            }));
        }
        for config in &listing.git_configs {
            let (secrets, path) = (
                inspector.secrets_in_git_config(config),
                config.strip_prefix(&directory).unwrap_or(config),
            );
            if !secrets.is_empty() {
                let (treatment, reason) = (Treatment::Cleaned, CLEANED.to_owned());
                files.push(Surveyed {
                    path: path.to_owned(),
                    treatment,
                    reason,
                    secrets,
                    is_tracked: false,
                });
            }
        }
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(Self {
            scanned: groups.len(),
            files,
            warnings: listing.warnings,
        })
    }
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
