//! Which known values may go to a rule's host. Everything else is matched.
//!
//! | The rule has | Not matched |
//! |---|---|
//! | `secrets` | The values of those names, and their stand-ins, which are then swapped |
//! | `on_secret = "redact"` | Every stand-in, so that a model can read and edit its file |

use std::path::Path;
use std::sync::{Arc, Mutex};

use doberman_log::lock;
use doberman_profiles::{OnSecret, Rule};
use doberman_secrets::{Secret, Tracker};

use crate::credentials::Credential;

pub struct Clearances {
    /// Matches every value and every stand-in.
    strictest: Tracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The secrets that some rule names, and their stand-ins, sorted by value.
    named: Vec<Secret>,
    /// By the rule's index. None for a rule that clears nothing.
    trackers: Vec<Option<Tracker>>,
    stand_ins: Vec<Arc<Credential>>,
}

impl Clearances {
    pub fn new(tracker: &Tracker) -> Self {
        Self {
            strictest: tracker.seeking(|_| true),
            state: Mutex::default(),
        }
    }

    /// Takes the secrets that a rule may name. Streams that are open keep the clearance that they had.
    pub fn learn(&self, rules: &[Rule], secrets: &[Secret]) {
        let state = &mut *lock(&self.state);
        let is_named = |secret: &&Secret| rules.iter().any(|rule| names(rule, secret));
        state.named.extend(secrets.iter().filter(is_named).cloned());
        state
            .named
            .sort_by(|left, right| identity(left).cmp(&identity(right)));
        state
            .named
            .dedup_by(|left, right| identity(left) == identity(right));

        state.trackers.clear();
        state.stand_ins.clear();
        for (index, rule) in rules.iter().enumerate() {
            let named = state.named.iter().filter(|secret| names(rule, secret));
            let mut named: Vec<_> = named.cloned().collect();
            named.dedup_by(|left, right| left.expose() == right.expose());
            let swapped = named
                .iter()
                .filter_map(|secret| Credential::of_stand_in(secret, index, rule));
            state.stand_ins.extend(swapped.map(Arc::new));
            state.trackers.push(self.clearing(rule, named));
        }
    }

    /// `named` are sorted by value.
    fn clearing(&self, rule: &Rule, named: Vec<Secret>) -> Option<Tracker> {
        let takes_stand_ins = rule.on_secret == OnSecret::Redact;
        if named.is_empty() && !takes_stand_ins {
            return None;
        }
        Some(self.strictest.seeking(move |secret| {
            let is_named = named
                .binary_search_by_key(&secret.expose(), Secret::expose)
                .is_ok();
            let is_harmless = takes_stand_ins && secret.stands_for().is_some();
            !is_named && !is_harmless
        }))
    }

    /// For what has no rule, or has not got as far as one.
    pub fn strictest(&self) -> &Tracker {
        &self.strictest
    }

    /// For what the rule with this index allows.
    pub fn tracker(&self, rule: usize) -> Tracker {
        let own = lock(&self.state).trackers.get(rule).cloned().flatten();
        own.unwrap_or_else(|| self.strictest.clone())
    }

    /// For text that goes straight to a model, which may see every stand-in and no value.
    pub fn for_model(&self) -> Tracker {
        self.strictest
            .seeking(|secret| secret.stands_for().is_none())
    }

    pub fn stand_ins(&self) -> Vec<Arc<Credential>> {
        lock(&self.state).stand_ins.clone()
    }
}

fn names(rule: &Rule, secret: &Secret) -> bool {
    rule.secrets.iter().any(|name| secret.is_called(name))
}

fn identity(secret: &Secret) -> (&[u8], &str, Option<&Path>) {
    (secret.expose(), secret.name(), secret.source())
}
