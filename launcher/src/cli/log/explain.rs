//! `doberman log explain`.

use doberman_host::{Dirs, one_line};
use doberman_log::{Explanation, Question, explain};
use serde_json::json;

use super::{Exit, row};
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
    // Either word may be left out, so the first may be the log.
    if let Some(first) = &args.verdict
        && !looks_like_a_verdict(first)
    {
        std::mem::swap(&mut args.verdict, &mut args.log);
    }
    let path = super::locate(args.log.as_deref(), dirs)?;
    let question = match &args.verdict {
        Some(name) => Question::Named(name.trim_start_matches('#')),
        None => Question::LatestRefusal,
    };
    let Some(explanation) = explain(&path, question)? else {
        return Err(args.verdict.map_or(Error::NoRefusal, Error::Unknown).into());
    };
    if args.json {
        print_json(&explanation);
    } else {
        print_text(&explanation);
    }
    Ok(Exit::SUCCESS)
}

/// A number, with or without the timeline's `#`, or an approval id.
fn looks_like_a_verdict(word: &str) -> bool {
    let digits = word.trim_start_matches('#');
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn print_json(explanation: &Explanation) {
    let Explanation { seq, egress, story } = explanation;
    printer::json(&json!({
        "verdict": story.iter().find(|entry| entry.seq == *seq),
        "meaning": egress.reason.meaning(),
        "story": story,
    }));
}

fn print_text(explanation: &Explanation) {
    let egress = &explanation.egress;
    let headline = format!("{} {egress}: {}", egress.verdict, egress.reason);
    printer::data(one_line(headline));
    printer::data(egress.reason.meaning());
    printer::data("");
    for entry in &explanation.story {
        row::print(entry);
    }
    printer::data("");
    print_note("detail", egress.detail.as_deref());
    print_note("fingerprint", egress.fingerprint.as_deref());
    print_note("next", explanation.advice().as_deref());
}

fn print_note(name: &str, text: Option<&str>) {
    if let Some(text) = text {
        printer::data(format_args!("{name}: {}", one_line(text)));
    }
}
