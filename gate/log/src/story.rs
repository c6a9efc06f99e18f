//! Which events of a log a person wants to read.
//!
//! All that matters to security is told. The rest is told once, or counted: a day's work has ordinary reads by the
//! hundred thousand, the helpers of each build, and the same model call again and again.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::event::{CredentialAction, Egress, Entry, Event};
use crate::verdict::{Reason, Verdict};

/// The guest's first process, which starts each of the session's own commands.
const AGENT_PID: u32 = 1;
/// A command, and what it starts itself.
const TOLD_DEPTH: u32 = 1;
/// Of the commands between two other events, this many are told.
const COMMANDS_IN_A_RUN: usize = 12;
/// Past this many, what was remembered is forgotten, and may be told again.
const MAX_REMEMBERED: usize = 1 << 14;

/// Takes a log's entries in order.
#[derive(Default)]
pub struct Story {
    processes: HashMap<u32, Process>,
    /// Execs are reported in batches, so one may be logged after what its process did.
    awaited_pid: Option<u32>,
    told_requests: HashSet<RequestKind>,
    commands_in_run: usize,
    pub left_out: LeftOut,
}

struct Process {
    depth: u32,
    /// Its latest exec, until that is told.
    untold: Option<Entry>,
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
            Event::Exec {
                pid,
                parent,
                refused: false,
                ..
            } => return Vec::from_iter(self.command(*pid, *parent, entry)),
            Event::Read { secret: None, .. } => {
                self.left_out.reads += 1;
                return Vec::new();
            }
            Event::Egress(egress) => self.is_new_request(egress),
            Event::Credential { action, .. } => *action == CredentialAction::RevocationFailed,
            Event::Cleanup { errors } => !errors.is_empty(),
            Event::Open { .. } | Event::Close => false,
            _ => true,
        };
        self.commands_in_run = 0;
        if !is_notable {
            return Vec::new();
        }
        let command = self.untold_command_behind(&entry.event);
        command.into_iter().chain([entry]).collect()
    }

    fn command(&mut self, pid: u32, parent: u32, entry: Entry) -> Option<Entry> {
        if self.processes.len() == MAX_REMEMBERED {
            self.forget_processes();
        }
        let depth = match self.processes.get(&parent) {
            _ if parent == AGENT_PID => 0,
            Some(parent) => parent.depth.saturating_add(1),
            None => u32::MAX,
        };
        let is_awaited = self.awaited_pid.take_if(|own| *own == pid).is_some();
        let has_room = self.commands_in_run < COMMANDS_IN_A_RUN;
        let is_told = is_awaited || (depth <= TOLD_DEPTH && has_room);
        let (told, untold) = if is_told {
            self.commands_in_run += 1;
            (Some(entry), None)
        } else {
            self.left_out.commands += 1;
            (None, Some(entry))
        };
        self.processes.insert(pid, Process { depth, untold });
        told
    }

    /// Keeps the session's own commands, unless a guest has made a flood of those too.
    fn forget_processes(&mut self) {
        self.processes.retain(|_, process| process.depth == 0);
        if self.processes.len() > MAX_REMEMBERED / 2 {
            self.processes.clear();
        }
    }

    fn untold_command_behind(&mut self, event: &Event) -> Option<Entry> {
        let pid = event.actor()?;
        let Some(process) = self.processes.get_mut(&pid) else {
            self.awaited_pid = Some(pid);
            return None;
        };
        let command = process.untold.take()?;
        self.left_out.commands -= 1;
        Some(command)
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
        self.left_out.requests += u64::from(!is_new);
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
        json!({ "event": "exec", "argv": [], "pid": pid, "parent": parent, "refused": false })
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
        (places, story.left_out.to_string())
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
        assert_eq!(places[COMMANDS_IN_A_RUN..], [100, 101]);
    }
}
