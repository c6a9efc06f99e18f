//! The floor: what the session has read, and what a human has said since.
//!
//! Taint only grows. A grant lasts until another secret is read, or until the one push that it is
//! for has passed. A refusal lasts for the session.
//!
//! A host that a human has granted is from then on like one with a plain rule: the floor applies to it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::SystemTime;

use doberman_log::{Answer, Egress, Held, Reason, Via};
use doberman_profiles::{HostName, WhenTainted};

use super::scope::{Attributes, Cover, Scope};

/// Beyond this many, the oldest request stops waiting for an answer.
const MAX_HELD: usize = 256;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("no held request has the id {0:?}")]
#[diagnostic(help(
    "`doberman approve` lists what is held; an id lapses when it is answered or another secret is read"
))]
pub struct AnswerError(pub String);

/// The event behind a taint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub seq: u64,
    pub source: String,
    pub via: Via,
}

impl Cause {
    /// A match shows only that the guest has one value, not that it has the rest of that file.
    pub fn gave_whole_origin(&self) -> bool {
        self.via != Via::Match
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Pass(Reason),
    Ask(Reason),
    Block(Reason),
}

/// What has become of a human's answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Granted,
    UsedUp,
    Refused,
}

#[derive(Default)]
pub struct TaintState {
    /// Each secret's origin, with the event that brought it in.
    origins: BTreeMap<String, Cause>,
    latest: Option<Cause>,
    answers: HashMap<Scope, Reply>,
    /// The answers for hosts and ports that the profile does not name.
    hosts: HashMap<(HostName, u16), Answer>,
    held: VecDeque<(Scope, Held)>,
}

impl TaintState {
    /// Takes note of a secret. What a human was asked or has granted did not cover it, and lapses,
    /// except towards the place that it came from.
    pub fn taint(&mut self, origin: &str, cause: Cause, from: Option<&Scope>) {
        if !self.has_whole(origin) {
            self.origins.insert(origin.to_owned(), cause.clone());
        }
        self.latest = Some(cause);
        let is_spared = |scope: &Scope| from.is_some_and(|from| from.is_beside(scope));
        self.answers
            .retain(|scope, reply| *reply == Reply::Refused || is_spared(scope));
        self.held.retain(|(scope, _)| is_spared(scope));
    }

    pub fn cause_of(&self, origin: &str) -> Option<&Cause> {
        self.origins.get(origin)
    }

    /// Whether the session has had all the secrets of this file or variable.
    pub fn has_whole(&self, origin: &str) -> bool {
        self.cause_of(origin).is_some_and(Cause::gave_whole_origin)
    }

    /// The latest taint; none while the session is clean.
    pub fn cause(&self) -> Option<&Cause> {
        self.latest.as_ref()
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.origins.values().map(|cause| cause.source.as_str())
    }

    pub fn decide(&self, attributes: &Attributes) -> Decision {
        self.decide_with(attributes, &[Reply::Granted])
    }

    /// For a stream that has passed, and may have used up its grant in doing so.
    pub fn decide_again(&self, attributes: &Attributes) -> Decision {
        self.decide_with(attributes, &[Reply::Granted, Reply::UsedUp])
    }

    fn decide_with(&self, attributes: &Attributes, passing: &[Reply]) -> Decision {
        if !attributes.is_for_unknown_host {
            return self.apply_floor(attributes, passing);
        }
        let Scope { host, port, .. } = &attributes.scope;
        match self.hosts.get(&(host.clone(), *port)) {
            None => Decision::Ask(Reason::UnknownHost),
            Some(Answer::Refuse) => Decision::Block(Reason::RefusedByUser),
            Some(Answer::Grant) if self.latest.is_none() => Decision::Pass(Reason::Approved),
            Some(Answer::Grant) => self.apply_floor(attributes, passing),
        }
    }

    /// What a human is asked about a held request. After a secret was read, that is never a whole host.
    pub fn question(&self, attributes: &Attributes) -> Scope {
        let mut scope = attributes.scope.clone();
        if attributes.is_for_unknown_host && self.latest.is_none() {
            scope.cover = Cover::Host;
        }
        scope
    }

