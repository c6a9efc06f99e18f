//! Reads the patches that [`super::render`] writes. The file may have been tampered with, so every line is
//! accounted for, and a result counts only if it has the id that the patch gives it.

use std::path::{Path, PathBuf};

use super::binary;
use super::content::MAX_FILE_BYTES;
use super::quote::unquote;
use super::side::{Mode, Side};
use crate::capture::git::ObjectId;

/// The line at which a patch stops making sense.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed(pub usize);

/// The change to one file. At least one side is there.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    pub old: Option<Side>,
    pub new: Option<Side>,
    /// As it stands in the patch.
    pub text: &'a [u8],
    body: Body<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LineCounts {
    pub added: usize,
    pub removed: usize,
}

#[derive(Clone, Debug)]
enum Body<'a> {
    Hunks(Vec<Hunk<'a>>),
    Literal { size: u64, text: &'a [u8] },
}

#[derive(Clone, Debug)]
struct Hunk<'a> {
    old_lines_before: usize,
    new_lines_before: usize,
    counts: LineCounts,
    /// Its lines as they stand in the patch.
    text: &'a [u8],
}

/// A line of a hunk, without its mark.
enum HunkLine<'a> {
    Kept(&'a [u8]),
    Removed(&'a [u8]),
    Added(&'a [u8]),
}

pub fn parse(patch: &[u8]) -> Result<Vec<Section<'_>>, Malformed> {
    let mut parser = Parser::new(patch);
    let mut sections = Vec::new();
    while !parser.rest.is_empty() {
        match parser.section() {
            Some(section) => sections.push(section),
            None => return Err(Malformed(parser.lines_taken + 1)),
        }
    }
    Ok(sections)
}

/// Each method gives none if the text does not go on as it expects.
struct Parser<'a> {
    rest: &'a [u8],
    lines_taken: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self {
            rest: text,
            lines_taken: 0,
        }
    }

    /// Takes the next line if it starts so, and gives the rest of it, with its end.
    fn whole_line(&mut self, start: &str) -> Option<&'a [u8]> {
        let rest = self.rest.strip_prefix(start.as_bytes())?;
        let (line, rest) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
        self.rest = rest;
        self.lines_taken += 1;
        Some(line)
    }

    fn line(&mut self, start: &str) -> Option<&'a [u8]> {
        self.whole_line(start)?.strip_suffix(b"\n")
    }

    fn text_line(&mut self, start: &str) -> Option<&'a str> {
        str::from_utf8(self.line(start)?).ok()
    }

    /// What has been taken since `start` was all that was left.
    fn taken_since(&self, start: &'a [u8]) -> &'a [u8] {
        &start[..start.len() - self.rest.len()]
    }

    fn section(&mut self) -> Option<Section<'a>> {
        let start = self.rest;
        let (from, rest) = unquote("a/", self.line("diff --git ")?)?;
        let to = only_path("b/", rest.strip_prefix(b" ")?)?;
        let created_mode = self.text_line("new file mode ");
        let deleted_mode = self.text_line("deleted file mode ");
        let old_mode = self.text_line("old mode ");
        let new_mode = self.text_line("new mode ");
        if from != to {
            self.line("similarity index 100%")?;
            let renamed_from = only_path("", self.line("rename from ")?)?;
            let renamed_to = only_path("", self.line("rename to ")?)?;
            if renamed_from != from || renamed_to != to {
                return None;
            }
        }
        let mut index = self.text_line("index ")?.splitn(2, ' ');
        let (old_id, new_id) = index.next()?.split_once("..")?;
        let kept_mode = index.next();

        let old = match created_mode {
            Some(_) => None,
            None => Some(side(
                from,
                deleted_mode.or(old_mode).or(kept_mode)?,
                old_id,
            )?),
        };
        let new = match deleted_mode {
            Some(_) => None,
            None => Some(side(to, created_mode.or(new_mode).or(kept_mode)?, new_id)?),
        };
        if old.is_none() && new.is_none() {
            return None;
        }
        let body = match self.line("GIT binary patch") {
            Some(_) => self.literal()?,
            None => Body::Hunks(self.hunks()?),
        };
        Some(Section {
            old,
            new,
            text: self.taken_since(start),
            body,
        })
    }

    fn literal(&mut self) -> Option<Body<'a>> {
        let size = self.text_line("literal ")?.parse().ok()?;
        if size > MAX_FILE_BYTES {
            return None;
        }
        let start = self.rest;
        // An empty line ends it.
        while !self.rest.starts_with(b"\n") {
            self.line("")?;
        }
        let text = self.taken_since(start);
        self.line("")?;
        Some(Body::Literal { size, text })
    }

    fn hunks(&mut self) -> Option<Vec<Hunk<'a>>> {
        let mut hunks = Vec::new();
        if self.line("--- ").is_some() {
            self.line("+++ ")?;
            while let Some(spans) = self.text_line("@@ -") {
                hunks.push(self.hunk(spans)?);
            }
        }
        Some(hunks)
    }

    fn hunk(&mut self, spans: &str) -> Option<Hunk<'a>> {
        let (old_span, new_span) = spans.strip_suffix(" @@")?.split_once(" +")?;
        let old_span = Span::parse(old_span)?;
        let new_span = Span::parse(new_span)?;
        let start = self.rest;
        let mut kept = 0;
        let mut counts = LineCounts::default();
        while kept + counts.removed < old_span.count || kept + counts.added < new_span.count {
            match self.hunk_line()? {
                HunkLine::Kept(_) => kept += 1,
                HunkLine::Removed(_) => counts.removed += 1,
                HunkLine::Added(_) => counts.added += 1,
            }
        }
        Some(Hunk {
            old_lines_before: old_span.lines_before,
            new_lines_before: new_span.lines_before,
            counts,
            text: self.taken_since(start),
        })
    }

    fn hunk_line(&mut self) -> Option<HunkLine<'a>> {
        match self.rest.first()? {
            b' ' => self.content_line(" ").map(HunkLine::Kept),
            b'-' => self.content_line("-").map(HunkLine::Removed),
            _ => self.content_line("+").map(HunkLine::Added),
        }
    }

    fn content_line(&mut self, mark: &str) -> Option<&'a [u8]> {
        let line = self.whole_line(mark)?;
        // That is "\ No newline at end of file".
        match self.line("\\ ") {
            Some(_) => line.strip_suffix(b"\n"),
            None => Some(line),
        }
    }
}

