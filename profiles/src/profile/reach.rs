//! Which rules a guest's connections can reach.
//!
//! A connection to the guest's own loopback stays in the guest, unless a rule for `localhost` has that port.

use std::net::IpAddr;

use crate::{HostName, HostPattern, Profile, Rule, ValueError};

/// A port on the guest's loopback that leads to the gate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostService<'a> {
    /// The name that its rule has.
    pub host: &'a HostName,
    pub port: u16,
}

impl Profile {
    /// Each port once, from the first rule that has it.
    pub fn host_services(&self) -> Vec<HostService<'_>> {
        let mut services: Vec<HostService> = Vec::new();
        for service in self.allow.iter().filter_map(Rule::host_service) {
            if services.iter().all(|other| other.port != service.port) {
                services.push(service);
            }
        }
        services
    }

    /// One error for each rule that no request can pass by. Only the gate knows which addresses are public.
    pub fn rules_without_effect(&self, is_public: impl Fn(IpAddr) -> bool) -> Vec<ValueError> {
        let mut errors = Vec::new();
        for rules in [&self.allow, &self.setup.allow] {
            for (index, rule) in rules.iter().enumerate() {
                let flaw = rule.out_of_reach(&is_public);
                let flaw = flaw.or_else(|| rule.hidden_by(&rules[..index]));
                errors.extend(flaw.map(|Flaw { why, hint }| {
                    let Rule { host, port, .. } = rule;
                    let problem = format!("the rule for {host}:{port} can have no effect: {why}");
                    ValueError::new(problem, hint)
                }));
            }
        }
        errors
    }
}

struct Flaw {
    why: String,
    hint: String,
}

impl Flaw {
    fn new(why: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            hint: hint.into(),
        }
    }
}

impl Rule {
    fn host_service(&self) -> Option<HostService<'_>> {
        let host = self.host.exact().filter(|host| host.is_loopback())?;
        self.address.map(|_| HostService {
            host,
            port: self.port,
        })
    }

    fn out_of_reach(&self, is_public: impl Fn(IpAddr) -> bool) -> Option<Flaw> {
        let host = match &self.host {
            HostPattern::Exact(host) => host,
            HostPattern::Subdomains(parent) => {
                let why = "in the guest, all of these names are its own loopback";
                let flaw = Flaw::new(why, "write a rule for \"localhost\"");
                return parent.is_loopback().then_some(flaw);
            }
        };
        if host.ip().is_some_and(|ip| ip.is_ipv6()) && !host.is_loopback() {
            let hint = "give the host a name, and put this in the rule's `address`";
            return Some(Flaw::new("the guest has no IPv6 route", hint));
        }
        let is_private = host.is_loopback() || host.ip().is_some_and(|ip| !is_public(ip));
        if !is_private || self.address.is_some() {
            return None;
        }
        let ip = host.ip().unwrap_or([127, 0, 0, 1].into());
        let address = std::net::SocketAddr::new(ip, self.port);
        Some(Flaw::new(
            "only `address` reaches a private address",
            format!(
                "in a profile, give the rule `address = \"{address}\"` and its `protocol`: \"tcp\", \"http\" or \"https\""
            ),
        ))
    }

    fn hidden_by(&self, earlier: &[Self]) -> Option<Flaw> {
        let mut on_its_port = earlier.iter().filter(|other| other.port == self.port);
        let other = on_its_port.find(|other| other.covers(self) || other.takes_port_of(self))?;
        Some(Flaw::new(
            format!(
                "the rule for {} comes first, and takes all of its requests",
                other.host
            ),
            "put the narrower rule first, or remove one",
        ))
    }

    /// Whether it fits every request on its port that `later` fits.
    fn covers(&self, later: &Self) -> bool {
        let has_host = match &later.host {
            HostPattern::Exact(host) => self.host.matches(host),
            HostPattern::Subdomains(parent) => {
                self.host == later.host || self.host.exact().is_none() && self.host.matches(parent)
            }
        };
        has_host && has_all(&self.methods, &later.methods) && has_all(&self.paths, &later.paths)
    }

    /// The guest cannot tell by which of its loopback's names a connection was made.
    fn takes_port_of(&self, later: &Self) -> bool {
        let both = self.host_service().zip(later.host_service());
        both.is_some_and(|(own, theirs)| own.host != theirs.host)
    }
}

/// An empty list stands for everything.
fn has_all<T: PartialEq>(wide: &[T], narrow: &[T]) -> bool {
    wide.is_empty() || !narrow.is_empty() && narrow.iter().all(|item| wide.contains(item))
}