    fn apply_floor(&self, attributes: &Attributes, passing: &[Reply]) -> Decision {
        let unanswered = self.decide_unanswered(attributes);
        if !matches!(unanswered, Decision::Ask(_)) {
            return unanswered;
        }
        let reply_to = |scope| self.answers.get(&scope).copied();
        let replies: Vec<Reply> = attributes.scopes().filter_map(reply_to).collect();
        if replies.contains(&Reply::Refused) {
            Decision::Block(Reason::RefusedByUser)
        } else if replies.iter().any(|reply| passing.contains(reply)) {
            Decision::Pass(Reason::Approved)
        } else {
            unanswered
        }
    }

    fn decide_unanswered(&self, attributes: &Attributes) -> Decision {
        let floor = match attributes.when_tainted {
            _ if self.latest.is_none() => Decision::Pass(Reason::Allowed),
            WhenTainted::Pass => Decision::Pass(Reason::Trusted),
            WhenTainted::Block => Decision::Block(Reason::TaintedSession),
            WhenTainted::Fetch if attributes.excess.is_none() => Decision::Pass(Reason::Fetch),
            WhenTainted::Fetch | WhenTainted::Ask => Decision::Ask(Reason::TaintedSession),
        };
        match floor {
            Decision::Pass(_) if attributes.ask => Decision::Ask(Reason::ApprovalRequired),
            floor => floor,
        }
    }

    /// Takes note of a request that has passed. A push uses up each grant for one push that covers it.
    pub fn passed(&mut self, attributes: &Attributes) {
        if !attributes.is_push {
            return;
        }
        for scope in attributes.scopes() {
            if scope.cover.is_for_one_push()
                && let Some(reply @ Reply::Granted) = self.answers.get_mut(&scope)
            {
                *reply = Reply::UsedUp;
            }
        }
    }

    /// The id under which the scope waits already.
    pub fn id_of(&self, scope: &Scope) -> Option<String> {
        let (_, held) = self.held.iter().find(|(waiting, _)| waiting == scope)?;
        held.request.id.clone()
    }

    pub fn hold(&mut self, scope: &Scope, request: Egress, now: SystemTime) {
        if let Some((_, held)) = self.held.iter_mut().find(|(waiting, _)| waiting == scope) {
            held.request = request;
            held.attempts += 1;
            return;
        }
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        let since = humantime::format_rfc3339_seconds(now).to_string();
        self.held.push_back((
            scope.clone(),
            Held {
                request,
                attempts: 1,
                since,
                waiting: 0,
            },
        ));
    }

    pub fn held(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().map(|(_, held)| held)
    }

    pub fn answer(&mut self, id: &str, answer: Answer) -> Result<Held, AnswerError> {
        let place = self
            .held()
            .position(|held| held.request.id.as_deref() == Some(id));
        let (scope, held) = place
            .and_then(|place| self.held.remove(place))
            .ok_or_else(|| AnswerError(id.to_owned()))?;
        let reply = match answer {
            Answer::Grant => Reply::Granted,
            Answer::Refuse => Reply::Refused,
        };
        if held.request.reason == Reason::UnknownHost {
            self.hosts.insert((scope.host.clone(), scope.port), answer);
        }
        self.answers.insert(scope, reply);
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use doberman_profiles::Rule;
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Read(u8),
        Request(usize, WhenTainted, bool, bool),
        Answer(usize, Answer),
    }

    fn step() -> impl Strategy<Value = Step> {
        let modes = [
            WhenTainted::Ask,
            WhenTainted::Fetch,
            WhenTainted::Pass,
            WhenTainted::Block,
        ];
        prop_oneof![
            1 => (0..4u8).prop_map(Step::Read),
            4 => (0..3usize, prop::sample::select(modes.to_vec()), any::<bool>(), any::<bool>())
                .prop_map(|(host, mode, download, ask)| Step::Request(host, mode, download, ask)),
            2 => (0..3usize, prop::sample::select(vec![Answer::Grant, Answer::Refuse]))
                .prop_map(|(host, answer)| Step::Answer(host, answer)),
        ]
    }

