//! Reads the patches that [`super::render`] writes. The file may have been tampered with, so every line is
//! accounted for, and a result counts only if it has the id that the patch gives it.

use std::iter::Peekable;
use std::path::PathBuf;

use super::quote::unquote;
use super::{Mode, binary};
use crate::capture::git::ObjectId;
use crate::export::compose::MAX_FILE_BYTES;

/// The line at which a patch stops making sense.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed(pub usize);

/// The change to one file.
#[derive(Debug)]
pub struct Section<'a> {
    pub old: Option<Side>,
    pub new: Option<Side>,
    body: Body<'a>,
}

#[derive(Debug)]
pub struct Side {
    pub path: PathBuf,
    pub mode: Mode,
    pub id: ObjectId,
}

#[derive(Debug)]
enum Body<'a> {
    Hunks(Vec<Hunk<'a>>),
    Literal(u64, Vec<&'a [u8]>),
}

#[derive(Debug)]
struct Hunk<'a> {
    /// The number of old lines before it.
    start: usize,
    /// How many lines are on both sides.
    context: usize,
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
}

struct Lines<'a> {
    rest: Peekable<Box<dyn Iterator<Item = &'a [u8]> + 'a>>,
    taken: usize,
}

pub fn parse(patch: &[u8]) -> Result<Vec<Section<'_>>, Malformed> {
    let rest: Box<dyn Iterator<Item = _>> = Box::new(patch.split_inclusive(|byte| *byte == b'\n'));
    let mut lines = Lines {
        rest: rest.peekable(),
        taken: 0,
    };
    let mut sections = Vec::new();
    while lines.rest.peek().is_some() {
        sections.push(lines.section().ok_or(Malformed(lines.taken + 1))?);
    }
    Ok(sections)
}

impl<'a> Lines<'a> {
    /// The rest of the next line, with its end, if it starts so.
    fn raw_after(&mut self, start: &str) -> Option<&'a [u8]> {
        let line = self
            .rest
            .next_if(|line| line.starts_with(start.as_bytes()) && line.ends_with(b"\n"))?;
        self.taken += 1;
        line.get(start.len()..)
    }

    fn after(&mut self, start: &str) -> Option<&'a [u8]> {
        self.raw_after(start)?.strip_suffix(b"\n")
    }

    fn text_after(&mut self, start: &str) -> Option<&'a str> {
        str::from_utf8(self.after(start)?).ok()
    }

    fn section(&mut self) -> Option<Section<'a>> {
        let (from, rest) = unquote("a/", self.after("diff --git ")?)?;
        let (to, _) =
            unquote("b/", rest.strip_prefix(b" ")?).filter(|(_, rest)| rest.is_empty())?;
        let (created, deleted) = (
            self.text_after("new file mode "),
            self.text_after("deleted file mode "),
        );
        let (old_mode, new_mode) = (self.text_after("old mode "), self.text_after("new mode "));
        if from != to {
            self.after("similarity index 100%")?;
            unquote("", self.after("rename from ")?).filter(|(path, _)| *path == from)?;
            unquote("", self.after("rename to ")?).filter(|(path, _)| *path == to)?;
        }
        let (old_id, rest) = self.text_after("index ")?.split_once("..")?;
        let (new_id, kept_mode) = rest
            .split_once(' ')
            .map_or((rest, None), |(id, mode)| (id, Some(mode)));
        let side = |path, mode: Option<&str>, id: &str| {
            let mode = Mode::ALL
                .into_iter()
                .find(|known| Some(known.octal()) == mode)?;
            Some(Side {
                path,
                mode,
                id: ObjectId::from_hex(id.as_bytes())?,
            })
        };
        let old = if created.is_some() {
            None
        } else {
            Some(side(from, deleted.or(old_mode).or(kept_mode), old_id)?)
        };
        let new = if deleted.is_some() {
            None
        } else {
            Some(side(to, created.or(new_mode).or(kept_mode), new_id)?)
        };
        old.as_ref().or(new.as_ref())?;
        Some(Section {
            old,
            new,
            body: self.body()?,
        })
    }

    fn body(&mut self) -> Option<Body<'a>> {
        if self.after("GIT binary patch").is_some() {
            let size = self
                .text_after("literal ")?
                .parse()
                .ok()
                .filter(|size| *size <= MAX_FILE_BYTES)?;
            let mut lines = Vec::new();
            loop {
                match self.after("")? {
                    [] => return Some(Body::Literal(size, lines)),
                    line => lines.push(line),
                }
            }
        }
        let mut hunks = Vec::new();
        if self.after("--- ").is_some() {
            self.after("+++ ")?;
            while let Some(header) = self.text_after("@@ -") {
                hunks.push(self.hunk(header)?);
            }
        }
        Some(Body::Hunks(hunks))
    }

    fn hunk(&mut self, header: &str) -> Option<Hunk<'a>> {
        let span = |span: &str| {
            let (line, count) = span.split_once(',')?;
            line.parse::<usize>().ok().zip(count.parse::<usize>().ok())
        };
        let (old, new) = header.strip_suffix(" @@")?.split_once(" +")?;
        let ((line, old_count), (_, new_count)) = (span(old)?, span(new)?);
        let mut hunk = Hunk {
            start: line.checked_sub(usize::from(old_count > 0))?,
            context: 0,
            old: Vec::new(),
            new: Vec::new(),
        };
        while hunk.old.len() < old_count || hunk.new.len() < new_count {
            let (mark, mut line) = [" ", "-", "+"]
                .into_iter()
                .find_map(|mark| Some((mark, self.raw_after(mark)?)))?;
            if self.after("\\ ").is_some() {
                line = line.strip_suffix(b"\n")?;
            }
            hunk.context += usize::from(mark == " ");
            hunk.old.extend((mark != "+").then_some(line));
            hunk.new.extend((mark != "-").then_some(line));
        }
        Some(hunk)
    }
}

impl Section<'_> {
    /// The new content, from the old. None if the patch does not give what it says that it does.
    pub fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        let content = match &self.body {
            Body::Literal(size, lines) => binary::decode(lines, *size)?,
            Body::Hunks(hunks) => {
                let lines: Vec<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
                let (mut kept, mut done) = (Vec::new(), 0);
                for hunk in hunks {
                    kept.extend_from_slice(lines.get(done..hunk.start)?);
                    done = hunk.start + hunk.old.len();
                    lines
                        .get(hunk.start..done)
                        .filter(|found| *found == hunk.old)?;
                    kept.extend_from_slice(&hunk.new);
                }
                kept.extend_from_slice(lines.get(done..)?);
                kept.concat()
            }
        };
        let is_as_named = self.new.as_ref().map_or(content.is_empty(), |new| {
            new.id.format().blob_id(&content) == new.id
        });
        is_as_named.then_some(content)
    }

    /// How many lines it adds and removes; none for a binary file.
    pub fn line_counts(&self) -> Option<(usize, usize)> {
        let Body::Hunks(hunks) = &self.body else {
            return None;
        };
        Some(hunks.iter().fold((0, 0), |(added, removed), hunk| {
            (
                added + hunk.new.len() - hunk.context,
                removed + hunk.old.len() - hunk.context,
            )
        }))
    }
}
