//! Git's ignore rules, as they apply in one directory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// A stack of ignore files, of which the latest counts most. Paths are relative to `/tree`.
#[derive(Clone, Debug, Default)]
pub struct Ignores(Option<Arc<IgnoreFile>>);

#[derive(Debug)]
struct IgnoreFile {
    below: Ignores,
    /// The directory that the rules apply in.
    root: PathBuf,
    /// The way to `root` from the file's own directory, when that is above the workspace.
    lead: PathBuf,
    text: String,
    /// Compiled at first use: tracked files never need it.
    rules: OnceLock<Gitignore>,
}

impl Ignores {
    /// Adds the `.gitignore` of the directory `root`.
    #[must_use]
    pub fn with(&self, root: &Path, text: &[u8]) -> Self {
        self.with_outer(root, Path::new(""), text)
    }

    /// Adds rules that were written for a directory from which `lead` goes down to `root`.
    #[must_use]
    pub fn with_outer(&self, root: &Path, lead: &Path, text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text)
            .trim_start_matches('\u{feff}')
            .to_owned();
        Self(Some(Arc::new(IgnoreFile {
            below: self.clone(),
            root: root.to_owned(),
            lead: lead.to_owned(),
            text,
            rules: OnceLock::new(),
        })))
    }

    /// Judges this name alone: the caller knows whether a directory above it is ignored.
    pub fn ignores(&self, path: &Path, is_directory: bool) -> bool {
        let files = std::iter::successors(self.0.as_deref(), |file| file.below.0.as_deref());
        for file in files {
            let Ok(inside) = path.strip_prefix(&file.root) else {
                continue;
            };
            let verdict = file
                .rules
                .get_or_init(|| compile(&file.text))
                .matched(file.lead.join(inside), is_directory);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }
}

fn compile(text: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in text.lines() {
        // Braces are plain characters to git. Like git, pass over a line that is not a pattern.
        let line = line
            .replace("\\{", "{")
            .replace("\\}", "}")
            .replace('{', "\\{")
            .replace('}', "\\}");
        let _ = builder.add_line(None, &line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
