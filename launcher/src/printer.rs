//! The one way to print: data goes to stdout, everything else to stderr.
//!
//! Whatever is printed may hold text from the guest or the workspace, so every function here makes
//! control characters other than line breaks and tabs visible. Pass a foreign name through [`one_line`]
//! as well, so that it cannot start a line of its own.

use std::fmt::{Display, Write as _};
use std::io::{IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use doberman_host::{hint, is_unsafe, one_line, paragraph};
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};

const NOTE: Style = Style::new().dimmed();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

/// A line, or several, of the command's result.
pub fn data(lines: impl Display) {
    bytes(format!("{}\n", paragraph(lines)).as_bytes());
}

/// The command's result as one line of JSON.
pub fn json(value: &impl serde::Serialize) {
    bytes(json_line(value).as_bytes());
}

fn json_line(value: &impl serde::Serialize) -> String {
    let line = match serde_json::to_string(value) {
        Ok(line) => line,
        Err(source) => {
            warning(format_args!("could not write JSON: {source}"));
            return String::new();
        }
    };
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
    safe
}

/// A line from a command in a guest, marked so that it cannot pass for one of doberman's.
pub fn relayed(line: &str) {
    let line = paragraph(line);
    let _ = writeln!(std::io::stderr().lock(), "  | {line}");
}

/// Rows in aligned columns; the first row is the header.
pub fn table(rows: &[Vec<String>]) {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(one_line).collect())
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

/// One line for `DOBERMAN_LOG`.
pub fn trace(line: impl Display) {
    labelled(NOTE, "trace:", one_line(line));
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

fn labelled(style: Style, label: &str, message: impl Display) {
    let mut line = format!("{style}{label}{style:#} {}\n", paragraph(message));
    if std::io::stderr().is_terminal() {
        // The terminal may be in raw mode for the guest's sake.
        line = line.replace('\n', "\r\n");
    }
    let _ = anstream::stderr().lock().write_all(line.as_bytes());
}
