//! Gives verdicts and takes note of taint.
//!
//! One lock orders every verdict against every taint, and both are in the log before it is
//! released. Only this module can make a [`Permit`], and nothing is dialled without one.

mod permit;
mod summary;
mod tainting;
mod tool_results;
mod waiting;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use doberman_log::{
    Answer, Egress, Event, Held, Log, Process, Reason, RefUpdate, Summary, Verdict, lock, random,
};
use doberman_profiles::Hosted;
use doberman_profiles::WhenTainted;
use doberman_secrets::{ByValue, Secret};
use tokio::sync::{broadcast, watch};

use self::permit::Stream;
pub use self::permit::{Flow, Permit};
use self::summary::Counts;
pub use self::tainting::{KeptTaint, TaintKeeper};
use crate::policy::{AnswerError, Attributes, Cause, Decision, Denial, TaintState};

/// A subscriber that falls further behind misses refusals; the log has them all.
const REFUSAL_BACKLOG: usize = 256;

/// A verdict other than `PASS`, already logged.
pub type Refused = Arc<Egress>;

/// A request as the log shows it: every text in it is scrubbed.
#[derive(Clone, Debug)]
pub struct Subject {
    pub host: String,
    pub port: u16,
    pub method: String,
    pub path: Option<String>,
    /// The guest's port, if this is its response through a published one.
    pub published: Option<u16>,
    /// The refs of a push.
    pub updates: Vec<RefUpdate>,
    pub process: Process,
}

impl Subject {
    fn judged(&self, verdict: Verdict, reason: Reason, cause: Option<&Cause>) -> Egress {
        Egress {
            host: self.host.clone(),
            port: self.port,
            method: self.method.clone(),
            path: self.path.clone(),
            published: self.published,
            updates: self.updates.clone(),
            verdict,
            reason,
            detail: None,
            cause: cause.map(|cause| cause.seq),
            source: cause.map(|cause| cause.source.clone()),
            fingerprint: None,
            secret: None,
            stand_in: false,
            removed: Vec::new(),
            id: None,
            covers: None,
            waits: false,
            overturns: None,
            process: self.process.clone(),
        }
    }
}

/// A request that a rule allows and in which the scan has found nothing so far.
pub struct Candidate {
    pub subject: Subject,
    pub attributes: Attributes,
    /// The rule's index in the profile.
    pub rule: usize,
    pub flow: Flow,
    /// What was taken out of its body.
    pub redacted: Option<Secret>,
    pub removed: Vec<Hosted>,
}

pub struct Judge {
    log: Log,
    refusals: broadcast::Sender<Egress>,
    /// Rung by each answer and each taint, for the requests that wait.
    changes: watch::Sender<()>,
    keeper: Option<TaintKeeper>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taint: TaintState,
    /// The known secrets, by where they came from.
    secrets: HashMap<String, Vec<Secret>>,
    /// The values that a rule could name.
    nameable: HashSet<ByValue>,
    /// The files whose secrets have changed since they were last read.
    unread: HashSet<String>,
    /// What the guest can still write to, by the `seq` of its `PASS`.
    open: HashMap<u64, Arc<Stream>>,
    /// The fingerprints of the values that were found in a request.
    matched: HashSet<String>,
    /// How many requests are open for each held id.
    waiting: HashMap<String, u64>,
    counts: Counts,
    closed: bool,
}

impl Judge {
    pub fn new(log: Log, keeper: Option<TaintKeeper>) -> Self {
        Self {
            log,
            refusals: broadcast::Sender::new(REFUSAL_BACKLOG),
            changes: watch::Sender::new(()),
            keeper,
            state: Mutex::default(),
        }
    }

    /// Applies the floor.
    pub fn admit(self: &Arc<Self>, candidate: Candidate) -> Result<Permit, Refused> {
        let Candidate {
            subject,
            attributes,
            rule,
            flow,
            redacted,
            removed,
        } = candidate;
        let state = &mut *lock(&self.state);
        let reason = match state.taint.decide(&attributes) {
            Decision::Pass(reason) => reason,
            decision => {
                return Err(self.stop_at_floor(state, &subject, &attributes, decision, None));
            }
        };
        let mut egress = subject.judged(Verdict::Pass, reason, state.taint.cause());
        egress.removed = removed.iter().map(|kind| kind.name().to_owned()).collect();
        if let Some(secret) = redacted {
            egress.reason = Reason::Redacted;
            self.name_secret(state, &mut egress, &secret);
        }
        if state.closed {
            return Err(self.block(state, &subject, Reason::GateClosed.into(), None));
        }
        let Ok(seq) = self.log.commit_scrubbed(Event::Egress(egress)) else {
            return Err(self.block(state, &subject, Reason::GateClosed.into(), None));
        };
        state.counts.count_pass(&subject.host, subject.port);
        state.taint.passed(&attributes);
        let stream = Arc::new(Stream::new(seq, subject, attributes, rule));
        if flow == Flow::Open {
            state.open.insert(seq, Arc::clone(&stream));
        }
        Ok(Permit::new(Arc::clone(self), stream))
    }

