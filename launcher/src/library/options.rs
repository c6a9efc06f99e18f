//! What a new session is made of.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::error::REPORT_VARIABLE;

/// How to start a [`Session`](super::Session). Each setting is a flag of `doberman start`.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(super) program: PathBuf,
    workspace: PathBuf,
    /// A later one of the same name replaces an earlier one.
    settings: Vec<(&'static str, OsString)>,
    allow: Vec<String>,
    env: Vec<(String, String)>,
    is_cold: bool,
}

/// The VMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Firecracker where KVM works, otherwise QEMU.
    Auto,
    Firecracker,
    Qemu,
}

impl Options {
    /// A session on a copy of `workspace`, under the `review` profile.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            program: "doberman".into(),
            workspace: workspace.into(),
            settings: Vec::new(),
            allow: Vec::new(),
            env: Vec::new(),
            is_cold: false,
        }
    }

    /// The `doberman` program to use, in place of the one on `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self {
            program: path.into(),
            ..self
        }
    }

    /// A profile's name or path.
    pub fn profile(self, profile: impl AsRef<OsStr>) -> Self {
        self.set("profile", profile)
    }

    /// An image, in place of the profile's.
    pub fn image(self, reference: &str) -> Self {
        self.set("image", reference)
    }

    pub fn backend(self, backend: Backend) -> Self {
        let name = match backend {
            Backend::Auto => "auto",
            Backend::Firecracker => "firecracker",
            Backend::Qemu => "qemu",
        };
        self.set("backend", name)
    }

    /// One more destination that the gate allows.
    pub fn allow(mut self, host: &str, port: u16) -> Self {
        self.allow.push(format!("{host}:{port}"));
        self
    }

    /// A variable for the guest. A secret taints the session from its start; it appears on no command line.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Ends the session after this long, in place of the profile's limit.
    pub fn timeout(self, limit: Duration) -> Self {
        self.set("timeout", format!("{}ms", limit.as_millis()))
    }

    /// Where the results go, in place of the session's own folder.
    pub fn output(self, directory: impl AsRef<Path>) -> Self {
        self.set("output", directory.as_ref())
    }

    /// Where the log goes, in place of the session's own folder.
    pub fn log(self, file: impl AsRef<Path>) -> Self {
        self.set("log", file.as_ref())
    }

    /// Takes exactly this commit, without the working tree's changes.
    pub fn commit(self, revision: &str) -> Self {
        self.set("commit", revision)
    }

    /// Boots the guest, rather than restore its snapshot.
    pub fn cold(self) -> Self {
        Self {
            is_cold: true,
            ..self
        }
    }

    pub(super) fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The `doberman start` for these options.
    pub(super) fn start_command(&self, program: &Path, report: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .args(["start", "--json"])
            .env(REPORT_VARIABLE, report)
            .stdin(Stdio::null());
        for (name, value) in &self.settings {
            let mut flag = OsString::from(format!("--{name}="));
            flag.push(value);
            command.arg(flag);
        }
        for destination in &self.allow {
            command.arg(format!("--allow={destination}"));
        }
        // Other users can read a command line, but not an environment.
        for (number, (name, value)) in self.env.iter().enumerate() {
            let carrier = format!("DOBERMAN_GUEST_VALUE_{number}");
            command
                .arg(format!("--env-from={carrier}:{name}"))
                .env(carrier, value);
        }
        if self.is_cold {
            command.arg("--cold");
        }
        command.arg("--").arg(&self.workspace);
        command
    }

    fn set(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.settings.retain(|(earlier, _)| *earlier != name);
        self.settings.push((name, value.as_ref().to_owned()));
        self
    }
}

/// Variables may be secrets, and are left out.
impl fmt::Debug for Options {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Options")
            .field("workspace", &self.workspace)
            .field("settings", &self.settings)
            .field("allow", &self.allow)
            .finish_non_exhaustive()
    }
}
