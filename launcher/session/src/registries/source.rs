//! One registry: as a client's settings give it, as rules, and as the guest sees it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use doberman_gate::is_public;
use doberman_profiles::{Protocol, Registry, Rule, WhenTainted};
use secrecy::SecretString;
use url::Url;

use super::host::Host;
use super::{memory, probe};

/// The guest's name for a mirror on the host's loopback, since its own `localhost` is itself.
const HOST_ALIAS: &str = "host.doberman.internal";

pub struct Source {
    /// Without a login, and ending in a slash.
    pub url: Url,
    /// What tells it from the client's other registries, if anything: npm's scope, cargo's name, apt's suite.
    pub label: String,
    pub login: Option<Login>,
    pub ca_file: Option<PathBuf>,
    pub origin: Origin,
    /// Whether the user wrote the final slash. A lock file may record that.
    pub has_final_slash: bool,
    /// Settings that belong to it, and hold no login.
    pub variables: Vec<(&'static str, String)>,
}

/// Whose client named a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Host,
    Image,
}

pub struct Login {
    pub form: Form,
    pub secret: SecretString,
    /// The variable of the credential that holds the secret.
    pub variable: String,
}

/// Where the secret goes in an `Authorization` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Password {
        user: String,
    },
    /// A token in the place of Basic's user.
    User {
        password: String,
    },
    Bearer,
    /// The whole header.
    Verbatim,
}

/// A source with its rules.
pub struct Reached {
    pub source: Source,
    pub own: Rule,
    pub downloads: Vec<Rule>,
    /// Whether it was asked, and has no signatures of npm's kind.
    is_unsigned: bool,
}

/// A source as the guest sees it, with a placeholder for its secret.
pub struct Seen<'a> {
    pub url: Url,
    pub label: &'a str,
    pub login: Option<(&'a Form, &'a str)>,
    has_final_slash: bool,
    pub variables: &'a [(&'static str, String)],
    pub is_unsigned: bool,
}

impl Seen<'_> {
    /// The user and the password, if the login has that form.
    pub fn basic_login(&self) -> Option<(&str, &str)> {
        let (form, placeholder) = self.login?;
        form.pair(placeholder)
    }

    /// As the user wrote it.
    pub fn url_with_login(&self) -> String {
        let mut url = self.url.clone();
        if let Some((user, password)) = self.basic_login() {
            let _ = (url.set_username(user), url.set_password(Some(password)));
        }
        let mut text = String::from(url);
        if !self.has_final_slash {
            text.pop();
        }
        text
    }
}

impl Login {
    pub fn new(form: Form, secret: &str) -> Self {
        Self {
            form,
            secret: secret.into(),
            variable: String::new(),
        }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        match password {
            "" | "x-oauth-basic" => Self::new(
                Form::User {
                    password: password.into(),
                },
                user,
            ),
            _ => Self::new(Form::Password { user: user.into() }, password),
        }
    }
}

impl Form {
    /// Basic's user and password, if that is the form.
    pub fn pair<'a>(&'a self, secret: &'a str) -> Option<(&'a str, &'a str)> {
        match self {
            Self::Password { user } => Some((user, secret)),
            Self::User { password } => Some((secret, password)),
            Self::Bearer | Self::Verbatim => None,
        }
    }
}

