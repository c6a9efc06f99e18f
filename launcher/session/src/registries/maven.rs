//! Maven: the mirrors and repositories of `~/.m2/settings.xml`, and the central one unless a mirror covers it.

use std::fmt::Write as _;

use doberman_profiles::Registry;
use doberman_protocol::Placement;
use roxmltree::{Document, Node};

use super::GuestSettings;
use super::host::Host;
use super::probe::Probe;
use super::source::{Login, Seen, Source};

const SETTINGS: &str = ".m2/settings.xml";
/// A label starts with one of these, and goes on with a mirror's `mirrorOf`, or a repository's id.
const MIRROR: &str = "mirror ";
const REPOSITORY: &str = "repository ";
/// Each `mirrorOf` that covers the central repository.
const COVERS_CENTRAL: [&str; 3] = ["central", "*", "external:*"];
const SAMPLES: [&str; 2] = [
    "junit/junit/4.13.2/junit-4.13.2.jar",
    "org/slf4j/slf4j-api/1.7.36/slf4j-api-1.7.36.jar",
];

pub fn sources(host: &Host) -> Result<Vec<Source>, String> {
    let mut sources = configured(host)?;
    if !sources.iter().any(|source| mirrors_central(&source.label)) {
        sources.extend(host.image.sources(Registry::Maven, "central", ""));
    }
    Ok(sources)
}

pub fn mirrors_central(label: &str) -> bool {
    let covered = label.strip_prefix(MIRROR).unwrap_or_default().split(',');
    let covered: Vec<_> = covered.map(str::trim).collect();
    COVERS_CENTRAL.iter().any(|name| covered.contains(name)) && !covered.contains(&"!central")
}

/// Those that the user's settings name.
pub fn configured(host: &Host) -> Result<Vec<Source>, String> {
    let text = host.read(host.home(SETTINGS));
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    // The parser's own message may quote a password.
    let document = Document::parse(&text).map_err(|_| format!("~/{SETTINGS} is not valid XML"))?;
    let field = |node: Node, name: &str| {
        let text = child(node, name).and_then(|child| child.text());
        host.expand(&text.unwrap_or_default().trim().replace("${env.", "${"))
    };
    let all = |name| {
        let nodes = document.descendants();
        nodes.filter(move |node| node.has_tag_name(name))
    };
    let active: Vec<_> = all("activeProfile").filter_map(|id| id.text()).collect();
    let is_active = |repository: &Node| {
        let mut above = repository.ancestors();
        above.any(|profile| {
            let by_default = child(profile, "activation").map(|it| field(it, "activeByDefault"));
            let is_named = active.iter().any(|id| id.trim() == field(profile, "id"));
            profile.has_tag_name("profile") && (is_named || by_default.as_deref() == Some("true"))
        })
    };

    let mirrors = all("mirror").filter(|mirror| field(*mirror, "blocked") != "true");
    let mirrors = mirrors.map(|node| (node, format!("{MIRROR}{}", field(node, "mirrorOf"))));
    let repositories = all("repository").filter(is_active);
    let repositories =
        repositories.map(|node| (node, format!("{REPOSITORY}{}", field(node, "id"))));
    let mut sources = Vec::new();
    for (node, label) in mirrors.chain(repositories) {
        let Some(mut source) = Source::parse(&field(node, "url"), &label)? else {
            continue;
        };
        let server = all("server").find(|server| field(*server, "id") == field(node, "id"));
        if let Some(server) = server.filter(|server| child(*server, "password").is_some()) {
            let [user, password] = ["username", "password"].map(|name| field(server, name));
            source.login = Some(Login::basic(&user, &password));
        }
        sources.push(source);
    }
    Ok(sources)
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

pub async fn sample(probe: &mut Probe<'_>) {
    probe.download_each(&SAMPLES).await;
}

pub fn configure(sources: &[Seen], guest: &mut GuestSettings) {
    let [mut mirrors, mut repositories, mut plugins, mut servers] = [const { String::new() }; 4];
    for (number, source) in sources.iter().enumerate() {
        let own_id = format!("doberman-{number}");
        let id = source.label.strip_prefix(REPOSITORY).unwrap_or(&own_id);
        let id = element("id", id);
        let place = format!("{id}{}", element("url", source.url.as_str()));
        if let Some(covered) = source.label.strip_prefix(MIRROR) {
            let covered = element("mirrorOf", covered);
            let _ = writeln!(mirrors, "<mirror>{place}{covered}</mirror>");
        } else if source.label.starts_with(REPOSITORY) {
            let _ = writeln!(repositories, "<repository>{place}</repository>");
            let _ = writeln!(plugins, "<pluginRepository>{place}</pluginRepository>");
        }
        if let Some((user, password)) = source.basic_login() {
            let login = element("username", user) + &element("password", password);
            let _ = writeln!(servers, "<server>{id}{login}</server>");
        }
    }
    if mirrors.is_empty() && repositories.is_empty() {
        return;
    }
    let file = format!(
        "<settings>\n<mirrors>\n{mirrors}</mirrors>\n<servers>\n{servers}</servers>\n\
         <profiles><profile><id>doberman</id>\n<repositories>\n{repositories}</repositories>\n\
         <pluginRepositories>\n{plugins}</pluginRepositories>\n</profile></profiles>\n\
         <activeProfiles><activeProfile>doberman</activeProfile></activeProfiles>\n</settings>\n"
    );
    guest.add_file(Placement::Home, SETTINGS, file);
}

fn element(name: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!("<{name}>{text}</{name}>")
}
