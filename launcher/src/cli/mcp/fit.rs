//! Fits a tool's text, already redacted, into one result.

use std::fmt::Write;
use std::num::NonZeroUsize;

use doberman_host::{is_unsafe, one_line, paragraph};

/// No result is longer. That is about 10,000 tokens.
pub const MAX_RESULT_BYTES: usize = 32 << 10;
/// The rest of a result is for doberman's own remarks on it.
const ROOM: usize = MAX_RESULT_BYTES - 512;

/// What a tool has to say. It may hold secrets.
pub struct Output {
    pub text: String,
    pub fit: Fit,
    pub is_error: bool,
}

#[derive(Clone, Copy)]
pub enum Fit {
    /// Its start and its end, where a command's errors are.
    Ends,
    /// As many whole lines as there is room for.
    FromLine(NonZeroUsize),
}

impl Output {
    pub fn success(text: String, fit: Fit) -> Self {
        Self {
            text,
            fit,
            is_error: false,
        }
    }
}

impl Fit {
    /// A client may show the result on a terminal, so control characters become visible.
    pub fn apply(self, text: &str) -> String {
        match self {
            Self::Ends => ends(&paragraph(text)),
            Self::FromLine(first) => page(text, first.get()),
        }
    }
}

fn ends(text: &str) -> String {
    if text.len() <= ROOM {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(ROOM / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - ROOM / 2)..];
    format!(
        "{start}\n[doberman: the middle is left out; send long output to a file, and read that]\n{end}"
    )
}

fn page(text: &str, first: usize) -> String {
    let total = text.lines().count();
    if first > total.max(1) {
        return format!("[doberman: the last line is {total}]");
    }
    let mut page = String::new();
    let mut remarks = String::new();
    let mut has_escapes = false;
    let mut last = first - 1;
    for line in text.split_inclusive('\n').skip(first - 1) {
        let shown = visible(line);
        let fits = page.len() + shown.len() <= ROOM;
        if !fits && !page.is_empty() {
            break;
        }
        has_escapes |= shown != line;
        page.push_str(&shown[..shown.floor_char_boundary(ROOM)]);
        last += 1;
        if !fits {
            let _ = write!(
                remarks,
                "\n[doberman: line {last} is too long, and was cut]"
            );
            break;
        }
    }
    if has_escapes {
        remarks.push_str("\n[doberman: control characters are shown as escapes]");
    }
    if last < total {
        let next = last + 1;
        let _ = write!(
            remarks,
            "\n[doberman: lines {first} to {last} of {total}; from_line={next} goes on]"
        );
    }
    page + &remarks
}

/// Unlike [`paragraph`], this keeps a CRLF, so that a file which is written back keeps it too.
fn visible(line: &str) -> String {
    let body = line.strip_suffix("\r\n").or(line.strip_suffix('\n'));
    let body = body.unwrap_or(line);
    let mut shown = String::with_capacity(line.len());
    for character in body.chars() {
        if is_unsafe(character) && character != '\t' {
            shown.push_str(&one_line(character));
        } else {
            shown.push(character);
        }
    }
    shown + &line[body.len()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_makes_a_result_pass_the_limit() {
        for unit in [
            "a",
            "é",
            "line\n",
            "\u{1b}",
            "\u{202e}\r\n",
            "\n",
            "\u{1f415}",
        ] {
            for count in [0, 1, ROOM / unit.len(), ROOM / unit.len() + 1, 3 * ROOM] {
                let text = unit.repeat(count);
                for fit in [Fit::Ends, Fit::FromLine(NonZeroUsize::MIN)] {
                    let result = fit.apply(&text);
                    assert!(result.len() <= MAX_RESULT_BYTES, "{unit:?} {count}");
                    assert!(!result.contains(['\u{1b}', '\u{202e}']));
                }
            }
        }
    }

    #[test]
    fn the_pages_of_a_file_add_up_to_it() {
        let lines = (0..9000).map(|number| format!("\tline {number}\r\n"));
        let text = "\u{feff}".to_owned() + &lines.collect::<Vec<_>>().concat() + "no line end";
        let (mut whole, mut first) = (String::new(), 1);
        loop {
            let page = page(&text, first);
            let Some((lines, remark)) = page.split_once("\n[doberman: lines ") else {
                break whole.push_str(&page);
            };
            whole.push_str(lines);
            first += lines.lines().count();
            assert!(remark.ends_with(&format!("of 9001; from_line={first} goes on]")));
        }
        assert!(first > 1);
        assert_eq!(whole, text);
    }

    #[test]
    fn what_a_page_changes_or_lacks_is_said() {
        assert_eq!(page("", 1), "");
        assert_eq!(page("a\nb\n", 3), "[doberman: the last line is 2]");
        assert_eq!(
            page("a\rb", 1),
            "a\\rb\n[doberman: control characters are shown as escapes]"
        );
        let long = page(&format!("{}\nnext\n", "a".repeat(ROOM)), 1);
        assert!(long.contains("line 1 is too long") && long.ends_with("from_line=2 goes on]"));
    }
}
