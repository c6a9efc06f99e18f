//! Events in words, for the terminal and the page alike.
//!
//! The words hold names that a guest chose, control characters and all. Whoever shows them escapes them.

use std::fmt;
use std::time::Duration;

use crate::event::{Access, Answer, CredentialAction, Egress, Event, Process, Taint, Via};
use crate::verdict::Verdict;

/// What stands for the command of a session that was given none.
const NO_COMMAND: &str = "no command";
/// Beside letters and digits, these need no quotes. The ellipsis marks text that the log cut.
const BARE_PUNCTUATION: &str = "-_./:=@%+,…";

/// The kind of a line. It is written in capitals if it matters to security.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    Open,
    Start,
    Read,
    SecretRead,
    Exec,
    RefusedExec,
    Lost,
    Taint,
    Verdict(Verdict),
    /// A request passed, and its host did not answer.
    RequestFailed,
    Answer,
    Mint,
    Revoke,
    Extended,
    Published,
    ToolResult,
    Exit,
    Cleanup,
    /// Something was left behind, or a credential is still live.
    CleanupFailed,
    Full,
    Killed,
    Close,
    Unknown,
}

impl Label {
    pub fn of(event: &Event) -> Self {
        match event {
            Event::Open { .. } => Self::Open,
            Event::Start { .. } => Self::Start,
            Event::Read { secret: None, .. } => Self::Read,
            Event::Read { .. } => Self::SecretRead,
            Event::Exec { refused: true, .. } => Self::RefusedExec,
            Event::Exec { .. } => Self::Exec,
            Event::Lost { .. } => Self::Lost,
            Event::Taint(_) => Self::Taint,
            Event::Egress(egress) => Self::Verdict(egress.verdict),
            Event::Failure { .. } => Self::RequestFailed,
            Event::Answer { .. } => Self::Answer,
            Event::Credential { action, .. } => match action {
                CredentialAction::Minted => Self::Mint,
                CredentialAction::Revoked => Self::Revoke,
                CredentialAction::RevocationFailed => Self::CleanupFailed,
            },
            Event::Extended { .. } => Self::Extended,
            Event::Published { .. } => Self::Published,
            Event::ToolResult { .. } => Self::ToolResult,
            Event::Exit { .. } => Self::Exit,
            Event::Cleanup { errors } if errors.is_empty() => Self::Cleanup,
            Event::Cleanup { .. } => Self::CleanupFailed,
            Event::Full => Self::Full,
            Event::Recovered => Self::Killed,
            Event::Close => Self::Close,
            Event::Unknown => Self::Unknown,
        }
    }

    /// Whether a request was held or blocked.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Verdict(Verdict::Auth | Verdict::Block))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Open => "open",
            Self::Start => "start",
            Self::Read => "read",
            Self::SecretRead => "SECRET",
            Self::Exec => "exec",
            Self::RefusedExec => "REFUSED",
            Self::Lost => "LOST",
            Self::Taint => "TAINT",
            Self::Verdict(verdict) => return verdict.fmt(formatter),
            Self::RequestFailed => "failed",
            Self::Answer => "ANSWER",
            Self::Mint => "mint",
            Self::Revoke => "revoke",
            Self::Extended => "extend",
            Self::Published => "publish",
            Self::ToolResult => "result",
            Self::Exit => "exit",
            Self::Cleanup => "cleanup",
            Self::CleanupFailed => "FAILED",
            Self::Full => "FULL",
            Self::Killed => "KILLED",
            Self::Close => "close",
            Self::Unknown => "unknown",
        })
    }
}

