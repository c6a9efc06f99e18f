//! A held request that stays open for a human's answer.
//!
//! Waiting permits nothing. When it ends, the request still goes to [`Judge::admit`], which decides afresh.

use doberman_log::{Verdict, lock};
use tokio::time::{Instant, timeout_at};

use super::{Judge, Refused, State, Subject};
use crate::policy::{Attributes, Decision};

/// One request's place among those that wait for an id. It is given up however the request ends.
struct Waiter<'a> {
    judge: &'a Judge,
    held: Option<Refused>,
}

impl Judge {
    /// Returns at once unless the request would be held and may wait. The error is its `AUTH`, if no answer came.
    pub async fn wait_for_answer(
        &self,
        subject: &Subject,
        attributes: &Attributes,
    ) -> Result<(), Refused> {
        let Some(wait) = attributes.wait else {
            return Ok(());
        };
        let deadline = Instant::now() + wait;
        // Subscribed first, so that no answer falls between a look and the wait.
        let mut changes = self.changes.subscribe();
        let mut waiter = Waiter {
            judge: self,
            held: None,
        };
        while let Some(held) = waiter.look(subject, attributes) {
            if timeout_at(deadline, changes.changed()).await.is_err() {
                return Err(held);
            }
        }
        Ok(())
    }
}

impl Waiter<'_> {
    /// The request's `AUTH`, for as long as it needs an answer. Another secret makes that a new question.
    fn look(&mut self, subject: &Subject, attributes: &Attributes) -> Option<Refused> {
        let state = &mut *lock(&self.judge.state);
        let Decision::Ask(reason) = state.taint.decide(attributes) else {
            self.withdraw(state);
            return None;
        };
        let open_id = state.taint.id_of(&state.taint.question(attributes));
        let is_still_asked = |held: &Refused| held.id == open_id;
        if !self.held.as_ref().is_some_and(is_still_asked) {
            self.withdraw(state);
            let mut egress = subject.judged(Verdict::Auth, reason, state.taint.cause());
            egress.waits = true;
            let held = self.judge.hold(state, egress, attributes);
            let id = held.id.clone().unwrap_or_default();
            *state.waiting.entry(id).or_default() += 1;
            self.held = Some(held);
        }
        self.held.clone()
    }

    /// Another verdict follows, so the `AUTH` was not the request's last.
    fn withdraw(&mut self, state: &mut State) {
        if let Some(held) = self.leave(state) {
            state.counts.take_back_hold(&held);
        }
    }

    fn leave(&mut self, state: &mut State) -> Option<Refused> {
        let held = self.held.take()?;
        let id = held.id.as_deref()?;
        match state.waiting.get_mut(id) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(state.waiting.remove(id)),
        }
        Some(held)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Ok(mut state) = self.judge.state.lock() {
            self.leave(&mut state);
        }
    }
}
