//! What the floor knows of a request, and what one answer of a human covers.

use std::fmt::Write as _;
use std::time::Duration;

use doberman_log::RefUpdate;
use doberman_profiles::{HostName, PathPattern, Rule, TimeLimit, WhenTainted};

/// The requests that one answer covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub host: HostName,
    pub port: u16,
    /// The rule's index, if it has `paths`. Of the others, only one can match a host, port and method.
    pub rule: Option<usize>,
    pub cover: Cover,
}

impl Scope {
    /// Whether both are for one host, and no rule's `paths` set them apart.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.host == other.host && self.rule == other.rule
    }
}

/// Which requests to a place. A repository is given by its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cover {
    /// All of them. It is asked only in a clean session, for a host that the profile does not name.
    Host,
    Method(String),
    /// All that the guest sends through a published port.
    Responses,
    Fetches(String),
    /// One push of any refs, and the requests that lead up to it.
    AnyPush(String),
    /// One push of exactly these.
    Push(String, Vec<RefUpdate>),
}

impl Cover {
    pub fn is_for_one_push(&self) -> bool {
        matches!(self, Self::AnyPush(_) | Self::Push(..))
    }
}

#[derive(Clone, Debug)]
pub struct Attributes {
    /// What a human is asked, if it is held.
    pub scope: Scope,
    /// An answer for one of these covers it too.
    pub wider: Vec<Cover>,
    /// It uses up a grant for one push.
    pub is_push: bool,
    pub when_tainted: WhenTainted,
    /// It is held even where `when_tainted` would let it pass.
    pub ask: bool,
    /// The profile does not name its host, so a human must grant that first.
    pub is_for_unknown_host: bool,
    /// How long it stays open for an answer, if it is held.
    pub wait: Option<Duration>,
    /// Why it is more than a plain download, if it is.
    pub excess: Option<&'static str>,
    /// The rule's patterns, as a human is told them.
    paths: String,
}

impl Attributes {
    /// Those of a request under `rule`, which has this index among the gate's rules.
    pub fn new(index: usize, rule: &Rule, host: HostName, method: &str) -> Self {
        let paths: Vec<&str> = rule.paths.iter().map(PathPattern::as_str).collect();
        Self {
            scope: Scope {
                host,
                port: rule.port,
                rule: (!paths.is_empty()).then_some(index),
                cover: Cover::Method(method.to_owned()),
            },
            wider: Vec::new(),
            is_push: false,
            when_tainted: rule.when_tainted,
            ask: rule.ask,
            is_for_unknown_host: false,
            wait: rule.wait.map(TimeLimit::duration),
            excess: None,
            paths: paths.join(", "),
        }
    }

    /// Asks for `cover` alone. An answer for what it would have asked still counts.
    pub fn narrow_to(&mut self, cover: Cover) {
        let before = std::mem::replace(&mut self.scope.cover, cover);
        self.wider.insert(0, before);
    }

    /// Each scope whose answer counts for it, narrowest first.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        let covers = [&self.scope.cover].into_iter().chain(&self.wider);
        covers.map(|cover| Scope {
            host: self.scope.host.clone(),
            cover: cover.clone(),
            ..self.scope
        })
    }

    /// What an answer for `cover` would cover, in words. None if that is the host, port and method.
    pub fn covered(&self, cover: &Cover) -> Option<String> {
        let mut place = self.scope.host.to_string();
        if self.scope.port != 443 {
            let _ = write!(place, ":{}", self.scope.port);
        }
        Some(match cover {
            Cover::Host => format!("every request to {place}"),
            Cover::Method(_) if self.paths.is_empty() => return None,
            Cover::Method(method) => format!("{method} to {place} for {}", self.paths),
            Cover::Responses => format!("every response through the published port {place}"),
            Cover::Fetches(repository) => format!("fetching from {place}{repository}"),
            Cover::AnyPush(repository) => format!("one push of any refs to {place}{repository}"),
            Cover::Push(repository, _) => format!("one push of these refs to {place}{repository}"),
        })
    }
}
