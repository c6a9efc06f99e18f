//! Git's settings on the host, and the guest's `.git/config`.
//!
//! Only known harmless keys are passed on, so that no credential enters and none of the host's
//! programs is named.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use doberman_protocol::LFS_FILTER;

use super::object_id::Format;

/// Keys that enter, as `section.key` or, where there is a subsection, `section.*.key`.
const KEPT: [&str; 20] = [
    "branch.*.merge",
    "branch.*.remote",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.partialclone",
    "remote.*.fetch",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.pushurl",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
    "submodule.active",
    "user.email",
    "user.name",
];

/// Of any other key only the last value enters, since `git config` refuses to set one that has several.
const MULTIVALUED: [&str; 5] = [
    "branch.*.merge",
    "remote.*.fetch",
    "remote.*.pushurl",
    "remote.*.url",
    "submodule.active",
];
/// For users who have set none.
const IDENTITY: [&str; 2] = ["user.name\ndoberman", "user.email\ndoberman@localhost"];

/// Inodes, owners and ctimes differ in the guest; with these, git judges a file by its mtime and size.
/// Repacking there would only fill the disk.
const GUEST: &str = "\
[core]
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
";

/// What `@{upstream}` and the user's `includeIf "hasconfig:…"` go by.
const ABOUT_REMOTES: [&str; 4] = [
    "branch.*.merge",
    "branch.*.remote",
    "remote.*.fetch",
    "remote.*.url",
];
/// They are passed in the environment, which has limited room.
const MAX_ABOUT_REMOTES_BYTES: usize = 64 << 10;

/// The settings that apply on the host. A later one counts more, and the repository's count most.
#[derive(Debug, Default)]
pub struct Config {
    /// From the user and the system.
    global: Vec<Setting>,
    /// From the repository.
    local: Vec<Setting>,
}

#[derive(Debug)]
struct Setting {
    section: String,
    subsection: Option<String>,
    name: String,
    value: String,
}

impl Setting {
    /// Parses `KEY\nVALUE`. A key alone means true.
    fn parse(text: &str) -> Option<Self> {
        let (key, value) = text.split_once('\n').unwrap_or((text, "true"));
        let (header, name) = key.rsplit_once('.')?;
        let mut parts = header.splitn(2, '.');
        Some(Self {
            section: parts.next()?.to_owned(),
            subsection: parts.next().map(str::to_owned),
            name: name.to_owned(),
            value: value.to_owned(),
        })
    }

    fn key_with(&self, subsection: Option<&str>) -> String {
        match subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    fn key(&self) -> String {
        self.key_with(self.subsection.as_deref())
    }

    /// Whether it is one of `patterns`. A subsection that is a URL may hold a credential, and never is.
    fn is_among(&self, patterns: &[&str]) -> bool {
        let pattern = match &self.subsection {
            Some(subsection) if subsection.contains("://") => return false,
            Some(_) => self.key_with(Some("*")),
            None => self.key(),
        };
        patterns.contains(&pattern.as_str())
    }

    fn header(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("[{} {}]", self.section, quote(subsection)),
            None => format!("[{}]", self.section),
        }
    }
}

/// The settings in the output of `git config --list --show-scope -z` whose scope `is_wanted`.
fn parse_listing(listing: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
    let listing = String::from_utf8_lossy(listing);
    let mut fields = listing.split('\0');
    let mut settings = Vec::new();
    while let Some(scope) = fields.next()
        && let Some(text) = fields.next()
    {
        if is_wanted(scope) {
            settings.extend(Setting::parse(text));
        }
    }
    settings
}

fn last_value<'a>(settings: &'a [Setting], key: &str) -> Option<&'a str> {
    let setting = settings.iter().rfind(|setting| setting.key() == key)?;
    Some(&setting.value)
}

impl Config {
    /// Adds a listing of one of the repository's files.
    pub fn add_local(&mut self, listing: &[u8]) {
        self.local.extend(parse_listing(listing, |_| true));
    }

    /// Adds the user's and the system's part of a whole listing.
    pub fn add_global(&mut self, listing: &[u8]) {
        let is_users = |scope: &str| matches!(scope, "global" | "system");
        self.global.extend(parse_listing(listing, is_users));
    }

    pub fn format(&self) -> Format {
        match last_value(&self.local, "extensions.objectformat") {
            Some("sha256") => Format::Sha256,
            _ => Format::Sha1,
        }
    }

    pub fn has_reftable(&self) -> bool {
        last_value(&self.local, "extensions.refstorage") == Some("reftable")
    }

    /// Whether `config.worktree` counts.
    pub fn has_worktree_settings(&self) -> bool {
        let value = last_value(&self.local, "extensions.worktreeconfig");
        let value = value.unwrap_or_default().to_ascii_lowercase();
        matches!(value.as_str(), "true" | "yes" | "on" | "1")
    }

