//! The ways in which a session gains a secret.

use std::io;

use doberman_log::{Access, Egress, Event, LogError, Process, Taint, Via, lock};
use doberman_secrets::{ByValue, Secret};

use super::permit::Stream;
use super::{Judge, State};
use crate::policy::{Cause, Decision};

/// Keeps a line within the length that readers accept.
const MAX_FINGERPRINTS: usize = 4096;

/// Sets an earlier session's file apart from today's of the same name.
const KEPT_MARK: &str = " (kept home)";

/// A taint that outlasts its session.
#[derive(Clone)]
pub struct KeptTaint {
    /// The file, variable or host, as the log shows it.
    pub source: String,
    /// The values that the guest may have had from it.
    pub secrets: Vec<Secret>,
}

/// Stores a taint with whatever outlasts the session. The guest gets the secret only after it has returned `Ok`.
pub type TaintKeeper = Box<dyn Fn(KeptTaint) -> io::Result<()> + Send + Sync>;

/// How a session came by a secret.
#[derive(Clone, Copy)]
enum Gain<'a> {
    /// With the `seq` of the read.
    Read(u64),
    Env,
    /// With the `seq` of the request, if that had passed.
    Match(&'a Secret, Option<u64>),
    Response(&'a Stream),
    Home,
}

impl Gain<'_> {
    /// Its name in the log, and the event behind it.
    fn logged(self) -> (Via, Option<u64>) {
        match self {
            Self::Read(read) => (Via::Read, Some(read)),
            Self::Env => (Via::Env, None),
            Self::Match(_, request) => (Via::Match, request),
            Self::Response(request) => (Via::Response, Some(request.seq)),
            Self::Home => (Via::Home, None),
        }
    }
}

impl KeptTaint {
    fn origin(&self) -> String {
        format!("{}{KEPT_MARK}", self.source)
    }

    /// Its values, as a later session learns them.
    pub(crate) fn values(&self) -> impl Iterator<Item = Secret> {
        let origin = self.origin();
        let secrets = self.secrets.iter().cloned();
        secrets.map(move |secret| secret.found_in(origin.as_ref()))
    }
}

/// A secret's file, or its variable if it has none.
fn origin(secret: &Secret) -> String {
    secret.source().map_or_else(
        || format!("${}", secret.name()),
        |path| path.to_string_lossy().into_owned(),
    )
}

