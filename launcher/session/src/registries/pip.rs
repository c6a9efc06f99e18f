//! pip, uv and Poetry: the index and extra indexes of `pip.conf` and the `PIP_` variables, or else uv's index.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use doberman_profiles::Registry;

use super::GuestSettings;
use super::host::Host;
use super::probe::Probe;
use super::source::{Seen, Source};

/// The label of an index that is searched beside the main one.
const EXTRA: &str = "extra";

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let settings = settings(host);
    let get = |key: &str| {
        let variable = host.variable(&format!("PIP_{}", key.replace('-', "_").to_uppercase()));
        let in_file = |section: &str| {
            settings
                .get(&(section.to_owned(), key.to_owned()))
                .map(|value| value.trim())
        };
        variable
            .or_else(|| in_file("install"))
            .or_else(|| in_file("global"))
            .filter(|value| !value.is_empty())
    };
    let default = || {
        ["pip3", "pip"]
            .iter()
            .find_map(|program| host.default_of(program, default_index))
    };
    let index = get("index-url").map(str::to_owned);
    let index = index.or_else(|| index_of_uv(host)).or_else(default);
    let extra = get("extra-index-url")
        .unwrap_or_default()
        .split_whitespace()
        .map(|url| (url, EXTRA));
    let mut sources = Vec::new();
    if index.is_none() {
        sources = host.image.sources(Registry::Pip, "index", "");
    }
    for (url, label) in index
        .as_deref()
        .map(|url| (url, ""))
        .into_iter()
        .chain(extra)
    {
        let Some(mut source) = Source::parse(url, label)? else {
            continue;
        };
        host.add_netrc_login(&mut source);
        source.ca_file = get("cert")
            .and_then(|path| host.trusted(path))
            .filter(|path| path.is_file());
        sources.push(source);
    }
    Ok(sources)
}

fn index_of_uv(host: &Host) -> Option<String> {
    let variables = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"];
    if let Some(index) = variables.iter().find_map(|name| host.variable(name)) {
        return Some(index.to_owned());
    }
    let file: toml::Table = host.read(host.config("uv/uv.toml")).parse().ok()?;
    let indexes = file.get("index").and_then(toml::Value::as_array);
    let is_default = |index: &&toml::Value| index.get("default") == Some(&true.into());
    let default = indexes.into_iter().flatten().find(is_default);
    let url = default.map_or(file.get("index-url"), |index| index.get("url"));
    Some(url?.as_str()?.to_owned())
}

/// pip tells its default nowhere but in its help.
fn default_index(mut pip: Command) -> Option<String> {
    let help = String::from_utf8(
        pip.args(["download", "--help"])
            .env("COLUMNS", "500")
            .output()
            .ok()?
            .stdout,
    )
    .ok()?;
    let (_, default) = help
        .split_once("--index-url <url>")?
        .1
        .split_once("(default")?;
    Some(
        default
            .split_once(')')?
            .0
            .trim_start_matches(':')
            .trim()
            .to_owned(),
    )
}

/// By section and key. A virtual environment's own file is left out: it belongs to a project.
fn settings(host: &Host) -> BTreeMap<(String, String), String> {
    let chosen = host.variable("PIP_CONFIG_FILE").map(PathBuf::from);
    let mut files = vec![host.etc.join("xdg/pip/pip.conf"), host.etc.join("pip.conf")];
    match chosen {
        Some(chosen) if chosen.as_os_str() == "/dev/null" => files.clear(),
        Some(chosen) if chosen.exists() => files.push(chosen),
        _ => files.extend([host.home(".pip/pip.conf"), host.config("pip/pip.conf")]),
    }
    let mut settings = BTreeMap::<_, String>::new();
    for file in files {
        let mut place = (String::new(), String::new());
        for line in host
            .read(file)
            .lines()
            .filter(|line| !line.trim().starts_with(['#', ';']))
        {
            if let Some(section) = line.trim().strip_prefix('[') {
                place = (section.trim_end_matches(']').to_owned(), String::new());
            } else if line.starts_with([' ', '\t']) && !place.1.is_empty() && !line.contains(" = ")
            {
                settings.entry(place.clone()).or_default().push_str(line);
            } else if let Some((key, value)) = line.split_once(['=', ':']) {
                place.1 = key.trim().to_lowercase().replace('_', "-");
                settings.insert(place.clone(), value.to_owned());
            }
        }
    }
    settings
}

pub async fn sample(probe: &mut Probe<'_>) {
    for project in ["six/", "iniconfig/"] {
        let Some((page, html)) = probe.document(project, "text/html").await else {
            continue;
        };
        let link = html
            .rsplit_once("href=")
            .and_then(|(_, rest)| rest.split(['"', '\'']).nth(1));
        if let Some(Ok(file)) = link.map(|link| page.join(&link.replace("&amp;", "&"))) {
            probe.download(file).await;
        }
    }
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let list = |label| {
        sources
            .iter()
            .filter(|source| source.label == label)
            .map(Seen::url_with_login)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let plain = sources
        .iter()
        .filter(|source| source.url.scheme() == "http")
        .map(|source| source.url.authority());
    let variables = [
        ("PIP_INDEX_URL", list("")),
        ("PIP_EXTRA_INDEX_URL", list(EXTRA)),
        ("PIP_TRUSTED_HOST", plain.collect::<Vec<_>>().join(" ")),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
        ("UV_INDEX_URL", list("")),
        ("UV_EXTRA_INDEX_URL", list(EXTRA)),
    ];
    for (name, value) in variables {
        guest.set(name, value);
    }
}
