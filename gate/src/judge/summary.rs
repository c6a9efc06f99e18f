//! Counts, for the closing lines and the receipt.

use std::collections::{BTreeMap, BTreeSet};

use doberman_log::{
    Access, Answer, Answered, Destination, Egress, Reason, Refusal, Summary, Verdict,
};

/// A guest can ask for any number of names. The rest are counted together.
const MAX_DESTINATIONS: usize = 1024;
/// Each reason has room of its own, so that a flood of one kind hides no other.
const MAX_HOSTS_OF_A_REASON: usize = 256;
const OTHER_HOSTS: &str = "(others)";

#[derive(Default)]
pub(super) struct Counts {
    destinations: BTreeMap<(String, u16), Destination>,
    refusals: BTreeMap<(Verdict, Reason), BTreeMap<(String, u16), Refusal>>,
    answers: Vec<Answered>,
    withheld: BTreeSet<(Access, String)>,
}

impl Counts {
    pub fn count_pass(&mut self, host: &str, port: u16) {
        self.destination(host, port).pass += 1;
    }

    pub fn count_refusal(&mut self, egress: &Egress) {
        let destination = self.destination(&egress.host, egress.port);
        if egress.verdict == Verdict::Auth {
            destination.auth += 1;
        } else {
            destination.block += 1;
        }
        self.refusal(egress).count += 1;
    }

    pub fn take_back_hold(&mut self, egress: &Egress) {
        self.destination(&egress.host, egress.port).auth -= 1;
        self.refusal(egress).count -= 1;
    }

    pub fn note_answer(&mut self, request: &Egress, answer: Answer) {
        self.answers.push(Answered {
            id: request.id.clone().unwrap_or_default(),
            answer,
            host: request.host.clone(),
            port: request.port,
            covers: request.covered(),
            reason: request.reason,
        });
    }

    pub fn take_back_pass(&mut self, host: &str, port: u16) {
        self.destination(host, port).pass -= 1;
    }

    pub fn withhold(&mut self, path: String, access: Access) {
        self.withheld.insert((access, path));
    }

    pub fn summary<'a>(
        &self,
        read: impl Iterator<Item = &'a str>,
        commands: BTreeMap<String, u64>,
    ) -> Summary {
        let withheld = |wanted| {
            self.withheld
                .iter()
                .filter(|(access, _)| *access == wanted)
                .map(|(_, path)| path.clone())
                .collect()
        };
        Summary {
            secrets_read: read.map(str::to_owned).collect(),
            secrets_denied: withheld(Access::Denied),
            secrets_masked: withheld(Access::Masked),
            destinations: self.destinations.values().cloned().collect(),
            refusals: self.refusals(),
            answers: self.answers.clone(),
            commands,
        }
    }

    fn refusals(&self) -> Vec<Refusal> {
        let all = self.refusals.values().flat_map(BTreeMap::values);
        let mut refusals: Vec<_> = all.filter(|refusal| refusal.count > 0).cloned().collect();
        refusals.sort_by_key(|refusal| !refusal.is_leak);
        refusals
    }

    fn destination(&mut self, host: &str, port: u16) -> &mut Destination {
        let key = place_in(&self.destinations, MAX_DESTINATIONS, host, port);
        let fresh = |(host, port): &(String, u16)| Destination {
            host: host.clone(),
            port: *port,
            ..Destination::default()
        };
        self.destinations.entry(key).or_insert_with_key(fresh)
    }

    fn refusal(&mut self, egress: &Egress) -> &mut Refusal {
        let hosts = self.refusals.entry((egress.verdict, egress.reason));
        let hosts = hosts.or_default();
        let key = place_in(hosts, MAX_HOSTS_OF_A_REASON, &egress.host, egress.port);
        let fresh = |(host, port): &(String, u16)| Refusal {
            host: host.clone(),
            port: *port,
            verdict: egress.verdict,
            reason: egress.reason,
            is_leak: egress.reason.is_leak(),
            count: 0,
            program: egress.process.program.clone(),
        };
        hosts.entry(key).or_insert_with_key(fresh)
    }
}

/// The key under which a host is counted. It never changes, since no entry is removed.
fn place_in<T>(
    counted: &BTreeMap<(String, u16), T>,
    room: usize,
    host: &str,
    port: u16,
) -> (String, u16) {
    let key = (host.to_owned(), port);
    if counted.len() < room || counted.contains_key(&key) {
        key
    } else {
        (OTHER_HOSTS.to_owned(), 0)
    }
}
