//! The right to reach a host, which can be taken back.

use std::sync::Arc;

use doberman_log::{Event, LogError, lock};
use doberman_profiles::HostName;
use tokio::sync::SetOnce;

use super::{Judge, Refused, State, Subject};
use crate::policy::{Attributes, Denial};

/// Whether the guest can add to a request after its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The gate holds all of it, so no later read can be in it.
    Complete,
    /// An upload, a WebSocket or a TCP stream: judged again at each taint.
    Open,
}

pub(super) struct Stream {
    pub seq: u64,
    pub subject: Subject,
    pub attributes: Attributes,
    rule: usize,
    pub refusal: SetOnce<Refused>,
}

impl Stream {
    pub fn new(seq: u64, subject: Subject, attributes: Attributes, rule: usize) -> Self {
        Self {
            seq,
            subject,
            attributes,
            rule,
            refusal: SetOnce::new(),
        }
    }

    pub fn end(&self, state: &mut State, refused: Refused) {
        state.open.remove(&self.seq);
        let _ = self.refusal.set(refused);
    }
}

/// Proof of a logged `PASS`.
#[derive(Clone)]
pub struct Permit(Arc<Issued>);

struct Issued {
    judge: Arc<Judge>,
    stream: Arc<Stream>,
}

impl Permit {
    pub(super) fn new(judge: Arc<Judge>, stream: Arc<Stream>) -> Self {
        Self(Arc::new(Issued { judge, stream }))
    }

    pub fn host(&self) -> &HostName {
        &self.0.stream.attributes.scope.host
    }

    /// The index of its rule in the profile.
    pub fn rule(&self) -> usize {
        self.0.stream.rule
    }

    /// Ask this after reading from the guest and before passing on what was read. A secret is
    /// handed out only after permits were taken back, so then no byte of it can be among those.
    pub fn check(&self) -> Result<(), Refused> {
        self.0.stream.refusal.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the permit is taken back.
    pub async fn withdrawn(&self) -> Refused {
        Arc::clone(self.0.stream.refusal.wait().await)
    }

    /// Takes the permit back.
    pub fn refuse(&self, denial: Denial) -> Refused {
        let Issued { judge, stream } = &*self.0;
        let state = &mut *lock(&judge.state);
        let earlier = stream.refusal.get();
        if let Some(refused) = earlier.filter(|_| denial.secret.is_none()) {
            return Arc::clone(refused);
        }
        state.open.remove(&stream.seq);
        let refused = judge.block(
            state,
            &stream.subject,
            denial,
            earlier.is_none().then_some(stream.seq),
        );
        stream.end(state, Arc::clone(&refused));
        refused
    }

    /// The guest has sent all of the request.
    pub fn complete(&self) {
        lock(&self.0.judge.state).open.remove(&self.0.stream.seq);
    }

    /// Logs why the host gave no answer, and returns that text as logged.
    pub fn report(&self, error: &dyn std::error::Error) -> String {
        let Issued { judge, stream } = &*self.0;
        let causes = std::iter::successors(Some(error), |error| error.source());
        let error = judge.log.scrubbed(
            &causes
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(": "),
        );
        judge.log.record(Event::Failure {
            request: stream.seq,
            host: stream.subject.host.clone(),
            error: error.clone(),
        });
        error
    }

    /// Taints the session with what this permit's host is about to say.
    pub fn taint(&self) -> Result<(), LogError> {
        self.0.judge.taint_by_response(&self.0.stream)
    }
}

impl Drop for Issued {
    fn drop(&mut self) {
        if let Ok(mut state) = self.judge.state.lock() {
            state.open.remove(&self.stream.seq);
        }
    }
}
