//! The ways in which a session gains a secret.

use doberman_log::{Access, Egress, Event, LogError, Process, Taint, Via, lock};
use doberman_profiles::HostName;
use doberman_secrets::Secret;

use super::permit::Stream;
use super::{Judge, State};
use crate::policy::{Cause, Decision};

/// Keeps a line within the length that readers accept.
const MAX_FINGERPRINTS: usize = 4096;

/// A secret's file, or its variable if it has none.
pub fn origin(secret: &Secret) -> String {
    secret.source().map_or_else(
        || format!("${}", secret.name()),
        |path| path.to_string_lossy().into_owned(),
    )
}

impl Judge {
    pub fn read(&self, path: &str, process: &Process, access: Access) -> Result<(), LogError> {
        let state = &mut *lock(&self.state);
        let Process { pid, program } = process.clone();
        let seq = self.log.commit(Event::Read {
            path: path.to_owned(),
            pid,
            program,
            secret: Some(access),
        })?;
        if access != Access::Granted {
            state.counts.withhold(self.log.scrubbed(path), access);
        } else if state.taint.cause_of(path).is_none() {
            self.taint(state, Via::Read, path, Some(seq), None)?;
        }
        Ok(())
    }

    pub fn taint_by_variable(&self, name: &str) -> Result<(), LogError> {
        self.taint(
            &mut lock(&self.state),
            Via::Env,
            &format!("${name}"),
            None,
            None,
        )
    }

    /// Takes note of a value that was seen in a request and taken out of it.
    pub fn matched(&self, secret: &Secret) {
        self.taint_by_match(&mut lock(&self.state), secret, None);
    }

    pub(super) fn taint_by_match(&self, state: &mut State, secret: &Secret, request: Option<u64>) {
        if self.cause_behind(state, secret).is_none() {
            // The taint holds even so, and a log that fails closes the gate.
            let _ = self.taint(state, Via::Match, &origin(secret), request, None);
        }
    }

    pub(super) fn taint_by_response(&self, request: &Stream) -> Result<(), LogError> {
        let host = Some(&request.attributes.scope.host);
        self.taint(
            &mut lock(&self.state),
            Via::Response,
            &request.subject.host,
            Some(request.seq),
            host,
        )
    }

    pub(super) fn name_secret(&self, state: &State, egress: &mut Egress, secret: &Secret) {
        egress.fingerprint = Some(self.log.key().fingerprint(secret.expose()));
        if let Some(Cause { seq, source }) = self.cause_behind(state, secret) {
            (egress.cause, egress.source) = (Some(*seq), Some(source.clone()));
        }
    }

    /// The event that brought this value in. Several files may hold the same one.
    fn cause_behind<'a>(&self, state: &'a State, secret: &Secret) -> Option<&'a Cause> {
        state.taint.cause_of(&origin(secret)).or_else(|| {
            let holds_it = |secrets: &[Secret]| {
                secrets
                    .iter()
                    .any(|other| other.expose() == secret.expose())
            };
            let holders = self.secrets.iter().filter(|(_, secrets)| holds_it(secrets));
            holders
                .filter_map(|(origin, _)| state.taint.cause_of(origin))
                .min_by_key(|cause| cause.seq)
        })
    }

    /// Taints and judges open streams again, whether or not the log can say so.
    fn taint(
        &self,
        state: &mut State,
        via: Via,
        origin: &str,
        cause: Option<u64>,
        from: Option<&HostName>,
    ) -> Result<(), LogError> {
        let secrets = self
            .secrets
            .get(origin)
            .into_iter()
            .flatten()
            .take(MAX_FINGERPRINTS);
        let fingerprints = secrets
            .map(|secret| self.log.key().fingerprint(secret.expose()))
            .collect();
        let source = self.log.scrubbed(origin);
        let logged = self.log.commit_scrubbed(Event::Taint(Taint {
            via,
            source: source.clone(),
            cause,
            fingerprints,
        }));
        let seq = cause
            .filter(|_| via == Via::Read)
            .or(logged.as_ref().ok().copied())
            .unwrap_or_default();
        let first = state.taint.cause().is_none();
        state.taint.taint(origin, Cause { seq, source }, from);

        let decisions = state
            .open
            .values()
            .map(|stream| (stream.clone(), state.taint.decide(&stream.attributes)));
        let lapsed: Vec<_> = decisions
            .filter(|(_, decision)| !matches!(decision, Decision::Pass(_)))
            .collect();
        for (stream, decision) in lapsed {
            let refused = self.stop_at_floor(
                state,
                &stream.subject,
                &stream.attributes,
                decision,
                Some(stream.seq),
            );
            stream.end(state, refused);
        }
        logged?;
        if first { self.log.sync() } else { Ok(()) }
    }
}
