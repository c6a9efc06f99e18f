//! Writes one change as `git diff --binary --full-index` would.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use super::binary;
use super::content::{Content, MAX_COMPARED_BYTES};
use super::quote::quote;
use super::side::{Side, hazard};

const CONTEXT_LINES: usize = 3;
/// Past this the comparison settles for a longer patch, which is just as right.
const MAX_COMPARISON: Duration = Duration::from_millis(500);
/// Comparing takes memory for each line, so a file of more lines than this goes whole.
const MAX_LINES: usize = 200_000;

static EMPTY: Content = Content::Memory(Cow::Borrowed(&[]));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Lines, unless the file is binary or too large to compare.
    Readable,
    /// The new content alone, compressed.
    Binary,
}

pub struct OldFile {
    pub side: Side,
    /// None if it is not to be compared.
    pub content: Option<Vec<u8>>,
}

pub struct NewFile<'a> {
    pub side: Side,
    pub content: Content<'a>,
}

/// At least one side is there. Where their paths differ, their content is the same.
pub struct Change<'a> {
    pub old: Option<OldFile>,
    pub new: Option<NewFile<'a>>,
}

impl<'a> Change<'a> {
    /// The change between two files whose content is at hand.
    pub fn between(old: Option<(Side, Vec<u8>)>, new: Option<(Side, &'a [u8])>) -> Self {
        Self {
            old: old.map(|(side, content)| OldFile {
                side,
                content: Some(content),
            }),
            new: new.map(|(side, content)| NewFile {
                side,
                content: Content::Memory(content.into()),
            }),
        }
    }

    /// A change of name or mode alone, which shows no content.
    pub fn moving(old: Side, new: Side) -> Self {
        Self::between(Some((old, Vec::new())), Some((new, &[])))
    }

    pub fn old_side(&self) -> Option<&Side> {
        self.old.as_ref().map(|old| &old.side)
    }

    pub fn new_side(&self) -> Option<&Side> {
        self.new.as_ref().map(|new| &new.side)
    }

    /// Why this change could come to act on the host.
    pub fn hazard(&self) -> Option<&'static str> {
        let target = self.new.as_ref().and_then(|new| new.content.in_memory());
        hazard(self.old_side(), self.new_side(), target.unwrap_or_default())
    }

    pub fn write(&self, form: Form, patch: &mut impl Write) -> io::Result<()> {
        let diffs = self.diffs(form);
        diffs.iter().try_for_each(|diff| diff.write(patch))
    }

    pub fn diffs(&self, form: Form) -> Vec<Diff<'_>> {
        match (self.old.as_ref(), self.new.as_ref()) {
            // To git, a file that becomes a link is one deletion and one new file.
            (Some(old), Some(new)) if old.side.mode.is_symlink() != new.side.mode.is_symlink() => {
                vec![
                    Diff::new(Some(old), None, form),
                    Diff::new(None, Some(new), form),
                ]
            }
            (old, new) => vec![Diff::new(old, new, form)],
        }
    }
}

/// One section of a patch, worked out but not yet written.
pub struct Diff<'a> {
    old: Option<&'a Side>,
    new: Option<&'a Side>,
    body: Body<'a>,
}

enum Body<'a> {
    /// The content stays as it is, or the file is empty.
    None,
    Lines(Comparison<'a>),
    Literal(&'a Content<'a>),
}

impl<'a> Diff<'a> {
    fn new(old: Option<&'a OldFile>, new: Option<&'a NewFile<'a>>, form: Form) -> Self {
        let before = old.map_or(Some(&[][..]), |old| old.content.as_deref());
        let after = new.map_or(&EMPTY, |new| &new.content);
        let old = old.map(|old| &old.side);
        let new = new.map(|new| &new.side);

        let keeps_content = old.map(|old| old.id) == new.map(|new| new.id);
        let is_empty = before.is_some_and(<[u8]>::is_empty) && after.size() == 0;
        let body = match (before, after.in_memory()) {
            _ if keeps_content || is_empty => Body::None,
            (Some(before), Some(after))
                if form == Form::Readable && is_comparable(before) && is_comparable(after) =>
            {
                Body::Lines(Comparison::new(before, after))
            }
            _ => Body::Literal(after),
        };
        Self { old, new, body }
    }

    /// Hands `take` all that the section tells of the old content, and then of the new, without the
    /// marks and encodings that would hide a value from a scan.
    pub fn reveal(&self, mut take: impl FnMut(&Content) -> io::Result<()>) -> io::Result<()> {
        match &self.body {
            Body::None => Ok(()),
            Body::Literal(content) => take(content),
            Body::Lines(comparison) => {
                take(&comparison.shown(&comparison.before, DiffOp::old_range))?;
                take(&comparison.shown(&comparison.after, DiffOp::new_range))
            }
        }
    }

