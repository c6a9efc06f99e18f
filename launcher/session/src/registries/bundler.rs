//! Bundler and `gem`: the default source or its mirror, and each source for which Bundler has a login.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use doberman_profiles::Registry;
use doberman_protocol::Placement;

use super::GuestSettings;
use super::host::Host;
use super::probe::Probe;
use super::source::{Login, Origin, Seen, Source};

const CONFIG: &str = ".bundle/config";
/// A mirror's label is its whole key, which goes on with `ALL` or with the source that it stands for.
const MIRROR: &str = "BUNDLE_MIRROR__";
/// The label of the mirror for `gem` itself, or of the image's own source.
const DEFAULT: &str = "";
const SAMPLES: [&str; 2] = ["gems/rake-13.0.6.gem", "gems/rack-2.2.8.gem"];

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let settings = settings(host);
    let mut sources = Vec::new();
    for (key, value) in &settings {
        if key.starts_with(MIRROR) {
            sources.extend(Source::parse(value, key)?);
        }
    }
    let defaults = host.image.sources(Registry::Bundler, "source", DEFAULT);
    let mut mirrors = sources.iter();
    if !mirrors.any(|mirror| defaults.iter().any(|it| stands_for(&mirror.label, it))) {
        sources.extend(defaults);
        sources.extend(host.image.sources(Registry::Bundler, "index", DEFAULT));
        sources.dedup_by(|later, earlier| later.url == earlier.url);
    }
    for (key, value) in &settings {
        let Some(name) = host_of_login(key) else {
            continue;
        };
        let is_there = |source: &Source| source.origin == Origin::Host && source.host() == name;
        if !sources.iter().any(is_there) {
            sources.extend(Source::parse(&format!("https://{name}/"), key)?);
        }
        let (user, password) = value.split_once(':').unwrap_or((value, ""));
        for source in sources.iter_mut().filter(|source| is_there(source)) {
            source.login = Some(Login::basic(user, password));
        }
    }
    Ok(sources)
}

/// The file's settings, and over them the environment's.
fn settings(host: &Host) -> BTreeMap<String, String> {
    let file = host.read(host.path("BUNDLE_USER_CONFIG", CONFIG));
    let lines = file.lines().filter_map(|line| line.split_once(": "));
    let variables = host.variables.iter().map(|(key, value)| (&**key, &**value));
    let unquoted = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
    let all = lines.chain(variables);
    all.map(|(key, value)| (unquoted(key), unquoted(value)))
        .filter(|(key, _)| key.starts_with("BUNDLE_"))
        .collect()
}

/// Bundler writes a dot as two underscores, and a dash as three.
fn decoded(key: &str) -> String {
    key.replace("___", "-").replace("__", ".").to_lowercase()
}

fn stands_for(label: &str, source: &Source) -> bool {
    let mirrored = decoded(label.strip_prefix(MIRROR).unwrap_or_default());
    let mirrored = mirrored.trim_end_matches('/');
    let url = source.url.as_str().trim_end_matches('/');
    ["all", url, source.host()].contains(&mirrored)
}

/// A key that is a host's name holds a login. Bundler's own dotted keys start with one of a few words.
fn host_of_login(key: &str) -> Option<String> {
    const GROUPS: [&str; 7] = [
        "build", "gem", "github", "local", "mirror", "override", "plugin",
    ];
    let name = decoded(key.strip_prefix("BUNDLE_")?);
    let (first, rest) = name.split_once('.')?;
    let is_setting = GROUPS.contains(&first) && (first != "gem" || !rest.contains('.'));
    let is_name = name.parse::<doberman_profiles::HostName>().is_ok();
    (is_name && !is_setting).then_some(name)
}

pub async fn sample(probe: &mut Probe<'_>) {
    probe.download_each(&SAMPLES).await;
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    // A string of JSON is one of YAML too.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut config = String::new();
    for source in sources.iter().filter(|source| source.label != DEFAULT) {
        let value = match source.basic_login() {
            _ if source.label.starts_with(MIRROR) => source.url_with_login(),
            Some((user, password)) => format!("{user}:{password}"),
            None => continue,
        };
        let _ = writeln!(config, "{}: {}", source.label, quoted(&value));
    }
    if !config.is_empty() {
        guest.add_file(Placement::Home, CONFIG, format!("---\n{config}"));
    }
    // `gem` knows no mirrors, and the source that it would use is not open.
    let mirror = sources.iter().find(|it| it.label.starts_with(MIRROR));
    if let Some(mirror) = mirror.filter(|_| sources.iter().all(|it| it.label != DEFAULT)) {
        let file = format!(":sources:\n- {}\n", quoted(&mirror.url_with_login()));
        guest.add_file(Placement::Home, ".gemrc", file);
    }
}
