//! Host names and host patterns, parsed once so that comparing them is comparing bytes.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::ValueError;
use crate::text_value::text_value;

/// The longest name that DNS can carry.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Unicode spellings are longer than their ASCII form; anything past this is refused before IDNA runs.
const MAX_INPUT: usize = 4 * MAX_NAME;

/// A DNS name in lower-case ASCII without a trailing dot, or an IP address in its usual spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName(String);

impl HostName {
    /// The name, or the address without brackets.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The address, when this is a bare one.
    pub fn ip(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    /// Whether it stands for the machine that asks, as `localhost`, `app.localhost` and `127.0.0.1` do.
    pub fn is_loopback(&self) -> bool {
        let is_localhost = self.0.rsplit('.').next() == Some("localhost");
        is_localhost || self.ip().is_some_and(|address| address.is_loopback())
    }
}

impl FromStr for HostName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let refuse = |why: &str, hint: &str| {
            let shown: String = text.chars().take(MAX_NAME).collect();
            ValueError::new(format!("{shown:?} is not a host name: {why}"), hint)
        };
        let example = "write a name such as \"api.example.com\"";
        if text.len() > MAX_INPUT {
            return Err(refuse("it is too long", example));
        }
        if let Some(address) = bare_address(text) {
            return Ok(Self(address.to_string()));
        }
        if text.contains('/') {
            return Err(refuse(
                "it looks like a URL",
                "give the host alone; `port` and `paths` take the rest",
            ));
        }
        if text.contains(':') {
            return Err(refuse(
                "it holds a colon",
                "give the host alone, and its port as `port`",
            ));
        }
        let ascii = idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::URL)
            .map_err(|_| refuse("it holds characters that a name cannot have", example))?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if name.len() > MAX_NAME
            || name
                .split('.')
                .any(|label| label.is_empty() || label.len() > MAX_LABEL)
        {
            return Err(refuse("a part of it is empty or too long", example));
        }
        if !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            return Err(refuse(
                "it holds characters that a name cannot have",
                example,
            ));
        }
        // Resolvers read `0x7f.1` and `2130706433` as addresses, so they must not pass for names.
        if name.rsplit('.').next().is_some_and(is_number) && name.parse::<IpAddr>().is_err() {
            return Err(refuse(
                "it ends in a number",
                "write an IPv4 address as four decimal numbers",
            ));
        }
        Ok(Self(name.to_owned()))
    }
}

fn bare_address(text: &str) -> Option<IpAddr> {
    match text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(inner) => inner.parse::<Ipv6Addr>().ok().map(IpAddr::V6),
        None => text.parse().ok(),
    }
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

text_value!(HostName, "a host name such as \"api.example.com\"");

/// The hosts that a rule or a credential applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    /// This name or address alone.
    Exact(HostName),
    /// `*.name`: every name below it, at any depth, but not the name itself and never an address.
    Subdomains(HostName),
}

impl HostPattern {
    pub fn matches(&self, host: &HostName) -> bool {
        match self {
            Self::Exact(name) => name == host,
            Self::Subdomains(parent) => host
                .0
                .strip_suffix(parent.as_str())
                .is_some_and(|labels| labels.ends_with('.')),
        }
    }

    /// The one host, unless this is a wildcard.
    pub fn exact(&self) -> Option<&HostName> {
        match self {
            Self::Exact(name) => Some(name),
            Self::Subdomains(_) => None,
        }
    }

    /// Whether some host matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (
            Self::Exact(own) | Self::Subdomains(own),
            Self::Exact(theirs) | Self::Subdomains(theirs),
        ) = (self, other);
        self == other || self.matches(theirs) || other.matches(own)
    }
}

impl FromStr for HostPattern {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let misplaced = || {
            ValueError::new(
                format!("{text:?} is not a host pattern"),
                "a wildcard stands for the names below one domain, as in \"*.example.com\"",
            )
        };
        let parent = text.strip_prefix("*.");
        if parent.unwrap_or(text).contains('*') {
            return Err(misplaced());
        }
        let Some(parent) = parent else {
            return text.parse().map(Self::Exact);
        };
        let parent: HostName = parent.parse()?;
        if parent.ip().is_some() {
            return Err(misplaced());
        }
        Ok(Self::Subdomains(parent))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => name.fmt(formatter),
            Self::Subdomains(parent) => formatter.pad(&format!("*.{parent}")),
        }
    }
}

text_value!(
    HostPattern,
    "a host such as \"api.example.com\" or \"*.example.com\""
);
