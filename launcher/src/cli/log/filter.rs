//! Chooses a log's events by verdict, host and program.

use std::collections::HashSet;

use doberman_log::{Event, Verdict, program_name};
use doberman_profiles::{HostPattern, ValueError};

/// The kernel keeps this many bytes of a program's name.
const PROCESS_NAME_BYTES: usize = 15;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only requests with one of these verdicts
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    verdict: Vec<VerdictFlag>,
    /// Only requests to one of these hosts, and the answers to them; `*.example.com` is every name below it
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// Only the starts, reads and requests of one of these programs
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    program: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum VerdictFlag {
    Pass,
    #[value(alias = "held")]
    Auth,
    Block,
}

/// An event must meet each list that is not empty.
pub struct Filter {
    verdicts: Vec<Verdict>,
    hosts: Vec<HostPattern>,
    programs: Vec<String>,
    /// The processes whose latest exec was of one of the programs.
    pids: HashSet<u32>,
}

impl Filter {
    /// None if nothing was asked for.
    pub fn of(args: &Args) -> Result<Option<Self>, ValueError> {
        if args.verdict.is_empty() && args.host.is_empty() && args.program.is_empty() {
            return Ok(None);
        }
        let verdict = |flag: &VerdictFlag| match flag {
            VerdictFlag::Pass => Verdict::Pass,
            VerdictFlag::Auth => Verdict::Auth,
            VerdictFlag::Block => Verdict::Block,
        };
        let hosts = args.host.iter().map(|host| host.parse());
        let programs = args
            .program
            .iter()
            .map(|path| program_name(path).to_owned());
        Ok(Some(Self {
            verdicts: args.verdict.iter().map(verdict).collect(),
            hosts: hosts.collect::<Result<_, _>>()?,
            programs: programs.collect(),
            pids: HashSet::new(),
        }))
    }

    /// Give it every event, in order.
    pub fn keeps(&mut self, event: &Event) -> bool {
        self.follow_exec(event);
        let fits_verdict = self.verdicts.is_empty() || self.has_verdict(event);
        let fits_host = self.hosts.is_empty() || self.has_host(event);
        let fits_program = self.programs.is_empty() || self.has_program(event);
        fits_verdict && fits_host && fits_program
    }

    fn follow_exec(&mut self, event: &Event) {
        let Event::Exec { argv, pid, .. } = event else {
            return;
        };
        let name = argv.first().map_or("", |path| program_name(path));
        if self.programs.iter().any(|wanted| wanted == name) {
            self.pids.insert(*pid);
        } else {
            self.pids.remove(pid);
        }
    }

    fn has_verdict(&self, event: &Event) -> bool {
        matches!(event, Event::Egress(egress) if self.verdicts.contains(&egress.verdict))
    }

    fn has_host(&self, event: &Event) -> bool {
        let host = match event {
            Event::Egress(egress) => &egress.host,
            Event::Failure { host, .. } | Event::Answer { host, .. } => host,
            _ => return false,
        };
        let is_wanted = |host| self.hosts.iter().any(|pattern| pattern.matches(&host));
        host.parse().is_ok_and(is_wanted)
    }

    fn has_program(&self, event: &Event) -> bool {
        let (pid, name) = match event {
            Event::Exec { pid, .. } => (Some(*pid), None),
            Event::Read { pid, program, .. } => (*pid, program.as_deref()),
            Event::Egress(egress) => (egress.process.pid, egress.process.program.as_deref()),
            _ => return false,
        };
        let is_wanted = |name: &str| {
            let may_be_cut = name.len() == PROCESS_NAME_BYTES;
            let is_it =
                |wanted: &String| wanted == name || (may_be_cut && wanted.starts_with(name));
            self.programs.iter().any(is_it)
        };
        pid.is_some_and(|pid| self.pids.contains(&pid)) || name.is_some_and(is_wanted)
    }
}
