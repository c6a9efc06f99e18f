//! Draws the model. Every text that is not doberman's own goes through [`plain`].
//!
//! Each panel has a place that no text can change, and a guest's text never starts a row of the held panel.

use std::time::Instant;

use doberman_client::State;
use doberman_log::{Entry, Held, Label, Verdict, describe};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};

use super::feeds::EXTENSION;
use super::model::Model;
use crate::cli::closing::{self, duration};
use crate::cli::log::row::time_of_day;

/// The rows of the running and the changed panel, with their borders.
const SIDE_BY_SIDE_ROWS: u16 = 7;
const BORDERS: u16 = 2;
/// In fewer columns, a held request cannot be read.
const NARROWEST: u16 = 30;
const LISTED_HELD: usize = 3;
/// `12:34:56`, without its fraction.
const TIME_CHARACTERS: usize = 8;
const INDENT: &str = "    ";

pub fn draw(frame: &mut Frame, model: &mut Model, now: Instant) {
    let [head, body, foot] = Layout::vertical([
        Constraint::Length(3),
        Constraint::Fill(1),
        Constraint::Length(2),
    ])
    .areas(frame.area());
    frame.render_widget(Paragraph::new(heading(model)), head);
    frame.render_widget(Paragraph::new(footer(model)), foot);

    let held = held_lines(model, body.width.saturating_sub(BORDERS).into());
    let wanted = u16::try_from(held.len()).unwrap_or(u16::MAX);
    let wanted = if held.is_empty() {
        0
    } else {
        wanted.saturating_add(BORDERS)
    };
    let [top, rest] = rows(body, wanted);
    let is_whole = wanted <= top.height && body.width >= NARROWEST;
    let shown = model.held().get(model.selection()).filter(|_| is_whole);
    model.note_shown(shown.and_then(|held| held.request.id.clone()), now);
    let title = format!(" Held: {} ", model.held().len());
    let frame_of_held = Block::bordered().title(title).border_style(Color::Yellow);
    frame.render_widget(Paragraph::new(held).block(frame_of_held), top);

    let [middle, bottom] = rows(rest, SIDE_BY_SIDE_ROWS);
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(middle);
    let running = model.running();
    let commands = running.iter().map(|command| Line::from(plain(command)));
    panel(
        frame,
        left,
        &format!("Running: {}", running.len()),
        commands,
    );
    let changes = model.changes.iter().map(|change| {
        let line = Line::from(format!(
            "{:6} {}",
            change.action,
            plain(change.path.display())
        ));
        if change.is_flagged {
            line.yellow()
        } else {
            line
        }
    });
    panel(
        frame,
        right,
        &format!("Changed: {}", model.changes.len()),
        changes,
    );
    let room = bottom.height.saturating_sub(BORDERS).into();
    let story = model
        .rows
        .iter()
        .skip(model.rows.len().saturating_sub(room));
    panel(frame, bottom, "Log, in UTC", story.map(story_line));
}

/// The first `height` rows, or all that there are, and the rest.
fn rows(area: Rect, height: u16) -> [Rect; 2] {
    let height = Constraint::Length(height.min(area.height));
    Layout::vertical([height, Constraint::Fill(1)]).areas(area)
}

fn panel<'a>(frame: &mut Frame, area: Rect, title: &str, lines: impl Iterator<Item = Line<'a>>) {
    let lines: Vec<_> = lines.take(area.height.into()).collect();
    let block = Block::bordered().title(format!(" {title} "));
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

/// Only letters, digits and ASCII's own signs stay. Anything else could move the cursor, draw a border, or be given
/// another width by the terminal than by us.
pub fn plain(foreign: impl std::fmt::Display) -> String {
    let mut text = String::new();
    for character in foreign.to_string().chars() {
        if character == ' ' || character.is_ascii_graphic() || character.is_alphanumeric() {
            text.push(character);
        } else {
            text.extend(character.escape_default());
        }
    }
    text
}

fn heading(model: &Model) -> Vec<Line<'static>> {
    let state = match model.state {
        Some(State::Exporting | State::Released) => "ending",
        _ if model.is_suspended => "suspended",
        Some(State::Running) => "running",
        Some(State::Suspended) => "suspended",
        Some(State::Preparing | State::Booting) | None => "starting",
    };
    let place = format!(" {}  {}", model.session, plain(&model.workspace));
    let mut lines = vec![Line::from(vec!["doberman".bold(), place.into()])];
    let Some(status) = &model.status else {
        lines.push(state.into());
        return lines;
    };
    lines.push(Line::from(format!(
        "{state}, {} left    {} PASS, {} AUTH, {} BLOCK",
        duration(status.time.until_timeout),
        status.pass,
        status.auth,
        status.block
    )));
    let secrets = plain(closing::list(&status.secrets_read));
    let secrets = Line::from(format!("secrets read: {secrets}"));
    lines.push(if status.secrets_read.is_empty() {
        secrets
    } else {
        secrets.magenta()
    });
    lines
}

