//! Git's ignore rules in the guest's tree, in bounded memory.
//!
//! A few bytes of patterns can compile to megabytes, and the guest writes the patterns. So the directories
//! that wait to be listed hold only text, and only the rules of the one at hand are compiled.

use std::path::PathBuf;
use std::sync::Arc;

use crate::capture::Ignores;

/// What the guest's own ignore files may take: each one, all of them, and how many apply to one directory.
/// Past any of these a file is passed over, and more comes back.
pub const MAX_FILE_BYTES: u64 = 32 << 10;
pub const MAX_TOTAL_BYTES: u64 = 1 << 20;
const MAX_NESTED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Workspace,
    Guest,
}

/// The rules that hold in one directory.
#[derive(Clone)]
pub enum Rules {
    /// Only those from outside the tree.
    Outer(Ignores),
    File(Arc<IgnoreFile>),
}

pub struct IgnoreFile {
    above: Rules,
    /// Its directory, as [`Ignores`] names it.
    root: PathBuf,
    text: Vec<u8>,
    /// How many of it and the files above it are the guest's.
    guest_files: usize,
}

impl Default for Rules {
    fn default() -> Self {
        Self::Outer(Ignores::default())
    }
}

impl Rules {
    pub fn add(&mut self, root: PathBuf, text: Vec<u8>, author: Author) {
        let mut guest_files = match self {
            Self::Outer(_) => 0,
            Self::File(file) => file.guest_files,
        };
        if author == Author::Guest {
            guest_files += 1;
        }
        if guest_files > MAX_NESTED {
            tracing::debug!("passing over an ignore file that is nested too deeply");
            return;
        }
        *self = Self::File(Arc::new(IgnoreFile {
            above: self.clone(),
            root,
            text,
            guest_files,
        }));
    }
}

/// Keeps what it compiled last, outermost file first, since the next directory mostly shares that.
#[derive(Default)]
pub struct Compiler(Vec<(Arc<IgnoreFile>, Ignores)>);

impl Compiler {
    pub fn compile(&mut self, mut rules: &Rules) -> Ignores {
        let mut files = Vec::new();
        let outer = loop {
            match rules {
                Rules::Outer(outer) => break outer,
                Rules::File(file) => {
                    files.push(file);
                    rules = &file.above;
                }
            }
        };
        files.reverse();

        let pairs = self.0.iter().zip(&files);
        let shared = pairs
            .take_while(|((compiled, _), wanted)| Arc::ptr_eq(compiled, wanted))
            .count();
        self.0.truncate(shared);

        let mut ignores = self.0.last().map_or(outer, |(_, last)| last).clone();
        for file in files.into_iter().skip(shared) {
            ignores = ignores.with(&file.root, &file.text);
            self.0.push((Arc::clone(file), ignores.clone()));
        }
        ignores
    }
}
