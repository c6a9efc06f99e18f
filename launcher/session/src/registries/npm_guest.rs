//! Points the guest's npm, pnpm, Yarn and corepack at npm's registries.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use data_encoding::BASE64;
use doberman_profiles::Registry;
use doberman_protocol::{HOME, Placement};
use serde_json::{Map, Value, json};

use super::GuestSettings;
use super::image::ImageClients;
use super::npm::{YARN, without_scheme};
use super::source::Seen;

const NPMRC: &str = "/etc/doberman/npmrc";

pub fn configure(all: &[Seen], image: &ImageClients, guest: &mut GuestSettings) {
    let sources: Vec<_> = all.iter().filter(|source| source.label != YARN).collect();
    let npmrc = npmrc(&sources);
    guest.add_file(Placement::Always, NPMRC, npmrc.clone());
    guest.set("NPM_CONFIG_GLOBALCONFIG", NPMRC);
    // Yarn 1 reads only this one.
    guest.add_file(Placement::Home, ".npmrc", npmrc + &yarn_1_logins(&sources));
    guest.add_file(Placement::Home, ".yarnrc.yml", current_yarnrc(&sources));
    // No hard link leads from the home to the workspace, so pnpm would move its store into the latter.
    let store = format!("{HOME}/.local/share/pnpm/store");
    guest.add_file(
        Placement::Home,
        ".config/pnpm/rc",
        format!("store-dir={store}\n"),
    );
    guest.set("pnpm_config_store_dir", store);

    let Some(default) = sources.iter().find(|source| source.label.is_empty()) else {
        return;
    };
    // Where its own registry is open, Yarn 1 keeps to it, since its lock files name the host.
    let mut yarnrc = "disable-self-update-check true\n".to_owned();
    if sources.len() == all.len() {
        let _ = writeln!(yarnrc, "registry \"{}\"", default.url);
    }
    guest.add_file(Placement::Home, ".yarnrc", yarnrc);
    configure_corepack(default, image, guest);
}

fn npmrc(sources: &[&Seen]) -> String {
    // An audit is a POST, which a read-only rule would refuse on every install.
    let mut file = "audit=false\nupdate-notifier=false\n".to_owned();
    let mut logins = BTreeMap::new();
    for source in sources {
        let Seen { url, label, .. } = source;
        let separator = if label.is_empty() { "" } else { ":" };
        let _ = writeln!(file, "{label}{separator}registry={url}");
        let setting = match (source.basic_login(), source.login) {
            (Some((user, password)), _) => {
                let pair = format!("{user}:{password}");
                format!("_auth={}", BASE64.encode(pair.as_bytes()))
            }
            (None, Some((_, token))) => format!("_authToken={token}"),
            (None, None) => continue,
        };
        logins.insert(without_scheme(url).to_owned(), setting.clone());
        // Tarballs may lie elsewhere on that host. npm sends the login there by itself, but pnpm does not.
        let whole_host = format!("//{}/", url.authority());
        logins.entry(whole_host).or_insert(setting);
    }
    for (place, setting) in logins {
        let _ = writeln!(file, "{place}:{setting}");
    }
    file
}

/// Unless it is told to, Yarn 1 sends no login for a package without a scope, nor outside the registry's own path.
fn yarn_1_logins(sources: &[&Seen]) -> String {
    let mut settings = String::new();
    for Seen { url, .. } in sources.iter().filter(|source| source.login.is_some()) {
        let (place, host) = (without_scheme(url), url.authority());
        let _ = writeln!(settings, "{place}:always-auth=true");
        let _ = writeln!(settings, "{place}:custom-host-suffix={host}");
    }
    settings
}

/// For Yarn 2 and later. JSON is YAML too.
fn current_yarnrc(sources: &[&Seen]) -> String {
    let (mut scopes, mut logins, mut plain) = (Map::new(), Map::new(), Vec::new());
    let mut file = json!({ "enableTelemetry": false });
    for source in sources {
        let server = source.url.as_str().trim_end_matches('/');
        match source.label.strip_prefix('@') {
            Some(scope) => _ = scopes.insert(scope.into(), json!({ "npmRegistryServer": server })),
            None => file["npmRegistryServer"] = server.into(),
        }
        if source.url.scheme() == "http" {
            plain.extend(source.url.host_str());
        }
        let mut login = match (source.basic_login(), source.login) {
            (Some((user, password)), _) => json!({ "npmAuthIdent": format!("{user}:{password}") }),
            (None, Some((_, token))) => json!({ "npmAuthToken": token }),
            (None, None) => continue,
        };
        login["npmAlwaysAuth"] = true.into();
        logins.insert(server.into(), login);
    }
    file["npmScopes"] = Value::Object(scopes);
    file["npmRegistries"] = Value::Object(logins);
    file["unsafeHttpWhitelist"] = plain.into();
    format!("{file:#}\n")
}

/// It then takes pnpm and every Yarn from npm's registry, and edits no `package.json`.
fn configure_corepack(registry: &Seen, image: &ImageClients, guest: &mut GuestSettings) {
    let url = registry.url.as_str().trim_end_matches('/');
    guest.set("COREPACK_NPM_REGISTRY", url);
    guest.set("COREPACK_ENABLE_AUTO_PIN", "0");
    guest.set("COREPACK_ENABLE_DOWNLOAD_PROMPT", "0");
    if registry.is_unsigned {
        // corepack would refuse every package. A hash in `packageManager` is still checked.
        guest.set("COREPACK_INTEGRITY_KEYS", "0");
    }
    // The latest release may need a later Node than the image has.
    guest.set("COREPACK_DEFAULT_TO_LATEST", "0");
    match (registry.basic_login(), registry.login) {
        (Some((user, password)), _) => {
            guest.set("COREPACK_NPM_USERNAME", user);
            guest.set("COREPACK_NPM_PASSWORD", password);
        }
        (None, Some((_, token))) => guest.set("COREPACK_NPM_TOKEN", token),
        (None, None) => {}
    }
    // `corepack enable` writes beside the first corepack on PATH, and the image is read-only.
    let program = image.value(Registry::Npm, "corepack");
    if let Some(program) = program.filter(|program| !program.contains('\'')) {
        let script = format!("#!/bin/sh\nexec '{program}' \"$@\"\n");
        guest.add_file(Placement::HomeProgram, ".local/bin/corepack", script);
    }
}
