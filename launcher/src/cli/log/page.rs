//! `doberman log --html`: one page with no script, which loads nothing.
//!
//! Foreign text reaches the page only through [`Text`], and only between tags.

use std::fmt::{self, Display, Write};
use std::path::Path;

use doberman_host::{Dirs, one_line};
use doberman_log::{Entry, Event, Key, Verdict, verify};

use super::wording::{self, Line};
use super::{Exit, entries, tree};
use crate::printer;

const STYLE: &str = include_str!("page.css");
/// The most events of one label on a page, which keeps it within what browsers can show.
const MAX_OF_A_KIND: u64 = 10_000;
/// Longer runs of ordinary reads are folded.
const READS_SHOWN: usize = 5;
const MAX_INDENT: usize = 24;
const MAX_DEEDS_SHOWN: usize = 8;

pub fn run(path: &Path, dirs: &Dirs) -> miette::Result<Exit> {
    let mut page = Page::default();
    for entry in entries(path)? {
        page.add(entry?);
    }
    page.integrity = match Key::load(&dirs.key()) {
        Ok(key) => verify(path, &key).map(|found| {
            (
                super::verify::is_whole(&found),
                super::verify::sentence(&found),
            )
        })?,
        Err(error) => (false, format!("not verified: {error}")),
    };
    printer::bytes(page.to_string().as_bytes());
    Ok(Exit::SUCCESS)
}

#[derive(Default)]
struct Page {
    entries: Vec<Entry>,
    /// How many events of each label the log has.
    counts: std::collections::BTreeMap<&'static str, u64>,
    /// Whether the log is whole, and that in words.
    integrity: (bool, String),
}

impl Page {
    fn add(&mut self, entry: Entry) {
        let count = self.counts.entry(Line::of(&entry.event).label).or_default();
        *count += 1;
        if *count <= MAX_OF_A_KIND {
            self.entries.push(entry);
        }
    }

    fn header(&self, out: &mut impl Write) -> fmt::Result {
        write!(out, "<h1>doberman session</h1><dl>")?;
        for Entry { time, event, .. } in &self.entries {
            let facts = match event {
                Event::Start {
                    session,
                    profile,
                    workspace,
                    backend,
                    argv,
                } => vec![
                    (
                        "Session",
                        format!("{session}, on {backend}, started {time}"),
                    ),
                    (
                        "Command",
                        if argv.is_empty() {
                            "none given".to_owned()
                        } else {
                            wording::command(argv)
                        },
                    ),
                    (
                        "Workspace",
                        format!("{workspace}, under the profile {profile}"),
                    ),
                ],
                Event::Exit { .. } => vec![("Exit", Line::of(event).text)],
                _ => continue,
            };
            for (name, fact) in facts {
                write!(out, "<dt>{name}<dd>{}", Text(fact))?;
            }
        }
        let (whole, sentence) = &self.integrity;
        write!(
            out,
            "<dt>Log<dd class={}>{}</dl><ul class=counts>",
            if *whole { "sound" } else { "unsound" },
            Text(sentence)
        )?;
        for (label, name) in [
            ("PASS", "passed"),
            ("AUTH", "held"),
            ("BLOCK", "blocked"),
            ("SECRET", "secret opens"),
            ("exec", "commands"),
            ("read", "other reads"),
        ] {
            write!(
                out,
                "<li class={}><b>{}</b>{name}",
                class(label),
                self.counts.get(label).unwrap_or(&0)
            )?;
        }
        write!(out, "</ul>")?;
        for (label, count) in self
            .counts
            .iter()
            .filter(|(_, count)| **count > MAX_OF_A_KIND)
        {
            write!(
                out,
                "<p class=quiet>This page has the first {MAX_OF_A_KIND} of {count} {label} events."
            )?;
        }
        Ok(())
    }

