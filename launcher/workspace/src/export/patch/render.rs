//! Writes one change as `git diff --binary --full-index` would.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::quote::quote;
use super::{Change, Mode, Version, binary};
use crate::capture::git::Format;

const CONTEXT_LINES: usize = 3;
/// Past this the comparison settles for a longer patch, which is just as right.
const MAX_COMPARISON: Duration = Duration::from_millis(500);
/// Comparing takes memory for each line, so a file of more lines than this goes whole.
const MAX_LINES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Lines, unless the file is binary.
    Readable,
    /// The new content alone, compressed.
    Binary,
}

#[derive(Default)]
pub struct Rendered {
    pub text: Vec<u8>,
    /// All that the text tells of the old content and of the new, without the marks and encodings that
    /// would hide a value from a scan.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl Change {
    pub fn render(&self, format: Format, form: Form) -> Rendered {
        let mut rendered = Rendered::default();
        match (self.old.as_ref(), self.new.as_ref()) {
            // To git, a file that becomes a link is one deletion and one new file.
            (Some(old), Some(new))
                if (old.mode == Mode::Symlink) != (new.mode == Mode::Symlink) =>
            {
                rendered.section(Some(old), None, format, form);
                rendered.section(None, Some(new), format, form);
            }
            (old, new) => rendered.section(old, new, format, form),
        }
        rendered
    }
}

impl Rendered {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend_from_slice(line.as_ref().as_bytes());
        self.text.push(b'\n');
    }

    fn section(
        &mut self,
        old: Option<&Version>,
        new: Option<&Version>,
        format: Format,
        form: Form,
    ) {
        let Some((from, to)) = old.or(new).zip(new.or(old)) else {
            return;
        };
        let (from_name, to_name) = (quote("a/", &from.path), quote("b/", &to.path));
        self.line(format!("diff --git {from_name} {to_name}"));
        let mut kept_mode = String::new();
        match (old, new) {
            (None, _) => self.line(format!("new file mode {}", to.mode.octal())),
            (_, None) => self.line(format!("deleted file mode {}", from.mode.octal())),
            _ if from.mode == to.mode => kept_mode = format!(" {}", to.mode.octal()),
            _ => self.line(format!(
                "old mode {}\nnew mode {}",
                from.mode.octal(),
                to.mode.octal()
            )),
        }
        if from.path != to.path {
            self.line("similarity index 100%");
            self.line(format!(
                "rename from {}\nrename to {}",
                quote("", &from.path),
                quote("", &to.path)
            ));
        }
        let id = |version: Option<&Version>| {
            version.map_or_else(
                || "0".repeat(2 * format.length()),
                |version| format.blob_id(&version.content).to_string(),
            )
        };
        // Git leaves this line out when the content stays, but takes it; here it pins the base.
        self.line(format!("index {}..{}{kept_mode}", id(old), id(new)));

        let [before, after] =
            [old, new].map(|version| version.map_or(&[][..], |version| &version.content));
        if before == after {
            return;
        }
        let is_text = |content: &[u8]| {
            !content.contains(&0) && memchr::memchr_iter(b'\n', content).count() <= MAX_LINES
        };
        if form == Form::Binary || !is_text(before) || !is_text(after) {
            self.line(format!("GIT binary patch\nliteral {}", after.len()));
            binary::encode(after, &mut self.text);
            self.line("");
            self.after.extend_from_slice(after);
        } else {
            self.line(format!(
                "--- {}",
                if old.is_some() {
                    &from_name
                } else {
                    "/dev/null"
                }
            ));
            self.line(format!(
                "+++ {}",
                if new.is_some() { &to_name } else { "/dev/null" }
            ));
            self.hunks(before, after);
        }
    }

    fn hunks(&mut self, before: &[u8], after: &[u8]) {
        let [before, after] = [before, after].map(|content| {
            content
                .split_inclusive(|byte| *byte == b'\n')
                .collect::<Vec<_>>()
        });
        let deadline = Some(Instant::now() + MAX_COMPARISON);
        let steps =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, deadline);
        for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
            let Some(first) = hunk.first() else { continue };
            let old_count = hunk.iter().map(|step| step.old_range().len()).sum();
            let new_count = hunk.iter().map(|step| step.new_range().len()).sum();
            self.line(format!(
                "@@ -{} +{} @@",
                span(first.old_range(), old_count),
                span(first.new_range(), new_count)
            ));
            for (tag, old, new) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
                self.before
                    .extend(before[old.clone()].iter().copied().flatten());
                self.after
                    .extend(after[new.clone()].iter().copied().flatten());
                if tag == DiffTag::Equal {
                    self.marked(b' ', &before[old]);
                } else {
                    self.marked(b'-', &before[old]);
                    self.marked(b'+', &after[new]);
                }
            }
        }
    }

    fn marked(&mut self, mark: u8, lines: &[&[u8]]) {
        for line in lines {
            self.text.push(mark);
            self.text.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.line("\n\\ No newline at end of file");
            }
        }
    }
}

/// Lines count from one, but an empty span names the line before it.
fn span(first: Range<usize>, count: usize) -> String {
    format!("{},{count}", first.start + usize::from(count > 0))
}
