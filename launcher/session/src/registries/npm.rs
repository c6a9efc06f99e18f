//! npm: the default and scoped registries of the user's and the global `npmrc`, and that of Yarn 1.

use std::collections::BTreeMap;
use std::path::PathBuf;

use data_encoding::BASE64;
use doberman_profiles::Registry;
use serde_json::Value;
use url::Url;

use super::host::Host;
use super::probe::Probe;
use super::source::{Form, Login, Source};

/// The label of Yarn 1's own registry.
pub const YARN: &str = "yarn";

type Settings = BTreeMap<String, String>;

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let settings = settings(host);
    let default = settings.get("registry").cloned().or_else(|| {
        host.default_of("npm", |mut npm| {
            let output = npm
                .args(["config", "get", "registry", "--no-update-notifier"])
                .output()
                .ok()?;
            Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
                .filter(|_| output.status.success())
        })
    });
    let scoped = settings
        .iter()
        .filter_map(|(key, url)| Some((url, key.strip_suffix(":registry")?)));
    let mut sources = Vec::new();
    for (url, scope) in default.iter().map(|url| (url, "")).chain(scoped) {
        let Some(mut source) = Source::parse(url, scope)? else {
            continue;
        };
        source.login = source.login.or_else(|| login(&settings, &source.url));
        source.ca_file = settings.get("cafile").and_then(|path| host.trusted(path));
        sources.push(source);
    }

    let of_image = host.image.sources(Registry::Npm, "registry", "");
    let own = sources.iter().find(|source| source.label.is_empty());
    let has_mirror = own.is_some_and(|own| of_image.iter().all(|usual| usual.url != own.url));
    if own.is_none() {
        sources.extend(of_image);
    }
    // Whoever has set a mirror does not mean to open another registry beside it.
    if !has_mirror {
        sources.extend(host.image.sources(Registry::Npm, YARN, YARN));
    }
    Ok(sources)
}

/// The files' settings, and over them the environment's.
fn settings(host: &Host) -> Settings {
    let from_variable = |(name, value): (&String, &String)| {
        let key = name
            .get(11..)
            .filter(|_| name.to_ascii_lowercase().starts_with("npm_config_"))?;
        Some((
            if key.starts_with("//") {
                key.to_owned()
            } else {
                key.to_lowercase()
            },
            value.clone(),
        ))
    };
    // Under `npm run`, npm exports the project's own settings in lower case.
    let under_npm =
        host.variable("npm_lifecycle_event").is_some() || host.variable("npm_command").is_some();
    let variables = host
        .variables
        .iter()
        .filter(|(name, value)| !(value.is_empty() || under_npm && name.starts_with("npm_")));
    let variables: Settings = variables.filter_map(from_variable).collect();

    let node_prefix = || {
        Some(
            host.program("node")?
                .canonicalize()
                .ok()?
                .parent()?
                .parent()?
                .to_owned(),
        )
    };
    let prefix = variables
        .get("prefix")
        .map(PathBuf::from)
        .or_else(node_prefix);
    let global = variables
        .get("globalconfig")
        .map(PathBuf::from)
        .or_else(|| Some(prefix?.join("etc/npmrc")));
    let user = variables
        .get("userconfig")
        .map_or_else(|| host.home(".npmrc"), PathBuf::from);
    let mut settings = Settings::new();
    for file in [host.etc.join("npmrc")]
        .into_iter()
        .chain(global)
        .chain([user])
    {
        let text = host.read(file);
        for (key, value) in text
            .lines()
            .filter(|line| !line.trim().starts_with([';', '#']))
            .filter_map(|line| line.split_once('='))
        {
            let value = value
                .split(" ;")
                .next()
                .unwrap_or_default()
                .trim()
                .trim_matches(['"', '\'']);
            settings.insert(host.expand(key.trim()), host.expand(value));
        }
    }
    settings.extend(variables);
    settings.retain(|_, value| !value.is_empty());
    settings
}

/// The login for the longest prefix of the URL that has one.
fn login(settings: &Settings, url: &Url) -> Option<Login> {
    let whole = without_scheme(url);
    let prefixes = whole
        .rmatch_indices('/')
        .flat_map(|(slash, _)| [&whole[..=slash], &whole[..slash]]);
    prefixes
        .filter(|prefix| prefix.len() > 2)
        .find_map(|prefix| {
            let get = |key: &str| settings.get(&format!("{prefix}:{key}"));
            let decoded = |key| String::from_utf8(BASE64.decode(get(key)?.as_bytes()).ok()?).ok();
            let token = get("_authToken").map(|token| Login::new(Form::Bearer, token));
            token
                .or_else(|| {
                    decoded("_auth")?
                        .split_once(':')
                        .map(|(user, password)| Login::basic(user, password))
                })
                .or_else(|| Some(Login::basic(get("username")?, &decoded("_password")?)))
        })
}

pub fn without_scheme(url: &Url) -> &str {
    &url.as_str()[url.scheme().len() + 1..]
}

pub async fn sample(probe: &mut Probe<'_>) {
    for package in ["ms", "is-number"] {
        let Some((_, text)) = probe
            .document(package, "application/vnd.npm.install-v1+json, */*")
            .await
        else {
            continue;
        };
        let document: Value = serde_json::from_str(&text).unwrap_or_default();
        let latest =
            &document["versions"][document["dist-tags"]["latest"].as_str().unwrap_or_default()];
        probe.has_signatures |= latest["dist"]["signatures"].is_array();
        if let Some(Ok(tarball)) = latest["dist"]["tarball"].as_str().map(Url::parse) {
            probe.download(tarball).await;
        }
    }
}
