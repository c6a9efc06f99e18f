//! Reads `name = value` in the many ways that env, JSON, YAML, TOML and INI files write it.
//!
//! One tolerant reader serves them all, since a secret in a file with a syntax error is still a secret.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::rules::RULES;

const LONGEST_NAME: usize = 128;
const LONGEST_VALUE: usize = 64 * 1024;

pub(super) struct Pair {
    pub name: String,
    /// Without its quotes and escapes.
    pub value: Vec<u8>,
    /// Where the value is written, inside its quotes.
    pub place: Range<usize>,
}

/// What ends a value that has no quotes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// The end of the line, or a comment.
    Lines,
    /// A space or `&`, as in a command or a query.
    Inline,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

fn skip_blanks(text: &[u8], at: usize) -> usize {
    at + text[at..]
        .iter()
        .take_while(|&&byte| byte == b' ' || byte == b'\t')
        .count()
}

/// The assignment on each line of an env file, also if it is commented out.
pub(super) fn on_each_line(text: &[u8]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut at = 0;
    while at < text.len() {
        at += text[at..]
            .iter()
            .take_while(|byte| b" \t#-".contains(byte))
            .count();
        let keywords: [&[u8]; 5] = [b"export", b"set", b"declare -x", b"ENV", b"readonly"];
        if let Some(keyword) = keywords.iter().find(|keyword| {
            let after = text[at..].strip_prefix(**keyword);
            after.is_some_and(|after| after.starts_with(b" ") || after.starts_with(b"\t"))
        }) {
            at = skip_blanks(text, at + keyword.len());
        }
        at += usize::from(matches!(text.get(at), Some(b'"' | b'\'')));
        if let Some(pair) = read(text, at, Layout::Lines) {
            at = pair.place.end;
            pairs.push(pair);
        }
        at = memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |end| at + end + 1);
    }
    pairs
}

/// The assignments, anywhere in `text`, whose names could be secret.
pub(super) fn with_secret_names(text: &[u8], layout: Layout) -> Vec<Pair> {
    static HINTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let hints = RULES
            .names
            .endings
            .iter()
            .chain(RULES.names.words.iter())
            .chain(["key"]);
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(hints)
            .expect("a few short patterns")
    });
    let mut pairs = Vec::new();
    let mut done = 0;
    for hint in HINTS.find_iter(text).map(|hint| hint.start()) {
        if hint < done {
            continue;
        }
        let start = hint
            - text[done..hint]
                .iter()
                .rev()
                .take_while(|&&byte| is_name_byte(byte))
                .count();
        done = hint
            + text[hint..]
                .iter()
                .take_while(|&&byte| is_name_byte(byte))
                .count();
        // In a list of checksums, `certs/server.key` is a file.
        if !text[..start].ends_with(b"/") {
            pairs.extend(read(text, start, layout));
        }
    }
    pairs
}

/// Reads the assignment whose name begins at `start`.
fn read(text: &[u8], start: usize, layout: Layout) -> Option<Pair> {
    let length = text[start..]
        .iter()
        .take_while(|&&byte| is_name_byte(byte))
        .count();
    if !(1..=LONGEST_NAME).contains(&length) {
        return None;
    }
    let name = String::from_utf8_lossy(&text[start..start + length]).into_owned();
    let closed = start
        + length
        + text[start + length..]
            .iter()
            .take(2)
            .take_while(|byte| b"\\\"'".contains(byte))
            .count();
    let at = skip_blanks(text, closed);
    let at = match &text[at..] {
        [b':', b'/', b'/', ..] | [b':', b':', ..] => return None,
        [b':' | b'?', b'=', ..] | [b'=', b'>', b' ', ..] => at + 2,
        [b'=' | b':', ..] => at + 1,
        _ if layout == Layout::Inline
            && name.starts_with("--")
            && at > closed
            && !text[at..].starts_with(b"-") =>
        {
            at
        }
        _ => return None,
    };
    let text = &text[..text.len().min(at + LONGEST_VALUE)];
    let at = skip_blanks(text, at);
    let (place, value) = quoted(text, at)
        .or_else(|| block(text, start, at))
        .unwrap_or_else(|| {
            let place = unquoted(text, start, at, layout);
            (place.clone(), text[place].to_vec())
        });
    Some(Pair { name, value, place })
}