impl Source {
    /// None for what is not on the web, such as a directory. The error never quotes the text.
    pub fn parse(text: &str, label: &str) -> Result<Option<Self>, String> {
        if !["http:", "https:"]
            .iter()
            .any(|scheme| text.to_ascii_lowercase().starts_with(scheme))
        {
            return Ok(None);
        }
        let mut url = Url::parse(text)
            .map_err(|error| format!("a registry's address is not a URL ({error})"))?;
        let decode = |part: &str| {
            percent_encoding::percent_decode_str(part)
                .decode_utf8_lossy()
                .into_owned()
        };
        let (user, password) = (
            decode(url.username()),
            decode(url.password().unwrap_or_default()),
        );
        let login =
            (!user.is_empty() || !password.is_empty()).then(|| Login::basic(&user, &password));
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        url.set_fragment(None);
        let has_final_slash = text.trim_end().ends_with('/');
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Some(Self {
            url,
            label: label.into(),
            login,
            ca_file: None,
            origin: Origin::Host,
            has_final_slash,
            variables: Vec::new(),
        }))
    }

    /// Takes a login from text of the `.netrc` format, unless the URL had one.
    pub fn add_netrc_login(&mut self, text: &str) {
        if let (None, Some((user, password))) = (&self.login, Host::netrc_login(text, self.host()))
        {
            self.login = Some(Login::basic(&user, &password));
        }
    }

    /// Otherwise an image could name any host in the user's `.netrc`, and have its guest read there as the user.
    pub fn drop_login_if_of_image(&mut self) {
        if self.origin == Origin::Image {
            self.login = None;
        }
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Finds out where downloads go. A registry that is out of reach still gets its own rule.
    pub fn reach(self, host: &Host, client: Registry) -> Option<Reached> {
        if is_loopback(&self.url) && self.url.scheme() == "https" {
            host.store.notices().warn(format_args!(
                "{} is left out: the guest cannot use HTTPS to the host's loopback",
                self.url
            ));
            return None;
        }
        if self.origin == Origin::Image && leads_to_this_machine(&self.url) {
            host.store.notices().warn(format_args!(
                "{} is left out: an image cannot open the host's loopback",
                self.url
            ));
            return None;
        }
        let key = format!(
            "{} {} {} {}",
            client.name(),
            self.url,
            self.label,
            self.login.is_some()
        );
        let learnt = memory::recall(&host.store, &key, || {
            probe::survey(&self, client, host.store.notices())
        });
        // An address can change, so only the need for one is remembered.
        let is_private = learnt.as_ref().is_none_or(|learnt| learnt.is_private);
        let rule = |url: &Url, paths: Option<&str>| {
            let mut address = is_private.then(|| private_address(url)).flatten();
            // A name can change its address between two lookups.
            address.take_if(|it| self.origin == Origin::Image && is_this_machine(it.ip()));
            let mut rule = read_only(&guest_url(url), paths)?;
            (rule.address, rule.ca_file) = (address, self.ca_file.clone());
            Some(rule)
        };
        // The others link to paths of their own host that no sample reveals.
        let own = rule(
            &self.url,
            (client == Registry::Apt).then(|| self.url.path()),
        )?;
        let downloads = learnt
            .iter()
            .flat_map(|learnt| &learnt.downloads)
            .filter_map(|url| Url::parse(url).ok());
        let downloads = downloads
            .filter_map(|url| rule(&url, Some(url.path())))
            .collect();
        Some(Reached {
            source: self,
            own,
            downloads,
            is_unsigned: learnt.is_some_and(|learnt| !learnt.has_signatures),
        })
    }
}

impl Reached {
    pub fn seen<'a>(&'a self, placeholders: &'a [(String, String)]) -> Seen<'a> {
        let source = &self.source;
        let login = source.login.as_ref().and_then(|login| {
            let (_, placeholder) = placeholders
                .iter()
                .find(|(variable, _)| *variable == login.variable)?;
            Some((&login.form, placeholder.as_str()))
        });
        Seen {
            url: guest_url(&source.url),
            label: &source.label,
            login,
            has_final_slash: source.has_final_slash,
            variables: &source.variables,
            is_unsigned: self.is_unsigned,
        }
    }
}

fn leads_to_this_machine(url: &Url) -> bool {
    let addresses = probe::addresses(url);
    is_loopback(url) || addresses.iter().any(|it| is_this_machine(it.ip()))
}

pub fn is_this_machine(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified()
}

/// A `fetch` rule for the URL's host, and under `directory` if that is given.
fn read_only(url: &Url, directory: Option<&str>) -> Option<Rule> {
    let host: doberman_profiles::HostName = url.host_str()?.parse().ok()?;
    let mut rule = Rule::new(host.as_str().parse().ok()?, url.port_or_known_default()?);
    rule.protocol = if url.scheme() == "http" {
        Protocol::Http
    } else {
        Protocol::Https
    };
    rule.methods = vec!["GET".parse().ok()?, "HEAD".parse().ok()?];
    rule.when_tainted = WhenTainted::Fetch;
    if let Some(directory) = directory.filter(|directory| *directory != "/") {
        rule.paths = vec![format!("{}**", globset::escape(directory)).parse().ok()?];
    }
    Some(rule)
}

/// Where the host's own client would connect, if the gate would not go there by itself.
fn private_address(url: &Url) -> Option<SocketAddr> {
    let mut addresses = url.socket_addrs(|| None).ok()?;
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses
        .into_iter()
        .find(|address| !is_public(address.ip()) && may_hold_a_mirror(address.ip()))
}

/// Not so the link-local and other addresses at which clouds serve a machine's own credentials.
pub fn may_hold_a_mirror(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            !v4.is_link_local()
                && !matches!(
                    v4.octets(),
                    [168, 63, 129, 16] | [100, 100, 100, 200] | [192, 0, 0, _]
                )
        }
        IpAddr::V6(v6) => {
            !v6.is_unicast_link_local() && !matches!(v6.segments(), [0xfd00, 0xec2, ..])
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn guest_url(url: &Url) -> Url {
    let mut url = url.clone();
    if is_loopback(&url) {
        let _ = url.set_host(Some(HOST_ALIAS));
    }
    url
}
