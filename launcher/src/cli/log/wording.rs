//! Events in words, for the terminal and the page alike.

use std::fmt::Write as _;

use doberman_host::one_line;
use doberman_log::{
    Access, Answer, CredentialAction, Egress, Entry, Event, Process, Taint, Verdict, Via,
};

/// One event as a line. Its text holds no control character.
pub struct Line {
    /// In capitals if it matters to security.
    pub label: &'static str,
    pub text: String,
    /// The `seq` of the event behind it.
    pub cause: Option<u64>,
}

impl Line {
    pub fn of(event: &Event) -> Self {
        let (label, text) = match event {
            Event::Open { version, key, .. } => {
                ("open", format!("log version {version}, key {key}"))
            }
            Event::Start {
                session,
                profile,
                workspace,
                backend,
                argv,
            } => (
                "start",
                format!(
                    "{} in {workspace} (session {session}, profile {profile}, {backend})",
                    command(argv)
                ),
            ),
            Event::Read {
                path,
                pid,
                program,
                secret,
            } => {
                let reader = Process {
                    pid: *pid,
                    program: program.clone(),
                };
                match secret {
                    None => ("read", format!("{path} by {reader}")),
                    Some(Access::Granted) => ("SECRET", format!("{path} read by {reader}")),
                    Some(Access::Denied) => ("SECRET", format!("{path} denied to {reader}")),
                    Some(Access::Masked) => ("SECRET", format!("{path} masked for {reader}")),
                }
            }
            Event::Exec {
                argv, pid, refused, ..
            } => (
                if *refused { "REFUSED" } else { "exec" },
                format!("{} (pid {pid})", command(argv)),
            ),
            Event::Lost { count } => (
                "LOST",
                format!("{count} reads and execs are not in this log"),
            ),
            Event::Taint(taint) => ("TAINT", tainted(taint)),
            Event::Egress(egress) => (label(egress.verdict), judged(egress)),
            Event::Failure { host, error, .. } => ("failed", format!("{host}: {error}")),
            Event::Answer {
                id,
                host,
                port,
                method,
                answer,
            } => {
                let did = if *answer == Answer::Grant {
                    "granted"
                } else {
                    "refused"
                };
                ("ANSWER", format!("{did} {method} {host}:{port} ({id})"))
            }
            Event::Credential { env, action } => match action {
                CredentialAction::Minted => ("mint", format!("{env}; the guest has a placeholder")),
                CredentialAction::Revoked => ("revoke", env.clone()),
                CredentialAction::RevocationFailed => {
                    ("FAILED", format!("{env} could not be revoked"))
                }
            },
            Event::Exit { status, reason } => ("exit", format!("status {status} ({reason})")),
            Event::Cleanup { errors } if errors.is_empty() => {
                ("cleanup", "nothing was left behind".to_owned())
            }
            Event::Cleanup { errors } => ("FAILED", format!("cleanup: {}", errors.join("; "))),
            Event::Full => (
                "FULL",
                "no room for more verdicts, so the gate closed".to_owned(),
            ),
            Event::Recovered => (
                "KILLED",
                "the launcher died; cleanup wrote what follows".to_owned(),
            ),
            Event::Close => ("close", "end of the log".to_owned()),
            Event::Unknown => (
                "unknown",
                "an event from a later version of doberman".to_owned(),
            ),
        };
        let cause = match event {
            Event::Taint(Taint { cause, .. }) | Event::Egress(Egress { cause, .. }) => *cause,
            Event::Failure { request, .. } => Some(*request),
            _ => None,
        };
        Self {
            label,
            text: one_line(text),
            cause,
        }
    }
}

/// An entry as a row of the timeline.
pub fn row(entry: &Entry) -> String {
    let Line { label, text, cause } = Line::of(&entry.event);
    let cause = cause.map(|seq| format!(" [#{seq}]")).unwrap_or_default();
    format!(
        "{:>6}  {}  {label:7}  {text}{cause}",
        format!("#{}", entry.seq),
        clock(entry)
    )
}

/// The time of day in UTC, to the millisecond.
pub fn clock(entry: &Entry) -> String {
    one_line(entry.time.get(11..23).unwrap_or(&entry.time))
}

/// Arguments as a shell would take them.
pub fn command(argv: &[String]) -> String {
    let is_bare =
        |character: char| character.is_alphanumeric() || "-_./:=@%+,…".contains(character);
    let quote = |argument: &String| {
        if !argument.is_empty() && argument.chars().all(is_bare) {
            argument.clone()
        } else {
            format!("'{}'", argument.replace('\'', r"'\''"))
        }
    };
    argv.iter().map(quote).collect::<Vec<_>>().join(" ")
}

fn label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "PASS",
        Verdict::Auth => "AUTH",
        Verdict::Block => "BLOCK",
    }
}

fn tainted(Taint { via, source, .. }: &Taint) -> String {
    match via {
        Via::Read => format!("the session now holds the secrets of {source}"),
        Via::Env => format!("{source} held a secret from the start"),
        Via::Match => format!("a request carried a value of {source}, which was never opened"),
        Via::Response => format!("{source} is marked sensitive, and answered"),
    }
}

fn judged(egress: &Egress) -> String {
    let mut text = format!("{egress} by {}: {}", egress.process, egress.reason);
    if let Some(id) = &egress.id {
        let _ = write!(text, ", id {id}");
    }
    if let Some(passed) = egress.overturns {
        let _ = write!(text, ", ending #{passed}");
    }
    if let Some(source) = &egress.source {
        let _ = write!(text, ", after {source}");
    }
    text
}
