//! `doberman log explain`.

use std::collections::HashMap;
use std::path::Path;

use doberman_host::{Dirs, one_line};
use doberman_log::{Egress, Entry, Event, LogError, Reason, Verdict};

use super::{Exit, entries, wording};
use crate::printer;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The verdict's number in the timeline, or its approval id [default: the latest refusal]
    #[arg(value_name = "SEQ|ID")]
    verdict: Option<String>,
    /// A session's id or a log file [default: the latest session]
    #[arg(value_name = "SESSION|FILE")]
    log: Option<String>,
    /// Print the verdict and the events behind it as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
enum Error {
    #[error("this log has no verdict {0:?}")]
    #[diagnostic(help("`doberman log` shows each verdict's number"))]
    Unknown(String),
    #[error("nothing was refused in this session")]
    #[diagnostic(help("to explain a PASS, give its number from `doberman log`"))]
    NoRefusal,
}

pub fn run(mut args: Args, dirs: &Dirs) -> miette::Result<Exit> {
    let is_verdict = |word: &str| {
        word.trim_start_matches('#')
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit())
    };
    if args
        .verdict
        .as_deref()
        .is_some_and(|first| !is_verdict(first))
    {
        std::mem::swap(&mut args.verdict, &mut args.log);
    }
    let path = super::locate(args.log.as_deref(), dirs)?;
    let wanted = args
        .verdict
        .as_deref()
        .map(|wanted| wanted.trim_start_matches('#'));
    let (seq, egress) = find(&path, wanted)?
        .ok_or_else(|| args.verdict.map_or(Error::NoRefusal, Error::Unknown))?;
    let story = story(&path, seq, &egress)?;
    if args.json {
        let verdict = story.iter().find(|entry| entry.seq == seq);
        printer::json(
            &serde_json::json!({ "verdict": verdict, "meaning": egress.reason.meaning(), "story": story }),
        );
        return Ok(Exit::SUCCESS);
    }
    printer::data(one_line(format_args!(
        "{} {egress}: {}",
        egress.verdict, egress.reason
    )));
    printer::data(format_args!("{}\n", egress.reason.meaning()));
    for entry in &story {
        printer::data(wording::row(entry));
    }
    let notes = [
        ("detail", egress.detail.clone()),
        ("fingerprint", egress.fingerprint.clone()),
        ("next", advice(&egress)),
    ];
    let notes: Vec<_> = notes
        .into_iter()
        .filter_map(|(name, text)| Some(format!("\n{name}: {}", one_line(text?))))
        .collect();
    printer::data(notes.concat());
    Ok(Exit::SUCCESS)
}

/// The latest verdict that fits.
fn find(path: &Path, wanted: Option<&str>) -> Result<Option<(u64, Egress)>, LogError> {
    let mut found = None;
    for entry in entries(path)? {
        let Entry {
            seq,
            event: Event::Egress(egress),
            ..
        } = entry?
        else {
            continue;
        };
        let is_named = |wanted| egress.id.as_deref() == Some(wanted) || seq.to_string() == wanted;
        if wanted.map_or(egress.verdict != Verdict::Pass, is_named) {
            found = Some((seq, egress));
        }
    }
    Ok(found)
}

/// The verdict, the read behind it, the commands that did both, and what came of it.
fn story(path: &Path, seq: u64, egress: &Egress) -> Result<Vec<Entry>, LogError> {
    let (mut story, mut commands) = (Vec::<Entry>::new(), HashMap::new());
    // An exec is reported in a batch, so it may be logged after what its process did.
    let mut unexplained = Vec::new();
    for entry in entries(path)? {
        let entry = entry?;
        let belongs = [Some(seq), egress.cause, egress.overturns].contains(&Some(entry.seq))
            || match &entry.event {
                Event::Exec { pid, .. } if unexplained.contains(pid) => {
                    unexplained.retain(|other| other != pid);
                    true
                }
                Event::Exec { pid, .. } => {
                    commands.insert(*pid, entry);
                    continue;
                }
                Event::Taint(taint) => taint.cause.is_some() && taint.cause == egress.cause,
                Event::Answer {
                    host, port, method, ..
                } => (host, *port, method) == (&egress.host, egress.port, &egress.method),
                Event::Egress(later) => later.overturns == Some(seq),
                Event::Failure { request, .. } => *request == seq,
                _ => false,
            };
        if !belongs {
            continue;
        }
        let actor = match &entry.event {
            Event::Read { pid, .. } => *pid,
            Event::Egress(egress) => egress.process.pid,
            _ => None,
        };
        match actor.map(|pid| commands.get(&pid).ok_or(pid)) {
            Some(Ok(command)) => story.push(command.clone()),
            Some(Err(pid)) => unexplained.push(pid),
            None => {}
        }
        story.push(entry);
    }
    story.sort_by_key(|entry| entry.seq);
    story.dedup_by_key(|entry| entry.seq);
    Ok(story)
}

fn advice(egress: &Egress) -> Option<String> {
    Some(match (&egress.id, egress.reason) {
        (Some(id), _) => {
            format!(
                "while the session runs, `doberman approve {id}` lets this host and method pass"
            )
        }
        (_, Reason::NotInProfile) => {
            "to allow it, add a rule to the profile and start a new session".to_owned()
        }
        (_, Reason::SecretEgress) => {
            "no approval lets it out; `doberman log fingerprint` tells which value it was"
                .to_owned()
        }
        (_, Reason::PrivateAddress) => {
            "to reach a private address, pin it with the rule's `address`".to_owned()
        }
        _ => return None,
    })
}
