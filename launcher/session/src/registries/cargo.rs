//! cargo: the default registry or its replacement, and named registries, where they have a sparse index.

use std::collections::BTreeSet;
use std::process::Command;

use doberman_profiles::Registry;
use doberman_protocol::Placement;
use serde_json::Value;
use toml::Table;
use url::Url;

use super::GuestSettings;
use super::host::Host;
use super::probe::Probe;
use super::source::{Form, Login, Seen, Source};

/// cargo's own name for its default registry.
const DEFAULT: &str = "crates-io";
/// The label of the default registry's replacement.
const MIRROR: &str = "doberman-mirror";
/// Every directory's parent, so cargo finds it whatever `CARGO_HOME` is.
const GUEST_FILE: &str = "/.cargo/config.toml";
const MAX_REPLACEMENTS: usize = 8;

struct Settings<'a> {
    host: &'a Host,
    files: [Table; 2],
}

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let settings = Settings {
        host,
        files: [read(host, "credentials")?, read(host, "config")?],
    };
    let in_file = settings.files[1]
        .get("registries")
        .and_then(toml::Value::as_table)
        .into_iter()
        .flat_map(Table::keys);
    let in_variable = |name: &String| {
        Some(
            name.strip_prefix("CARGO_REGISTRIES_")?
                .strip_suffix("_INDEX")?
                .to_lowercase()
                .replace('_', "-"),
        )
    };
    let names: BTreeSet<_> = in_file
        .cloned()
        .chain(host.variables.keys().filter_map(in_variable))
        .collect();
    let mut indexes: Vec<_> = names
        .iter()
        .filter_map(|name| {
            Some((
                name.as_str(),
                name.as_str(),
                settings.get(&["registries", name, "index"])?,
            ))
        })
        .collect();

    let chain = std::iter::successors(Some(DEFAULT.to_owned()), |name| {
        settings.get(&["source", name, "replace-with"])
    });
    let last = chain.take(MAX_REPLACEMENTS).last().unwrap_or_default();
    let mut sources = Vec::new();
    if last == DEFAULT {
        match host.default_of("cargo", default_index) {
            Some(index) => indexes.push(("", "", index)),
            None => sources = host.image.sources(Registry::Cargo, "index", ""),
        }
    } else {
        let index = settings
            .get(&["source", &last, "registry"])
            .or_else(|| settings.get(&["registries", &last, "index"]));
        indexes.extend(index.map(|index| (MIRROR, last.as_str(), index)));
    }

    for (label, name, index) in indexes {
        let Some(url) = index.strip_prefix("sparse+") else {
            host.store.notices().note(format_args!(
                "cargo's registry \"{name}\" is left out: its index is a git repository"
            ));
            continue;
        };
        let Some(mut source) = Source::parse(url, label)? else {
            continue;
        };
        // The default registry's token can only publish, so it is never looked up.
        source.login = settings
            .get(&["registries", name, "token"])
            .map(|token| Login::new(Form::Verbatim, &token));
        source.ca_file = settings
            .get(&["http", "cainfo"])
            .and_then(|path| host.trusted(path));
        sources.push(source);
    }
    Ok(sources)
}

impl Settings<'_> {
    fn get(&self, key: &[&str]) -> Option<String> {
        let variable = format!("CARGO_{}", key.join("_").replace('-', "_").to_uppercase());
        let (first, rest) = key.split_first()?;
        let mut in_files = self.files.iter().filter_map(|file| {
            rest.iter()
                .try_fold(file.get(*first)?, |value, part| value.get(part))
        });
        self.host
            .variable(&variable)
            .or_else(|| in_files.find_map(toml::Value::as_str))
            .map(str::to_owned)
    }
}

fn read(host: &Host, name: &str) -> Result<Table, String> {
    let old = host.path("CARGO_HOME", ".cargo").join(name);
    let path = if old.exists() {
        old
    } else {
        old.with_extension("toml")
    };
    // The parser's own message would quote a line, which may hold a token.
    host.read(&path)
        .parse()
        .map_err(|_| format!("{} is not valid TOML", path.display()))
}

/// cargo never prints its default index, but names a directory after that host when it resolves a crate.
fn default_index(mut cargo: Command) -> Option<String> {
    let scratch = tempfile::tempdir().ok()?;
    let manifest = scratch.path().join("Cargo.toml");
    let project = "[package]\nname = 'probe'\nversion = '0.0.0'\n[lib]\npath = 'lib.rs'\n[dependencies]\nitoa = '1'\n[workspace]\n";
    std::fs::write(&manifest, project).ok()?;
    cargo
        .env("CARGO_HOME", scratch.path())
        .envs([("CARGO_NET_RETRY", "0"), ("CARGO_HTTP_TIMEOUT", "10")]);
    cargo
        .args(["generate-lockfile", "--manifest-path"])
        .arg(manifest)
        .output()
        .ok()?;
    let indexes = scratch.path().join("registry/index");
    let name = doberman_host::dirs::names_in(&indexes)
        .into_iter()
        .find(|name| indexes.join(name).join("config.json").exists())?;
    Some(format!("sparse+https://{}/", name.rsplit_once('-')?.0))
}

pub async fn sample(probe: &mut Probe<'_>) {
    let Some((_, text)) = probe.document("config.json", "*/*").await else {
        return;
    };
    let config: Value = serde_json::from_str(&text).unwrap_or_default();
    let Some(base) = config["dl"].as_str() else {
        return;
    };
    let template = if base.contains('{') {
        base.to_owned()
    } else {
        format!("{base}/{{crate}}/{{version}}/download")
    };
    for (name, prefix, version) in [("itoa", "it/oa", "1.0.0"), ("cfg-if", "cf/g-", "1.0.0")] {
        let markers = [
            ("{crate}", name),
            ("{version}", version),
            ("{prefix}", prefix),
            ("{lowerprefix}", prefix),
            ("{sha256-checksum}", name),
        ];
        if let Ok(url) = Url::parse(
            &markers
                .iter()
                .fold(template.clone(), |url, (marker, value)| {
                    url.replace(marker, value)
                }),
        ) {
            probe.download(url).await;
        }
    }
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let mut file = vec!["[registry]\nglobal-credential-providers = [\"cargo:token\"]".to_owned()];
    let quoted = |text: &str| toml::Value::from(text).to_string();
    for source in sources.iter().filter(|source| !source.label.is_empty()) {
        // cargo refuses two names for one index, so a replacement that has its own name keeps that.
        let named = sources
            .iter()
            .find(|other| other.url == source.url)
            .unwrap_or(source);
        if source.label == MIRROR {
            file.push(format!(
                "[source.{DEFAULT}]\nreplace-with = {}",
                quoted(named.label)
            ));
        }
        if named.label == source.label {
            file.push(format!(
                "[registries.{}]\nindex = {}",
                quoted(source.label),
                quoted(&format!("sparse+{}", source.url))
            ));
            file.extend(
                source
                    .login
                    .map(|(_, placeholder)| format!("token = {}", quoted(placeholder))),
            );
        }
    }
    if file.len() > 1 {
        guest.add_file(Placement::Always, GUEST_FILE, file.join("\n") + "\n");
    }
}
