//! The host's variables, files and programs, without those that the workspace could have supplied.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use doberman_host::{Programs, Untrusted};
use doberman_images::Store;

use super::image::ImageClients;
use super::memory;
use super::source::Source;

pub struct Host {
    pub store: Store,
    pub variables: BTreeMap<String, String>,
    pub etc: PathBuf,
    pub untrusted: Untrusted,
    /// For what the host has no setting or program for.
    pub image: Arc<ImageClients>,
}

impl Host {
    pub fn this(untrusted: &Untrusted, store: &Store, image: ImageClients) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self {
            store: store.clone(),
            variables: std::env::vars_os().filter_map(text).collect(),
            etc: "/etc".into(),
            untrusted: untrusted.clone(),
            image: Arc::new(image),
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// The path in a variable, or else `default` under the home directory.
    pub fn path(&self, variable: &str, default: &str) -> PathBuf {
        self.variable(variable)
            .map_or_else(|| self.home(default), PathBuf::from)
    }

    pub fn home(&self, path: &str) -> PathBuf {
        Path::new(self.variable("HOME").unwrap_or_default()).join(path)
    }

    /// A path under the user's configuration directory.
    pub fn config(&self, path: &str) -> PathBuf {
        self.path("XDG_CONFIG_HOME", ".config").join(path)
    }

    /// Replaces each `${NAME}`.
    pub fn expand(&self, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, (name, after))) = text
            .split_once("${")
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let value = self.variable(name.trim_end_matches('?'));
            expanded.extend([before, value.unwrap_or_default()]);
            text = after;
        }
        expanded + text
    }

    /// Gives a source without a login the one in the user's `.netrc`.
    pub(super) fn add_netrc_login(&self, source: &mut Source) {
        source.add_netrc_login(&self.read(self.path("NETRC", ".netrc")));
    }

    /// The real path of something that exists outside the workspace.
    pub fn trusted(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = path.as_ref();
        if !path.is_absolute() || !path.exists() {
            return None;
        }
        self.untrusted.resolve_outside(path).ok()
    }

    /// A settings file; empty if there is none.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let bytes = self
            .trusted(path)
            .and_then(|path| fs::read(path).ok())
            .unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned()
    }

    /// The settings files in a directory, in order.
    pub fn files_in(&self, directory: &str) -> Vec<PathBuf> {
        let directory = self.etc.join(directory);
        doberman_host::dirs::names_in(&directory)
            .into_iter()
            .map(|name| directory.join(name))
            .collect()
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        self.programs().find(name).ok()
    }

    /// The registry that `program` uses when nothing is set, as `ask` finds it out by running it.
    pub fn default_of(
        &self,
        program: &str,
        ask: impl FnOnce(Command) -> Option<String>,
    ) -> Option<String> {
        let path = self.program(program)?;
        let key = format!(
            "default {} {}",
            path.display(),
            fs::metadata(&path).ok()?.mtime()
        );
        memory::recall(&self.store, &key, || {
            let mut command = Command::new(&path);
            let kept = self.variables.iter().filter(|(name, _)| is_harmless(name));
            command
                .env_clear()
                .envs(kept)
                .env("PATH", self.programs().search_path());
            command
                .current_dir("/")
                .stdin(Stdio::null())
                .stderr(Stdio::null());
            // A login must not reach the store.
            ask(command).filter(|url| !url.contains('@'))
        })
    }

    /// The user and password for `host` in text of the `.netrc` format. apt's may name more than a host.
    pub fn netrc_login(text: &str, host: &str) -> Option<(String, String)> {
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        let is_host = |machine: &str| {
            machine
                .rsplit("://")
                .next()
                .and_then(|rest| rest.split([':', '/']).next())
                == Some(host)
        };
        let mut entries = words.split(|word| ["machine", "default"].contains(word));
        let entry = entries.find(|entry| entry.first().is_some_and(|machine| is_host(machine)))?;
        let field = |name| {
            entry[1..]
                .chunks_exact(2)
                .find(|pair| pair[0] == name)
                .map(|pair| pair[1].to_owned())
        };
        Some((field("login")?, field("password")?))
    }

    fn programs(&self) -> Programs {
        Programs::on_path(
            self.variable("PATH").unwrap_or_default().as_ref(),
            &self.untrusted,
        )
    }
}

/// What a client needs to start and to reach the network. Others, such as `NODE_OPTIONS` or
/// `PYTHONPATH`, can make it load the workspace's code.
fn is_harmless(variable: &str) -> bool {
    const KEPT: [&str; 8] = [
        "HOME",
        "PYENV_ROOT",
        "RUSTUP_HOME",
        "VOLTA_HOME",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "CARGO_HTTP_CAINFO",
        "LANG",
    ];
    KEPT.contains(&variable) || variable.to_ascii_lowercase().ends_with("_proxy")
}
