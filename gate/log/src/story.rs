//! Which events of a log a person wants to read.
//!
//! All that matters to security is told. The rest is told once, or counted: a day's work has ordinary reads by the
//! hundred thousand, the helpers of each build, and the same model call again and again.

mod commands;

use std::collections::HashSet;
use std::fmt;

use self::commands::Commands;
use crate::event::{CredentialAction, Egress, Entry, Event};
use crate::verdict::{Reason, Verdict};

/// Past this many, what was remembered is forgotten, and may be told again.
const MAX_REMEMBERED: usize = 1 << 14;

/// Takes a log's entries in order.
#[derive(Default)]
pub struct Story {
    commands: Commands,
    told_requests: HashSet<RequestKind>,
    reads: u64,
    repeated_requests: u64,
}

/// Requests that are equal in all of this read alike.
#[derive(PartialEq, Eq, Hash)]
struct RequestKind {
    host: String,
    port: u16,
    verdict: Verdict,
    reason: Reason,
    /// Only of one that was refused.
    path: Option<String>,
    id: Option<String>,
    fingerprint: Option<String>,
    removed: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    pub reads: u64,
    pub commands: u64,
    pub requests: u64,
}

impl Story {
    /// What to tell now: nothing, the entry, or the command behind it and then the entry.
    pub fn tell(&mut self, entry: Entry) -> Vec<Entry> {
        let is_notable = match &entry.event {
            Event::Exec { refused: false, .. } => return Vec::from_iter(self.commands.tell(entry)),
            Event::Read { secret: None, .. } => {
                self.reads += 1;
                return Vec::new();
            }
            Event::Egress(egress) => self.is_new_request(egress),
            Event::Credential { action, .. } => *action == CredentialAction::RevocationFailed,
            Event::ToolResult { reason, .. } => {
                !matches!(reason, Reason::Allowed | Reason::Trusted)
            }
            Event::Cleanup { errors } => !errors.is_empty(),
            Event::Open { .. } | Event::Close => false,
            _ => true,
        };
        self.commands.end_run();
        if !is_notable {
            return Vec::new();
        }
        let command = entry
            .event
            .actor()
            .and_then(|pid| self.commands.behind(pid));
        command.into_iter().chain([entry]).collect()
    }

    pub fn left_out(&self) -> LeftOut {
        LeftOut {
            reads: self.reads,
            commands: self.commands.untold,
            requests: self.repeated_requests,
        }
    }

    fn is_new_request(&mut self, egress: &Egress) -> bool {
        if self.told_requests.len() == MAX_REMEMBERED {
            self.told_requests.clear();
        }
        let is_refused = egress.verdict != Verdict::Pass;
        let kind = RequestKind {
            host: egress.host.clone(),
            port: egress.port,
            verdict: egress.verdict,
            reason: egress.reason,
            path: egress.path.clone().filter(|_| is_refused),
            id: egress.id.clone(),
            fingerprint: egress.fingerprint.clone(),
            removed: egress.removed.clone(),
        };
        let is_push = !egress.updates.is_empty();
        let is_new = self.told_requests.insert(kind) || is_push || egress.overturns.is_some();
        self.repeated_requests += u64::from(!is_new);
        is_new
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.reads, "ordinary read"),
            (self.commands, "further command"),
            (self.requests, "repeated request"),
        ];
        let mut parts = Vec::new();
        for (count, noun) in counts {
            match count {
                0 => {}
                1 => parts.push(format!("1 {noun}")),
                _ => parts.push(format!("{count} {noun}s")),
            }
        }
        formatter.write_str(&parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn exec(pid: u32, parent: u32) -> Value {
        start(&["sh"], pid, parent)
    }

    fn start(argv: &[&str], pid: u32, parent: u32) -> Value {
        json!({ "event": "exec", "argv": argv, "pid": pid, "parent": parent, "refused": false })
    }

    fn request(pid: u32, path: &str, verdict: &str, reason: &str) -> Value {
        json!({
            "event": "egress", "host": "a.test", "port": 443, "method": "GET", "path": path,
            "verdict": verdict, "reason": reason, "pid": pid
        })
    }

    /// The places of the events that are told, in the order of their telling.
    fn told(events: Vec<Value>) -> (Vec<u64>, String) {
        let mut story = Story::default();
        let mut places = Vec::new();
        for (seq, event) in (0..).zip(events) {
            let entry = Entry {
                seq,
                time: String::new(),
                event: serde_json::from_value(event).unwrap(),
            };
            places.extend(story.tell(entry).iter().map(|entry| entry.seq));
        }
        (places, story.left_out().to_string())
    }

    #[test]
    fn a_deep_command_is_told_only_if_something_comes_of_it() {
        let secret = json!({ "event": "read", "path": ".env", "pid": 13, "secret": "granted" });
        let ordinary = json!({ "event": "read", "path": "main.c", "pid": 12 });
        let events = vec![
            exec(10, 1),
            exec(11, 10),
            exec(12, 11),
            exec(13, 11),
            ordinary,
            secret,
        ];
        let (places, left_out) = told(events);
        assert_eq!(places, [0, 1, 3, 5]);
        assert_eq!(left_out, "1 ordinary read, 1 further command");
    }

    #[test]
    fn an_agents_commands_are_told_and_each_of_its_own_helpers_once() {
        let wrapped = "set up; ".repeat(50);
        let (places, _) = told(vec![
            start(&["agent"], 10, 1),
            start(&["git", "status"], 11, 10),
            start(&["/bin/git", "status"], 12, 10),
            start(&["bash", "-c", "make"], 13, 10),
            start(&["make"], 14, 13),
            start(&["bash", "-c", &wrapped], 15, 10),
            start(&["git", "commit"], 16, 15),
            start(&["gpg"], 17, 16),
        ]);
        assert_eq!(places, [0, 1, 3, 6]);
    }

    #[test]
    fn a_repeated_request_is_counted_but_no_other_reason_or_refused_path_is() {
        let (places, left_out) = told(vec![
            request(1, "/one", "PASS", "allowed"),
            request(1, "/two", "PASS", "allowed"),
            request(1, "/one", "BLOCK", "not_in_profile"),
            request(1, "/one", "BLOCK", "not_in_profile"),
            request(1, "/two", "BLOCK", "not_in_profile"),
            request(1, "/two", "BLOCK", "secret_egress"),
        ]);
        assert_eq!(places, [0, 2, 4, 5]);
        assert_eq!(left_out, "2 repeated requests");
    }

    #[test]
    fn a_flood_of_commands_hides_no_refusal() {
        let mut events = vec![exec(10, 1)];
        events.extend((100..200).map(|pid| exec(pid, 10)));
        events.push(request(199, "/", "BLOCK", "secret_egress"));
        let (places, _) = told(events);
        assert_eq!(places[commands::IN_A_RUN..], [100, 101]);
    }
}
