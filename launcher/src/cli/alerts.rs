//! Tells the user, while a session's command runs, of refusals and of a timeout that is near.
//!
//! A command that has the terminal keeps it: the user gets a bell and a desktop notification, and looks in
//! `doberman watch`. Otherwise there are lines on stderr.

use std::process::Stdio;
use std::time::{Duration, Instant};

use doberman_host::one_line;
use doberman_log::{Egress, Reason, Verdict};
use doberman_session::Session;
use tokio::sync::broadcast::Receiver;

use super::closing::duration;
use crate::attach::Bell;
use crate::printer;

/// Beyond this many, refusals are only in the log and the closing lines.
const SHOWN_REFUSALS: usize = 20;
/// A guest can have any number of requests held, and must not make a nuisance of that.
const BETWEEN_RINGS: Duration = Duration::from_secs(5);
/// A timeout is near in its last five minutes, or its last quarter if that is shorter.
const NEAR: Duration = Duration::from_mins(5);
const NEAR_SHARE: u32 = 4;
const CLOCK_INTERVAL: Duration = Duration::from_millis(500);
const NOTIFIER: &str = "notify-send";

pub struct Alerts<'a> {
    session: &'a Session,
    refusals: Receiver<Egress>,
    /// Present if the command has the terminal.
    bell: Option<Bell>,
    shown: Vec<(String, u16, Reason, Option<String>)>,
    /// The latest held request that has not been rung for.
    unannounced: Option<Egress>,
    last_announced: Option<(Instant, Option<String>)>,
    is_timeout_near: bool,
}

impl<'a> Alerts<'a> {
    pub fn of(session: &'a Session, bell: Option<Bell>) -> Self {
        Self {
            session,
            refusals: session.refusals(),
            bell,
            shown: Vec::new(),
            unannounced: None,
            last_announced: None,
            is_timeout_near: false,
        }
    }

    pub async fn give<Never>(mut self) -> Never {
        let mut clock = tokio::time::interval(CLOCK_INTERVAL);
        loop {
            tokio::select! {
                Ok(refusal) = self.refusals.recv() => self.take(refusal),
                _ = clock.tick() => self.look_at_the_time(),
            }
            self.announce_hold();
        }
    }

    fn take(&mut self, refusal: Egress) {
        if self.bell.is_none() {
            return self.show_once(&refusal);
        }
        let is_a_retry = |(_, id): &(Instant, Option<String>)| *id == refusal.id;
        if refusal.verdict == Verdict::Auth && !self.last_announced.as_ref().is_some_and(is_a_retry)
        {
            self.unannounced = Some(refusal);
        }
    }

    fn announce_hold(&mut self) {
        let is_recent = |(time, _): &(Instant, _)| time.elapsed() < BETWEEN_RINGS;
        if self.last_announced.as_ref().is_some_and(is_recent) {
            return;
        }
        let Some(held) = self.unannounced.take() else {
            return;
        };
        // Only a request with a valid host name is ever held, so this is no markup.
        self.ring(&format!("A request to {} is held.", held.host));
        self.last_announced = Some((Instant::now(), held.id));
    }

    fn look_at_the_time(&mut self) {
        let timeout = self.session.profile().limits.timeout.duration();
        let time = self.session.time_left();
        let is_near = time.until_timeout <= NEAR.min(timeout / NEAR_SHARE);
        let was_near = std::mem::replace(&mut self.is_timeout_near, is_near);
        if was_near || !is_near {
            return;
        }
        let left = duration(time.until_timeout);
        if self.bell.is_some() {
            self.ring(&format!("The session times out in {left}."));
        } else if !time.spare.is_zero() {
            let id = self.session.id();
            printer::note(format_args!(
                "the session times out in {left}; `doberman extend {id}` gives it more"
            ));
        }
    }

    fn ring(&self, message: &str) {
        self.bell.iter().for_each(Bell::ring);
        let Ok(mut notifier) = self.session.host_programs().command(NOTIFIER) else {
            return;
        };
        let body = format!("{message} See `doberman watch {}`.", self.session.id());
        notifier.args(["--app-name=doberman", "--", "doberman", &body]);
        notifier.stdin(Stdio::null()).stdout(Stdio::null());
        notifier.stderr(Stdio::null());
        // Without a desktop it fails, and the bell is all there is.
        let _ = tokio::process::Command::from(notifier).spawn();
    }

    fn show_once(&mut self, refusal: &Egress) {
        let kind = (
            refusal.host.clone(),
            refusal.port,
            refusal.reason,
            refusal.id.clone(),
        );
        if self.shown.len() < SHOWN_REFUSALS && !self.shown.contains(&kind) {
            self.shown.push(kind);
            show(refusal);
        }
    }
}

fn show(refusal: &Egress) {
    let advice = match (refusal.verdict, &refusal.id) {
        (Verdict::Auth, Some(id)) => {
            let covered = one_line(refusal.covers.as_deref().unwrap_or("it"));
            let waits = if refusal.waits { " waits" } else { "" };
            format!("{waits}; `doberman approve {id}` lets {covered} pass")
        }
        _ => String::new(),
    };
    printer::note(format_args!(
        "{} {} ({}){advice}",
        refusal.verdict,
        one_line(refusal),
        refusal.reason
    ));
    for update in &refusal.updates {
        printer::note(format_args!("  {}", one_line(update)));
    }
}
