//! The one way to print: data goes to stdout, everything else to stderr.
//!
//! Whatever is printed may hold text from the guest or the workspace, so every function here makes
//! control characters other than line breaks and tabs visible. Pass a foreign name through [`text`]
//! as well, so that it cannot start a line of its own.

use std::fmt::{Display, Write as _};
use std::io::{IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};

const NOTE: Style = Style::new().dimmed();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

/// An error as plain text, to keep or to pass to another process.
#[derive(Debug, thiserror::Error, Diagnostic, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    #[help]
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>, hint: &str) -> Self {
        Self {
            message: message.into(),
            hint: Some(hint.to_owned()),
        }
    }

    pub fn of(diagnostic: &dyn Diagnostic) -> Self {
        Self {
            message: causes(diagnostic),
            hint: hint(diagnostic),
        }
    }
}

/// Foreign text as one harmless line.
pub fn text(foreign: impl Display) -> String {
    escape(&foreign.to_string(), &[])
}

/// A line, or several, of the command's result.
pub fn data(lines: impl Display) {
    bytes(format!("{}\n", paragraph(lines)).as_bytes());
}

/// The command's result as one line of JSON.
pub fn json(value: &impl serde::Serialize) {
    match serde_json::to_string(value) {
        Ok(line) => {
            // JSON escapes only the first 32 control characters itself.
            let mut safe = String::with_capacity(line.len() + 1);
            for character in line.chars() {
                if is_unsafe(character) {
                    let _ = write!(safe, "\\u{:04x}", u32::from(character));
                } else {
                    safe.push(character);
                }
            }
            safe.push('\n');
            bytes(safe.as_bytes());
        }
        Err(source) => warning(format_args!("could not write JSON: {source}")),
    }
}

/// Rows in aligned columns; the first row is the header.
pub fn table(rows: &[Vec<String>]) {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(text).collect())
        .collect();
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in &rows {
        let cells: Vec<String> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        data(cells.join("  ").trim_end());
    }
}

/// A document that is already safe in its own format, such as a page or a script.
pub fn bytes(document: &[u8]) {
    // A reader that has gone, as `head` does, wants no more.
    let _ = std::io::stdout().lock().write_all(document);
}

/// What doberman is doing or has done.
pub fn note(message: impl Display) {
    labelled(NOTE, "doberman:", message);
}

pub fn warning(message: impl Display) {
    labelled(WARNING, "warning:", message);
}

/// What failed, its causes, the place in the user's file if there is one, and a hint.
pub fn error(diagnostic: &dyn Diagnostic) {
    if diagnostic.source_code().is_some() || diagnostic.related().is_some() {
        let mut report = String::new();
        let handler =
            GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_wrap_lines(false);
        if handler.render_report(&mut report, diagnostic).is_ok() {
            let report = report
                .trim()
                .trim_start_matches("x ")
                .replace("\n  help: ", "\nhint: ");
            return labelled(ERROR, "error:", report);
        }
    }
    labelled(ERROR, "error:", diagnostic);
    for cause in std::iter::successors(diagnostic.source(), |cause| cause.source()) {
        labelled(ERROR, "  cause:", cause);
    }
    if let Some(hint) = hint(diagnostic) {
        labelled(HINT, "hint:", hint);
    }
}

fn hint(diagnostic: &dyn Diagnostic) -> Option<String> {
    let mut chain = std::iter::successors(Some(diagnostic), |diagnostic| {
        diagnostic.diagnostic_source()
    });
    chain
        .find_map(Diagnostic::help)
        .map(|hint| hint.to_string())
}

/// An error and its causes, on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

fn labelled(style: Style, label: &str, message: impl Display) {
    let mut line = format!("{style}{label}{style:#} {}\n", paragraph(message));
    if std::io::stderr().is_terminal() {
        // The terminal may be in raw mode for the guest's sake.
        line = line.replace('\n', "\r\n");
    }
    let _ = anstream::stderr().lock().write_all(line.as_bytes());
}

fn paragraph(lines: impl Display) -> String {
    escape(&lines.to_string().replace("\r\n", "\n"), &['\n', '\t'])
}

fn escape(foreign: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(foreign.len());
    for character in foreign.chars() {
        if is_unsafe(character) && !kept.contains(&character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Control characters, and those that break a line or reorder it.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal_or_start_a_line() {
        assert_eq!(
            text("a\x1b[2Jb\nc\u{9b}d\u{202e}é"),
            "a\\u{1b}[2Jb\\nc\\u{9b}d\\u{202e}é"
        );
    }

    #[test]
    fn paragraphs_keep_only_line_breaks_and_tabs() {
        assert_eq!(paragraph("a\r\n\tb\rc"), "a\n\tb\\rc");
    }
}
