//! `doberman log --html`: one page with no script, which loads nothing.
//!
//! The template escapes every value. Only the style sheet, which is ours, goes in as it is.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use doberman_host::{Dirs, one_line};
use doberman_log::{
    Egress, Entry, Event, Key, KeyError, Label, Reader, Verdict, Verification, command_line,
    describe, process_tree, verify,
};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Exit, row};
use crate::printer;

const TITLE: &str = "doberman session";
const STYLE: PreEscaped<&str> = PreEscaped(include_str!("page.css"));
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// The most events of one label on a page, which keeps it within what browsers can show.
const MAX_OF_A_LABEL: u64 = 10_000;
/// Deeper processes are indented no further.
const MAX_DEPTH: usize = 24;
const INDENT_CHARACTERS: usize = 3;
/// A build reads files by the thousand. A longer run of reads is folded.
const READS_SHOWN: usize = 5;
const MAX_ALERTS_SHOWN: usize = 8;
/// What the head of the page counts.
const COUNTED: [(Label, &str); 6] = [
    (Label::Verdict(Verdict::Pass), "passed"),
    (Label::Verdict(Verdict::Auth), "held"),
    (Label::Verdict(Verdict::Block), "blocked"),
    (Label::SecretRead, "secret opens"),
    (Label::Exec, "commands"),
    (Label::Read, "other reads"),
];

pub fn run(path: &Path, dirs: &Dirs) -> miette::Result<Exit> {
    let verification = match Key::load(&dirs.key()) {
        Ok(key) => Ok(verify(path, &key)?),
        Err(error) => Err(error),
    };
    let mut page = Page {
        entries: Vec::new(),
        counts: BTreeMap::new(),
        verification,
    };
    for entry in Reader::open(path)?.entries() {
        page.add(entry?);
    }
    printer::bytes(page.render().into_string().as_bytes());
    Ok(Exit::SUCCESS)
}

struct Page {
    entries: Vec<Entry>,
    /// How many events of each label the log has, those that the page leaves out too.
    counts: BTreeMap<Label, u64>,
    /// Without a key, the page is still made.
    verification: Result<Verification, KeyError>,
}

impl Page {
    fn add(&mut self, entry: Entry) {
        let count = self.counts.entry(Label::of(&entry.event)).or_default();
        *count += 1;
        if *count <= MAX_OF_A_LABEL {
            self.entries.push(entry);
        }
    }

