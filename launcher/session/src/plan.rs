//! What the user asked for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use doberman_profiles::{Profile, User};
use doberman_protocol::{File, Mode};
use doberman_secrets::Index;
use doberman_vm::Backend;

use crate::home::Home;
use crate::ports::Listening;

pub struct Plan {
    pub profile: Profile,
    /// An image that the user typed. Unlike a profile's own, it may be a tag.
    pub image: Option<String>,
    pub directory: PathBuf,
    pub workspace: Workspace,
    pub commit: Option<String>,
    pub backend: Backend,
    pub start: Start,
    pub purpose: Purpose,
    pub lifetime: Lifetime,
    pub results: Results,
    /// Variables on top of the profile's.
    pub env: Vec<(String, String)>,
    pub output: Option<PathBuf>,
    pub log: Option<PathBuf>,
    /// What [`crate::Session::start_foreground`] starts. The log and the receipt give it either way.
    pub argv: Vec<OsString>,
    pub command: Command,
    /// The profile's kept home, once it is this session's alone.
    pub home: Option<Arc<Home>>,
    pub addition: Option<Addition>,
    /// The host's ends of the ports to publish.
    pub listening: Vec<Listening>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Work,
    /// Its commands run as root, whatever the profile says, and their changes become an image.
    ImageBuild,
}

/// A program that a session has on top of what its project needs, such as a coding agent.
pub struct Addition {
    /// Part of its image's name.
    pub name: String,
    /// A shell script that adds it to the image, as root.
    pub install: Option<String>,
    pub files: Vec<File>,
    /// The profile without it. Set-up runs under this one, so that its layer is shared with every other session.
    pub project: Profile,
}

/// What the guest gets of a plan's `directory`. Either way, the host takes no program or setting from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workspace {
    Directory,
    Empty,
}

/// What a plan's `argv` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Whole,
    /// The arguments of the image's `Entrypoint`. With none, it gets the image's `Cmd`.
    OfEntrypoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Cold,
    Snapshot,
}

/// What a good end is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// The work finishes. A stop cuts it short, which is no success.
    UntilDone,
    /// It is stopped.
    UntilStopped,
}

/// What becomes of the workload's changes and artifacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    Saved,
    /// The session is doberman's own, and `doberman apply` must never take it for the user's.
    Dropped,
}

impl Plan {
    pub fn new(profile: Profile, directory: PathBuf) -> Self {
        Self {
            profile,
            directory,
            image: None,
            workspace: Workspace::Directory,
            commit: None,
            backend: Backend::Auto,
            start: Start::Snapshot,
            purpose: Purpose::Work,
            lifetime: Lifetime::UntilDone,
            results: Results::Saved,
            env: Vec::new(),
            output: None,
            log: None,
            argv: Vec::new(),
            command: Command::Whole,
            home: None,
            addition: None,
            listening: Vec::new(),
        }
    }

    pub(crate) fn mode(&self) -> Mode {
        match self.purpose {
            Purpose::ImageBuild => Mode::ImageBuild,
            Purpose::Work if self.profile.is_privileged() => Mode::Privileged {
                is_root: self.profile.user == User::Root,
                has_containers: self.profile.containers,
            },
            Purpose::Work => Mode::Unprivileged,
        }
    }

    /// The profile without any [`Addition`].
    pub(crate) fn project_profile(&self) -> &Profile {
        let addition = self.addition.as_ref();
        addition.map_or(&self.profile, |addition| &addition.project)
    }

    /// The variables that the user gives the workload: the profile's, then the flags'.
    pub(crate) fn granted_variables(&self) -> Vec<(String, String)> {
        self.variables_under(&self.profile)
    }

    pub(crate) fn variables_under(&self, profile: &Profile) -> Vec<(String, String)> {
        let of_profile = profile
            .env
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()));
        of_profile.chain(self.env.iter().cloned()).collect()
    }

    pub(crate) fn scrubbed_command_line(&self, secrets: &Index) -> Vec<String> {
        let arguments = self.command_line();
        arguments.iter().map(|it| secrets.scrub(it)).collect()
    }

    /// The command as text. It may hold secrets.
    pub(crate) fn command_line(&self) -> Vec<String> {
        self.argv
            .iter()
            .map(|argument| argument.to_string_lossy().into_owned())
            .collect()
    }
}