fn quoted(text: &[u8], at: usize) -> Option<(Range<usize>, Vec<u8>)> {
    let quotes = ["\"\"\"", "'''", "\"", "'", "\\\""].map(|quote| (quote, quote));
    let (open, close) = quotes
        .into_iter()
        .chain([("“", "”"), ("‘", "’")])
        .find(|quote| text[at..].starts_with(quote.0.as_bytes()))?;
    let start = at + open.len();
    let (mut at, mut value) = (start, Vec::new());
    while !text[at..].starts_with(close.as_bytes()) {
        let (byte, length) = match text[at..] {
            [] => return None,
            [b'\\', b'n', ..] if open.starts_with('"') => (b'\n', 2),
            [b'\\', escaped @ (b'"' | b'\\' | b'/' | b'$'), ..] if open.starts_with('"') => {
                (escaped, 2)
            }
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        };
        value.push(byte);
        at += length;
    }
    // A quote that was never closed must not swallow the lines up to the next one.
    let runs_on = value.contains(&b'\n')
        && text
            .get(at + close.len())
            .is_some_and(u8::is_ascii_alphanumeric);
    (!runs_on).then_some((start..at, value))
}

/// YAML's `name: |`, with the value on the lines that are indented further.
fn block(text: &[u8], name: usize, at: usize) -> Option<(Range<usize>, Vec<u8>)> {
    let mut lines = text[at..].split_inclusive(|&byte| byte == b'\n');
    let header = lines
        .next()
        .filter(|header| matches!(header.trim_ascii(), b"|" | b"|-" | b">" | b">-"))?;
    let indent = text[..name]
        .iter()
        .rev()
        .take(LONGEST_NAME)
        .take_while(|&&byte| byte != b'\n')
        .count();
    let lines: Vec<_> = lines
        .take_while(|line| skip_blanks(line, 0) > indent)
        .collect();
    let start = at + header.len();
    let place = start..start + lines.iter().map(|line| line.len()).sum::<usize>();
    Some((
        place,
        lines
            .iter()
            .map(|line| line.trim_ascii())
            .collect::<Vec<_>>()
            .join(&b'\n'),
    ))
}

fn unquoted(text: &[u8], name: usize, mut at: usize, layout: Layout) -> Range<usize> {
    // In `"NAME=value"` the quote that opened before the name ends the value.
    let outer = text[..name].last().filter(|&quote| b"\"'".contains(quote));
    if layout == Layout::Lines && outer.is_none() && matches!(text.get(at), Some(b'"' | b'\'')) {
        at += 1;
    }
    let scheme = [b"bearer ".as_slice(), b"basic ", b"token "]
        .into_iter()
        .find(|scheme| {
            text.get(at..at + scheme.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(scheme))
        });
    let ends = |end: usize| match text[end] {
        b'\n' | b'\r' => true,
        b'#' => text[end - 1].is_ascii_whitespace(),
        b' ' | b'\t' | b'&' | b'"' | b'\'' if layout == Layout::Inline => true,
        byte => Some(&byte) == outer,
    };
    let end = (at + scheme.map_or(0, <[u8]>::len)..text.len())
        .find(|&end| ends(end))
        .unwrap_or(text.len());
    at..at + text[at..end].trim_ascii_end().len()
}

/// The passwords of a `.netrc`.
pub(super) fn netrc(text: &[u8]) -> Vec<Pair> {
    let keywords =
        memchr::memmem::find_iter(text, b"password").map(|start| start + "password".len());
    let values = keywords
        .filter(|&end| text.get(end).is_some_and(u8::is_ascii_whitespace))
        .map(|end| {
            let at = text.len() - text[end..].trim_ascii_start().len();
            let (place, value) = quoted(text, at).unwrap_or_else(|| {
                let place = at..at
                    + text[at..]
                        .iter()
                        .take_while(|byte| !byte.is_ascii_whitespace())
                        .count();
                (place.clone(), text[place].to_vec())
            });
            Pair {
                name: "password".to_owned(),
                value,
                place,
            }
        });
    values.collect()
}

/// The passwords of a `.pgpass`: the fifth field of each line.
pub(super) fn pgpass(text: &[u8]) -> Vec<Pair> {
    let mut end = 0;
    let lines = text
        .split_inclusive(|&byte| byte == b'\n')
        .filter_map(|line| {
            end += line.len();
            let field = line
                .splitn(5, |&byte| byte == b':')
                .nth(4)
                .filter(|_| !line.starts_with(b"#"))?;
            let (start, value) = (end - field.len(), field.trim_ascii_end().to_vec());
            Some(Pair {
                name: "password".to_owned(),
                place: start..start + value.len(),
                value,
            })
        });
    lines.collect()
}
