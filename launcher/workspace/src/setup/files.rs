//! Looks at the files that entered. Paths are relative to the workspace.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::capture::{Capture, DEPENDENCY_DIRECTORIES, Error, Was};

/// No manifest is as large. Larger files count as empty here, and still enter whole where they are inputs.
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// Directories whose projects are not the workspace's own.
const ASIDE: [&str; 21] = [
    "__fixtures__",
    "__tests__",
    "bench",
    "benches",
    "benchmark",
    "benchmarks",
    "demo",
    "doc",
    "docs",
    "e2e",
    "example",
    "examples",
    "fixtures",
    "fuzz",
    "samples",
    "templates",
    "test",
    "testdata",
    "tests",
    "third_party",
    "vendor",
];

pub struct Files<'a> {
    workspace: &'a Capture,
    /// Each file and link, with its last name.
    all: Vec<(&'a Path, &'a str)>,
}

impl<'a> Files<'a> {
    pub fn of(workspace: &'a Capture) -> Self {
        let with_name = |path: &'a Path| Some((path, path.file_name()?.to_str()?));
        let is_installed = |path: &Path| {
            path.iter()
                .any(|name| DEPENDENCY_DIRECTORIES.iter().any(|it| name == *it))
        };
        let own = workspace
            .original
            .files()
            .filter(|path| !is_installed(path));
        let all = own.filter_map(with_name).collect();
        Self { workspace, all }
    }

    pub fn has(&self, directory: &Path, name: &str) -> bool {
        self.is_file(&directory.join(name))
    }

    pub fn is_file(&self, path: &Path) -> bool {
        let kind = self.workspace.original.kind(path);
        matches!(kind, Some(Was::File { .. } | Was::Symlink(_)))
    }

    /// The files at any depth in `top` whose last name `is_wanted`.
    fn matching(
        &self,
        top: &Path,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = &'a Path> {
        let fits = move |(path, name): &&(&Path, &str)| is_wanted(name) && path.starts_with(top);
        self.all.iter().filter(fits).map(|(path, _)| *path)
    }

    pub fn named(&self, top: &Path, names: &[&str]) -> impl Iterator<Item = &'a Path> {
        self.matching(top, |name| names.contains(&name))
    }

    pub fn with_extension(&self, top: &Path, endings: &[&str]) -> impl Iterator<Item = &'a Path> {
        self.matching(top, |name| has_extension(Path::new(name), endings))
    }

    pub fn directories_with(&self, top: &Path, names: &[&str]) -> impl Iterator<Item = &'a Path> {
        self.named(top, names).filter_map(Path::parent)
    }

    /// The file at `path`, or all that are in it.
    pub fn beneath(&self, path: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            let children = self.workspace.original.children(&path);
            pending.extend(children.map(|name| path.join(name)));
            if self.is_file(&path) {
                files.push(path);
            }
        }
        files
    }

    /// Empty for anything but a regular file without secrets.
    pub fn text(&self, path: &Path) -> Result<String, Error> {
        let original = &self.workspace.original;
        match original.kind(path) {
            Some(Was::File { size, .. })
                if size <= MAX_TEXT_BYTES && !original.holds_secrets(path) =>
            {
                let bytes = self.workspace.read(path)?;
                let text = String::from_utf8_lossy(&bytes);
                Ok(text.trim_start_matches('\u{feff}').to_owned())
            }
            _ => Ok(String::new()),
        }
    }
}

/// Whether the way to a directory leads through tests, examples, a hidden name or the like.
pub fn is_aside(directory: &Path) -> bool {
    directory.iter().any(|name| {
        let name = name.to_string_lossy().to_lowercase();
        name.starts_with('.') || ASIDE.contains(&name.as_str())
    })
}

pub fn has_extension(path: &Path, endings: &[&str]) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    let mut endings = endings.iter();
    endings.any(|ending| extension.eq_ignore_ascii_case(ending))
}

/// All in a manifest that could be a name or a path.
pub fn words(text: &str) -> BTreeSet<&str> {
    let is_in_word = |character: char| character.is_alphanumeric() || "_-./@+".contains(character);
    let words = text.split(|character| !is_in_word(character));
    words.filter(|word| !word.is_empty()).collect()
}

/// Where `relative` leads from `directory`, by its text alone. None if that is outside the workspace.
pub fn follow(directory: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = directory.to_owned();
    for component in Path::new(relative).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return None,
        }
    }
    Some(path)
}