/// What happened, to follow the event's [`Label`].
pub fn describe(event: &Event) -> String {
    match event {
        Event::Open { version, key, .. } => format!("log version {version}, key {key}"),
        Event::Start {
            session,
            profile,
            workspace,
            backend,
            argv,
            ..
        } => format!(
            "{} in {workspace} (session {session}, profile {profile}, {backend})",
            command_line(argv)
        ),
        Event::Read {
            path,
            pid,
            program,
            secret,
            ..
        } => {
            let reader = Process {
                pid: *pid,
                program: program.clone(),
            };
            match secret {
                None => format!("{path} by {reader}"),
                Some(Access::Granted) => format!("{path} read by {reader}"),
                Some(Access::Denied) => format!("{path} denied to {reader}"),
                Some(Access::Masked) => format!("{path} masked for {reader}"),
            }
        }
        Event::Exec { argv, pid, .. } => format!("{} (pid {pid})", command_line(argv)),
        Event::Lost { count } => format!("{count} reads and execs are not in this log"),
        Event::Taint(taint) => describe_taint(taint),
        Event::Egress(egress) => describe_egress(egress),
        Event::Failure { host, error, .. } => format!("{host}: {error}"),
        Event::Answer {
            id,
            host,
            port,
            method,
            covers,
            answer,
        } => {
            let whole = format!("{method} {host}:{port}");
            let covered = covers.as_ref().unwrap_or(&whole);
            match answer {
                Answer::Grant => format!("granted {covered} ({id})"),
                Answer::Refuse => format!("refused {covered} ({id})"),
            }
        }
        Event::Credential { env, action, .. } => match action {
            CredentialAction::Minted => format!("{env}; the guest has a placeholder"),
            CredentialAction::Revoked => env.clone(),
            CredentialAction::RevocationFailed => format!("{env} could not be revoked"),
        },
        Event::Extended { seconds } => {
            let time = humantime::format_duration(Duration::from_secs(*seconds));
            format!("the timeout was extended by {time}")
        }
        Event::Published { host_port, port } => {
            format!("http://localhost:{host_port} leads to the guest's port {port}")
        }
        Event::ToolResult {
            tool,
            bytes,
            verdict,
            reason,
            ..
        } => match verdict {
            Verdict::Pass => format!("the tool {tool} gave the client {bytes} bytes ({reason})"),
            _ => format!("the tool {tool} had its result withheld ({reason})"),
        },
        Event::Exit { status, reason, .. } => format!("status {status} ({reason})"),
        Event::Cleanup { errors } if errors.is_empty() => "nothing was left behind".to_owned(),
        Event::Cleanup { errors } => format!("cleanup: {}", errors.join("; ")),
        Event::Full => "no room for more verdicts, so the gate closed".to_owned(),
        Event::Recovered => "the launcher died; cleanup wrote what follows".to_owned(),
        Event::Close => "end of the log".to_owned(),
        Event::Unknown => "an event from a later version of doberman".to_owned(),
    }
}

/// A program's path without its directory.
pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Arguments as a shell would take them.
pub fn command_line(argv: &[String]) -> String {
    if argv.is_empty() {
        return NO_COMMAND.to_owned();
    }
    let words: Vec<String> = argv.iter().map(|argument| quote(argument)).collect();
    words.join(" ")
}

fn quote(argument: &str) -> String {
    let is_bare =
        |character: char| character.is_alphanumeric() || BARE_PUNCTUATION.contains(character);
    if !argument.is_empty() && argument.chars().all(is_bare) {
        return argument.to_owned();
    }
    format!("'{}'", argument.replace('\'', r"'\''"))
}

fn describe_taint(taint: &Taint) -> String {
    let source = &taint.source;
    match taint.via {
        Via::Read => format!("the session now holds the secrets of {source}"),
        Via::Env => format!("{source} held a secret from the start"),
        Via::Match => format!("a request carried a value of {source}, which was never opened"),
        Via::Response => format!("{source} is marked sensitive, and answered"),
        Via::Home => format!("an earlier session had the secrets of {source}"),
    }
}

fn describe_egress(egress: &Egress) -> String {
    let mut parts = vec![format!(
        "{egress} by {}: {}",
        egress.sender(),
        egress.reason
    )];
    parts.extend(egress.carried());
    parts.extend(egress.updates.iter().map(ToString::to_string));
    if let Some(id) = &egress.id {
        parts.push(format!("id {id}"));
    }
    if egress.waits {
        parts.push("waiting".to_owned());
    }
    if let Some(passed) = egress.overturns {
        parts.push(format!("ending #{passed}"));
    }
    if let Some(source) = &egress.source {
        parts.push(format!("after {source}"));
    }
    if !egress.removed.is_empty() {
        parts.push(format!("removed {}", egress.removed.join(" and ")));
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_reads_as_a_shell_would_take_it() {
        let argv = ["ls", "-l", "two words", "it's", ""].map(str::to_owned);
        assert_eq!(command_line(&argv), r"ls -l 'two words' 'it'\''s' ''");
        assert_eq!(command_line(&[]), NO_COMMAND);
    }
}
