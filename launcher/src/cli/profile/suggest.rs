//! Rules for what a session was refused. The guest chose every name here, so each is parsed before it is
//! printed. For a host that it tried to send a secret to, there is a warning and a line in a comment, never a rule.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use doberman_host::one_line;
use doberman_log::{Egress, Event, LogError, Reader, Reason};
use doberman_profiles::{HostName, Method, Protocol};
use serde::Serialize;

use crate::printer;

const EXAMPLE_PATHS: usize = 3;

#[derive(Serialize)]
pub struct Suggestions {
    rules: Vec<Suggestion>,
    /// Hosts that the session tried to send a secret to.
    suspect: BTreeSet<HostName>,
    /// The secrets among those that a rule could name.
    secrets: BTreeSet<SentSecret>,
    /// Hosts that have a rule, and were held only because a secret had been read.
    held: BTreeSet<HostName>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct SentSecret {
    host: HostName,
    port: u16,
    name: String,
    /// What a rule for the host would need.
    line: String,
}

#[derive(Serialize)]
struct Suggestion {
    host: HostName,
    port: u16,
    protocol: Protocol,
    methods: BTreeSet<Method>,
    refusals: u64,
    /// Whether any of them came after a secret was read.
    after_taint: bool,
    example_paths: BTreeSet<String>,
}

impl Suggestions {
    pub fn from_log(log: &Path) -> Result<Self, LogError> {
        let mut reader = Reader::open(log)?;
        let (mut rules, mut suspect, mut held) =
            (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut secrets = BTreeSet::new();
        while let Some(entry) = reader.next_entry()? {
            let Event::Egress(egress) = entry.event else {
                continue;
            };
            // No rule bears on a published port.
            if egress.published.is_some() {
                continue;
            }
            let Ok(host) = egress.host.parse::<HostName>() else {
                continue;
            };
            match egress.reason {
                Reason::NotInProfile | Reason::UnknownHost if egress.port != 0 => {
                    rules
                        .entry((host.clone(), egress.port))
                        .or_insert_with(|| Suggestion::new(host, &egress))
                        .add(egress);
                }
                Reason::SecretEgress => {
                    secrets.extend(SentSecret::of(&host, &egress));
                    suspect.insert(host);
                }
                Reason::RefusedByUser => drop(rules.remove(&(host, egress.port))),
                Reason::TaintedSession => drop(held.insert(host)),
                _ => {}
            }
        }
        held.retain(|host| !suspect.contains(host));
        let rules = rules
            .into_values()
            .filter(|rule| !suspect.contains(&rule.host))
            .collect();
        Ok(Self {
            rules,
            suspect,
            secrets,
            held,
        })
    }

    pub fn print(&self) {
        for host in &self.suspect {
            printer::warning(format_args!(
                "the session tried to send a secret to {host}, so no rule is suggested for it"
            ));
        }
        for host in &self.held {
            printer::note(format_args!(
                "{host} has a rule, but a secret had been read; its `when_tainted` decides that"
            ));
        }
        self.secrets.iter().for_each(printer::data);
        if self.rules.is_empty() {
            return printer::note("no rule to suggest");
        }
        printer::data(
            "# The workload chose these destinations. Keep only those that you recognise.",
        );
        self.rules.iter().for_each(printer::data);
    }
}

impl SentSecret {
    fn of(host: &HostName, egress: &Egress) -> Option<Self> {
        Some(Self {
            host: host.clone(),
            port: egress.port,
            line: egress.line_to_allow()?,
            name: egress.secret.clone()?,
        })
    }
}

impl fmt::Display for SentSecret {
    /// Only comments, so that the output as a whole never grants this.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            host,
            port,
            name,
            line,
        } = self;
        writeln!(
            formatter,
            "# The workload tried to send {name} to {host}:{port}."
        )?;
        writeln!(
            formatter,
            "# Warning: this line in that host's rule gives it the real value. Add it only if the secret is its own."
        )?;
        writeln!(formatter, "#   {line}")
    }
}

impl Suggestion {
    fn new(host: HostName, first: &Egress) -> Self {
        let protocol = match first.port {
            80 => Protocol::Http,
            port if port != 443 && first.method == "TCP" => Protocol::Tcp,
            _ => Protocol::Https,
        };
        let (methods, example_paths) = (BTreeSet::new(), BTreeSet::new());
        Self {
            host,
            port: first.port,
            protocol,
            methods,
            refusals: 0,
            after_taint: false,
            example_paths,
        }
    }

    fn add(&mut self, egress: Egress) {
        self.refusals += 1;
        self.after_taint |= egress.cause.is_some();
        self.methods.extend(
            egress
                .method
                .parse()
                .ok()
                .filter(|_| self.protocol != Protocol::Tcp),
        );
        self.example_paths.extend(
            egress
                .path
                .filter(|_| self.example_paths.len() < EXAMPLE_PATHS),
        );
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = if self.after_taint {
            ", after a secret was read"
        } else {
            ""
        };
        write!(formatter, "\n# Refusals: {}{when}", self.refusals)?;
        for path in &self.example_paths {
            write!(formatter, "\n#   {}", one_line(path))?;
        }
        write!(formatter, "\n[[allow]]\nhost = \"{}\"", self.host)?;
        match (self.port, self.protocol) {
            (443, _) => {}
            (port, Protocol::Tcp) => write!(formatter, "\nport = {port}\nprotocol = \"tcp\"")?,
            (port @ 80, _) => write!(formatter, "\nport = {port}")?,
            (port, _) => write!(
                formatter,
                "\nport = {port}\nprotocol = \"https\"  # or \"http\""
            )?,
        }
        if !self.methods.is_empty() {
            let methods: Vec<_> = self
                .methods
                .iter()
                .map(|method| format!("\"{method}\""))
                .collect();
            write!(formatter, "\nmethods = [{}]", methods.join(", "))?;
        }
        Ok(())
    }
}
