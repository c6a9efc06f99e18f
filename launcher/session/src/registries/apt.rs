//! apt: the host's own sources, and those that `base` was built from, which differ on Ubuntu.

use std::fmt::Write as _;
use std::path::Path;

use doberman_images::disk::Reader;

use super::GuestSettings;
use super::host::Host;
use super::probe::Probe;
use super::source::{Login, Seen, Source};

const GUEST_FILE: &str = "/etc/apt/auth.conf.d/doberman.conf";

pub fn sources(host: &Host) -> Vec<Source> {
    let files = [host.etc.join("apt/sources.list")]
        .into_iter()
        .chain(host.files_in("apt/sources.list.d"));
    let mut listed = Vec::new();
    for file in files {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => listed.extend(one_line_style(&host.read(&file))),
            Some("sources") => listed.extend(stanza_style(&host.read(&file))),
            _ => {}
        }
    }
    listed.extend(one_line_style(&sources_of_base(host).unwrap_or_default()));

    let logins = [host.etc.join("apt/auth.conf")]
        .into_iter()
        .chain(host.files_in("apt/auth.conf.d"));
    let logins = logins
        .map(|file| host.read(file))
        .collect::<Vec<_>>()
        .join("\n");
    let mut sources: Vec<Source> = Vec::new();
    for (uri, suite) in listed {
        // Cloud images keep their mirrors in a file of their own.
        let uris = uri
            .strip_prefix("mirror+file:")
            .map_or(uri.clone(), |list| host.read(list));
        for mut source in uris
            .split_whitespace()
            .filter_map(|uri| Source::parse(uri, &suite).ok()?)
        {
            let stored = Host::netrc_login(&logins, source.host())
                .map(|(user, password)| Login::basic(&user, &password));
            source.login = source.login.or(stored);
            if sources.iter().all(|known| known.url != source.url) {
                sources.push(source);
            }
        }
    }
    sources
}

fn sources_of_base(host: &Host) -> Option<String> {
    // Checking the image is the session's job: only the first to open a corrupt one learns of it.
    let list = Reader::open(&host.store.unchecked_base_disk()?)
        .ok()?
        .read(Path::new("etc/apt/sources.list"));
    String::from_utf8(list.ok()??).ok()
}

/// The URI and suite of each `deb [options] URI SUITE ...`.
fn one_line_style(text: &str) -> Vec<(String, String)> {
    let entry = |line: &str| {
        let rest = line
            .trim()
            .strip_prefix("deb")?
            .trim_start_matches("-src")
            .trim_start();
        let mut words = if rest.starts_with('[') {
            rest.split_once(']')?.1
        } else {
            rest
        }
        .split_whitespace();
        Some((words.next()?.to_owned(), words.next()?.to_owned()))
    };
    text.lines().filter_map(entry).collect()
}

/// The URIs and first suite of each enabled deb822 stanza.
fn stanza_style(text: &str) -> Vec<(String, String)> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let stanzas = lines.split(|line| line.is_empty()).flat_map(|stanza| {
        let field = |name: &str| {
            let mut fields = stanza.iter().filter_map(|line| line.split_once(':'));
            fields
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map_or("", |(_, value)| value.trim())
        };
        let uris = if field("Enabled").eq_ignore_ascii_case("no") {
            ""
        } else {
            field("URIs")
        };
        let suite = field("Suites").split(' ').next().unwrap_or_default();
        uris.split_whitespace()
            .map(move |uri| (uri.to_owned(), suite.to_owned()))
    });
    stanzas.collect()
}

pub async fn sample(probe: &mut Probe<'_>) {
    if let Ok(release) = probe
        .source
        .url
        .join(&format!("dists/{}/InRelease", probe.source.label))
    {
        probe.download(release).await;
    }
}

/// The image's own sources stay as they are, since they must match its release.
pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let mut file = String::new();
    for source in sources {
        if let Some((user, password)) = source
            .login
            .and_then(|(form, placeholder)| form.pair(placeholder))
        {
            let _ = writeln!(
                file,
                "machine {} login {user} password {password}",
                source.url
            );
        }
    }
    if !file.is_empty() {
        guest.add_file(GUEST_FILE, file);
    }
}
