//! apt: the host's own sources, and the image's, which are those that the guest uses.

use std::fmt::Write as _;

use doberman_images::AptSource;
use doberman_profiles::Registry;
use doberman_protocol::Placement;

use super::host::Host;
use super::probe::Probe;
use super::source::{Seen, Source};
use super::{GuestSettings, image};

const GUEST_FILE: &str = "/etc/apt/auth.conf.d/doberman.conf";

pub fn sources(host: &Host) -> Vec<Source> {
    let files = [host.etc.join("apt/sources.list")]
        .into_iter()
        .chain(host.files_in("apt/sources.list.d"));
    let mut listed = Vec::new();
    for file in files {
        listed.extend(AptSource::all_in(&file, &host.read(&file)));
    }

    let mut named = Vec::new();
    for AptSource { uri, suite, .. } in listed {
        // Cloud images keep their mirrors in a file of their own.
        let uris = uri
            .strip_prefix("mirror+file:")
            .map_or(uri.clone(), |list| host.read(list));
        let uris = uris.split_whitespace();
        named.extend(uris.filter_map(|uri| Source::parse(uri, &suite).ok()?));
    }
    let of_image = host.image.lines(Registry::Apt);
    named.extend(of_image.filter_map(|(suite, uri)| image::source(uri, suite)));

    let logins = [host.etc.join("apt/auth.conf")]
        .into_iter()
        .chain(host.files_in("apt/auth.conf.d"));
    let logins = logins
        .map(|file| host.read(file))
        .collect::<Vec<_>>()
        .join("\n");
    let mut sources: Vec<Source> = Vec::new();
    for mut source in named {
        source.add_netrc_login(&logins);
        if sources.iter().all(|known| known.url != source.url) {
            sources.push(source);
        }
    }
    sources
}

pub async fn sample(probe: &mut Probe<'_>) {
    let release = format!("dists/{}/InRelease", probe.source.label);
    probe.download_each(&[&release]).await;
}

/// The image's own sources stay as they are, since they must match its release.
pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let mut file = String::new();
    for source in sources {
        if let Some((user, password)) = source.basic_login() {
            let _ = writeln!(
                file,
                "machine {} login {user} password {password}",
                source.url
            );
        }
    }
    if !file.is_empty() {
        guest.add_file(Placement::Always, GUEST_FILE, file);
    }
}
