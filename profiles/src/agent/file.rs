//! An agent's file as written.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use crate::error::Source;
use crate::{Error, VariableName, file};

/// Each file's text, by its absolute path in the guest, or by `~/` and its path in the home.
pub type Files = BTreeMap<Spanned<String>, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct AgentFile {
    #[serde(rename = "version")]
    _version: Option<i64>,
    pub install: Option<String>,
    pub command: Spanned<Vec<String>>,
    #[serde(default)]
    pub resume: Vec<String>,
    #[serde(default)]
    pub files: Files,
    #[serde(default)]
    pub profile: file::File,
    pub own_files: Option<OwnFiles>,
    pub key: Option<Mode>,
    pub subscription: Option<Mode>,
    pub sign_in: Option<Mode>,
}

/// What one way of reaching the provider adds to the rest of the file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Mode {
    pub command: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    pub files: Files,
    #[serde(default)]
    pub profile: file::File,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct OwnFiles {
    pub directory: Spanned<PathBuf>,
    pub variable: Option<VariableName>,
    pub bring: Vec<Spanned<PathBuf>>,
    #[serde(default)]
    pub never: Vec<String>,
}

impl AgentFile {
    /// Refuses what parses, but could not be meant.
    pub fn check(&self, source: &Source) -> Result<(), Error> {
        check_command(&self.command, source)?;
        check_part(&self.files, &self.profile, source)?;
        for mode in [&self.key, &self.subscription, &self.sign_in] {
            let Some(mode) = mode else { continue };
            check_part(&mode.files, &mode.profile, source)?;
            if let Some(command) = &mode.command {
                check_command(command, source)?;
            }
        }
        let own_paths = self.own_files.iter();
        for path in own_paths.flat_map(|own| own.bring.iter().chain([&own.directory])) {
            if !leads_down(path.get_ref()) {
                return Err(source.error(
                    path.span(),
                    "this is not a plain relative path",
                    "`directory` starts from the home, and `bring` from that directory",
                ));
            }
        }
        Ok(())
    }
}

fn check_command(command: &Spanned<Vec<String>>, source: &Source) -> Result<(), Error> {
    if command.get_ref().first().is_none_or(String::is_empty) {
        return Err(source.error(
            command.span(),
            "this command has no program",
            "list the program and its arguments, as in [\"my-agent\", \"--yes\"]",
        ));
    }
    Ok(())
}

fn check_part(files: &Files, profile: &file::File, source: &Source) -> Result<(), Error> {
    if let Some(extends) = &profile.extends {
        return Err(source.error(
            extends.span(),
            "an agent's grants extend no profile",
            "remove it: they lie beneath the profile that `--profile` names",
        ));
    }
    for path in files.keys() {
        let written = path.get_ref();
        let rest = written.strip_prefix("~/").or(written.strip_prefix('/'));
        if !rest.is_some_and(|rest| leads_down(rest.as_ref())) {
            return Err(source.error(
                path.span(),
                "this is not a plain path in the guest",
                "write it as in \"/etc/agent.json\" or \"~/.agent.json\"",
            ));
        }
    }
    Ok(())
}

fn leads_down(path: &Path) -> bool {
    let is_name = |part| matches!(part, Component::Normal(_));
    path.file_name().is_some() && path.components().all(is_name)
}