/// The lines of a file that a hunk covers.
struct Span {
    lines_before: usize,
    count: usize,
}

impl Span {
    /// Lines count from one, but an empty span names the line before it.
    fn parse(text: &str) -> Option<Self> {
        let (line, count) = text.split_once(',')?;
        let line: usize = line.parse().ok()?;
        let count = count.parse().ok()?;
        let lines_before = if count == 0 {
            line
        } else {
            line.checked_sub(1)?
        };
        Some(Self {
            lines_before,
            count,
        })
    }
}

/// The path that is the whole of `text`.
fn only_path(prefix: &str, text: &[u8]) -> Option<PathBuf> {
    match unquote(prefix, text)? {
        (path, []) => Some(path),
        _ => None,
    }
}

fn side(path: PathBuf, mode: &str, id: &str) -> Option<Side> {
    Some(Side {
        path,
        mode: Mode::from_octal(mode)?,
        id: ObjectId::from_hex(id.as_bytes())?,
    })
}

impl Section<'_> {
    /// Where the file is afterwards, or else where it was.
    pub fn path(&self) -> &Path {
        let side = self.new.as_ref().or(self.old.as_ref());
        side.map_or(Path::new(""), |side| &side.path)
    }

    /// The new content, from the old. None if the patch does not give what it says that it does.
    pub fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        let content = match &self.body {
            Body::Literal { size, text } => binary::decode(text, *size)?,
            Body::Hunks(hunks) => apply_hunks(hunks, old, Direction::Forward)?,
        };
        let is_as_named = match &self.new {
            Some(new) => new.has_content(&content),
            None => content.is_empty(),
        };
        is_as_named.then_some(content)
    }

    /// The old content, from the new. None for a binary patch, which does not hold it.
    pub fn undo(&self, new: &[u8]) -> Option<Vec<u8>> {
        let Body::Hunks(hunks) = &self.body else {
            return None;
        };
        let content = apply_hunks(hunks, new, Direction::Backward)?;
        self.old.as_ref()?.has_content(&content).then_some(content)
    }

    /// None for a binary patch.
    pub fn line_counts(&self) -> Option<LineCounts> {
        let Body::Hunks(hunks) = &self.body else {
            return None;
        };
        Some(LineCounts {
            added: hunks.iter().map(|hunk| hunk.counts.added).sum(),
            removed: hunks.iter().map(|hunk| hunk.counts.removed).sum(),
        })
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

fn apply_hunks(hunks: &[Hunk], old: &[u8], direction: Direction) -> Option<Vec<u8>> {
    let mut old_lines = old.split_inclusive(|byte| *byte == b'\n');
    let mut old_lines_passed = 0;
    let mut new = Vec::new();
    for hunk in hunks {
        let lines_before = match direction {
            Direction::Forward => hunk.old_lines_before,
            Direction::Backward => hunk.new_lines_before,
        };
        let untouched = lines_before.checked_sub(old_lines_passed)?;
        for _ in 0..untouched {
            new.extend_from_slice(old_lines.next()?);
        }
        old_lines_passed = lines_before;

        let mut parser = Parser::new(hunk.text);
        while let Some(line) = parser.hunk_line() {
            let line = match (direction, line) {
                (Direction::Backward, HunkLine::Added(text)) => HunkLine::Removed(text),
                (Direction::Backward, HunkLine::Removed(text)) => HunkLine::Added(text),
                (_, line) => line,
            };
            if let HunkLine::Kept(expected) | HunkLine::Removed(expected) = line {
                if old_lines.next()? != expected {
                    return None;
                }
                old_lines_passed += 1;
            }
            if let HunkLine::Kept(text) | HunkLine::Added(text) = line {
                new.extend_from_slice(text);
            }
        }
    }
    for line in old_lines {
        new.extend_from_slice(line);
    }
    Some(new)
}