    fn refusals(&self, out: &mut impl Write) -> fmt::Result {
        write!(out, "<h2>Refusals</h2>")?;
        if !self.counts.contains_key("AUTH") && !self.counts.contains_key("BLOCK") {
            return write!(out, "<p class=quiet>Nothing was refused.");
        }
        for entry in self.entries.iter().filter(|entry| is_deed(&entry.event)) {
            let Event::Egress(egress) = &entry.event else {
                continue;
            };
            write!(
                out,
                "<div class=refusal>{} <code>{}</code> by {}",
                Badge(entry),
                Text(egress),
                Text(&egress.process)
            )?;
            write!(
                out,
                "<p><code>{}</code>: {}",
                egress.reason,
                Text(egress.reason.meaning())
            )?;
            if let Some(detail) = &egress.detail {
                write!(out, " ({})", Text(detail))?;
            }
            let cause = egress.cause.and_then(|seq| {
                self.entries
                    .binary_search_by_key(&seq, |entry| entry.seq)
                    .ok()
            });
            if let Some(Entry { seq, event, .. }) = cause.map(|place| &self.entries[place]) {
                let link = if egress.is_due_to_secret() {
                    "Cause"
                } else {
                    "After"
                };
                write!(
                    out,
                    "<p>{link}: <a class=cause href=#e{seq}>#{seq} {}</a>",
                    Text(Line::of(event).text)
                )?;
            }
            if let Some(fingerprint) = &egress.fingerprint {
                write!(out, "<p class=quiet><code>{}</code>", Text(fingerprint))?;
            }
            writeln!(out, "</div>")?;
        }
        Ok(())
    }

    fn processes(&self, out: &mut impl Write) -> fmt::Result {
        write!(out, "<h2>Processes</h2><div class=tree>")?;
        for tree::Node { exec, depth, deeds } in tree::grow(&self.entries, is_deed) {
            let (indent, text) = (depth.min(MAX_INDENT) * 3, Line::of(&exec.event).text);
            write!(
                out,
                "<div style=margin-left:{indent}ch><a href=#e{}>{}</a>",
                exec.seq,
                Text(text)
            )?;
            let refused = matches!(exec.event, Event::Exec { refused: true, .. }).then_some(exec);
            for deed in refused.into_iter().chain(deeds).take(MAX_DEEDS_SHOWN) {
                write!(out, " {}", Badge(deed))?;
            }
            writeln!(out, "</div>")?;
        }
        write!(out, "</div>")
    }

    fn timeline(&self, out: &mut impl Write) -> fmt::Result {
        write!(
            out,
            "<h2>Timeline <small>UTC</small></h2><div class=timeline>"
        )?;
        let is_ordinary = |entry: &Entry| matches!(entry.event, Event::Read { secret: None, .. });
        for run in self
            .entries
            .chunk_by(|one, next| is_ordinary(one) && is_ordinary(next))
        {
            let folded = run.len() > READS_SHOWN;
            if folded {
                write!(out, "<details><summary>{} reads</summary>", run.len())?;
            }
            for entry in run {
                let (Line { text, cause, .. }, seq) = (Line::of(&entry.event), entry.seq);
                write!(
                    out,
                    "<div id=e{seq}><i>#{seq}</i><i>{}</i>{}<span>{}",
                    Text(wording::clock(entry)),
                    Badge(entry),
                    Text(text)
                )?;
                if let Some(cause) = cause {
                    write!(out, " <a href=#e{cause}>#{cause}</a>")?;
                }
                writeln!(out, "</span></div>")?;
            }
            if folded {
                write!(out, "</details>")?;
            }
        }
        write!(out, "</div>")
    }
}

impl Display for Page {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "<!doctype html><html lang=en><meta charset=utf-8>")?;
        writeln!(
            out,
            r#"<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">"#
        )?;
        writeln!(
            out,
            r#"<meta name=viewport content="width=device-width, initial-scale=1">"#
        )?;
        writeln!(out, "<title>doberman session</title><style>{STYLE}</style>")?;
        self.header(out)?;
        self.refusals(out)?;
        self.processes(out)?;
        self.timeline(out)?;
        writeln!(out, "</html>")
    }
}

/// A secret read or a refusal.
fn is_deed(event: &Event) -> bool {
    matches!(
        event,
        Event::Read {
            secret: Some(_),
            ..
        }
    ) || matches!(event, Event::Egress(egress) if egress.verdict != Verdict::Pass)
}

fn class(label: &str) -> &'static str {
    match label {
        "PASS" => "pass",
        "AUTH" | "ANSWER" | "LOST" => "auth",
        "BLOCK" | "REFUSED" | "FAILED" | "FULL" | "KILLED" => "block",
        "SECRET" | "TAINT" => "secret",
        _ => "plain",
    }
}

/// An event's label, linked to its row.
struct Badge<'a>(&'a Entry);

impl Display for Badge<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = Line::of(&self.0.event).label;
        write!(
            out,
            r#"<a class="badge {}" href=#e{}>{label}</a>"#,
            class(label),
            self.0.seq
        )
    }
}

/// Foreign text that stays text, and whose writing direction stays its own.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = one_line(&self.0)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        write!(out, "<bdi dir=ltr>{text}</bdi>")
    }
}