    pub fn work_tree(&self) -> Option<&Path> {
        last_value(&self.local, "core.worktree").map(Path::new)
    }

    /// One that the repository names could be any file of the host, and does not count.
    pub fn users_ignore_file(&self) -> Option<PathBuf> {
        if let Some(named) = last_value(&self.global, "core.excludesfile") {
            return match named.strip_prefix("~/") {
                Some(in_home) => Some(std::env::home_dir()?.join(in_home)),
                None => Some(named.into()),
            };
        }
        let settings = match std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
            Some(named) if named.is_absolute() => named,
            _ => std::env::home_dir()?.join(".config"),
        };
        Some(settings.join("git/ignore"))
    }

    /// The file that git reads on the host. No text of the repository's is in it.
    pub fn for_view(&self) -> String {
        let mut text = "[core]\n\trepositoryformatversion = 1\n[extensions]\n".to_owned();
        if self.format() == Format::Sha256 {
            text.push_str("\tobjectformat = sha256\n");
        }
        if self.has_reftable() {
            text.push_str("\trefstorage = reftable\n");
        }
        text
    }

    /// The only keys and values of the repository's that git gets on the host.
    pub fn about_remotes(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        let mut bytes = 0;
        for setting in &self.local {
            if !setting.is_among(&ABOUT_REMOTES) {
                continue;
            }
            let key = setting.key();
            bytes += key.len() + setting.value.len();
            if bytes > MAX_ABOUT_REMOTES_BYTES {
                break;
            }
            settings.push((key, without_credentials(&setting.value)));
        }
        settings
    }

    /// The settings that shape a commit of the user's: who made it, and its line ends.
    pub fn about_commits(&self) -> Vec<(String, String)> {
        let identity: Vec<_> = IDENTITY.into_iter().filter_map(Setting::parse).collect();
        let keys = ["user.name", "user.email", "core.autocrlf"];
        let value_of = |key: &str| {
            let mut scopes = [&self.local, &self.global, &identity].into_iter();
            let value = scopes.find_map(|settings| last_value(settings, key))?;
            Some((key.to_owned(), value.to_owned()))
        };
        keys.into_iter().filter_map(value_of).collect()
    }

    /// The guest's file, with the kept settings whose keys `is_wanted`.
    pub fn for_guest(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<u8> {
        let mut text = GUEST.to_owned();
        let _ = writeln!(text, "[filter \"lfs\"]");
        for step in ["clean", "smudge"] {
            let _ = writeln!(text, "\t{step} = sh {LFS_FILTER} {step}");
        }

        let identity: Vec<_> = IDENTITY.into_iter().filter_map(Setting::parse).collect();
        let mut seen = HashSet::new();
        let mut settings = Vec::new();
        for setting in identity.iter().chain(&self.global).chain(&self.local).rev() {
            let counts = seen.insert(setting.key()) || setting.is_among(&MULTIVALUED);
            if counts && setting.is_among(&KEPT) && is_wanted(&setting.key()) {
                settings.push(setting);
            }
        }
        let mut has_extensions = false;
        for setting in settings.into_iter().rev() {
            let value = quote(&without_credentials(&setting.value));
            let _ = writeln!(text, "{}\n\t{} = {value}", setting.header(), setting.name);
            has_extensions |= setting.section == "extensions";
        }
        let version = u8::from(has_extensions);
        format!("[core]\n\trepositoryformatversion = {version}\n{text}").into_bytes()
    }
}

fn quote(value: &str) -> String {
    format!(
        "\"{}\"",
        value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

/// A URL without its user, password and query. Over SSH the user is no secret, and is needed.
fn without_credentials(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else {
        return value.to_owned();
    };
    let (user, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    let place = place.split(['?', '#']).next().unwrap_or_default();
    match user.split(':').next() {
        Some(user) if !user.is_empty() && scheme.contains("ssh") => {
            format!("{scheme}://{user}@{place}")
        }
        _ => format!("{scheme}://{place}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_every_place_for_a_credential() {
        for (url, kept) in [
            (
                "https://user:word@example.com/a.git",
                "https://example.com/a.git",
            ),
            (
                "https://word@example.com/a.git",
                "https://example.com/a.git",
            ),
            (
                "https://user:w/o@rd@example.com/a.git",
                "https://example.com/a.git",
            ),
            (
                "https://example.com/a.git?token=word",
                "https://example.com/a.git",
            ),
            (
                "ssh://git:word@example.com/a.git",
                "ssh://git@example.com/a.git",
            ),
            ("git@example.com:a.git", "git@example.com:a.git"),
        ] {
            assert_eq!(without_credentials(url), kept);
        }
    }
}