    pub fn write(&self, patch: &mut impl Write) -> io::Result<()> {
        self.write_header(patch)?;
        match &self.body {
            Body::None => Ok(()),
            Body::Literal(content) => {
                writeln!(patch, "GIT binary patch\nliteral {}", content.size())?;
                binary::encode(content, patch)?;
                writeln!(patch)
            }
            Body::Lines(comparison) => {
                writeln!(patch, "--- {}", name_or_null("a/", self.old))?;
                writeln!(patch, "+++ {}", name_or_null("b/", self.new))?;
                comparison.write(patch)
            }
        }
    }

    fn write_header(&self, patch: &mut impl Write) -> io::Result<()> {
        let (from, to) = match (self.old, self.new) {
            (Some(old), Some(new)) => (old, new),
            (Some(only), None) | (None, Some(only)) => (only, only),
            (None, None) => return Ok(()),
        };
        let from_name = quote("a/", &from.path);
        let to_name = quote("b/", &to.path);
        writeln!(patch, "diff --git {from_name} {to_name}")?;

        let mut kept_mode = String::new();
        if self.old.is_none() {
            writeln!(patch, "new file mode {}", to.mode.octal())?;
        } else if self.new.is_none() {
            writeln!(patch, "deleted file mode {}", from.mode.octal())?;
        } else if from.mode == to.mode {
            kept_mode = format!(" {}", to.mode.octal());
        } else {
            writeln!(patch, "old mode {}", from.mode.octal())?;
            writeln!(patch, "new mode {}", to.mode.octal())?;
        }

        if from.path != to.path {
            writeln!(patch, "similarity index 100%")?;
            writeln!(patch, "rename from {}", quote("", &from.path))?;
            writeln!(patch, "rename to {}", quote("", &to.path))?;
        }

        // Git leaves this line out when the content stays, but takes it; here it pins the base.
        let no_id = "00".repeat(to.id.format().length());
        let old_id = self.old.map_or(no_id.clone(), |old| old.id.to_string());
        let new_id = self.new.map_or(no_id, |new| new.id.to_string());
        writeln!(patch, "index {old_id}..{new_id}{kept_mode}")
    }
}

fn name_or_null(prefix: &str, side: Option<&Side>) -> String {
    side.map_or_else(|| "/dev/null".to_owned(), |side| quote(prefix, &side.path))
}

pub fn is_comparable(content: &[u8]) -> bool {
    content.len() as u64 <= MAX_COMPARED_BYTES
        && !content.contains(&0)
        && memchr::memchr_iter(b'\n', content).count() <= MAX_LINES
}

/// Two texts as lines, and the hunks that lead from one to the other.
struct Comparison<'a> {
    before: Vec<&'a [u8]>,
    after: Vec<&'a [u8]>,
    hunks: Vec<Vec<DiffOp>>,
}

impl<'a> Comparison<'a> {
    fn new(before: &'a [u8], after: &'a [u8]) -> Self {
        let before: Vec<_> = before.split_inclusive(|byte| *byte == b'\n').collect();
        let after: Vec<_> = after.split_inclusive(|byte| *byte == b'\n').collect();
        let deadline = Some(Instant::now() + MAX_COMPARISON);
        let edits =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, deadline);
        Self {
            before,
            after,
            hunks: similar::group_diff_ops(edits, CONTEXT_LINES),
        }
    }

    /// The lines of one side that are in some hunk.
    fn shown(&self, lines: &[&[u8]], range: fn(&DiffOp) -> Range<usize>) -> Content<'static> {
        let mut shown = Vec::new();
        for edit in self.hunks.iter().flatten() {
            for line in &lines[range(edit)] {
                shown.extend_from_slice(line);
            }
        }
        Content::Memory(shown.into())
    }

    fn write(&self, patch: &mut impl Write) -> io::Result<()> {
        for hunk in self.hunks.iter().filter(|hunk| !hunk.is_empty()) {
            let old_span = span(hunk, DiffOp::old_range);
            let new_span = span(hunk, DiffOp::new_range);
            writeln!(patch, "@@ -{old_span} +{new_span} @@")?;
            for edit in hunk {
                let old_lines = &self.before[edit.old_range()];
                if edit.tag() == DiffTag::Equal {
                    write_marked(b" ", old_lines, patch)?;
                } else {
                    write_marked(b"-", old_lines, patch)?;
                    write_marked(b"+", &self.after[edit.new_range()], patch)?;
                }
            }
        }
        Ok(())
    }
}

fn write_marked(mark: &[u8], lines: &[&[u8]], patch: &mut impl Write) -> io::Result<()> {
    for line in lines {
        patch.write_all(mark)?;
        patch.write_all(line)?;
        if !line.ends_with(b"\n") {
            patch.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}

/// Lines count from one, but an empty span names the line before it.
fn span(hunk: &[DiffOp], range: fn(&DiffOp) -> Range<usize>) -> String {
    let lines_before = hunk.first().map_or(0, |edit| range(edit).start);
    match hunk.iter().map(|edit| range(edit).len()).sum() {
        0_usize => format!("{lines_before},0"),
        count => format!("{},{count}", lines_before + 1),
    }
}
