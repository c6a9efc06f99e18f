//! Go modules: the proxies of `GOPROXY`, and the checksum database.

use doberman_profiles::Registry;

use super::host::Host;
use super::probe::Probe;
use super::source::{Origin, Seen, Source};
use super::{GuestSettings, image};

/// The label of the checksum database.
const CHECKSUMS: &str = "checksums";
/// Large enough that a proxy which keeps large files elsewhere sends these there.
const SAMPLES: [&str; 2] = [
    "github.com/aws/aws-sdk-go/@v/v1.44.0.zip",
    "github.com/klauspost/compress/@v/v1.17.0.zip",
];

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let file = host.variable("GOENV").map(Into::into);
    let file = host.read(file.unwrap_or_else(|| host.config("go/env")));
    let own = |name: &str| {
        let mut lines = file.lines().filter_map(|line| line.trim().split_once('='));
        let in_file = lines.rfind(|(key, _)| *key == name).map(|(_, value)| value);
        host.variable(name).or(in_file)
    };
    let setting = |name: &str| match own(name) {
        Some(value) => (value, Origin::Host),
        None => (
            host.image.value(Registry::Go, name).unwrap_or_default(),
            Origin::Image,
        ),
    };

    let mut sources = Vec::new();
    let (proxies, origin) = setting("GOPROXY");
    for proxy in proxies.split([',', '|']) {
        sources.extend(source(proxy.trim(), "", origin)?);
    }
    for source in &mut sources {
        host.add_netrc_login(source);
    }
    let (checksums, origin) = setting("GOSUMDB");
    let url = checksums.rsplit(' ').next().unwrap_or_default();
    if !sources.is_empty() {
        let name = url.split('+').next().unwrap_or_default();
        sources.extend(source(name, CHECKSUMS, origin)?);
    }
    // A private module comes through the proxy too, since nothing else is open.
    let unchecked = own("GONOSUMDB").or_else(|| own("GOPRIVATE"));
    if let Some(first) = sources.first_mut() {
        first.variables = vec![
            ("GOSUMDB", checksums.to_owned()),
            ("GONOSUMDB", unchecked.unwrap_or_default().to_owned()),
        ];
    }
    Ok(sources)
}

/// Go takes a host's name for its URL. `direct` and `off` have no dot, and are none.
fn source(text: &str, label: &str, origin: Origin) -> Result<Option<Source>, String> {
    let url = if text.contains('.') && !text.contains("://") {
        format!("https://{text}")
    } else {
        text.to_owned()
    };
    match origin {
        Origin::Host => Source::parse(&url, label),
        Origin::Image => Ok(image::source(&url, label)),
    }
}

pub async fn sample(probe: &mut Probe<'_>) {
    if probe.source.label != CHECKSUMS {
        probe.download_each(&SAMPLES).await;
    }
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let proxies = sources.iter().filter(|source| source.label != CHECKSUMS);
    let proxies: Vec<_> = proxies.map(Seen::url_with_login).collect();
    guest.set("GOPROXY", proxies.join(","));
    for (name, value) in sources.iter().flat_map(|source| source.variables) {
        guest.set(name, value);
    }
}
