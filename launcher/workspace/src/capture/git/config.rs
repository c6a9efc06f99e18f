//! The guest's `.git/config`: known harmless keys only, so that no credential or program enters.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Format;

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

/// Inodes, owners and ctimes differ in the guest; with these, git judges a file by its mtime and size.
/// Repacking there would only fill the disk. The identity is for users who have set none.
const GUEST: &str = "\
[core]
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
[user]
\tname = doberman
\temail = doberman@localhost
";

/// Every setting that applies on the host, in order.
#[derive(Debug)]
pub struct Config(Vec<Setting>);

#[derive(Debug)]
struct Setting {
    /// From the repository, as against the user or the system.
    is_local: bool,
    key: String,
    value: String,
}

impl Config {
    /// Parses the output of `git config --list --show-scope -z`.
    pub fn parse(listing: &[u8]) -> Self {
        let listing = String::from_utf8_lossy(listing);
        let mut fields = listing.split('\0');
        let settings = std::iter::from_fn(|| {
            let (scope, setting) = fields.next().zip(fields.next())?;
            let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
            Some(Setting {
                is_local: matches!(scope, "local" | "worktree"),
                key: key.into(),
                value: value.into(),
            })
        });
        Self(settings.collect())
    }

    fn last(&self, key: &str) -> Option<&Setting> {
        self.0.iter().rfind(|setting| setting.key == key)
    }

    pub fn format(&self) -> Format {
        let is_sha256 = self
            .last("extensions.objectformat")
            .is_some_and(|setting| setting.value == "sha256");
        if is_sha256 {
            Format::Sha256
        } else {
            Format::Sha1
        }
    }

    pub fn has_reftable(&self) -> bool {
        self.last("extensions.refstorage")
            .is_some_and(|setting| setting.value == "reftable")
    }

    pub fn work_tree(&self) -> Option<&Path> {
        self.last("core.worktree")
            .map(|setting| Path::new(&setting.value))
    }

    /// The user's own ignore file. One that the repository names could be any file of the host.
    pub fn global_ignore_file(&self) -> Option<PathBuf> {
        let named = self
            .0
            .iter()
            .rfind(|setting| setting.key == "core.excludesfile" && !setting.is_local);
        let home = std::env::home_dir();
        let Some(Setting { value, .. }) = named else {
            let config = std::env::var_os("XDG_CONFIG_HOME")
                .map(PathBuf::from)
                .filter(|path| path.is_absolute());
            return Some(
                config
                    .or_else(|| Some(home?.join(".config")))?
                    .join("git/ignore"),
            );
        };
        value
            .strip_prefix("~/")
            .map_or_else(|| Some(value.into()), |rest| Some(home?.join(rest)))
    }

    /// The guest's file, with the kept settings whose keys `is_wanted`.
    pub fn for_guest(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<u8> {
        let mut text = GUEST.to_owned();
        let mut version = 0;
        for Setting { key, value, .. } in self.0.iter().filter(|setting| is_wanted(&setting.key)) {
            let Some((header, name)) = key.rsplit_once('.') else {
                continue;
            };
            let (pattern, header) = match header.split_once('.') {
                Some((_, subsection)) if subsection.contains("://") => continue,
                Some((section, subsection)) => (
                    format!("{section}.*.{name}"),
                    format!("{section} {}", quote(subsection)),
                ),
                None => (key.clone(), header.to_owned()),
            };
            if KEPT.contains(&pattern.as_str()) {
                let _ = writeln!(
                    text,
                    "[{header}]\n\t{name} = {}",
                    quote(&without_credentials(value))
                );
                version |= u8::from(key.starts_with("extensions."));
            }
        }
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