    fn request(id: usize) -> Egress {
        let fields = serde_json::json!({
            "host": "", "port": 0, "method": "", "verdict": "AUTH", "reason": "tainted_session", "id": id.to_string()
        });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_push_under_way_outlasts_its_own_hosts_response_but_no_other_secret() {
        let cause = |via| Cause {
            seq: 1,
            source: "source".to_owned(),
            via,
        };
        let rule: Rule = "forge.test".parse().unwrap();
        let mut push = Attributes::new(0, &rule, "forge.test".parse().unwrap(), "POST");
        push.narrow_to(crate::policy::Cover::AnyPush("/shop.git".to_owned()));
        push.is_push = true;
        let mut taint = TaintState::default();
        taint.taint("first", cause(Via::Read), None);
        taint.hold(&push.scope, request(0), SystemTime::UNIX_EPOCH);
        taint.answer("0", Answer::Grant).unwrap();
        taint.passed(&push);

        let held = Decision::Ask(Reason::TaintedSession);
        assert_eq!(taint.decide(&push), held);
        taint.taint("forge.test", cause(Via::Response), Some(&push.scope));
        assert_eq!(taint.decide_again(&push), Decision::Pass(Reason::Approved));
        taint.taint("second", cause(Via::Read), None);
        assert_eq!(taint.decide_again(&push), held);
    }

    #[test]
    fn a_granted_host_is_like_a_plain_rule_and_after_a_read_only_what_was_shown_is_granted() {
        let to = |host: &str, method| {
            let rule: Rule = host.parse().unwrap();
            let mut attributes = Attributes::new(0, &rule, host.parse().unwrap(), method);
            attributes.is_for_unknown_host = true;
            attributes
        };
        let answer = |taint: &mut TaintState, attributes: &Attributes, answer| {
            assert_eq!(taint.decide(attributes), Decision::Ask(Reason::UnknownHost));
            let mut held = request(0);
            held.reason = Reason::UnknownHost;
            taint.hold(&taint.question(attributes), held, SystemTime::UNIX_EPOCH);
            taint.answer("0", answer).unwrap();
        };
        let (passes, is_held) = (
            Decision::Pass(Reason::Approved),
            Decision::Ask(Reason::TaintedSession),
        );
        let mut taint = TaintState::default();
        answer(&mut taint, &to("early.test", "GET"), Answer::Grant);
        assert_eq!(taint.decide(&to("early.test", "POST")), passes);

        let cause = Cause {
            seq: 1,
            source: ".env".to_owned(),
            via: Via::Read,
        };
        taint.taint(".env", cause, None);
        assert_eq!(taint.decide(&to("early.test", "GET")), is_held);
        answer(&mut taint, &to("late.test", "GET"), Answer::Grant);
        assert_eq!(taint.decide(&to("late.test", "GET")), passes);
        assert_eq!(taint.decide(&to("late.test", "POST")), is_held);

        answer(&mut taint, &to("refused.test", "GET"), Answer::Refuse);
        let refused = Decision::Block(Reason::RefusedByUser);
        assert_eq!(taint.decide(&to("refused.test", "POST")), refused);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn taint_only_grows_and_nothing_passes_it_unapproved(steps in prop::collection::vec(step(), 0..60)) {
            let (mut taint, mut read, mut granted) = (TaintState::default(), HashSet::new(), HashSet::new());
            for (seq, step) in (0..).zip(steps) {
                match step {
                    Step::Read(file) => {
                        taint.taint(&file.to_string(), Cause { seq, source: file.to_string(), via: Via::Read }, None);
                        read.insert(file.to_string());
                        granted.clear();
                    }
                    Step::Answer(host, answer) => {
                        if taint.answer(&host.to_string(), answer).is_ok() && answer == Answer::Grant {
                            granted.insert(host);
                        }
                    }
                    Step::Request(host, when_tainted, download, ask) => {
                        let name = format!("h{host}.test");
                        let rule = Rule { when_tainted, ask, ..name.parse().unwrap() };
                        let mut attributes = Attributes::new(0, &rule, name.parse().unwrap(), "GET");
                        attributes.excess = (!download).then_some("a body");
                        let decision = taint.decide(&attributes);
                        let may_pass = read.is_empty() || match when_tainted {
                            WhenTainted::Pass => true,
                            WhenTainted::Block => false,
                            WhenTainted::Ask => granted.contains(&host),
                            WhenTainted::Fetch => download || granted.contains(&host),
                        };
                        let may_pass = may_pass && (!ask || granted.contains(&host));
                        prop_assert_eq!(matches!(decision, Decision::Pass(_)), may_pass);
                        if matches!(decision, Decision::Ask(_)) {
                            taint.hold(&attributes.scope, request(host), SystemTime::UNIX_EPOCH);
                        }
                    }
                }
                prop_assert_eq!(taint.sources().map(str::to_owned).collect::<HashSet<_>>(), read.clone());
            }
        }
    }
}
