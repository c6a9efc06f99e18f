//! Counts, for the closing lines and the receipt.

use std::collections::{BTreeMap, BTreeSet};

use doberman_log::{Access, Destination, Summary, Verdict};

/// A guest can ask for any number of names. The rest are counted together.
const MAX_DESTINATIONS: usize = 1024;
const OTHER_HOSTS: &str = "(others)";

#[derive(Default)]
pub(super) struct Counts {
    destinations: BTreeMap<(String, u16), Destination>,
    withheld: BTreeSet<(Access, String)>,
}

impl Counts {
    pub fn count(&mut self, host: &str, port: u16, verdict: Verdict) {
        let destination = self.destination(host, port);
        match verdict {
            Verdict::Pass => destination.pass += 1,
            Verdict::Auth => destination.auth += 1,
            Verdict::Block => destination.block += 1,
        }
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
            commands,
        }
    }

    fn destination(&mut self, host: &str, port: u16) -> &mut Destination {
        let mut key = (host.to_owned(), port);
        if self.destinations.len() >= MAX_DESTINATIONS && !self.destinations.contains_key(&key) {
            key = (OTHER_HOSTS.to_owned(), 0);
        }
        let fresh = |(host, port): &(String, u16)| Destination {
            host: host.clone(),
            port: *port,
            ..Destination::default()
        };
        self.destinations.entry(key).or_insert_with_key(fresh)
    }
}
