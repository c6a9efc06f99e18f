//! Makes text from a guest or a workspace harmless to show.

use std::fmt::Display;

/// Foreign text as one harmless line.
pub fn one_line(foreign: impl Display) -> String {
    escape(&foreign.to_string(), &[])
}

/// The same, but with its line breaks and tabs.
pub fn paragraph(lines: impl Display) -> String {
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
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal_or_start_a_line() {
        assert_eq!(
            one_line("a\x1b[2Jb\nc\u{9b}d\u{202e}é"),
            "a\\u{1b}[2Jb\\nc\\u{9b}d\\u{202e}é"
        );
    }

    #[test]
    fn paragraphs_keep_only_line_breaks_and_tabs() {
        assert_eq!(paragraph("a\r\n\tb\rc"), "a\n\tb\\rc");
    }
}
