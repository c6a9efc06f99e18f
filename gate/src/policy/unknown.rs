//! Which hosts outside the profile a human may be asked about.
//!
//! This goes by the name alone, since to look a name up would already tell it to someone. A granted name that
//! turns out to lead to a private address is refused when it is dialled, like any other.

use doberman_profiles::{HostName, HostPattern, Rule, TimeLimit, UrlPattern};

use super::address::is_public;

/// HTTPS and plain HTTP. On any other port the protocol would be a guess.
const PORTS: [u16; 2] = [443, 80];
/// Their rules need a host, which nothing is compared with.
const NO_HOST: &str = "unknown.invalid";
/// The last labels of names that stand for a machine or a network of the user's own.
const PRIVATE_ENDINGS: [&str; 10] = [
    "arpa",
    "corp",
    "home",
    "internal",
    "intranet",
    "lan",
    "local",
    "localdomain",
    "localhost",
    "private",
];

/// The default offers no host.
#[derive(Default)]
pub struct UnknownHosts {
    /// What a granted host is held to, each with its index among the gate's routes.
    rules: Vec<(usize, Rule)>,
    /// A question must not get around the limits that the profile has set for a host.
    named: Vec<HostPattern>,
    never_ask: Vec<UrlPattern>,
}

impl UnknownHosts {
    /// Adds its rules to `routes`. `others` are the hosts that the profile names elsewhere.
    pub fn offered(
        routes: &mut Vec<Rule>,
        others: impl Iterator<Item = HostPattern>,
        never_ask: Vec<UrlPattern>,
        wait: Option<TimeLimit>,
    ) -> Self {
        let named = routes.iter().map(|rule| rule.host.clone());
        let named = named.chain(others).collect();
        let mut rules = Vec::new();
        for port in PORTS {
            let host = NO_HOST.parse().expect("it is a host name");
            let rule = Rule {
                wait,
                ..Rule::new(host, port)
            };
            rules.push((routes.len(), rule.clone()));
            routes.push(rule);
        }
        Self {
            rules,
            named,
            never_ask,
        }
    }

    /// None if a human is never asked about this host and port.
    pub fn rule_for(&self, host: &HostName, port: u16) -> Option<(usize, &Rule)> {
        let (index, rule) = self.rules.iter().find(|(_, rule)| rule.port == port)?;
        let is_named = self.named.iter().any(|pattern| pattern.matches(host));
        (!is_named && !looks_private(host)).then_some((*index, rule))
    }

    /// The rule with this index, if it is one of these.
    pub fn rule(&self, index: usize) -> Option<&Rule> {
        let (_, rule) = self.rules.iter().find(|(own, _)| *own == index)?;
        Some(rule)
    }

    pub fn is_never_asked(&self, host: &HostName, path: &str) -> bool {
        let mut patterns = self.never_ask.iter();
        patterns.any(|pattern| pattern.matches(host, path))
    }
}

/// A name of one label is looked up in the host's own search domains.
fn looks_private(host: &HostName) -> bool {
    match (host.ip(), host.as_str().rsplit_once('.')) {
        (Some(address), _) => !is_public(address),
        (None, Some((_, ending))) => PRIVATE_ENDINGS.contains(&ending),
        (None, None) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_private_address_named_host_or_odd_port_is_offered() {
        let mut routes = vec!["*.named.test:8443".parse().unwrap()];
        let others = ["login.test".parse().unwrap()];
        let unknown = UnknownHosts::offered(&mut routes, others.into_iter(), Vec::new(), None);
        let is_offered =
            |host: &str, port| unknown.rule_for(&host.parse().unwrap(), port).is_some();
        let never =
            "10.0.0.1 127.0.0.1 169.254.169.254 ::1 fd00::1 localhost app.localhost printer.local
            metadata.google.internal router.home.arpa intranet api.named.test login.test";
        for host in never.split_whitespace() {
            assert!(!is_offered(host, 443) && !is_offered(host, 80), "{host}");
        }
        assert!(is_offered("docs.test", 443) && is_offered("docs.test", 80));
        assert!(!is_offered("docs.test", 22));
        let host = "docs.test".parse().unwrap();
        assert!(UnknownHosts::default().rule_for(&host, 443).is_none());
    }
}