fn footer(model: &Model) -> Vec<Line<'static>> {
    let extension = format!("add {}", duration(EXTENSION));
    let may_extend = model
        .status
        .as_ref()
        .is_some_and(|it| !it.time.spare.is_zero());
    let keys = [
        ("g", "grant", !model.held().is_empty()),
        ("r", "refuse", !model.held().is_empty()),
        ("j/k", "choose", model.held().len() > 1),
        ("e", &extension, may_extend),
        ("q", "leave", true),
    ];
    let mut spans = Vec::new();
    for (key, meaning, _) in keys.into_iter().filter(|(.., is_of_use)| *is_of_use) {
        spans.push(format!(" {key} ").reversed());
        spans.push(format!(" {meaning}  ").into());
    }
    vec![Line::from(plain(&model.message)).bold(), spans.into()]
}

/// A few held requests in a row each, and beneath them all that an answer to the selected one covers.
fn held_lines(model: &Model, width: usize) -> Vec<Line<'static>> {
    let selection = model.selection();
    let Some(selected) = model.held().get(selection) else {
        return Vec::new();
    };
    let first = selection.saturating_sub(LISTED_HELD - 1);
    let listed = model
        .held()
        .iter()
        .enumerate()
        .skip(first)
        .take(LISTED_HELD);
    let mut lines: Vec<_> = listed
        .map(|(place, held)| held_line(held, place == selection))
        .collect();

    let request = &selected.request;
    let covered = format!("covers {}", plain(request.covered()));
    lines.extend(wrapped(&covered, width).map(Stylize::bold));
    for update in &request.updates {
        lines.extend(wrapped(&plain(update), width));
    }
    let cause = match &request.source {
        Some(source) => format!("{}, after reading {}", request.reason, plain(source)),
        None => request.reason.to_string(),
    };
    lines.push(format!("{INDENT}{cause}").into());
    lines.push(format!("{INDENT}sent by {}", plain(request.sender())).into());
    lines
}

fn held_line(held: &Held, is_selected: bool) -> Line<'static> {
    let mark = if is_selected { '>' } else { ' ' };
    let state = if held.waiting > 0 { "waits" } else { "ended" };
    let line = Line::from(format!("{mark} {state} {}", plain(&held.request)));
    if is_selected { line.reversed() } else { line }
}

/// The end of a host's name says whose it is, so none of this is cut off. With no wide letter, each takes one cell.
fn wrapped(text: &str, width: usize) -> impl Iterator<Item = Line<'static>> {
    let narrow = |letter: char| match letter {
        ' '..='~' => letter.to_string(),
        _ => letter.escape_default().to_string(),
    };
    let letters: Vec<char> = text
        .chars()
        .map(narrow)
        .collect::<String>()
        .chars()
        .collect();
    let pieces = letters.chunks(width.saturating_sub(INDENT.len()).max(1));
    let lines: Vec<_> = pieces
        .map(|piece| format!("{INDENT}{}", String::from_iter(piece)))
        .collect();
    lines.into_iter().map(Line::from)
}

fn story_line(entry: &Entry) -> Line<'static> {
    let label = Label::of(&entry.event);
    let style = match label {
        Label::Verdict(Verdict::Pass) => Style::new().green(),
        Label::Verdict(Verdict::Auth) | Label::Answer => Style::new().yellow(),
        Label::Verdict(Verdict::Block) | Label::RefusedExec | Label::Full => Style::new().red(),
        Label::SecretRead | Label::Taint => Style::new().magenta(),
        _ => Style::new(),
    };
    let time: String = time_of_day(entry).chars().take(TIME_CHARACTERS).collect();
    Line::from(vec![
        Span::from(plain(time)).dim(),
        Span::styled(format!(" {label:7} "), style),
        Span::from(plain(describe(&entry.event))),
    ])
}
