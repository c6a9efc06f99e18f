//! Why one verdict fell as it did.
//!
//! A log may hold a million events, so it is read twice rather than kept: once to find the verdict, and
//! once to gather what belongs to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use crate::error::LogError;
use crate::event::{Egress, Entry, Event};
use crate::reader::Reader;
use crate::verdict::{Reason, Verdict};

/// Which verdict to explain. Where several fit, it is the latest.
#[derive(Clone, Copy, Debug)]
pub enum Question<'name> {
    /// A request that was held or blocked.
    LatestRefusal,
    /// The verdict with this `seq` or approval id.
    Named(&'name str),
}

impl Question<'_> {
    fn fits(self, seq: u64, egress: &Egress) -> bool {
        match self {
            Self::LatestRefusal => egress.verdict != Verdict::Pass,
            Self::Named(name) => egress.id.as_deref() == Some(name) || seq.to_string() == name,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Explanation {
    /// The verdict's number in the log.
    pub seq: u64,
    pub egress: Egress,
    /// The verdict, the read behind it, the commands that did both, and what came of it, in order.
    pub story: Vec<Entry>,
}

/// Explains a verdict of the log at `path`; none if no verdict fits the question.
pub fn explain(path: &Path, question: Question<'_>) -> Result<Option<Explanation>, LogError> {
    let Some(mut explanation) = find_verdict(path, question)? else {
        return Ok(None);
    };
    explanation.story = explanation.gather_story(path)?;
    Ok(Some(explanation))
}

fn find_verdict(path: &Path, question: Question<'_>) -> Result<Option<Explanation>, LogError> {
    let mut latest = None;
    for entry in Reader::open(path)?.entries() {
        let Entry { seq, event, .. } = entry?;
        if let Event::Egress(egress) = event
            && question.fits(seq, &egress)
        {
            let story = Vec::new();
            latest = Some(Explanation { seq, egress, story });
        }
    }
    Ok(latest)
}

impl Explanation {
    /// What the user can do about the verdict, if anything.
    pub fn advice(&self) -> Option<String> {
        if let Some(id) = &self.egress.id {
            let covered = self.egress.covers.as_deref();
            let covered = covered.unwrap_or("this host and method");
            return Some(format!(
                "while the session runs, `doberman approve {id}` lets {covered} pass"
            ));
        }
        if let Some(line) = self.egress.line_to_allow() {
            if self.egress.published.is_some() {
                return Some(format!(
                    "no approval lets it out; if pages are meant to hold it, add `{line}` under [published]"
                ));
            }
            return Some(format!(
                "no approval lets it out; `{line}` in this host's rule would, so add that only if the secret is its own"
            ));
        }
        let advice = match self.egress.reason {
            Reason::NotInProfile => {
                "to allow it, add a rule to the profile and start a new session; under `unknown_hosts = \"ask\"` a running one can ask you"
            }
            Reason::SecretEgress => {
                "no approval lets it out; `doberman log fingerprint` tells which value it was"
            }
            Reason::PrivateAddress => {
                "to reach a private address, pin it with the rule's `address`"
            }
            Reason::NotInference => {
                "the rule's `hosted` allows more, and `api = \"none\"` all of the API"
            }
            Reason::Unredactable => {
                "start a new conversation, without the file or the turn that held the value"
            }
            _ if !self.egress.removed.is_empty() => {
                "to keep what was removed, list it in the rule's `hosted`"
            }
            _ => return None,
        };
        Some(advice.to_owned())
    }

    fn gather_story(&self, path: &Path) -> Result<Vec<Entry>, LogError> {
        let mut story = Gathered::default();
        for entry in Reader::open(path)?.entries() {
            let entry = entry?;
            if let Event::Exec { pid, .. } = entry.event {
                story.note_exec(pid, entry);
            } else if self.is_about(&entry) {
                story.add_with_its_exec(entry);
            }
        }
        Ok(story.entries.into_values().collect())
    }

    /// Whether an event is the verdict, led to it, or followed from it.
    fn is_about(&self, entry: &Entry) -> bool {
        let egress = &self.egress;
        let is_verdict = entry.seq == self.seq;
        let led_to_it = egress.cause == Some(entry.seq) || egress.overturns == Some(entry.seq);
        if is_verdict || led_to_it {
            return true;
        }
        match &entry.event {
            Event::Taint(taint) => taint.cause.is_some() && taint.cause == egress.cause,
            Event::Answer {
                host,
                port,
                method,
                covers,
                ..
            } => {
                let is_same_place = *host == egress.host && *port == egress.port;
                is_same_place && (*method == egress.method || covers.is_some())
            }
            Event::Egress(later) => later.overturns == Some(self.seq),
            Event::Failure { request, .. } => *request == self.seq,
            _ => false,
        }
    }
}

#[derive(Default)]
struct Gathered {
    /// By `seq`.
    entries: BTreeMap<u64, Entry>,
    /// By pid.
    latest_execs: HashMap<u32, Entry>,
    /// Execs are reported in batches, so one may be logged after what its process did.
    pids_without_exec: HashSet<u32>,
}

impl Gathered {
    fn note_exec(&mut self, pid: u32, exec: Entry) {
        if self.pids_without_exec.remove(&pid) {
            self.entries.insert(exec.seq, exec.clone());
        }
        self.latest_execs.insert(pid, exec);
    }

    fn add_with_its_exec(&mut self, entry: Entry) {
        if let Some(pid) = entry.event.actor() {
            if let Some(exec) = self.latest_execs.get(&pid) {
                self.entries.insert(exec.seq, exec.clone());
            } else {
                self.pids_without_exec.insert(pid);
            }
        }
        self.entries.insert(entry.seq, entry);
    }
}