impl Judge {
    /// From now on these values are matched, scrubbed from the log, and traced to where they came from.
    pub fn learn(&self, nameable: &[Secret], unnamed: &[Secret]) {
        let all = || nameable.iter().chain(unnamed);
        self.log.secrets().add(all().cloned());
        let state = &mut *lock(&self.state);
        state.nameable.extend(nameable.iter().cloned().map(ByValue));
        for secret in all().filter(|secret| secret.stands_for().is_none()) {
            let origin = origin(secret);
            state.unread.insert(origin.clone());
            state
                .secrets
                .entry(origin)
                .or_default()
                .push(secret.clone());
        }
    }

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
        } else if state.unread.remove(path) || !state.taint.has_whole(path) {
            let tainted = self.taint(state, path, Gain::Read(seq));
            if tainted.is_err() {
                // The file stays sealed, and the next attempt at it must not take the taint for stored.
                state.unread.insert(path.to_owned());
            }
            tainted?;
        }
        Ok(())
    }

    pub fn taint_by_variable(&self, name: &str) -> Result<(), LogError> {
        self.taint(&mut lock(&self.state), &format!("${name}"), Gain::Env)
    }

    pub fn taint_by_home(&self, kept: &KeptTaint) -> Result<(), LogError> {
        self.taint(&mut lock(&self.state), &kept.origin(), Gain::Home)
    }

    /// Takes note of a value that was seen in a request and taken out of it.
    pub fn matched(&self, secret: &Secret) {
        self.taint_by_match(&mut lock(&self.state), secret, None);
    }

    pub(super) fn taint_by_match(&self, state: &mut State, secret: &Secret, request: Option<u64>) {
        if secret.stands_for().is_some() {
            return;
        }
        let is_first_match = state.matched.insert(self.fingerprint(secret));
        let was_read = Self::cause_behind(state, secret).is_some_and(Cause::gave_whole_origin);
        if is_first_match && !was_read {
            // The taint holds even so, and a log that fails closes the gate.
            let _ = self.taint(state, &origin(secret), Gain::Match(secret, request));
        }
    }

    pub(super) fn taint_by_response(&self, request: &Stream) -> Result<(), LogError> {
        let state = &mut *lock(&self.state);
        self.taint(state, &request.subject.host, Gain::Response(request))
    }

    pub(super) fn name_secret(&self, state: &State, egress: &mut Egress, secret: &Secret) {
        if state.nameable.contains(&ByValue(secret.clone())) {
            egress.secret = Some(self.log.scrubbed(secret.name()));
        }
        egress.fingerprint = Some(self.fingerprint(secret.stands_for().unwrap_or(secret)));
        egress.stand_in = secret.stands_for().is_some();
        if egress.stand_in {
            // No read is behind it, whatever else the session has read.
            egress.cause = None;
            egress.source = None;
        } else if let Some(cause) = Self::cause_behind(state, secret) {
            egress.cause = Some(cause.seq);
            egress.source = Some(cause.source.clone());
        }
    }

    /// The event that brought this value in. Several files may hold the same one.
    fn cause_behind<'a>(state: &'a State, secret: &Secret) -> Option<&'a Cause> {
        let own = state.taint.cause_of(&origin(secret));
        if own.is_some_and(Cause::gave_whole_origin) {
            return own;
        }
        let is_same = |other: &Secret| other.expose() == secret.expose();
        let holders = state
            .secrets
            .iter()
            .filter(|(_, secrets)| secrets.iter().any(is_same));
        let causes = holders.filter_map(|(origin, _)| state.taint.cause_of(origin));
        let reads_first = |cause: &&Cause| (!cause.gave_whole_origin(), cause.seq);
        causes.chain(own).min_by_key(reads_first)
    }

    /// Taints and judges open streams again, whether or not the log can say so.
    fn taint(&self, state: &mut State, origin: &str, gain: Gain<'_>) -> Result<(), LogError> {
        let (via, cause) = gain.logged();
        let source = self.log.scrubbed(origin);
        let kept = self.keep(state, origin, gain);
        tracing::debug!(?via, ?source, "tainted");
        let logged = self.log.commit_scrubbed(Event::Taint(Taint {
            via,
            source: source.clone(),
            cause,
            fingerprints: self.fingerprints(state, origin),
        }));
        // Verdicts point at the read itself, where there is one.
        let seq = match (via, cause) {
            (Via::Read, Some(read)) => read,
            _ => logged.as_ref().copied().unwrap_or_default(),
        };
        let was_clean = state.taint.cause().is_none();
        let from = match gain {
            Gain::Response(request) => Some(&request.attributes.scope),
            _ => None,
        };
        state.taint.taint(origin, Cause { seq, source, via }, from);
        self.judge_open_streams(state);
        self.changes.send_replace(());

        kept.map_err(LogError::Home)?;
        logged?;
        if was_clean {
            self.log.sync()?;
        }
        Ok(())
    }

    /// Passes a taint on to the sessions that will have this one's home.
    fn keep(&self, state: &State, origin: &str, gain: Gain<'_>) -> io::Result<()> {
        let Some(keeper) = &self.keeper else {
            return Ok(());
        };
        let secrets = match gain {
            Gain::Home => return Ok(()),
            Gain::Match(secret, _) => vec![secret.clone()],
            Gain::Response(_) => Vec::new(),
            Gain::Read(_) | Gain::Env => state.secrets.get(origin).cloned().unwrap_or_default(),
        };
        keeper(KeptTaint {
            source: self.log.scrubbed(origin),
            secrets,
        })
    }

    fn fingerprints(&self, state: &State, origin: &str) -> Vec<String> {
        let secrets = state.secrets.get(origin).into_iter().flatten();
        let secrets = secrets.take(MAX_FINGERPRINTS);
        secrets.map(|secret| self.fingerprint(secret)).collect()
    }

    pub(super) fn fingerprint(&self, secret: &Secret) -> String {
        self.log.key().fingerprint(secret.expose())
    }

    /// Withdraws the permit of each open stream that would no longer pass.
    fn judge_open_streams(&self, state: &mut State) {
        let open: Vec<_> = state.open.values().cloned().collect();
        for stream in open {
            let decision = state.taint.decide_again(&stream.attributes);
            if matches!(decision, Decision::Pass(_)) {
                continue;
            }
            let refused = self.stop_at_floor(
                state,
                &stream.subject,
                &stream.attributes,
                decision,
                Some(stream.seq),
            );
            stream.end(state, refused);
        }
    }
}