    pub fn would_pass(&self, attributes: &Attributes) -> bool {
        matches!(
            lock(&self.state).taint.decide(attributes),
            Decision::Pass(_)
        )
    }

    /// Stops a request at the floor, for one whose body was used up after [`Self::would_pass`] said no.
    pub fn refuse_unsent(&self, subject: &Subject, attributes: &Attributes) -> Refused {
        let state = &mut *lock(&self.state);
        let decision = match state.taint.decide(attributes) {
            Decision::Pass(_) => {
                let reason = match state.taint.cause() {
                    Some(_) => Reason::TaintedSession,
                    None => Reason::ApprovalRequired,
                };
                let late = Denial::new(reason, "it was approved meanwhile; send it again");
                return self.block(state, subject, late, None);
            }
            decision => decision,
        };
        self.stop_at_floor(state, subject, attributes, decision, None)
    }

    pub fn refuse(&self, subject: &Subject, denial: Denial) -> Refused {
        self.block(&mut lock(&self.state), subject, denial, None)
    }

    fn block(
        &self,
        state: &mut State,
        subject: &Subject,
        denial: Denial,
        overturns: Option<u64>,
    ) -> Refused {
        let mut egress = subject.judged(Verdict::Block, denial.reason, state.taint.cause());
        egress.detail = denial.detail.map(Into::into);
        egress.overturns = overturns;
        let Some(secret) = denial.secret else {
            return self.announce(state, egress);
        };
        // Without this taint, the gate would confirm guesses for free. A stand-in is no guess.
        self.taint_by_match(state, &secret, overturns);
        self.name_secret(state, &mut egress, &secret);
        self.announce(state, egress)
    }

    fn stop_at_floor(
        &self,
        state: &mut State,
        subject: &Subject,
        attributes: &Attributes,
        decision: Decision,
        overturns: Option<u64>,
    ) -> Refused {
        let reason = match decision {
            Decision::Ask(reason) => reason,
            Decision::Block(reason) | Decision::Pass(reason) => {
                return self.block(state, subject, reason.into(), overturns);
            }
        };
        let mut egress = subject.judged(Verdict::Auth, reason, state.taint.cause());
        egress.overturns = overturns;
        self.hold(state, egress, attributes)
    }

    /// Puts an `AUTH` before a human.
    fn hold(&self, state: &mut State, mut egress: Egress, attributes: &Attributes) -> Refused {
        if egress.reason == Reason::TaintedSession && attributes.when_tainted == WhenTainted::Fetch
        {
            egress.detail = attributes.excess.map(Into::into);
        }
        let question = state.taint.question(attributes);
        let covered = attributes.covered(&question.cover);
        egress.covers = covered.map(|words| self.log.scrubbed(&words));
        let id = state.taint.id_of(&question);
        egress.id = Some(id.unwrap_or_else(|| random::hex(4)));
        state
            .taint
            .hold(&question, egress.clone(), SystemTime::now());
        self.announce(state, egress)
    }

    fn announce(&self, state: &mut State, egress: Egress) -> Refused {
        tracing::debug!(host = ?egress.host, egress.port, %egress.verdict, %egress.reason, "refused");
        if egress.overturns.is_some() {
            state.counts.take_back_pass(&egress.host, egress.port);
        }
        state.counts.count_refusal(&egress);
        // A refusal stands whether or not it could be logged, and whether or not anyone listens.
        let _ = self.log.commit_scrubbed(Event::Egress(egress.clone()));
        let _ = self.refusals.send(egress.clone());
        Arc::new(egress)
    }

    pub fn held(&self) -> Vec<Held> {
        let state = lock(&self.state);
        let with_waiting = |held: &Held| {
            let id = held.request.id.as_deref().unwrap_or_default();
            Held {
                waiting: state.waiting.get(id).copied().unwrap_or_default(),
                ..held.clone()
            }
        };
        state.taint.held().map(with_waiting).collect()
    }

    pub fn answer(&self, id: &str, answer: Answer) -> Result<Held, AnswerError> {
        let mut state = lock(&self.state);
        let held = state.taint.answer(id, answer)?;
        let Egress {
            host,
            port,
            method,
            covers,
            ..
        } = held.request.clone();
        self.log.record(Event::Answer {
            id: id.to_owned(),
            host,
            port,
            method,
            covers,
            answer,
        });
        state.counts.note_answer(&held.request, answer);
        self.changes.send_replace(());
        Ok(held)
    }

    pub fn refusals(&self) -> broadcast::Receiver<Egress> {
        self.refusals.subscribe()
    }

    pub fn summary(&self) -> Summary {
        let state = lock(&self.state);
        state
            .counts
            .summary(state.taint.sources(), self.log.programs())
    }

    /// Refuses everything from now on.
    pub fn close(&self) {
        lock(&self.state).closed = true;
    }
}