    fn render(&self) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (TITLE) }
                style { (STYLE) }
                h1 { (TITLE) }
                (self.facts())
                (self.totals())
                h2 { "Refusals" }
                (self.refusals())
                h2 { "Processes" }
                (self.processes())
                h2 { "Timeline " small { "UTC" } }
                (self.timeline())
            }
            "\n"
        }
    }

    fn facts(&self) -> Markup {
        html! {
            dl {
                @for Entry { time, event, .. } in &self.entries {
                    @if let Event::Start { session, profile, workspace, backend, argv, .. } = event {
                        dt { "Session" }
                        dd { (foreign(session)) ", on " (foreign(backend)) ", started " (foreign(time)) }
                        dt { "Command" }
                        dd { (foreign(command_line(argv))) }
                        dt { "Workspace" }
                        dd { (foreign(workspace)) ", under the profile " (foreign(profile)) }
                    } @else if let Event::Exit { .. } = event {
                        dt { "Exit" }
                        dd { (foreign(describe(event))) }
                    }
                }
                dt { "Log" }
                @match &self.verification {
                    Ok(found) if found.is_whole() => { dd class="sound" { (found) } }
                    Ok(found) => { dd class="unsound" { (found) } }
                    Err(error) => { dd class="unsound" { "not verified: " (foreign(error)) } }
                }
            }
        }
    }

    fn totals(&self) -> Markup {
        html! {
            ul class="counts" {
                @for (label, name) in COUNTED {
                    li class=(colour(label)) { b { (self.counts.get(&label).unwrap_or(&0)) } (name) }
                }
            }
            @for (label, count) in &self.counts {
                @if *count > MAX_OF_A_LABEL {
                    p class="quiet" {
                        "This page has the first " (MAX_OF_A_LABEL) " of " (count) " " (label) " events."
                    }
                }
            }
        }
    }

    fn refusals(&self) -> Markup {
        html! {
            @if !self.counts.keys().any(|label| label.is_refusal()) {
                p class="quiet" { "Nothing was refused." }
            }
            @for entry in &self.entries {
                @if let Event::Egress(egress) = &entry.event {
                    @if egress.verdict != Verdict::Pass { (self.refusal(entry, egress)) }
                }
            }
        }
    }

    fn refusal(&self, entry: &Entry, egress: &Egress) -> Markup {
        let cause = egress.cause.and_then(|seq| self.entry(seq));
        html! {
            div class="refusal" {
                (badge(entry)) " " code { (foreign(egress)) } " by " (foreign(egress.sender()))
                p {
                    code { (egress.reason) } ": " (egress.reason.meaning())
                    @if let Some(detail) = &egress.detail { " (" (foreign(detail)) ")" }
                }
                @if let Some(cause) = cause {
                    p {
                        @if egress.is_due_to_secret() { "Cause: " } @else { "After: " }
                        a class="cause" href=(link_to(cause.seq)) {
                            "#" (cause.seq) " " (foreign(describe(&cause.event)))
                        }
                    }
                }
                @if let Some(fingerprint) = &egress.fingerprint {
                    p class="quiet" { code { (foreign(fingerprint)) } }
                }
            }
            "\n"
        }
    }

    fn entry(&self, seq: u64) -> Option<&Entry> {
        let place = self.entries.binary_search_by_key(&seq, |entry| entry.seq);
        self.entries.get(place.ok()?)
    }

    fn processes(&self) -> Markup {
        html! {
            div class="tree" {
                @for node in process_tree(&self.entries) {
                    @let indent = node.depth.min(MAX_DEPTH) * INDENT_CHARACTERS;
                    div style={ "margin-left:" (indent) "ch" } {
                        a href=(link_to(node.exec.seq)) { (foreign(describe(&node.exec.event))) }
                        @for alert in node.alerts.iter().take(MAX_ALERTS_SHOWN) { " " (badge(alert)) }
                    }
                    "\n"
                }
            }
        }
    }

    fn timeline(&self) -> Markup {
        let is_read = |entry: &Entry| Label::of(&entry.event) == Label::Read;
        let runs = self
            .entries
            .chunk_by(|one, next| is_read(one) && is_read(next));
        html! {
            div class="timeline" {
                @for run in runs {
                    @if run.len() > READS_SHOWN {
                        details { summary { (run.len()) " reads" } (rows(run)) }
                    } @else {
                        (rows(run))
                    }
                }
            }
        }
    }
}

fn rows(entries: &[Entry]) -> Markup {
    html! {
        @for entry in entries {
            div id=(row_id(entry.seq)) {
                i { "#" (entry.seq) }
                i { (foreign(row::time_of_day(entry))) }
                (badge(entry))
                span {
                    (foreign(describe(&entry.event)))
                    @if let Some(cause) = entry.event.cause() {
                        " " a href=(link_to(cause)) { "#" (cause) }
                    }
                }
            }
            "\n"
        }
    }
}

/// An event's label, linked to its row.
fn badge(entry: &Entry) -> Markup {
    let label = Label::of(&entry.event);
    html! { a class={ "badge " (colour(label)) } href=(link_to(entry.seq)) { (label) } }
}

/// The style sheet's class for a label.
fn colour(label: Label) -> &'static str {
    match label {
        Label::Verdict(Verdict::Pass) => "pass",
        Label::Verdict(Verdict::Auth) | Label::Answer | Label::Lost => "auth",
        Label::Verdict(Verdict::Block)
        | Label::RefusedExec
        | Label::CleanupFailed
        | Label::Full
        | Label::Killed => "block",
        Label::SecretRead | Label::Taint => "secret",
        _ => "plain",
    }
}

fn row_id(seq: u64) -> String {
    format!("e{seq}")
}

fn link_to(seq: u64) -> String {
    format!("#{}", row_id(seq))
}

/// Text from the log, with its control characters made visible and its writing direction kept to itself.
fn foreign(text: impl Display) -> Markup {
    html! { bdi dir="ltr" { (one_line(text)) } }
}
